"""The size at which a dataset is stored."""

import math
from collections.abc import Sequence

import numpy as np

from crrn_cli.data.recipe import Recipe
from crrn_cli.images import Size
from crrn_cli.sizing import Sizing, whole_blocks

LARGEST_AREA = 384 * 384  # of a working size that crrn picks: beyond it, training slows and gains little
TILE = 384


def choose_sizing(sizes: Sequence[Size], recipe: Recipe) -> Sizing:
    """`sizes` are those of a sample of the photos."""
    sizes = sizes or [(TILE, TILE)]
    height, width = sorted(sizes, key=lambda size: size[1] / size[0])[len(sizes) // 2]
    area = float(np.median([rows * columns for rows, columns in sizes]))
    if recipe.full_resolution:
        rows, columns = recipe.size or (TILE, TILE)
        return Sizing(rows, columns, "tiles")
    aspect, chosen = np.clip(width / height, 1 / 4, 4), np.clip(area, 64 * 64, LARGEST_AREA)
    rows, columns = recipe.size or (
        whole_blocks(math.sqrt(chosen / aspect)),
        whole_blocks(math.sqrt(chosen * aspect)),
    )
    return Sizing(rows, columns, "area", round(math.sqrt(rows * columns / area), 4))
