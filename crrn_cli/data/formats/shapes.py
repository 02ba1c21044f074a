"""Shapes that people draw over photos, and how they are rasterized."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from crrn_cli.classes import VOID
from crrn_cli.images import Size
from crrn_cli.limits import MAX_PIXELS, MAX_POLYGON_POINTS

IGNORE = "__ignore__"
LINE_WIDTH, POINT_RADIUS = 10, 5  # as LabelMe draws them
FARTHEST = 10**6  # of any coordinate
LONGEST_OUTLINE = 10**7  # pixels; pycocotools takes memory in proportion
HIDDEN = 0.9  # the share of a shape that a later one covers, from which the order is taken for an accident
# LabelMe's kinds paint the pixels that their edges pass through. An outline paints those whose centres it encloses.
POINTS_NEEDED = {
    "outline": 3, "polygon": 3, "rectangle": 2, "oriented_rectangle": 4, "rotation": 4, "quadrilateral": 4,
    "circle": 2, "line": 2, "linestrip": 2, "point": 1, "points": 1, "mask": 1,
}  # fmt: skip
POLYGONS = ("outline", "polygon", "oriented_rectangle", "rotation", "quadrilateral")
warnings.filterwarnings("ignore", category=DeprecationWarning, module="pycocotools")


@dataclass(frozen=True)
class Shape:
    name: str
    kind: str
    points: np.ndarray  # (n, 2) of x and y
    mask: np.ndarray | None = None  # for the kind "mask": its pixels, from the first point on

    def __post_init__(self) -> None:
        if self.kind not in POINTS_NEEDED:
            raise ValueError(f"the shape type {self.kind} is unknown")
        if not (np.abs(self.points) <= FARTHEST).all():
            raise ValueError(f"a point of {self.name} is not a position in an image")

    @property
    def is_complete(self) -> bool:
        return bool(self.name) and len(self.points) >= POINTS_NEEDED[self.kind]

    @cached_property
    def box(self) -> np.ndarray:
        """Left, top, right and bottom."""
        if self.mask is not None:
            return np.concatenate([self.points.min(0), self.points.min(0) + self.mask.shape[::-1]])
        if self.kind == "circle":
            return np.tile(self.points[0], 2) + math.dist(*self.points[:2]) * np.array([-1, -1, 1, 1])
        return np.concatenate([self.points.min(0), self.points.max(0)])

    @cached_property
    def area(self) -> float:
        if self.mask is not None:
            return float(np.count_nonzero(self.mask))
        if self.kind in POLYGONS:
            return cv2.contourArea(self.points.astype(np.float32))
        return {"rectangle": 1, "circle": math.pi / 4}.get(self.kind, 0) * float(np.prod(self.box[2:] - self.box[:2]))


def mask_shape(name: str, mask: np.ndarray, left: int = 0, top: int = 0) -> Shape:
    """From bool (H, W). Only the box around its pixels is kept."""
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    return Shape(name, "mask", np.array([[left + x, top + y]]), mask[y : y + height, x : x + width].copy())


def turned(points: np.ndarray, degrees: float, centre: Sequence[float]) -> np.ndarray:
    """Clockwise, as a picture is seen."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return (points - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre


def box_corners(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def ellipse_points(centre: Sequence[float], radii: Sequence[float], degrees: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    return turned(np.c_[np.cos(angles), np.sin(angles)] * radii + centre, degrees, centre)


def check_point_count(count: int) -> None:
    if count > MAX_POLYGON_POINTS:
        raise ValueError(f"it has more than the limit of {MAX_POLYGON_POINTS:,} points")


def declared_size(height: object, width: object) -> Size | None:
    """The size that an annotation says its image has, if it says."""
    rows, columns = (int(float(str(side or 0).strip() or 0)) for side in (height, width))
    if min(rows, columns) < 0 or rows * columns > MAX_PIXELS:
        raise ValueError(f"it claims an image of {columns}×{rows}")
    return (rows, columns) if rows and columns else None


def smallest_on_top(shapes: Iterable[Shape]) -> list[Shape]:
    """For formats whose order says nothing about depth. Void lies under everything."""
    return sorted(shapes, key=lambda shape: (shape.name != IGNORE, -shape.area))


def uncovered(shapes: Sequence[Shape]) -> list[Shape]:
    """The shapes in their order, except that one which a later and larger one would hide comes after that one."""
    boxes, areas = np.reshape([shape.box for shape in shapes], (-1, 4)), np.array([shape.area for shape in shapes])
    depths = list(range(len(shapes)))
    for index in reversed(range(len(shapes))):
        box, later = boxes[index], slice(index + 1, None)
        shared = (np.minimum(boxes[later, 2:], box[2:]) - np.maximum(boxes[later, :2], box[:2]) + 1).clip(0).prod(1)
        covers = (shared >= HIDDEN**2 * np.prod(box[2:] - box[:2] + 1)) & (HIDDEN * areas[later] > areas[index])
        for other in (index + 1 + np.flatnonzero(covers)).tolist():
            if depths[other] > depths[index] and shapes[other].name != IGNORE and _hides(shapes[other], shapes[index]):
                depths[index] = depths[other]
    return [shapes[index] for index in sorted(range(len(shapes)), key=lambda index: (depths[index], -areas[index]))]


def _hides(cover: Shape, shape: Shape) -> bool:
    origin = np.floor(shape.box[:2]) - POINT_RADIUS
    width, height = (np.ceil(shape.box[2:]) + POINT_RADIUS - origin).clip(1, 2**13).astype(int).tolist()
    alone, covering = (
        rasterize([replace(each, points=each.points - origin)], (height, width), {each.name: 1}, "") == 1
        for each in (shape, cover)
    )
    return bool(np.count_nonzero(alone & covering) >= HIDDEN * np.count_nonzero(alone))


def _fill_outline(points: np.ndarray, size: Size) -> tuple[tuple[int, int], np.ndarray]:
    """As pycocotools fills a polygon, but only within its box."""
    if np.abs(np.diff(points, axis=0, prepend=points[-1:])).sum() > LONGEST_OUTLINE:
        raise ValueError("a polygon lies far outside its image")
    left, top = np.floor(points.min(0)).clip(0, size[::-1]).astype(int).tolist()
    right, bottom = (np.ceil(points.max(0)).clip(0, size[::-1]) + 1).astype(int).tolist()
    runs = coco_mask.frPyObjects([(points - (left, top)).ravel().tolist()], bottom - top, right - left)
    return (left, top), coco_mask.decode(runs)[..., 0].view(bool)


def rasterize(shapes: Iterable[Shape], size: Size, ids: Mapping[str, int], background: str) -> np.ndarray:
    """Later shapes cover earlier ones."""
    canvas = Image.new("L", size[::-1], ids.get(background, VOID))
    draw = ImageDraw.Draw(canvas)
    for shape in shapes:
        value, points = ids.get(shape.name, VOID), shape.points
        if shape.kind == "outline":
            corner, inside = _fill_outline(points, size)
            canvas.paste(value, corner, Image.fromarray(inside))
        elif shape.kind in POLYGONS:
            draw.polygon(points.ravel().tolist(), value, value)
        elif shape.kind == "rectangle":
            draw.rectangle(shape.box.tolist(), value, value)
        elif shape.kind in ("line", "linestrip"):
            draw.line(points.ravel().tolist(), value, LINE_WIDTH)
        elif shape.mask is not None:
            left, top = points.min(0).astype(int).tolist()
            if shape.mask.size:
                canvas.paste(value, (left, top), Image.fromarray(shape.mask))
        else:
            radius = math.dist(*points[:2]) if shape.kind == "circle" else POINT_RADIUS
            for x, y in points[:1] if shape.kind == "circle" else points:
                draw.ellipse([x - radius, y - radius, x + radius, y + radius], value, value)
    return np.asarray(canvas)
