"""Images as runs of square patches, row by row: the layout of the dataset and of training's caches."""

import numpy as np

PATCH = 16  # pixels along a stored patch; a backbone gives one feature vector for each


def to_patches(image: np.ndarray, side: int = PATCH) -> np.ndarray:
    """(H, W, C) to (patches, side, side, C)."""
    height, width, channels = image.shape
    grid = image.reshape(height // side, side, width // side, side, channels)
    return grid.swapaxes(1, 2).reshape(-1, side, side, channels)


def from_patches(patches: np.ndarray, columns: int) -> np.ndarray:
    """(patches, side, side, C), `columns` to a row, back to (H, W, C)."""
    _, side, _, channels = patches.shape
    return patches.reshape(-1, columns, side, side, channels).swapaxes(1, 2).reshape(-1, columns * side, channels)
