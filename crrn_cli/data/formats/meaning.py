"""What the values in a dataset's masks mean: one decision for all of them."""

from dataclasses import dataclass, field

import numpy as np

from crrn_cli.classes import Colour, format_colour, name_key
from crrn_cli.data.formats.census import Census, Tally
from crrn_cli.data.formats.tables import Declared
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Findings
from crrn_cli.errors import CrrnError
from crrn_cli.images import pack_colours, unpack_colours
from crrn_cli.limits import MAX_CLASSES

VOID_NAMES = {"ignore", "ignored", "void", "unlabeled", "unlabelled"}
STRAY_SHARE = 0.002  # of all pixels: colours rarer than this that fill no area are slips of the brush
BLACK, WHITE = 0x000000, 0xFFFFFF


@dataclass(frozen=True)
class Meaning:
    names: dict[int, str | None]  # by value, in class order; None and values not here are void
    by_colour: bool
    snap: bool = False  # other values take the nearest colour's class
    colours: dict[str, Colour] = field(default_factory=dict)


def _rgb(packed: int) -> Colour:
    red, green, blue = unpack_colours(np.array(packed)).tolist()
    return red, green, blue


def decide_meaning(census: Census, table: list[Declared], recipe: Recipe, findings: Findings) -> Meaning:
    coloured = {int(pack_colours(np.array(entry.colour))): entry.name for entry in table if entry.colour}
    is_soft = bool(census.lossy) or (census.colours.is_blurred and recipe.mask_values != "ids")
    if recipe.mask_values == "ids" and census.in_colour:
        raise CrrnError(f"{census.in_colour}: holds colours, not ids. Leave out --mask-values ids.")
    if recipe.mask_values == "auto":
        # A table's colours settle it where they explain every value and ids do not.
        explained = bool(coloured) and set(census.colours.pixels) <= set(coloured)
        by_colour = bool(census.in_colour) or explained
        if census.other_palette and not by_colour:
            raise CrrnError(
                f"{census.other_palette}: its palette differs from the other masks'. Say what marks a class: "
                "--mask-values ids or --mask-values colours."
            )
        greys = {value for value in census.ids.solid if 0 < value < 32} if census.in_grey else set()
        if census.in_colour and not is_soft and not explained and greys - set(census.palette):
            raise CrrnError(
                f"{census.in_colour} holds colours, but {census.ids.example[min(greys)]} holds ids. Save all masks "
                "one way, or pass --mask-values colours if those greys are colours."
            )
    else:
        by_colour = recipe.mask_values == "colours"

    if is_soft and (meaning := _soft(census, table, coloured, findings)):
        pass
    elif by_colour:
        meaning = _by_colour(census.colours, coloured, table, findings)
    else:
        meaning = _by_id(census, table, recipe, findings)
    if len(set(meaning.names.values())) > MAX_CLASSES + 1 and not table:
        example = next(iter(census.colours.example.values()))
        raise CrrnError(f"{example}: the masks hold over {MAX_CLASSES} values. They may be photos or instance masks.")
    voided = [
        name for name in meaning.names.values() if name and name_key(name) in VOID_NAMES and recipe.void != "none"
    ]
    if voided:
        findings.notes.append(f"Taken as void: {', '.join(voided)}. --void none makes it a class.")
    names = {value: None if name in voided else name for value, name in meaning.names.items()}
    return Meaning(names, meaning.by_colour, meaning.snap, meaning.colours)


def _two_classes(table: list[Declared]) -> list[str]:
    names = [entry.name for entry in table]
    return names if len(names) == 2 else ["background", names[0] if len(names) == 1 else "foreground"]


def _soft(census: Census, table: list[Declared], coloured: dict[int, str], findings: Findings) -> Meaning | None:
    """JPEG masks and blurred edges. None if the odd values are only a few strays."""
    tally = census.colours
    if not census.lossy and census.in_colour and tally.share(tally.faint) < STRAY_SHARE:
        return None
    if not census.lossy and not census.in_colour and table and max(census.ids.pixels.keys() - {255}) <= len(table):
        return None  # thin classes, all of them declared
    values = np.array(list(tally.pixels))
    counts = np.array(list(tally.pixels.values()))
    black_and_white = dict(zip((BLACK, WHITE), _two_classes(table), strict=True))
    for names in (coloured, black_and_white if len(table) <= 2 else {}):
        if names:
            gaps = np.abs(unpack_colours(values)[:, None].astype(int) - unpack_colours(np.array(list(names)))).max(2)
            far = gaps.min(1) > 24
            # Far from every class is fine along edges, but not over an area.
            areas = far & np.isin(values, list(tally.solid))
            if (
                len(set(gaps.argmin(1))) > 1
                and counts[far].sum() < 0.3 * counts.sum()
                and counts[areas].sum() < STRAY_SHARE * counts.sum()
            ):
                findings.notes.append("The masks are JPEG or blurred: each pixel takes the nearest class's colour.")
                return Meaning(dict(names), True, True, {name: _rgb(value) for value, name in coloured.items()})
    example = census.lossy or tally.example[tally.faint[0]]
    raise CrrnError(
        f"{example}: the masks {'are saved as JPEG' if census.lossy else 'have blurred edges'}, which turns a few "
        f"classes into {len(values):,} values. Export them as PNG without smoothing, or list the classes' colours in "
        "labelmap.txt (name:r,g,b on each line)."
        + ("" if census.lossy or census.in_colour else " If each value is a class, pass --mask-values ids.")
    )


def _by_colour(tally: Tally, coloured: dict[int, str], table: list[Declared], findings: Findings) -> Meaning:
    unknown = sorted(value for value in tally.pixels if value not in coloured)
    strays = [
        value for value in unknown if (coloured or value not in tally.solid) and tally.share([value]) < STRAY_SHARE
    ]
    areas = (
        [value for value in unknown if value not in set(strays)]
        if len(unknown) <= 4 * MAX_CLASSES
        else sorted(set(unknown) - set(strays))
    )
    names: dict[int, str | None] = dict(coloured)
    if not coloured:
        names = {value: f"colour_{value:06x}" for value in areas}
        findings.notes.append("The masks are colours without a table, so each colour is a class with a made-up name.")
        if table:
            findings.notes.append("The class list gives no colours, so it is not used. Write name:r,g,b on each line.")
    for value in areas if coloured else []:
        if value == BLACK:
            findings.notes.append("Black is not in the colour table, so it is void.")
        else:
            findings.problems.append(
                f"{tally.example[value]}: the colour {format_colour(_rgb(value))} is not in the table."
            )
    if strays:
        count = sum(tally.pixels[value] for value in strays)
        findings.notes.append(
            f"{count:,} stray pixels in {len(strays):,} colours are void, as in {tally.example[strays[0]].name}."
        )
    return Meaning(names, True, colours={name: _rgb(value) for value, name in names.items() if name})


def _by_id(census: Census, table: list[Declared], recipe: Recipe, findings: Findings) -> Meaning:
    tally, table = census.ids, [entry for entry in table if entry.name != "__ignore__"]
    found = set(tally.pixels)
    void = {recipe.void} if isinstance(recipe.void, int) else set()
    if recipe.void == "auto":
        top = max(found)
        if top in (255, 65535) and found <= {0, top} and len(table) <= 2:
            findings.notes.append(f"The masks hold only 0 and {top}, so those are two classes.")
            return Meaning(dict(zip((0, top), _two_classes(table), strict=True)), False)
        if found == {0, 1, 255} and not census.has_255_beside_ids:
            raise CrrnError(
                f"{tally.example[255]} holds 255 where {tally.example[1]} holds 1. Pass --void 255 if 255 is void. "
                "If both mark one class, pass --void none and merge them in a recipe."
            )
        void = {value for value in found if value < 0 or value == 65535 or value == top == 255}
        void -= {entry.id for entry in table}
    found -= void
    if void & set(tally.pixels):
        findings.notes.append(f"In the masks, {', '.join(map(str, sorted(void)))} is void.")

    names: dict[int, str | None]
    if not table:
        names = {value: f"class_{value}" for value in sorted(found)}
        findings.notes.append("No class table was found, so the names are made up. List them in classes.txt.")
    elif all(entry.id is not None for entry in table):
        names = {0: None} | {entry.id: entry.name for entry in table if entry.id is not None}
    else:
        ids = _ids_of_list(sorted(found), void, table, recipe, tally)
        names = {0: "background"} if 0 in found and 0 not in ids else {}
        names |= {value: entry.name for value, entry in zip(ids, table, strict=True)}
    for value in sorted(found - names.keys())[:MAX_CLASSES]:
        findings.problems.append(
            f"{tally.example[value]}: the id {value} is not in the class table. If it is void, pass --void {value}."
        )
    names = {value: name for value, name in names.items() if value not in void}
    # A grey palette is not a choice of colours.
    palette = census.palette if any(len(set(_rgb(colour))) > 1 for colour in census.palette.values()) else {}
    colours = {name: _rgb(palette[value]) for value, name in names.items() if name and value in palette}
    return Meaning(names, False, colours=colours | {entry.name: entry.colour for entry in table if entry.colour})


def _ids_of_list(found: list[int], void: set[int], table: list[Declared], recipe: Recipe, tally: Tally) -> list[int]:
    """The id of each name in a list that gives none."""
    count, first = len(table), recipe.first_id
    names_zero = name_key(table[0].name) in {"background", *VOID_NAMES} or bool(table[0].colour)
    if first is None and found:
        if len(found) == count and (found[0] > 0 or found[-1] > count) and not (names_zero and found[0] > 0):
            return found  # as many values as names: gaps, or a start at 1
        if names_zero or (found[0] == 0 and found[-1] != count):
            first = 0
        elif found[0] > 0 and (found[-1] == count or 0 in void):
            first = 1
        else:
            raise CrrnError(
                f"{tally.example[found[-1]]}: the masks hold ids {found[0]} to {found[-1]}, and the table has {count} "
                "names. Say which id the first name has: --first-id 0 or --first-id 1."
            )
    return list(range(first or 0, (first or 0) + count))
