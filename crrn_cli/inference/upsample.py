"""The argmax of bilinearly enlarged logits, without enlarging them.

Logits are widened to the full width only. Between two of their rows each class's score is a straight
line, so where one class wins at both ends it wins all the way, and only the rest is worked out.
"""

import cv2
import numpy as np

FEW_CELLS = 1500  # below it, one call beats a few for each class
STRIP_VALUES = 2**25  # bounds memory even if every pixel lies on a boundary


def winners_of(scores: np.ndarray) -> np.ndarray:
    """The argmax over the first axis, several times faster than NumPy's. Ties go to the first."""
    if scores[0].size < FEW_CELLS:
        return scores.argmax(0).astype(np.uint8)
    best, winners = scores[0].copy(), np.zeros(scores.shape[1:], np.uint8)
    for index in range(1, len(scores)):
        np.maximum(winners, (scores[index] > best).view(np.uint8) * np.uint8(index), out=winners)
        np.maximum(best, scores[index], out=best)
    return winners


def upsample_argmax(logits: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """float32 (classes, rows, columns) to uint8 `size`. Only classes that win some cell can appear."""
    height, width = size
    coarse = winners_of(logits)
    if coarse.shape == size:
        return coarse
    found = np.flatnonzero(np.bincount(coarse.ravel())).astype(np.uint8)
    rows = logits.shape[1]
    position = ((np.arange(height, dtype=np.float32) + 0.5) * (rows / height) - 0.5).clip(0, rows - 1)
    above = position.astype(np.intp)
    fraction = position - above.astype(np.float32)
    ids = np.empty(size, np.uint8)
    strip = max(1, STRIP_VALUES // (width * len(found) * -(-rows // height)))
    for top in range(0, height, strip):
        part = slice(top, top + strip)
        first, last = above[top], above[part][-1]
        needed = logits[found[:, None], np.arange(first, last + 2).clip(max=rows - 1)]  # (found, n, columns)
        flat = needed.reshape(-1, needed.shape[2])
        wide = cv2.resize(flat, (width, len(flat)), interpolation=cv2.INTER_LINEAR).reshape(len(found), -1, width)
        _fill(ids[part], wide, above[part] - first, fraction[part], found)
    return ids


def _fill(ids: np.ndarray, wide: np.ndarray, above: np.ndarray, fraction: np.ndarray, found: np.ndarray) -> None:
    winners = found.take(winners_of(wide))
    np.take(winners, above, axis=0, out=ids, mode="clip")
    starts = np.searchsorted(above, np.arange(len(winners)))  # band b is the pixel rows starts[b]:starts[b + 1]
    lengths = np.diff(starts)
    width = ids.shape[1]
    crossings = np.flatnonzero((winners[:-1] != winners[1:]) & (lengths > 0)[:, None])
    band, column = np.divmod(crossings, width)
    # Short bands repeat their last row, so that all have one length.
    rows = np.minimum(starts[:-1] + np.arange(lengths.max())[:, None], starts[1:] - 1)  # (length, bands)
    flat = wide.reshape(len(wide), 1, -1)
    upper = flat.take(crossings, 2)
    scores = (flat.take(crossings + width, 2) - upper) * fraction[rows].take(band, 1)  # (found, length, crossings)
    scores += upper
    ids.put((rows * width).take(band, 1) + column, found.take(winners_of(scores)))
