"""The class table: names, colours and void."""

import colorsys
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crrn_cli.errors import CrrnError
from crrn_cli.limits import MAX_CLASSES

VOID = 255
Colour = tuple[int, int, int]

NATURAL_COLOURS = {
    "background": "303030", "sky": "6fb7f2", "sea": "1553b8", "water": "1f6fd0", "river": "22b0b8",
    "grass": "7ed13c", "tree": "1c7a34", "plant": "4cb582", "vegetation": "3f9b3f", "field": "c3c845",
    "mountain": "8a6a4c", "rock": "b0a08e", "sand": "f0d9a0", "desert": "e0a95c", "road": "5c5c6c",
    "sidewalk": "c9b3d6", "pavement": "c9b3d6", "crosswalk": "f5f5f5", "building": "c8603c",
    "wall": "b08f78", "window": "a8f0f0", "door": "6b3010", "balcony": "f29c86", "awning": "d94f8e",
    "staircase": "8c7cc0", "bridge": "8f3b52", "fence": "a88418", "pole": "e8e090", "sign": "ffae00",
    "streetlight": "ff7f2a", "sun": "fff200", "moon": "dcdcff", "car": "7a2fd6", "bus": "c22fd6",
    "boat": "ff8fd0", "person": "f01e3c", "pedestrian": "f01e3c", "bicyclist": "ff7ac8",
    "bird": "00f0b0", "cow": "4a2c2c", "foreground": "e0309a", "other": "9a9a9a",
}  # fmt: skip


def parse_colour(text: str) -> Colour:
    """`#rrggbb` as three bytes."""
    red, green, blue = bytes.fromhex(text.removeprefix("#"))
    return red, green, blue


def format_colour(colour: Colour) -> str:
    return "#" + bytes(colour).hex()


def name_key(name: str) -> str:
    """What is left of a name when case and separators do not count."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def is_background(name: str) -> bool:
    return name_key(name) in ("background", "bg", "bkg", "back ground")


def stands_for_nothing(name: str) -> bool:
    """A background, or the name that is made up for 0 or for black."""
    return is_background(name) or name in ("class_0", "colour_000000")


def is_void(name: str) -> bool:
    return name_key(name) in ("ignore", "ignored", "void", "unlabeled", "unlabelled", "nodata")


def _made_up_colour(index: int) -> Colour:
    # Golden-ratio steps keep neighbours in the table far apart in hue.
    rgb = colorsys.hsv_to_rgb(index * 0.618034 % 1, (0.85, 0.55)[index // 3 % 2], (0.95, 0.7)[index // 6 % 2])
    red, green, blue = (round(255 * channel) for channel in rgb)
    return red, green, blue


@dataclass(frozen=True)
class ClassTable:
    names: tuple[str, ...]
    colours: tuple[Colour, ...]

    def __post_init__(self) -> None:
        if len(self.names) > MAX_CLASSES:
            raise CrrnError(f"{len(self.names)} classes are more than the limit of {MAX_CLASSES}. Merge some.")
        if not self.names or len(self.names) != len(self.colours):
            raise ValueError("the class table is empty or uneven")
        if not all(isinstance(name, str) for name in self.names):
            raise ValueError("a class name is not text")

    @classmethod
    def from_names(cls, names: Sequence[str], colours: Mapping[str, Colour] | None = None) -> "ClassTable":
        """Give each class its declared colour, else its natural one, else a made-up one."""
        declared = colours or {}
        chosen: list[Colour] = []
        for index, name in enumerate(names[: MAX_CLASSES + 1]):
            natural = NATURAL_COLOURS.get(name_key(name.split(",")[0]))
            if name in declared:
                chosen.append(declared[name])
            elif natural and parse_colour(natural) not in chosen:
                chosen.append(parse_colour(natural))
            else:
                chosen.append(_made_up_colour(index))
        return cls(tuple(names), tuple(chosen))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def background(self) -> int | None:
        return next((id_ for id_, name in enumerate(self.names) if stands_for_nothing(name)), None)

    @cached_property
    def palette(self) -> np.ndarray:
        """uint8 (256, 3); ids without a class are black."""
        palette = np.zeros((256, 3), np.uint8)
        palette[: len(self)] = self.colours
        return palette

    def ids_in(self, other: "ClassTable") -> np.ndarray:
        """uint8 (256,): for each id here, the id of that name in `other`, or VOID."""
        loose = {name_key(name): index for index, name in enumerate(other.names)}
        exact = {name: index for index, name in enumerate(other.names)}
        lookup = np.full(256, VOID, np.uint8)
        lookup[: len(self)] = [exact.get(name, loose.get(name_key(name), VOID)) for name in self.names]
        return lookup
