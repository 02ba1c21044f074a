"""What the values in a dataset's masks mean: one decision for all of them, or a question."""

import re
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from crrn_cli.classes import Colour, format_colour, is_background, is_void
from crrn_cli.data.encoding import Encoding
from crrn_cli.data.findings import Findings, examples
from crrn_cli.data.formats.mask_statistics import MaskStatistics, Tally
from crrn_cli.data.formats.tables import ClassEntry
from crrn_cli.data.mask_files import BLACK, PAINTED_BLACK, WHITE
from crrn_cli.data.question import Options, Question
from crrn_cli.data.recipe import Recipe
from crrn_cli.errors import CrrnError
from crrn_cli.images import pack_colours, unpack_colours
from crrn_cli.limits import MAX_CLASSES

STRAY_SHARE = 0.002  # of all pixels: colours rarer than this that draw nothing are slips of the brush
SHORTEST_LINE = 12  # pixels of one colour in one mask, from which it draws something
NEAR = 24  # levels by which JPEG noise or a soft brush moves a colour
Names = dict[int, str | None]


def _rgb(packed: int) -> Colour:
    red, green, blue = unpack_colours(np.array(packed)).tolist()
    return red, green, blue


def _thin_colours(tally: Tally) -> set[int]:
    """Colours that fill no area, but draw lines, and are no mixture of two that do."""
    thin = [value for value in tally.faint if tally.most_in_a_mask[value] >= SHORTEST_LINE]
    if len(thin) > MAX_CLASSES or len(tally.solid) > MAX_CLASSES:
        return set()
    colours, solid = (unpack_colours(np.array(list(values))).astype(float) for values in (thin, tally.solid))
    distance = np.full(len(thin), np.inf)
    for start, end in combinations([*solid, *solid[:1]], 2) if thin else ():
        along = ((colours - start) @ (end - start) / max(1, (end - start) @ (end - start))).clip(0, 1)
        distance = np.minimum(distance, np.abs(colours - start - along[:, None] * (end - start)).max(1))
    return {value for value, gap in zip(thin, distance, strict=True) if gap > NEAR}


@dataclass
class _Evidence:
    statistics: MaskStatistics
    table: list[ClassEntry]
    recipe: Recipe
    findings: Findings

    def __post_init__(self) -> None:
        self.coloured = {int(pack_colours(np.array(e.colour))): e.name for e in self.table if e.colour}
        self.has_ids = bool(self.table) and all(entry.id is not None for entry in self.table)

    def two_classes(self) -> list[str]:
        """The names of black and white."""
        table = sorted(self.table, key=lambda entry: entry.id if entry.id is not None else entry.colour == (255,) * 3)
        names = [entry.name for entry in table]
        if len(names) == 1 and not is_background(names[0]):
            return ["background", names[0]]
        if len(names) == 2 and is_background(names[1]) and not (self.has_ids or self.coloured or self.recipe.names):
            return names[::-1]
        return names if len(names) == 2 else ["background", "foreground"]

    def decide(self) -> Encoding:
        statistics, choice = self.statistics, self.recipe.mask_values
        if choice == "instances":
            background, name = self.two_classes()
            self.findings.notes.append(f"Each number but 0 is an object of the class {name}.")
            return Encoding({0: background}, bool(statistics.in_colour), instances=name)
        if choice == "ids" and statistics.in_colour:
            raise CrrnError(f"{statistics.in_colour}: holds colours, not ids. Leave out --mask-values ids.")
        if statistics.lossy or (choice != "ids" and self.is_blurred()):
            return self.snapped()
        by_colour = self.holds_colours() if choice == "auto" else choice == "colours"
        if choice == "auto":
            self.ask_if_instances(statistics.colours if by_colour else statistics.ids)
        return self.by_colour() if by_colour else self.by_id()

    def is_blurred(self) -> bool:
        statistics, tally = self.statistics, self.statistics.colours
        if statistics.in_colour:
            faint = sorted(set(tally.faint) - _thin_colours(tally) - self.coloured.keys())
            return len(faint) > max(len(tally.solid), 2) and STRAY_SHARE <= tally.share(faint) < 0.5
        ids = statistics.ids
        is_noisy = len(ids.faint) > max(len(ids.solid), 2) and ids.share(ids.faint) < 0.5
        is_declared = bool(self.table) and max(ids.pixels.keys() - {255}, default=0) <= len(self.table)
        return bool(statistics.in_grey and ids.in_between) or (is_noisy and not is_declared)

    def holds_colours(self) -> bool:
        statistics = self.statistics
        # A table's colours settle it where they explain every value.
        if self.coloured and set(statistics.colours.pixels) <= set(self.coloured):
            return True
        if statistics.other_palette and not statistics.in_colour:
            raise Question(
                f"{statistics.other_palette}: its palette differs from the other masks'.",
                {
                    "If a class has one index in all masks": {"mask_values": "ids"},
                    "If it has one colour": {"mask_values": "colours"},
                },
            )
        greys = {value for value in statistics.ids.solid if 0 < value < 32} if statistics.in_grey else set()
        if statistics.in_colour and greys - set(statistics.palette):
            raise Question(
                f"{statistics.in_colour} holds colours, but {statistics.ids.example[min(greys)]} holds ids. "
                "Save all masks one way.",
                {"Or, if those greys are colours": {"mask_values": "colours"}},
            )
        return bool(statistics.in_colour)

    def ask_if_instances(self, tally: Tally) -> None:
        statistics, values = self.statistics, len(tally.pixels)
        counts = [count for count in statistics.objects if count]
        is_numbered = (
            tally is statistics.ids
            and statistics.objects[None] <= 0.1 * statistics.masks
            and max(counts, default=0) >= (4 if len(counts) > 1 else 16)
        )
        are_whole = (
            values > 16 and bool(statistics.pieces) and np.median(statistics.pieces) < 1.2
        )  # a class is scattered
        are_objects = 0 in tally.solid and len(tally.solid) > 0.5 * values and tally.share([0]) > 0.1
        if len(self.table) <= 2 and are_objects and (is_numbered or are_whole or values > MAX_CLASSES + 1):
            classes = {"If each is a class": {"mask_values": "ids" if tally is statistics.ids else "colours"}}
            raise Question(
                f"The masks hold {values - 1:,} values besides 0, which look like a number for each object, as in "
                f"{tally.example[max(tally.pixels)]}.",
                {"If all objects are of one class": {"mask_values": "instances"}}
                | (classes if values <= MAX_CLASSES else {}),
            )
        if values > 4 * MAX_CLASSES and tally.share(tally.faint) > 0.5:
            raise CrrnError(
                f"{tally.example[tally.faint[0]]}: the masks hold {values:,} values, so they may be photos. "
                "Say where the masks are with --images and --masks."
            )

    def snapped(self) -> Encoding:
        """JPEG masks and blurred edges."""
        statistics, tally = self.statistics, self.statistics.colours
        values, counts = np.array(list(tally.pixels)), np.array(list(tally.pixels.values()))
        black_and_white = dict(zip((BLACK, WHITE), self.two_classes(), strict=True))
        for names in filter(None, (self.coloured, black_and_white if len(self.table) <= 2 else {})):
            gaps = np.abs(unpack_colours(values)[:, None].astype(int) - unpack_colours(np.array(list(names)))).max(2)
            far = gaps.min(1) > NEAR
            # Far from every class is fine along edges, but not over an area.
            areas = far & np.isin(values, list(tally.solid))
            is_few = counts[far].sum() < 0.3 * counts.sum() and counts[areas].sum() < STRAY_SHARE * counts.sum()
            if len(set(gaps.argmin(1))) > 1 and is_few:
                self.findings.notes.append(
                    "The masks are JPEG or blurred: each pixel takes the nearest class's colour."
                )
                return Encoding(dict(names), by_colour=True, snaps=True)
        odd = statistics.ids.in_between or statistics.ids.faint
        is_grey = not statistics.lossy and not statistics.in_colour
        example = statistics.lossy or (statistics.ids.example[odd[0]] if is_grey else tally.example[tally.faint[0]])
        raise CrrnError(
            f"{example}: the masks {'are saved as JPEG' if statistics.lossy else 'have blurred edges'}, which turns a "
            f"few classes into {len(values):,} values. Export them as PNG without smoothing, or list the classes' "
            "colours in labelmap.txt (name:r,g,b on each line)."
            + (f" If {examples(sorted(odd))} are classes, pass --mask-values ids." if is_grey else "")
        )

    def by_colour(self) -> Encoding:
        tally, notes = self.statistics.colours, self.findings.notes
        drawn = set() if self.coloured else tally.solid | _thin_colours(tally)
        others = sorted(tally.pixels.keys() - self.coloured.keys() - {PAINTED_BLACK})
        least = STRAY_SHARE * tally.pixels.total()
        areas = [value for value in others if value in drawn or tally.pixels[value] >= least]
        if strays := sorted(set(others) - set(areas)):
            count = sum(tally.pixels[value] for value in strays)
            notes.append(
                f"{count:,} stray pixels in {len(strays):,} colours are void, as in {tally.example[strays[0]]}."
            )
        has_black_paint = PAINTED_BLACK in tally.pixels
        names: Names = dict(self.coloured)
        if self.coloured:
            if has_black_paint or (self.statistics.has_layers and BLACK not in names):
                names |= {PAINTED_BLACK: names[BLACK]} if BLACK in names else {}
                names |= {BLACK: next(filter(is_background, self.coloured.values()), "background")}
                areas += [PAINTED_BLACK] if has_black_paint and PAINTED_BLACK not in names else []
            elif BLACK in areas:
                notes.append("Black is not in the colour table, so it is void.")
            return Encoding(names, by_colour=True, unknown=[value for value in areas if value != BLACK])
        areas = sorted({*areas, *[BLACK, PAINTED_BLACK] * has_black_paint}, key=lambda v: (v & WHITE, v))
        is_binary = len(areas) == 2 and areas[0] == BLACK and (has_black_paint or bool(self.table))
        given = self.recipe.names or (self.two_classes() if is_binary else [])
        shown = ["transparent" if has_black_paint and value == BLACK else format_colour(_rgb(value)) for value in areas]
        listing = examples(shown, 12)
        if self.recipe.names and len(given) != len(areas) and (len(given), len(areas)) != (1, 2):
            raise CrrnError(f"--classes has {len(given)} names, but the masks hold {len(areas)} colours: {listing}.")
        if not given or len(self.table) > len(areas):
            given = [f"colour_{value & WHITE:06x}" for value in areas]
            given[0] = "background" if has_black_paint else given[0]
            notes.append(f"The masks' colours have no names. Name them with --classes, in this order: {listing}.")
            if self.table:
                notes.append("The class list gives no colours, so it is not used. Write name:r,g,b on each line.")
        return Encoding(dict(zip(areas, given if len(given) > 1 else self.two_classes(), strict=False)), by_colour=True)

    def by_id(self) -> Encoding:
        tally, notes = self.statistics.ids, self.findings.notes
        table, found = self.table, set(tally.pixels)
        top = max(found)
        is_binary = top in (255, 65535) and found <= {0, top} and len(table) <= 2
        if self.recipe.void == "auto" and is_binary and not self.statistics.nodata & found:
            notes.append(f"The masks hold only 0 and {top}, so those are two classes.")
            return Encoding(dict(zip((0, top), self.two_classes(), strict=True)))
        void = self.void_values()
        found -= void
        if void & set(tally.pixels):
            notes.append(f"In the masks, {', '.join(map(str, sorted(void & set(tally.pixels))))} is void.")
        names: Names
        if not table:
            names = {value: f"class_{value}" for value in sorted(found)}
            notes.append(f"The masks' values have no names. Name them with --classes: {examples(sorted(found), 12)}.")
        elif self.has_ids:
            names = {0: None} | {entry.id: entry.name for entry in table if entry.id is not None}
        else:
            ids = self.ids_of_list(sorted(found), void)
            names = {0: "background"} if 0 in found and 0 not in ids else {}
            names |= {value: entry.name for value, entry in zip(ids, table, strict=True)}
        return Encoding(names | dict.fromkeys(void), unknown=sorted(found - names.keys()))

    def void_values(self) -> set[int]:
        if self.recipe.void != "auto":
            return {self.recipe.void} if isinstance(self.recipe.void, int) else set()
        statistics, tally = self.statistics, self.statistics.ids
        found = sorted(tally.pixels)
        answers: dict[str, Options] = {"If 255 is void": {"void": 255}, "If it is a class": {"void": "none"}}
        if 0 in statistics.nodata and len(found) == 2 and found[0] == 0:
            raise Question(
                f"{tally.example[0]}: 0 is marked as NoData, which would leave one class.",
                {"If 0 is the background": {"void": "none"}, "If it is void": {"void": 0}},
            )
        void = statistics.nodata | {value for value in found if value < 0 or value == 65535}
        if found[-1] == 255 and 255 not in void:
            gaps = np.diff(found)
            is_stretched = len(found) > 2 and gaps.min() >= 16  # spread out so that people can see them
            if found == [0, 1, 255] and not statistics.has_255_beside_ids:
                merged = {"If both mark one class": {"mask_values": "instances"}}
                raise Question(f"{tally.example[255]} holds 255 where {tally.example[1]} holds 1.", answers | merged)
            if self.has_ids or len(self.table) > 255:
                is_class = len(self.table) > 255 or any(entry.id == 255 for entry in self.table)
            elif self.table and len(self.table) != len(found):
                is_class = False
            elif is_stretched and (self.table or (found[0] == 0 and np.ptp(gaps) <= 2)):
                is_class = True
            elif is_stretched or self.recipe.names:
                raise Question(f"The masks hold {examples(found, 12)}, as in {tally.example[255]}.", answers)
            else:
                is_class = False
            void |= set() if is_class else {255}
        return void - {entry.id for entry in self.table}

    def ids_of_list(self, found: list[int], void: set[int]) -> list[int]:
        """The id of each name in a list that gives none."""
        table, first, statistics = self.table, self.recipe.first_id, self.statistics
        count, name = len(table), table[0].name
        names_zero = is_background(name) or is_void(name) or bool(table[0].colour)
        if first is None and found:
            is_spread = found[0] > 0 or found[-1] > count
            if len(found) == count and (self.recipe.names or (is_spread and not (names_zero and found[0] > 0))):
                return found
            if self.recipe.names and found[0] == 0 and len(found) == count + 1 and not names_zero:
                return found[1:]
            # A 0 that lies around everything is a background, whatever the list's first name.
            is_surround = statistics.zero_border > 0.75 * statistics.masks and not self.recipe.names
            if names_zero or (found[0] == 0 and found[-1] != count and not is_surround):
                first = 0
            elif found[0] > 0 and (found[-1] == count or 0 in void):
                first = 1
            else:
                raise Question(
                    f"{statistics.ids.example[found[-1]]}: the masks hold ids {found[0]} to {found[-1]}, and the "
                    f"{count} names begin with {name}.",
                    {f"If {name} is 1, and 0 the background": {"first_id": 1}, f"If {name} is 0": {"first_id": 0}},
                )
        return list(range(first or 0, (first or 0) + count))


def choose_encoding(
    statistics: MaskStatistics, table: list[ClassEntry], recipe: Recipe, findings: Findings
) -> tuple[Encoding, dict[str, Colour]]:
    """The encoding, and the colours that the masks or the table give the classes."""
    table = [entry for entry in table if entry.name != "__ignore__"]
    # A line such as `#old` may be a comment. It is a name only if the masks have ids enough.
    certain = [entry for entry in table if not re.match(r"#\D", entry.name) or entry.id is not None or entry.colour]
    if not recipe.names and max(statistics.ids.pixels.keys() - {255}, default=0) < len(certain):
        table = certain
    encoding = _Evidence(statistics, table, recipe, findings).decide()
    voided = {name: None for name in encoding.names.values() if name and is_void(name) and recipe.void != "none"}
    if voided.keys() - {"void"}:
        findings.notes.append(f"Taken as void: {', '.join(voided)}. --void none makes it a class.")
    names = {value: None if name in voided else name for value, name in encoding.names.items()}
    shown = {value: value for value in names} if encoding.by_colour else statistics.palette
    # Greys are no choice of colours.
    shown = shown if any(len(set(_rgb(colour))) > 1 for colour in shown.values()) else {}
    colours = {name: _rgb(shown[value]) for value, name in names.items() if name and value in shown}
    return replace(encoding, names=names), colours | {entry.name: entry.colour for entry in table if entry.colour}
