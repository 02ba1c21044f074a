"""Which images train, and which are held out."""

from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from crrn_cli.data.dataset import assign_folds, hash_fraction
from crrn_cli.data.findings import Findings, examples
from crrn_cli.data.groups import Groups
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Sample
from crrn_cli.data.words import natural_order
from crrn_cli.data.writer import Entry
from crrn_cli.utils.files import short_hash

LOW_BITS = np.uint64(2**32 - 1)  # of a group's key, which decide its split


def is_ranked(recipe: Recipe) -> bool:
    return not recipe.test_names and bool(recipe.folds or recipe.seed is not None)


def rank_key(sample: Sample, recipe: Recipe) -> str:
    """A seeded hash of the name gives exact shares, and the same on every machine."""
    return short_hash(recipe.seed or 0, PurePosixPath(sample.name).stem)


def _by_rank(keys: np.ndarray, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """Which images are held out, and their folds. They come in the order of their ranks."""
    if recipe.folds:
        folds = assign_folds(keys, recipe.folds)
        return folds == 1, folds
    _, first, which, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(first)
    held = order[np.cumsum(sizes[order]) - sizes[order] / 2 < round(recipe.test_share * len(keys))]
    return np.isin(which, held), np.zeros(len(keys), int)


def _by_hash(keys: np.ndarray, share: float, others: set[str]) -> np.ndarray:
    """Which images are held out, so that with the `others` splits something trains and something is held out.

    A group that is sent to the other side for that gets a key that keeps it there.
    """
    groups, sizes = np.unique(keys, return_counts=True)
    if share < 0.5 and not others and len(groups) < len(keys):
        is_large = np.isin(keys, groups[2 * sizes > len(keys)])
        keys[is_large & (hash_fraction(keys, 0) < share)] |= LOW_BITS
    fractions = hash_fraction(keys, 0)
    if (fractions < share).all() and "train" not in others:
        highest = keys[fractions.argmax()]
        keys[keys == highest] |= LOW_BITS
    elif share and not (fractions < share).any() and others <= {"train"} and (others or len(groups) > 1):
        is_small = np.isin(keys, groups[2 * sizes <= len(keys)])
        lowest = keys[np.lexsort((fractions, ~is_small))[0]]  # mypy takes minutes over deeper indexing
        keys[keys == lowest] &= ~LOW_BITS
    return hash_fraction(keys, 0) < share


def _hold_out_the_last(samples: Sequence[Sample], known: np.ndarray, share: float) -> np.ndarray:
    """For photos that are all near-duplicates, as from one video: the least alike are furthest apart in time."""
    order = sorted(range(len(samples)), key=lambda at: natural_order(samples[at].name))
    held = np.isin(known, known[order[-max(1, round(share * len(order))) :]])
    return held & ~held.all()


def _leave_out_copies(splits: np.ndarray, groups: Groups, names: np.ndarray, findings: Findings) -> None:
    """Where given splits put a photo or a group on both sides, its training images are not used."""
    is_held, is_training = np.isin(splits, ("val", "test")), splits == "train"
    same = is_training & np.isin(groups.known, groups.known[is_held])
    near = np.zeros_like(same)
    for pair in groups.near:
        for one, other in (pair, pair[::-1]):
            near[one] |= is_training[one] and is_held[other] and not same[one]
    if 2 * np.count_nonzero(same | near) > np.count_nonzero(is_training) and near.any():
        findings.notes.append(
            f"Warning: most training images look much like held-out ones, such as {examples(list(names[near]))}. "
            "They are kept, so the scores will hold only for such images."
        )
        near[:] = False
    if (same | near)[is_training].all() and is_training.any():
        findings.notes.append("Warning: every training image is in a held-out split too, so the scores mean nothing.")
        return
    splits[same | near] = "unused"
    findings.left_out["the training copy of a held-out photo or group"] += list(names[same | near])


def assign_splits(
    entries: Sequence[Entry], samples: Sequence[Sample], groups: Groups | None, recipe: Recipe, findings: Findings
) -> bool:
    """Give every entry its split. A benchmark has no `groups`. Returns whether a hash decided any split."""
    names = np.array([entry.name for entry in entries], object)
    digests = np.array([entry.digest for entry in entries], np.uint64)
    splits = np.array([sample.split or "" for sample in samples], object)
    folds, keys = np.zeros(len(entries), int), groups.keys.copy() if groups else digests.copy()
    is_correction = np.array([sample.is_correction for sample in samples])
    # A folder called train is all the data, unless another split is given.
    is_split = np.isin(splits, ("val", "test")).any()
    is_open = (splits == "") | ~is_split
    if is_ranked(recipe):
        held, folds[is_open] = _by_rank((keys if groups else np.arange(len(keys)))[is_open], recipe)
    else:
        given = dict(zip(keys[~is_open], splits[~is_open], strict=True))
        for at in np.flatnonzero(is_open & np.isin(keys, np.array(list(given), np.uint64))):
            splits[at], is_open[at] = given[keys[at]], False
        if is_split:  # a given test split does not grow
            splits[is_open & is_correction], is_open[is_correction] = "train", False
        chosen = keys[is_open]
        held = _by_hash(chosen, recipe.test_share, set(splits[~is_open])) if is_open.any() else np.zeros(0, bool)
        keys[is_open] = chosen
    splits[is_open] = np.where(held, "test", "train")
    if groups and not is_split and recipe.test_share and not held.any() and is_open.sum() > 1:
        held = _hold_out_the_last(
            [s for s, o in zip(samples, is_open, strict=True) if o], groups.known[is_open], recipe.test_share
        )
        splits[is_open], keys = np.where(held, "test", "train"), np.where(is_open & held.any(), digests, keys)
        findings.notes.append(
            "Warning: the photos are all near-duplicates. The last ones are held out, and will score too high."
            if held.any()
            else "Warning: the images are all one stack or group, so none is held out. Add another to score a model."
        )
    elif groups:
        _leave_out_copies(splits, groups, names, findings)
    is_replaced = ~is_correction & np.isin(digests, digests[is_correction])
    splits[is_replaced], folds[is_replaced] = "unused", 0
    findings.left_out["labels that a correction replaces"] += list(names[is_replaced])
    for entry, split, fold, key in zip(entries, splits, folds, keys, strict=True):
        entry.split, entry.fold, entry.group = split, int(fold), int(key)
    return bool(is_open.any())
