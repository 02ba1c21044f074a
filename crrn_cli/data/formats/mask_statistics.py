"""Which values a dataset's masks hold and how they lie, counted before anyone decides what they mean."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from crrn_cli.data.mask_files import Mask, runs

FEW_VALUES = 4
MOST_VALUES = 4096  # kept from one mask; more only ever come from blur or noise


@dataclass(frozen=True)
class Count:
    """One mask's distinct values."""

    mask: Mask  # its `values` are the distinct ones
    pixels: np.ndarray
    solid: np.ndarray  # whether the value fills an area somewhere, as blur never does
    runs: np.ndarray
    steps: np.ndarray  # short runs between a lower and a higher value, of which blur is made
    zero_border: float  # the share of the mask's border that is 0
    pieces: int | None = None  # connected areas that are not 0


def count_values(mask: Mask, with_pieces: bool) -> Count:
    grid = mask.values
    values, lengths = runs(grid)
    distinct, which = np.unique(values, return_inverse=True)
    pixels = np.bincount(which, lengths).astype(np.int64)
    middle = grid[1:-1, 1:-1]
    inside = (middle == grid[:-2, 1:-1]) & (middle == grid[2:, 1:-1])
    inside &= (middle == grid[1:-1, :-2]) & (middle == grid[1:-1, 2:])
    solid = np.isin(distinct, runs(middle[inside])[0])
    rises = values[1:] > values[:-1]
    steps = np.bincount(which[1:-1][(rises[1:] == rises[:-1]) & (lengths[1:-1] <= 4)], minlength=len(distinct))
    kept = np.sort(np.argsort(-pixels)[:MOST_VALUES])
    border = np.concatenate([grid[0], grid[-1], grid[:, 0], grid[:, -1]])
    in_runs, zero_border = np.bincount(which)[kept], float((border == 0).mean())
    count = Count(replace(mask, values=distinct[kept]), pixels[kept], solid[kept], in_runs, steps[kept], zero_border)
    if not with_pieces or len(distinct) <= FEW_VALUES or mask.is_lossy:
        return count
    from skimage.measure import label

    return replace(count, pieces=label(grid, return_num=True)[1])


@dataclass
class Tally:
    pixels: Counter[int] = field(default_factory=Counter)
    most_in_a_mask: Counter[int] = field(default_factory=Counter)
    masks: Counter[int] = field(default_factory=Counter)
    runs: Counter[int] = field(default_factory=Counter)
    steps: Counter[int] = field(default_factory=Counter)
    solid: set[int] = field(default_factory=set)
    example: dict[int, object] = field(default_factory=dict)

    def add(self, values: np.ndarray, count: Count, source: object) -> None:
        self.solid.update(values[count.solid].tolist())
        columns = (table.tolist() for table in (values, count.pixels, count.runs, count.steps))
        for value, pixels, in_runs, steps in zip(*columns, strict=True):
            if value in self.pixels or len(self.pixels) < 16 * MOST_VALUES:
                self.pixels[value] += pixels
                self.most_in_a_mask[value] = max(self.most_in_a_mask[value], pixels)
                self.masks[value] += 1
                self.runs[value] += in_runs
                self.steps[value] += steps
                self.example.setdefault(value, source)

    def share(self, values: list[int]) -> float:
        return sum(self.pixels[value] for value in values) / self.pixels.total()

    @property
    def faint(self) -> list[int]:
        return [value for value in self.pixels if value not in self.solid]

    @property
    def in_between(self) -> list[int]:
        """Values that lie only along edges between a lower and a higher one. A thin class has no such order."""
        return [value for value in self.pixels if self.steps[value] > max(20, 0.7 * self.runs[value])]


@dataclass
class MaskStatistics:
    ids: Tally = field(default_factory=Tally)
    colours: Tally = field(default_factory=Tally)
    palette: dict[int, int] = field(default_factory=dict)  # of the indices in use
    nodata: set[int] = field(default_factory=set)
    masks: int = 0
    zero_border: float = 0  # summed over the masks
    objects: Counter[int | None] = field(default_factory=Counter)  # masks with the ids 1 to n, by n; None has gaps
    pieces: list[float] = field(default_factory=list)  # for each value, in some masks of many values
    # One file of each kind, to name in messages
    in_colour: object = None
    in_grey: object = None
    lossy: object = None
    other_palette: object = None
    has_255_beside_ids: bool = False
    has_layers: bool = False

    def add(self, source: object, count: Count) -> None:
        mask = count.mask
        colours = mask.as_colours(mask.values)
        self.masks, self.zero_border = self.masks + 1, self.zero_border + count.zero_border
        self.pieces += [] if count.pieces is None else [count.pieces / np.count_nonzero(mask.values)]
        self.colours.add(colours, count, source)
        self.lossy = self.lossy or (source if mask.is_lossy else None)
        self.has_layers |= mask.is_layer
        if mask.is_colour:
            self.in_colour = self.in_colour or source
            return
        self.ids.add(mask.values, count, source)
        self.nodata |= set() if mask.nodata is None else {mask.nodata}
        highest, positive = int(mask.values[-1]), np.count_nonzero(mask.values > 0)
        self.objects[highest if positive >= 0.9 * highest else None] += 1
        self.has_255_beside_ids |= 255 in mask.values and bool(np.setdiff1d(mask.values, [0, 255]).size)
        if mask.palette is None:
            self.in_grey = self.in_grey or source
        else:
            for index, colour in zip(mask.values.tolist(), colours.tolist(), strict=True):
                if self.palette.setdefault(index, colour) != colour:
                    self.other_palette = self.other_palette or source
