"""A map as polygons with few enough vertices to correct by hand.

Regions are stacked with the largest at the back, so each needs to be right only where no later one covers it. An
outline keeps the vertices that save more wrong pixels than a vertex is worth, and that worth is raised, as far as the
allowed error permits, until the vertices are few.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from crrn_cli.classes import VOID
from crrn_cli.data.formats.shapes import Shape, rasterize
from crrn_cli.images import count_ids, resize_labels

TRACED_SIDE = 1024
WRONG_SHARE, WRONG_OF_OBJECTS = 0.027, 0.12  # allowed: of all pixels, and of those that are not background
SPECK, SPECK_OF_OBJECTS = 0.001, 0.005  # shares of the same, below which a region or a hole is not worth an outline
FEWEST_PER_VERTEX = 1 / 24  # of a region's pixels, at most, are traded for a vertex, so small objects keep their shape
USUAL_WORTH, FEW_VERTICES = 1 / 200, 130  # of a vertex, as a share of the allowed error; in a whole photo
LONGEST_SKIP = 20  # corners that one edge may pass over
SEARCH_STEPS = 5


class _Outline:
    """A closed contour, and for each possible edge between its corners the pixels that it would get wrong."""

    def __init__(self, contour: np.ndarray, table: np.ndarray, origin: np.ndarray) -> None:
        corners = cv2.approxPolyDP(contour, 0.8, True)[:, 0]
        corners = corners if len(corners) > 2 else contour[:, 0]
        farthest = np.abs(corners - corners.mean(0)).sum(1).argmax()  # the path starts at a vertex that it would keep
        corners, count = np.roll(corners, -farthest, 0), len(corners)
        self.points, self.area = corners + origin, abs(cv2.contourArea(contour)) + len(contour) / 2
        # At least three edges remain.
        ends, skips = np.arange(1, count + 1)[:, None], np.arange(1, min(LONGEST_SKIP, max(1, (count - 1) // 2)) + 1)
        starts = (ends - skips).clip(0)
        sums = _left_sums(table, corners[starts.ravel()], corners[ends.repeat(len(skips), 1).ravel() % count])
        sums = sums.reshape(2, *starts.shape)
        along = np.pad(sums[..., 0].cumsum(1), [(0, 0), (1, 0)])
        # The signed sum is exact. The other stops an edge from gaining by covering pixels twice.
        self.losses = np.abs(along[:, ends] - along[:, starts] - sums).max(0)

    def simplified(self, worth: float) -> np.ndarray:
        worth = min(worth, FEWEST_PER_VERTEX * self.area)
        costs, before = np.zeros(len(self.losses) + 1), [0]
        for end, losses in enumerate(self.losses, 1):
            totals = costs[max(0, end - len(losses)) : end][::-1] + losses[:end]
            before.append(end - 1 - (best := int(totals.argmin())))
            costs[end] = totals[best] + worth
        kept = [before[-1]]
        while kept[-1]:
            kept.append(before[kept[-1]])
        return self.points[kept[::-1]]


def _row_sums(weights: np.ndarray) -> np.ndarray:
    """(H - 1, W, 2): on the line between two rows, the weights to the left of each pixel, and their sizes.

    A weight is 1 where a pixel must be inside, -1 where it must be outside, and 0 where either will do.
    """
    both = np.stack([weights, np.abs(weights)], 2).astype(np.float32)
    between = both[:-1] + both[1:]
    return between.cumsum(1) / 2 - between / 4


def _left_sums(table: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """(2, edges): the table summed along each edge. Upward edges count negative."""
    steps = ends - starts
    rows, down = np.abs(steps[:, 1]), np.sign(steps[:, 1])
    slope = steps[:, 0] * down / rows.clip(1)
    top, first = np.where(down[:, None] > 0, starts, ends), rows.cumsum() - rows
    # A place in the table is a straight function of the count of rows crossed so far.
    pace = slope + table.shape[1]
    offset = top[:, 1] * table.shape[1] + top[:, 0] + slope / 2 + 0.5 - first * pace
    places = (np.repeat(offset, rows) + np.repeat(pace, rows) * np.arange(rows.sum())).astype(np.int64)
    totals = np.pad(table.reshape(-1, 2).take(places, 0).cumsum(0, np.float64), [(1, 0), (0, 0)])
    return (totals[first + rows] - totals[first]).T * down


@dataclass
class _Region:
    id: int
    outlines: list[_Outline]  # ways to draw its outer edge
    holes: list[_Outline]

    def polygon(self, worth: float) -> np.ndarray:
        """A polygon has no holes, so each is reached by a cut from the nearest vertex."""
        points = min((outline.simplified(worth) for outline in self.outlines), key=len)
        for hole in (outline.simplified(worth) for outline in self.holes):
            near, first = divmod(int(np.square(points[:, None] - hole).sum(2).argmin()), len(hole))
            points = np.concatenate([points[: near + 1], hole[first:], hole[: first + 1], points[near:]])
        return points


def _regions(ids: np.ndarray, background: int | None, least: float) -> list[_Region]:
    found = []
    for id_ in set(np.flatnonzero(count_ids(ids)).tolist()) - {background, VOID}:
        _, labels, boxes, _ = cv2.connectedComponentsWithStats((ids == id_).view(np.uint8))
        for label in np.flatnonzero(boxes[1:, 4] >= least) + 1:
            left, top, width, height = boxes[label, :4]
            inside = (labels[top : top + height, left : left + width] == label).view(np.uint8)
            contour = max(cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
            found.append((cv2.contourArea(contour), id_, np.array([left, top]), inside.view(bool)))
    found.sort(key=lambda each: -each[0])
    # What must stay uncovered: the background, and whatever has been drawn already
    taken, regions = (ids == background) | (ids == VOID), []
    for _, id_, origin, inside in found:
        box = np.s_[origin[1] : origin[1] + inside.shape[0], origin[0] : origin[0] + inside.shape[1]]
        table = _row_sums(inside.view(np.int8) - taken[box])
        outlines, holes = [], []
        # The region itself, or with all the free pixels around it: one of the two is often far simpler.
        _, joined = cv2.connectedComponents((~taken[box]).view(np.uint8))
        for shape in (inside, joined == joined[inside][0]):
            contours, hierarchy = cv2.findContours(shape.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
            outlines += [_Outline(c, table, origin) for c, h in zip(contours, hierarchy[0], strict=True) if h[3] < 0]
        solid = cv2.fillPoly(np.zeros(inside.shape, np.uint8), [outlines[0].points - origin], 1).view(bool)
        for contour, (*_, parent) in zip(contours, hierarchy[0], strict=True):
            x, y = contour[0, 0]
            if parent < 0 or cv2.contourArea(contour) < least + len(contour) / 2:
                continue
            if solid[y, x]:
                holes.append(_Outline(contour, table, origin))
            else:  # only the wider outline would cover it
                outlines = outlines[:1]
        regions.append(_Region(id_, outlines, holes))
        taken[box] |= inside
    return regions


def trace(ids: np.ndarray, background: int | None) -> list[tuple[int, np.ndarray]]:
    """(class id, (n, 2) points as x and y), back to front. The background and void get no polygon."""
    shrink = min(1, TRACED_SIDE / max(ids.shape))
    size = (max(1, round(ids.shape[0] * shrink)), max(1, round(ids.shape[1] * shrink)))
    small = np.ascontiguousarray(resize_labels(ids, size))
    is_object = (small != background) & (small != VOID)
    objects = np.count_nonzero(is_object)
    allowed = min(WRONG_SHARE * small.size, WRONG_OF_OBJECTS * objects)
    least = max(4, min(SPECK * small.size, SPECK_OF_OBJECTS * objects))
    regions, expected = _regions(small, background, least), np.where(is_object, small, VOID)

    def drawn(worth: float) -> tuple[list[tuple[int, np.ndarray]], int]:
        polygons = [(r.id, points) for r in regions if len(points := r.polygon(worth)) > 2]
        shapes = [Shape(str(id_), "polygon", points) for id_, points in polygons]
        painted = rasterize(shapes, size, {str(id_): id_ for id_, _ in polygons}, "")
        return polygons, int(np.count_nonzero(painted != expected))

    worth, low, high, polygons = USUAL_WORTH * allowed, allowed / 10_000, allowed / 4, None
    for _ in range(SEARCH_STEPS):
        attempt, wrong = drawn(worth)
        low, high, polygons = (worth, high, attempt) if wrong <= allowed else (low, worth, polygons)
        if wrong <= allowed and sum(len(points) for _, points in attempt) <= FEW_VERTICES:
            break
        worth = (low * high) ** 0.5
    scale, edge = np.divide(ids.shape, size)[::-1], np.array(size[::-1]) - 1

    def enlarged(points: np.ndarray) -> np.ndarray:
        """Through the centres of the pixels. An outline along the edge of the map runs along the edge of the photo."""
        centres = np.where(points == edge, np.array(ids.shape[::-1]) - 0.5, (points + 0.5) * scale)
        return np.where(points == 0, 0, centres).round(2)

    return [(id_, enlarged(points)) for id_, points in (drawn(low)[0] if polygons is None else polygons)]
