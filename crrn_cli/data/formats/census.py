"""Which values a dataset's masks hold, counted before anyone decides what they mean."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from crrn_cli.images import Mask, pack_colours

MOST_VALUES = 4096  # kept from one mask; more only ever come from blur or noise


def runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each run's value and length. Masks are mostly long runs, so this makes all later work small."""
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([[flat.size > 0], flat[1:] != flat[:-1]]))
    return flat[starts], np.diff(starts, append=flat.size)


def as_colours(values: np.ndarray, mask: Mask) -> np.ndarray:
    """Values from `mask`, as the colours that a viewer shows."""
    if mask.is_colour:
        return values
    return mask.palette[values] if mask.palette is not None else pack_colours(values[..., None].repeat(3, -1))


@dataclass
class Tally:
    pixels: Counter[int] = field(default_factory=Counter)
    solid: set[int] = field(default_factory=set)  # values that fill an area somewhere, as blur never does
    example: dict[int, Path] = field(default_factory=dict)

    def add(self, values: np.ndarray, counts: np.ndarray, solid: np.ndarray, path: Path) -> None:
        self.solid.update(values[solid].tolist())
        for value, count in zip(values.tolist(), counts.tolist(), strict=True):
            if value in self.pixels or len(self.pixels) < 16 * MOST_VALUES:
                self.pixels[value] += count
                self.example.setdefault(value, path)

    def share(self, values: list[int]) -> float:
        return sum(self.pixels[value] for value in values) / self.pixels.total()

    @property
    def faint(self) -> list[int]:
        return [value for value in self.pixels if value not in self.solid]

    @property
    def is_blurred(self) -> bool:
        """Many values that occur only along edges, around a few that fill areas."""
        return len(self.faint) > max(len(self.solid), 2) and 0 < self.share(self.faint) < 0.5


@dataclass(frozen=True)
class Count:
    """One mask's distinct values."""

    mask: Mask  # its `values` are the distinct ones
    counts: np.ndarray
    solid: np.ndarray


def count_values(mask: Mask) -> Count:
    values, lengths = runs(mask.values)
    distinct, which = np.unique(values, return_inverse=True)
    counts = np.bincount(which, lengths).astype(np.int64)
    grid, middle = mask.values, mask.values[1:-1, 1:-1]
    inside = (
        (middle == grid[:-2, 1:-1])
        & (middle == grid[2:, 1:-1])
        & (middle == grid[1:-1, :-2])
        & (middle == grid[1:-1, 2:])
    )
    solid = np.isin(distinct, runs(middle[inside])[0])
    kept = np.sort(np.argsort(-counts)[:MOST_VALUES])
    return Count(Mask(distinct[kept], mask.is_colour, mask.palette, mask.is_lossy), counts[kept], solid[kept])


@dataclass
class Census:
    ids: Tally = field(default_factory=Tally)
    colours: Tally = field(default_factory=Tally)
    palette: dict[int, int] = field(default_factory=dict)  # of the indices in use
    # One file of each kind, to name in messages
    in_colour: Path | None = None
    in_grey: Path | None = None
    lossy: Path | None = None
    other_palette: Path | None = None
    has_255_beside_ids: bool = False

    def add(self, path: Path, count: Count) -> None:
        mask = count.mask
        colours = as_colours(mask.values, mask)
        self.colours.add(colours, count.counts, count.solid, path)
        self.lossy = self.lossy or (path if mask.is_lossy else None)
        if mask.is_colour:
            self.in_colour = self.in_colour or path
            return
        self.ids.add(mask.values, count.counts, count.solid, path)
        self.has_255_beside_ids |= 255 in mask.values and bool(np.setdiff1d(mask.values, [0, 255]).size)
        if mask.palette is None:
            self.in_grey = self.in_grey or path
        else:
            for index, colour in zip(mask.values.tolist(), colours.tolist(), strict=True):
                if self.palette.setdefault(index, colour) != colour:
                    self.other_palette = self.other_palette or path
