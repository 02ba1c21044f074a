"""Images as runs of square blocks, row by row: the layout of the store and of training's caches."""

import numpy as np

SIDE = 16  # pixels along a stored block; a backbone gives one feature vector for each


def to_blocks(image: np.ndarray, side: int = SIDE) -> np.ndarray:
    """(H, W, C) to (blocks, side, side, C)."""
    height, width, channels = image.shape
    grid = image.reshape(height // side, side, width // side, side, channels)
    return grid.swapaxes(1, 2).reshape(-1, side, side, channels)


def from_blocks(blocks: np.ndarray, columns: int) -> np.ndarray:
    """(blocks, side, side, C), `columns` to a row, back to (H, W, C)."""
    _, side, _, channels = blocks.shape
    return blocks.reshape(-1, columns, side, side, channels).swapaxes(1, 2).reshape(-1, columns * side, channels)
