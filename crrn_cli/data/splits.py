"""Which images train, and which are held out."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

import numpy as np

from crrn_cli.data.dataset import SPLITS, hash_fraction
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Findings, Sample
from crrn_cli.data.source import Source
from crrn_cli.data.writer import Entry
from crrn_cli.errors import CrrnError
from crrn_cli.images import IMAGE_SUFFIXES
from crrn_cli.utils.files import read_lines, short_hash

SPLIT_WORDS = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "val", "valid": "val", "validation": "val",
}  # fmt: skip


def split_named(*texts: str) -> str | None:
    """The split that the last telling word names, as in images/val2017 or instances_train."""
    words = [word for text in texts for word in re.findall("[a-z]+", text.lower())]
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def _endings(name: str) -> Iterator[str]:
    """a/b/c.jpg gives a/b/c, b/c and c."""
    path = PurePosixPath(name.casefold().replace("\\", "/").strip('" /'))
    parts = (*path.parts[:-1], path.stem if path.suffix in IMAGE_SUFFIXES else path.name)
    return ("/".join(parts[start:]) for start in range(len(parts)))


def _listed_splits(samples: list[Sample], source: Source, recipe: Recipe, findings: Findings) -> dict[str, str]:
    if recipe.test_list:
        lists = [(path, "test") for path in source.files if path.name == recipe.test_list]
        if not lists:
            raise CrrnError(f"{source.root}: {recipe.test_list} is missing. Pass the whole {recipe.name} archive.")
    else:
        lists = [(p, SPLIT_WORDS[p.stem.lower()]) for p in source.with_suffix(".txt") if p.stem.lower() in SPLIT_WORDS]
        lists = [entry for entry in lists if entry[0].parent.name == "Segmentation"] or lists  # VOC has other tasks
    by_ending: dict[str, list[str]] = {}
    for sample in samples:
        for ending in _endings(sample.name):
            by_ending.setdefault(ending, []).append(sample.name)
    splits: dict[str, str] = {}
    for path, split in sorted(lists, key=lambda entry: SPLITS.index(entry[1])):  # held out wins
        for line in read_lines(path):
            # A line may go on to name the mask, and names may hold spaces.
            first_image = re.match(r"(.*?\.\w{3,4})\"?[\s,;]", line)
            guesses = [
                *([first_image[1]] if first_image else []),
                line,
                re.split(r"[\t,;]", line)[0],
                line.split()[0],
            ]
            names = next((by_ending[end] for guess in guesses for end in _endings(guess) if end in by_ending), [])
            splits |= dict.fromkeys(names, split)
            if not names:
                findings.left_out[f"listed in {path.name}, but not found with labels"].append(line)
    return splits


def _matches(stem: str, pattern: str) -> bool:
    first, is_range, last = pattern.partition("..")
    return first <= stem <= last if is_range else fnmatchcase(stem, pattern)


def _is_ranked(recipe: Recipe) -> bool:
    return not recipe.test_names and bool(recipe.folds or recipe.seed is not None)


def with_given_splits(samples: list[Sample], source: Source, recipe: Recipe, findings: Findings) -> list[Sample]:
    """Splits from the recipe, the folders or the lists. A sample without one keeps None."""
    stems = [PurePosixPath(sample.name).stem for sample in samples]
    given: list[str | None]
    if recipe.test_names:
        given = ["test" if any(_matches(stem, each) for each in recipe.test_names) else "train" for stem in stems]
    elif _is_ranked(recipe):
        # Ranked by a seeded hash of the name: exact shares, and the same on every machine.
        order = np.argsort([short_hash(recipe.seed or 0, stem) for stem in stems], kind="stable")
        return [replace(samples[index], split=None) for index in order]
    else:
        listed = _listed_splits(samples, source, recipe, findings)
        given = [listed.get(s.name) or s.split or split_named(*s.name.split("/")[:-1]) for s in samples]
        if not listed and len(set(given)) == 1 and given[0] != "train":
            given = [None] * len(samples)  # a folder that only happens to be called "test"
        elif any(given) and "train" not in given:
            given = [split or "train" for split in given]
    return [replace(sample, split=split) for sample, split in zip(samples, given, strict=True)]


def settle_splits(entries: list[Entry], samples: list[Sample], recipe: Recipe, findings: Findings) -> None:
    """Give every entry its split, now that the photos' digests are known."""
    decided = {entry.digest: sample.split for entry, sample in zip(entries, samples, strict=True) if sample.split}
    for rank, (entry, sample) in enumerate(zip(entries, samples, strict=True)):
        if _is_ranked(recipe):
            entry.fold = rank % recipe.folds + 1 if recipe.folds else 0
            held_out = entry.fold == 1 if recipe.folds else rank < round(recipe.test_share * len(entries))
            entry.split = "test" if held_out else "train"
        else:
            held_out = bool(hash_fraction(entry.digest, 0) < recipe.test_share)
            entry.split = sample.split or decided.get(entry.digest) or ("test" if held_out else "train")

    by_model = [entry for entry, sample in zip(entries, samples, strict=True) if sample.is_model_labelled]
    labelled = {entry.digest for entry, sample in zip(entries, samples, strict=True) if not sample.is_model_labelled}
    for entry in by_model:  # a model's guess yields to the user's own labels for the same photo
        entry.split, entry.fold = "unused" if entry.digest in labelled else "train", 0
    held = {entry.digest for entry in entries if entry.split in ("val", "test")}
    if by_model:
        findings.notes.append(f"{len(by_model)} annotations are model-labelled and uncorrected, so none is held out.")
    if twins := [entry.name for entry in entries if entry.split == "train" and entry.digest in held]:
        findings.notes.append(f"The given splits put identical photos on both sides: {', '.join(twins[:5])}.")
