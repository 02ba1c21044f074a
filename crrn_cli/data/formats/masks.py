"""Photos and masks, paired by the recipe's patterns."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from crrn_cli.classes import Colour, is_background, is_void, name_key, parse_colour
from crrn_cli.data.encoding import Encoding, MaskName
from crrn_cli.data.findings import OUTSIDE, Findings, examples
from crrn_cli.data.formats.mask_statistics import Count, MaskStatistics, count_values
from crrn_cli.data.formats.mask_values import choose_encoding
from crrn_cli.data.formats.tables import ClassEntry, TableFinder, find_tables
from crrn_cli.data.mask_files import MATRIX_SUFFIXES, Mask, read_masks_of
from crrn_cli.data.patterns import Match, Pairing, Pattern, pair
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations, Sample
from crrn_cli.data.source import Source
from crrn_cli.errors import CrrnError
from crrn_cli.images import ImageFile, ImageSource, Size, list_pages

Tables = dict[str, list[ClassEntry]]  # by their files' names
FIELDS = ("{split}", "{group}", "{id}")


@dataclass(frozen=True)
class _Pair:
    """A photo, or a page of a stack, with its masks."""

    photo: str
    image: ImageSource
    page: int
    names: tuple[MaskName, ...]
    files: list[list[ImageFile]]  # for each mask: the file, its page, or its page for each class

    def read(self) -> list[tuple[object, Mask, str | None]]:
        return [(f[0], read_masks_of(f), marked) for f, (_, marked) in zip(self.files, self.names, strict=True)]

    def paint(self, encoding: Encoding, size: Size, ids: Mapping[str, int]) -> np.ndarray:
        return encoding.merge(self.read(), ids)


def pair_source(source: Source, recipe: Recipe, findings: Findings) -> Pairing:
    patterns = (*recipe.images, *recipe.masks)
    if 0 < len(lacking := [text for text in patterns if "{id}" not in Pattern(text).tokens]) < len(patterns):
        raise CrrnError(f"The pattern {lacking[0]} needs an {{id}}, which pairs a mask with its photo.")
    candidates = [*source.images, *source.documents(*MATRIX_SUFFIXES)]
    pairing = pair(source.photos, candidates, recipe.images, recipe.masks)
    for option, texts, names in (("images", recipe.images, source.photos), ("masks", recipe.masks, candidates)):
        for pattern in map(Pattern, texts):
            if not any(map(pattern.match, names)):
                shown = {name.rpartition("/")[0]: name for name in source.images}
                raise CrrnError(
                    f"{source.root}: no file matches --{option} {pattern.text}. "
                    f"Its pictures have paths such as {examples(list(shown.values()))}."
                )
    for mask, photos in pairing.unclear.items():
        findings.problems.append(
            f"{source.files[mask]}: could belong to {photos[0]} or {photos[1]}. Rename one, or use {{id}} or "
            "{group} for the part that differs."
        )
    findings.left_out["mask without an image"] += pairing.lone_masks
    return pairing


def _pages(source: Source, photo: str, masks: dict[str, Match]) -> list[_Pair]:
    pages = list_pages(source.files[photo])
    stacks = [list_pages(source.files[mask]) for mask in masks]
    for mask, stack in zip(masks, stacks, strict=True):
        if len(pages) not in (1, len(stack)):
            raise CrrnError(f"{source.files[mask]}: has {len(stack)} pages, but its photo has {len(pages)}.")
    names = tuple((mask, match.get("{class}")) for mask, match in masks.items())
    if len(pages) == 1:
        return [_Pair(photo, pages[0], 0, names, [list(stack) for stack in stacks])]
    return [_Pair(photo, page, n + 1, names, [[stack[n]] for stack in stacks]) for n, page in enumerate(pages)]


def _recipe_table(source: Source, recipe: Recipe, has_colours: bool) -> list[ClassEntry]:
    if recipe.mask_colours and (has_colours or not recipe.names):
        if not has_colours and recipe.benchmark:
            raise CrrnError(f"{source.root}: these masks hold merged ids. All classes need the original colour masks.")
        return [ClassEntry(name, colour=parse_colour(colour)) for name, colour in recipe.mask_colours.items()]
    return [ClassEntry(name) for name in recipe.names]


def _binary_masks(pairs: list[_Pair], recipe: Recipe) -> tuple[Encoding, list[str]]:
    marked = sorted({name for each in pairs for _, name in each.names if name})
    listed = {name_key(name) for name in recipe.names}
    if listed and (unlisted := [name for name in marked if name_key(name) not in listed and not is_void(name)]):
        raise CrrnError(f"There are masks of {examples(unlisted)}, which --classes does not name. Add that to it.")
    names = [name for name in dict.fromkeys([*recipe.names, *marked]) if not is_void(name)]
    if recipe.uncovered == "void":
        return Encoding({}), names
    unmarked = [name for name in recipe.names[:1] if name_key(name) not in map(name_key, marked)]
    background = next((name for name in (*filter(is_background, names), *unmarked)), "background")
    return Encoding({0: background}), list(dict.fromkeys([background, *names]))


def read_masks(source: Source, recipe: Recipe, findings: Findings, tables: Tables | None = None) -> Annotations:
    pairing = pair_source(source, recipe, findings)
    photos = sorted(pairing.masks)
    stacks = findings.survey("Pairing", lambda photo: _pages(source, photo, pairing.masks[photo]), photos)
    pairs = [each for _, pages in stacks for each in pages]
    used = pairing.photos.keys() | pairing.paired_masks | {*pairing.lone_masks, *pairing.unclear}
    findings.left_out[OUTSIDE] += [name for name in source.photos if name not in used]
    unannotated = sorted(pairing.photos.keys() - pairing.masks.keys())
    colours: dict[str, Colour] = {}
    if "{class}" in Pattern(recipe.masks[0]).tokens:
        encoding, names = _binary_masks(pairs, recipe)
        encoded = {"": (encoding, pairs)}
    else:
        encoded = _encode(pairs, source, recipe, findings, tables, colours)
        every = (name for encoding, _ in encoded.values() for name in (*encoding.names.values(), encoding.instances))
        names = [name for name in dict.fromkeys(every) if name]
    samples = []
    for encoding, members in encoded.values():
        for each in members:
            matches = [pairing.photos[each.photo], *pairing.masks[each.photo].values()]
            split, group, id_ = (next(filter(None, (m.get(f) for m in matches)), None) for f in FIELDS)
            paint = partial(each.paint, encoding)
            annotation = source.files[each.names[0][0]]
            samples.append(Sample(each.photo, each.image, annotation, paint, each.page, split, group, id_, each.names))
    encodings = [encoding for encoding, _ in encoded.values()]
    zero = [name for encoding in encodings[:1] if (name := encoding.names.get(0))]
    return Annotations(
        sorted(samples, key=lambda sample: sample.name.split("/")),
        names,
        unannotated,
        next(iter([*filter(is_background, names), *zero]), None),
        colours,
        encoding=encodings[0] if len(encodings) == 1 else None,
        splits_from="{split} in the patterns",
    )


def _encode(
    pairs: list[_Pair],
    source: Source,
    recipe: Recipe,
    findings: Findings,
    tables: Tables | None,
    colours: dict[str, Colour],
) -> dict[str, tuple[Encoding, list[_Pair]]]:
    """For each class table, its encoding and the pairs that it serves. `colours` gets the classes' colours."""

    sampled = {(each.photo, each.page) for each in pairs[:: len(pairs) // 8 + 1]}

    def count(each: _Pair) -> list[tuple[object, Count]]:
        return [(file, count_values(mask, (each.photo, each.page) in sampled)) for file, mask, _ in each.read()]

    tables = {} if recipe.names or recipe.mask_colours else tables or find_tables(source)
    is_made_up = any(re.fullmatch(r"class_\d+|colour_\w{6}|foreground", name) for name in recipe.classes)
    if not (tables or recipe.names or recipe.mask_colours or recipe.rename or is_made_up):
        recipe = replace(recipe, names=recipe.classes)  # nothing else names the values
    find_table = TableFinder(source, tables)
    statistics: dict[str, MaskStatistics] = defaultdict(MaskStatistics)
    members: dict[str, list[_Pair]] = defaultdict(list)
    for each, counts in findings.survey("Checking masks", count, pairs):
        members[table := find_table(each.names[0][0])].append(each)
        for file, counted in counts:
            statistics[table].add(file, counted)
    if named := [name for name in statistics if name]:
        findings.notes.append(f"Classes come from {examples(named)}.")
    encoded = {}
    for name, gathered in statistics.items():
        entries = tables.get(name) or _recipe_table(source, recipe, bool(gathered.in_colour))
        encoding, shown = choose_encoding(gathered, entries, recipe, findings)
        encoded[name] = encoding, members[name]
        colours |= shown if len(statistics) == 1 else {}
    return encoded
