"""The size at which a dataset is stored and a model sees its images."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from crrn_cli.limits import MAX_WORKING_SIDE

if TYPE_CHECKING:
    import numpy as np

BLOCK = 32  # pixels along one side of a block of the scan
LONGEST_SIDE = 4096
OVERLAP = 64  # of large tiles, which score no better with more. Small ones overlap by half.


def whole_blocks(length: float) -> int:
    return max(1, math.floor(length / BLOCK + 0.5)) * BLOCK


@dataclass(frozen=True)
class Sizing:
    """`mode` is "area" (keep the shape, match the area), "stretch" (exactly this size) or "tiles"."""

    height: int
    width: int
    mode: str = "area"
    scale: float = 1.0  # working pixels per original pixel, for a typical training image

    def __post_init__(self) -> None:
        for side in self.size:
            if not isinstance(side, int) or side % BLOCK or not BLOCK <= side <= MAX_WORKING_SIDE:
                raise ValueError(f"a working size is a multiple of {BLOCK}, up to {MAX_WORKING_SIDE}")
        if self.mode not in ("area", "stretch", "tiles") or not 0 < self.scale <= MAX_WORKING_SIDE:
            raise ValueError("unknown sizing")

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def grid(self) -> tuple[int, int]:
        return self.height // BLOCK, self.width // BLOCK

    def working_size(self, original: tuple[int, int]) -> tuple[int, int]:
        height, width = original
        if self.mode == "stretch":
            return self.size
        scale = self.scale
        if self.mode == "area":
            same_area = math.sqrt(self.height * self.width / (height * width))
            # A panorama of the same area would be too flat to show anything.
            legible = min(0.75 * min(self.size) / min(original), LONGEST_SIDE / max(original))
            scale = min(max(same_area, legible), LONGEST_SIDE / max(original))
        return whole_blocks(height * scale), whole_blocks(width * scale)

    def views(self, working_sizes: "np.ndarray") -> float:
        """The length of an epoch over images of these sizes: each once, or as many tiles as cover them."""
        tiles = (working_sizes.prod(1) / math.prod(self.size)).clip(1)
        return float(tiles.sum() if self.mode == "tiles" else len(tiles))

    def windows(self, working: tuple[int, int], overlap: bool = True) -> list[tuple[slice, slice]]:
        """The views in which the network sees an image of that working size: one, or tiles."""
        if self.mode != "tiles" and max(working) <= 2 * max(self.size):
            return [(slice(0, working[0]), slice(0, working[1]))]

        def spans(length: int, tile: int) -> list[slice]:
            tile = min(tile, length)
            step = tile if not overlap else tile - OVERLAP if tile >= 6 * OVERLAP else whole_blocks(tile / 2)
            return [slice(start, start + tile) for start in [*range(0, length - tile, step), length - tile]]

        return [(rows, columns) for rows in spans(working[0], self.height) for columns in spans(working[1], self.width)]
