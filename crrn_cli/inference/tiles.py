"""One map of logits from overlapping views of a large image."""

from collections.abc import Callable
from itertools import product

import numpy as np

Window = tuple[slice, slice]

MARGIN = 96  # working pixels of context around a region


def regions(size: tuple[int, int], side: int) -> list[tuple[Window, Window]]:
    """Squares that cover an image, each as what must be seen of the image for it, and itself."""
    corners = product(range(0, size[0], side), range(0, size[1], side))

    def window(top: int, left: int, margin: int) -> Window:
        rows = slice(max(0, top - margin), min(size[0], top + side + margin))
        return rows, slice(max(0, left - margin), min(size[1], left + side + margin))

    return [(window(top, left, MARGIN), window(top, left, 0)) for top, left in corners]


def rescaled(window: Window, old: tuple[int, ...], new: tuple[int, ...]) -> Window:
    """The same part of an image at another size."""
    rows, columns = (
        slice(round(span.start * after / before), round(span.stop * after / before))
        for span, before, after in zip(window, old, new, strict=True)
    )
    return rows, columns


def extent_of(window: Window) -> tuple[int, int]:
    return window[0].stop - window[0].start, window[1].stop - window[1].start


def _fade(length: int) -> np.ndarray:
    # Near zero at a tile's edge, where it knows least, so that no seam shows.
    return np.sin(np.pi * (np.arange(length, dtype=np.float32) + 0.5) / length) ** 2


def blend_tiles(image: np.ndarray, windows: list[Window], predict: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    if len(windows) == 1:
        return predict(image)
    total = weights = np.empty(0, np.float32)
    for rows, columns in windows:
        logits = predict(image[rows, columns])
        stride = (rows.stop - rows.start) // logits.shape[1]
        if not total.size:
            total = np.zeros((len(logits), image.shape[0] // stride, image.shape[1] // stride), np.float32)
            weights = np.zeros(total.shape[1:], np.float32)
        cells = tuple(slice(span.start // stride, span.stop // stride) for span in (rows, columns))
        weight = np.outer(_fade(logits.shape[1]), _fade(logits.shape[2]))
        total[:, *cells] += logits * weight
        weights[cells] += weight
    total /= weights
    return total
