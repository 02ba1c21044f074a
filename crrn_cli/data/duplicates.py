"""Photos that show nearly the same: copies that were changed or turned, and neighbouring frames of a video."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from crrn_cli.utils.parallel import thread_map

SIDE, COARSE, FREQUENCIES = 48, 16, 6  # of a thumbnail, of its outline, and of the cosines that index it
NEIGHBOURS = 4  # that are looked at for each photo, besides the next one by name
WORTH_ALIGNING = 0.5  # the correlation of two outlines
SAME_DETAIL = 0.6  # the correlation of fine detail: like scenes share an outline, but never their texture
STILL = 0.1  # of the contrast: how little neighbouring frames without texture differ

Link = tuple[int, int]


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    return cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _turned(pictures: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight ways to turn and mirror (..., side, side)."""
    return (pictures.swapaxes(-1, -2) if turn & 4 else pictures)[..., :: 1 - (turn & 2), :: 1 - 2 * (turn & 1)]


def _unit(values: np.ndarray) -> np.ndarray:
    return values / (np.linalg.norm(values, axis=(-2, -1), keepdims=True) + 1e-6)


def _coarse(small: np.ndarray) -> np.ndarray:
    return cv2.resize(small.astype(np.float32), (COARSE, COARSE), interpolation=cv2.INTER_AREA)


def _outline(small: np.ndarray) -> np.ndarray:
    """Without the broadest gradients, which most photos of a kind share."""
    coarse = _coarse(small)
    return _unit(coarse - cv2.GaussianBlur(coarse, (0, 0), 2))


def _candidates(outlines: np.ndarray) -> np.ndarray:
    """(n, 2): each photo with its nearest by a measure that turning does not change, and with the next one."""
    from scipy.spatial import KDTree

    cosines = np.cos(np.pi / COARSE * np.outer(np.arange(FREQUENCIES), np.arange(COARSE) + 0.5))
    sizes = np.abs(cosines @ outlines @ cosines.T)
    keys = _unit(np.triu(sizes + sizes.mT) + np.tril(np.abs(sizes - sizes.mT))).reshape(len(sizes), -1)
    nearest = KDTree(keys).query(keys, list(range(1, min(len(keys), NEIGHBOURS + 1) + 1)), eps=2)[1]
    own = np.arange(len(keys))
    pairs = np.c_[np.repeat(own, nearest.shape[1] + 1), np.c_[nearest, (own + 1) % len(own)].ravel()]
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)


def _detail(small: np.ndarray) -> np.ndarray:
    """At one strength everywhere, so that a few edges cannot outweigh the texture."""
    fine = small - cv2.GaussianBlur(small, (5, 5), 1)
    return fine / np.sqrt(cv2.blur(fine * fine, (5, 5)) + 0.25)


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    one, other = one - one.mean(), other - other.mean()
    return float(one @ other / (np.sqrt((one @ one) * (other @ other)) + 1e-6))


def _share_detail(one: np.ndarray, other: np.ndarray, may_align: bool) -> bool:
    """As they lie, or after a small shift, zoom or turn."""
    one, other = one.astype(np.float32), other.astype(np.float32)
    detail = _detail(one)
    if (is_same := _correlation(detail.ravel(), _detail(other).ravel()) >= SAME_DETAIL) or not may_align:
        return is_same
    try:
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 2e-3)
        target, moving = (cv2.GaussianBlur(each, (0, 0), 1) - cv2.blur(each, (13, 13)) for each in (one, other))
        start, everywhere = np.eye(2, 3, dtype=np.float32), np.ones(one.shape, np.uint8)
        warp = cv2.findTransformECC(target, moving, start, cv2.MOTION_AFFINE, criteria, everywhere, 1)[1]
    except cv2.error:  # it found no way to lay one on the other
        return False
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(other, warp, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    inside = cv2.erode(cv2.warpAffine(np.ones_like(other), warp, (SIDE, SIDE), flags=flags), np.ones((3, 3))) > 0.99
    return bool(inside.mean() > 0.5) and _correlation(detail[inside], _detail(moved)[inside]) >= SAME_DETAIL


def near_duplicates(thumbnails: Sequence[np.ndarray]) -> list[Link]:
    """The photos are in the order of their names."""
    outlines = np.stack([_outline(small) for small in thumbnails])
    pairs = _candidates(outlines)
    fits = np.empty((len(pairs), 8), np.float32)
    for part in np.array_split(np.arange(len(pairs)), len(pairs) // 4096 + 1):
        firsts, seconds = outlines[pairs[part, 0]], outlines[pairs[part, 1]]
        fits[part] = np.stack([np.einsum("nij,nij->n", firsts, _turned(seconds, turn)) for turn in range(8)], 1)
    best, best_of_photo = fits.max(1, initial=0), np.zeros(len(outlines))
    np.maximum.at(best_of_photo, pairs, best[:, None])

    def are_alike(index: int) -> bool:
        first, second = pairs[index].tolist()
        # Aligning is the slow part, so only each photo's likeliest partner and its neighbour by name get it.
        may_align = second == first + 1 or best[index] in best_of_photo[[first, second]]
        # A scene that is alike in its mirror image fits two ways.
        turns = [turn for turn in np.argsort(-fits[index])[:2].tolist() if fits[index, turn] >= best[index] - 0.05]
        return any(_share_detail(thumbnails[first], _turned(thumbnails[second], turn), may_align) for turn in turns)

    likely = np.flatnonzero(best >= WORTH_ALIGNING)
    runs: list[list[int]] = [run.tolist() for run in np.array_split(likely, len(likely) // 64 + 1)]
    parts = thread_map(lambda run: list(filter(are_alike, run)), runs)
    return [(int(pairs[index, 0]), int(pairs[index, 1])) for part in parts for index in part]


def still_frames(thumbnails: Sequence[np.ndarray]) -> list[Link]:
    """Neighbours by name that hardly differ. It is weaker evidence than shared detail."""
    neighbours = enumerate(pairwise(map(_coarse, thumbnails)))
    return [(at, at + 1) for at, (one, other) in neighbours if np.abs(one - other).mean() < STILL * one.std()]
