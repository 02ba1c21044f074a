"""Borders on the photo's own edges, by a fast guided filter (He and Sun, 2015).

Around each point of a small grid, a class's probability is fitted as a linear function of light. The fit replaces the
probability only as far as it explains it, so small things and borders without an edge stay as the network drew them.
"""

import math

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from crrn_cli.images import Size, resize_photo
from crrn_cli.inference.upsample import winners_of
from crrn_cli.sizing import Sizing

ENLARGEMENT = 1.5  # of the working size's area, from which a photo shows edges that the network did not see
FINE, WINDOW = 3, 9  # points along a cell of the logits, and along the square that a fit sees
MOST_POINTS = 2**17
RIDGE = 0.01  # the variance of light that counts as noise
LIGHT = (np.arange(256, dtype=np.float32) / 255) ** 2  # a border's pixels mix light, not bytes
CONTESTED = 0.2  # the probability from which a second class may win pixels nearby
CHUNK_PIXELS = 2**15  # stays in the cache


def has_finer_edges(size: Size, sizing: Sizing) -> bool:
    return sizing.mode != "tiles" and math.prod(size) >= ENLARGEMENT * math.prod(sizing.working_size(size))


def _mean(planes: np.ndarray) -> np.ndarray:
    flat = planes.reshape(-1, *planes.shape[-2:])
    return np.array([cv2.blur(plane, (WINDOW, WINDOW)) for plane in flat]).reshape(planes.shape)


def guided_filter(probabilities: np.ndarray, guide: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The filtered planes, and each one's (4, rows, columns) weights: of red, green and blue light, and a constant."""
    light = LIGHT[guide.transpose(2, 0, 1)]
    usual = _mean(light)
    spread = _mean(light * light[:, None]) - usual * usual[:, None]
    spread[range(3), range(3)] += RIDGE
    inverse = np.cross(np.roll(spread, -1, 0), np.roll(spread, 1, 0), axis=1)  # many times faster than linalg.inv
    inverse /= (inverse[0] * spread[0]).sum(0)
    weights = np.zeros((len(probabilities), 4, *guide.shape[:2]), np.float32)
    for plane, fitted in zip(probabilities, weights, strict=True):
        left, top, width, height = cv2.boundingRect((plane > 0.05).view(np.uint8))
        near = np.s_[..., max(0, top - WINDOW) : top + height + WINDOW, max(0, left - WINDOW) : left + width + WINDOW]
        share = plane[near]
        mean = _mean(share)
        covariance = _mean(light[near] * share) - usual[near] * mean
        slopes = np.einsum("ijrc,jrc->irc", inverse[near], covariance)
        explained = (slopes * covariance).sum(0) / (_mean(share * share) - mean * mean + 1e-3)
        trust = (2 * explained).clip(0, 1) ** 2
        fitted[:3][near] = _mean(trust * slopes)
        fitted[3][near] = _mean(trust * (mean - (slopes * usual[near]).sum(0))) + (1 - _mean(trust)) * share
    return np.einsum("kirc,irc->krc", weights[:, :3], light) + weights[:, 3], weights


def _corners(values: np.ndarray) -> list[np.ndarray]:
    return [values[..., :-1, :-1], values[..., :-1, 1:], values[..., 1:, :-1], values[..., 1:, 1:]]


def _spans(length: int, points: int) -> tuple[np.ndarray, np.ndarray]:
    """The first pixels and the lengths of the cells between points. The outer two are half cells."""
    bounds = np.rint((np.arange(points + 2) - 0.5) * length / points).astype(np.intp).clip(0, length)
    return bounds[:-1], np.diff(bounds)


def _apply(scores: np.ndarray, weights: np.ndarray, found: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """In each cell the two likeliest classes compete. Its pixels are looked at only if the second could win one."""
    scores = np.sum(_corners(np.pad(scores, ((0, 0), (1, 1), (1, 1)), "edge")), 0) / 4
    corners = _corners(np.pad(weights, ((0, 0), (0, 0), (1, 1), (1, 1)), "edge"))
    first = winners_of(scores)
    np.put_along_axis(scores, first[None], -np.inf, 0)
    second = winners_of(scores)
    (tops, heights), (lefts, widths) = map(_spans, rgb.shape[:2], weights.shape[2:])
    ids = found[first].repeat(widths, 1).repeat(heights, 0)

    # All cells are read at the largest one's size, so some overlap the next by a pixel.
    size = heights.max(), widths.max()
    pixels = sliding_window_view(rgb.reshape(len(rgb), -1), (size[0], 3 * size[1]))
    cells = sliding_window_view(ids, size, writeable=True)
    tops, lefts = tops.clip(max=cells.shape[0] - 1), lefts.clip(max=cells.shape[1] - 1)
    down, across = ((np.arange(side, dtype=np.float32) + 0.5) / float(side) for side in size)
    bilinear = np.kron(np.stack([1 - down, down]), np.stack([1 - across, across]))  # (corners, pixels)
    rows, columns = np.nonzero(cv2.dilate(scores.max(0), np.ones((3, 3), np.uint8)) > CONTESTED)
    step = max(1, CHUNK_PIXELS // bilinear.shape[1])
    for at in range(0, len(rows), step):
        row, column = rows[at : at + step], columns[at : at + step]
        one, other = first[row, column], second[row, column]
        lead = np.stack([each[one, :, row, column] - each[other, :, row, column] for each in corners], 2)
        light = cv2.LUT(pixels[tops[row], 3 * lefts[column]].reshape(len(row), -1), LIGHT).reshape(len(row), -1, 3)
        margins = lead[:, 3] @ bilinear
        for band in range(3):
            margins += (lead[:, band] @ bilinear) * light[..., band]
        chosen = np.where(margins >= 0, found[one, None], found[other, None])
        cells[tops[row], lefts[column]] = chosen.reshape(-1, *size)
    return ids


def follow_edges(logits: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """float32 (classes, rows, columns) and the photo, to uint8 ids at the photo's size."""
    found = np.flatnonzero(np.bincount(winners_of(logits).ravel())).astype(np.uint8)
    fine = min(FINE, math.sqrt(MOST_POINTS / logits[0].size))
    rows, columns = (min(math.ceil(fine * a), b) for a, b in zip(logits.shape[1:], rgb.shape[:2], strict=True))
    scores = np.array([cv2.resize(logits[id_], (columns, rows)) for id_ in found])
    probabilities, guide = np.exp(scores - scores.max(0)), resize_photo(rgb, (rows, columns))
    return _apply(*guided_filter(probabilities / probabilities.sum(0), guide), found, rgb)
