"""From the layouts that fit a folder to its readings: layouts may add to each other, mark classes, or be rivals."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np

from crrn_cli.data.findings import examples
from crrn_cli.data.layouts import Layout, LayoutFinder
from crrn_cli.data.mask_files import read_mask
from crrn_cli.data.patterns import Pairing, Pattern, pair
from crrn_cli.data.question import Options
from crrn_cli.data.source import Source
from crrn_cli.data.words import IMAGE_WORD, MASK_WORD, is_role_word, pieces, words
from crrn_cli.errors import CrrnError

SAMPLES = 6  # photos whose masks are looked at
OVERLAP = 0.2  # of the smaller mask, above which two masks do not mark separate classes

Readings = dict[str, Options]  # by their descriptions


def _options(patterns: Sequence[tuple[str, str]]) -> Options:
    images, masks = (list(each) for each in zip(*dict.fromkeys(patterns), strict=True))
    return {"images": images[:1] if len(set(images)) == 1 else images, "masks": masks}


def _are_rivals(one: Layout, other: Layout) -> bool:
    """Masks in folders of their own for photos in one folder may be of different classes."""
    if one.pairs.keys() & other.pairs.keys() or set(one.mask_names) & set(other.mask_names):
        return True
    is_elsewhere = one.masks.rpartition(".")[0] != other.masks.rpartition(".")[0]
    return one.images == other.images and is_elsewhere and bool(one.oddness[1] + other.oddness[1])


def _is_outdone(layout: Layout, other: Layout) -> bool:
    """Whether the other layout leaves no doubt: images/ is meant and not depth/, and labels and not previews."""
    masks = set(layout.mask_names)
    if masks <= set(other.mask_names) and other.oddness[0] == 0 < layout.oddness[0]:
        return True
    return other.has_labels and not layout.has_labels and bool(layout.pairs.keys() & other.pairs.keys())


def _merged(patterns: Sequence[str], field: str) -> str | None:
    """One pattern for all, with `field` in the first place where they differ and wildcards in the others."""
    names = [re.split(r"(/|\.(?=[^./]*$))", pattern) for pattern in patterns]
    if len({len(each) for each in names}) > 1:
        return None
    merged = ""
    for versions in zip(*names, strict=True):
        parts = [
            [p for t in re.split(r"(\{\w+\}|\*)", v) for p in ([t] if t[:1] in "{*" else pieces(t)) if p]
            for v in versions
        ]
        ends = ["", ""]
        for end in (0, -1):
            while all(parts) and len({each[end] for each in parts}) == 1:
                piece = parts[0][end]
                if (
                    len(set(versions)) > 1
                    and piece.isalpha()
                    and not is_role_word(piece.lower())
                    and "{id}" not in versions[0]
                ):
                    break  # as in big_cat/ and small_cat/
                ends[end] = ends[end] + piece if end == 0 else piece + ends[end]
                parts = [each[1:] if end == 0 else each[:-1] for each in parts]
        if any("{" in piece for each in parts for piece in each):
            return None
        is_first = field not in merged and not merged.endswith(".")
        merged += ends[0] + ("" if not any(parts) else field if is_first else "*") + ends[-1]
    return merged


def _binary_overlap(source: Source, pairing: Pairing) -> float | None:
    """How far one photo's masks overlap, or None if they are not binary."""
    ranked = sorted(pairing.masks.values(), key=len, reverse=True)
    shared = smaller = 0.0
    for names in ranked[:: len(ranked) // SAMPLES + 1]:
        with suppress(CrrnError):
            masks = [read_mask(source.files[name]) for name in list(names)[:SAMPLES]]
            for mask in masks:
                counts = np.sort(np.unique(mask.values, return_counts=True)[1])
                if not mask.is_lossy and counts[:-2].sum() > 0.1 * counts[:-1].sum():
                    return None
            for one, other in combinations([mask.marked() for mask in masks], 2):
                shared += int(np.count_nonzero(one & other)) if one.shape == other.shape else 0
                smaller += int(min(one.sum(), other.sum()))
    return shared / max(smaller, 1)


def _joint_readings(source: Source, rivals: list[Layout], rest: list[tuple[str, str]]) -> tuple[Readings, bool]:
    """The readings that use all the rivals' masks, and whether the first of them is the only likely one."""
    images = _merged([layout.images for layout in rivals], "*")
    as_one, as_classes = (_merged([layout.masks for layout in rivals], field) for field in ("*", "{class}"))
    if not images or len({name for layout in rivals for name in layout.mask_names}) < sum(
        len(r.mask_names) for r in rivals
    ):
        return {}, False
    masks = [as_one] if as_one else [layout.masks for layout in rivals]
    pairing = pair(source.photos, source.images, [images], masks)
    if not as_one or not pairing.masks or any(name in pairing.paired_masks for r in rivals for name in r.pairs):
        masks = [layout.masks for layout in rivals]
        pairing = pair(source.photos, source.images, [images], masks)
    overlap, has_several = _binary_overlap(source, pairing), any(len(found) > 1 for found in pairing.masks.values())
    merged = {"To merge all the masks of each photo": _options([*rest, *((images, each) for each in masks)])}
    if overlap is None:
        return ({} if has_several else merged), not has_several
    merged = merged if overlap < 0.5 else {}
    by_class = pair(source.photos, source.images, [images], [as_classes]) if as_classes and not rest else Pairing()
    classes = sorted({match.get("{class}") or "" for found in by_class.masks.values() for match in found.values()})
    if by_class.paired_masks != pairing.paired_masks or len(classes) < 2:
        return merged, False
    readings = {f"If {examples(classes)} are classes": {"images": [images], "masks": [as_classes]}}
    are_names = all(any(word.isalpha() and not is_role_word(word) for word in words(name)) for name in classes)
    are_names = are_names and len({re.sub(r"\d+", "", name) for name in classes}) > 1
    return (readings | merged if are_names else merged | readings), are_names and has_several and overlap < OVERLAP


def _marked_share(source: Source, layout: Layout) -> float:
    with suppress(CrrnError):
        return float(read_mask(source.files[next(iter(layout.pairs.values()))[0]]).marked().mean())
    return 0.0


def _describe(source: Source, layout: Layout) -> str:
    (photo, masks), share = next(iter(layout.pairs.items())), _marked_share(source, layout)
    return f"For the {len(layout.mask_names):,} masks such as {masks[0]}, which marks {share:.0%} of {photo}"


def _unused_folders(finder: LayoutFinder, layouts: list[Layout]) -> list[str]:
    used = {name.rpartition("/")[0] for layout in layouts for name in (*layout.pairs, *layout.mask_names)}
    per_photo = [Pattern(layout.masks) for layout in layouts if "{id}" in layout.masks.rpartition("/")[0]]
    folders: dict[str, list[str]] = defaultdict(list)
    for name in finder.names:
        folder = name.rpartition("/")[0]
        if folder not in used and not any(p.match(name) for p in per_photo):
            folders[folder].append(name)

    def holds_masks(folder: str, names: list[str]) -> bool:
        named = words(folder.rpartition("/")[2])
        is_named = any(map(MASK_WORD.fullmatch, named))
        if len(names) < (2 if is_named else 3) or (any(map(IMAGE_WORD.fullmatch, named)) and not is_named):
            return False
        return finder.looks_like_labels(names[0]) and finder.looks_like_labels(names[-1])

    largest = sorted(folders, key=lambda folder: -len(folders[folder]))[:20]
    return [f"{folder or '.'}/" for folder in largest if holds_masks(folder, folders[folder])]


def mask_readings(source: Source, names: Sequence[str], labels: Sequence[str] = ()) -> tuple[Readings, list[str]]:
    """The likely readings, and the folders of masks that none of them uses."""
    finder = LayoutFinder(source, names, labels)
    found = finder.find()
    layouts = [each for each in found if not any(_is_outdone(each, other) for other in found)]
    unused = _unused_folders(finder, found)
    rivals = [each for each in layouts if any(_are_rivals(each, other) for other in layouts if other is not each)]
    rest = [(layout.images, layout.masks) for layout in layouts if layout not in rivals]
    if not rivals:
        return ({"For the masks that have photos": _options(rest)} if rest else {}), unused
    joint, is_sure = _joint_readings(source, rivals, rest)
    if joint:  # it may reach masks that no single layout did
        patterns = [Pattern(text) for text in next(iter(joint.values()))["masks"]]
        folders = {f"{name.rpartition('/')[0] or '.'}/" for name in names if any(p.match(name) for p in patterns)}
        unused = [folder for folder in unused if folder not in folders]
    if is_sure:
        return dict([next(iter(joint.items()))]), unused
    single: Readings = {}
    # A mask of nearly the whole photo is likelier to be a field of view than a label.
    for layout in sorted(rivals, key=lambda each: _marked_share(source, each) > 0.5):
        chosen = [layout]
        for other in rivals:
            chosen += [] if any(other is each or _are_rivals(other, each) for each in chosen) else [other]
        options = _options([*rest, *sorted((each.images, each.masks) for each in chosen)])
        single |= {} if options in single.values() else {_describe(source, layout): options}
    shown = dict(list(single.items())[:5])
    is_joint_likely = len({layout.masks.rpartition("/")[0] for layout in rivals}) == 1 or len(single) > 5
    return (joint | shown if is_joint_likely else shown | joint), unused
