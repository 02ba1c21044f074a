"""What the readers of outlines share: limits, the background class, and painting."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from crrn_cli.classes import VOID, name_key
from crrn_cli.data.recipe import Recipe
from crrn_cli.images import Size
from crrn_cli.limits import MAX_PIXELS, MAX_POLYGON_POINTS

IGNORE = "__ignore__"
LINE_WIDTH, POINT_RADIUS = 10, 5  # as LabelMe draws them
FARTHEST = 10**6  # of any coordinate
POINTS_NEEDED = {
    "polygon": 3,
    "rectangle": 2,
    "oriented_rectangle": 4,
    "circle": 2,
    "line": 2,
    "linestrip": 2,
    "point": 1,
    "points": 1,
    "mask": 1,
}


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


def check_point_count(count: int) -> None:
    if count > MAX_POLYGON_POINTS:
        raise ValueError(f"it has more than the limit of {MAX_POLYGON_POINTS:,} points")


def declared_size(height: object, width: object, otherwise: Size) -> Size:
    """The size that an annotation says its image has, if it says."""
    rows, columns = (int(float(str(side or 0).strip() or 0)) for side in (height, width))
    if min(rows, columns) < 0 or rows * columns > MAX_PIXELS:
        raise ValueError(f"it claims an image of {columns}×{rows}")
    return (rows, columns) if rows and columns else otherwise


def with_background(names: Iterable[str], recipe: Recipe) -> tuple[list[str], str]:
    """The classes, and the one that uncovered pixels get."""
    listed = [name for name in dict.fromkeys(names) if name != IGNORE]
    if recipe.uncovered == "void":
        return listed, IGNORE
    background = next((name for name in listed if name_key(name) == "background"), "background")
    return list(dict.fromkeys([background, *listed])), background


def paint_shapes(shapes: Iterable[Shape], size: Size, ids: Mapping[str, int], background: str) -> np.ndarray:
    """Later shapes cover earlier ones."""
    canvas = Image.new("L", size[::-1], ids.get(background, VOID))
    draw = ImageDraw.Draw(canvas)
    for shape in shapes:
        value, points = ids.get(shape.name, VOID), shape.points
        if shape.kind in ("polygon", "oriented_rectangle"):
            draw.polygon(points.ravel().tolist(), value, value)
        elif shape.kind == "rectangle":
            draw.rectangle([*points.min(0), *points.max(0)], value, value)
        elif shape.kind in ("line", "linestrip"):
            draw.line(points.ravel().tolist(), value, LINE_WIDTH)
        elif shape.mask is not None:
            left, top = points.min(0).astype(int).tolist()
            canvas.paste(value, (left, top), Image.fromarray(shape.mask))
        else:
            radius = math.dist(*points[:2]) if shape.kind == "circle" else POINT_RADIUS
            for x, y in points[:1] if shape.kind == "circle" else points:
                draw.ellipse([x - radius, y - radius, x + radius, y + radius], value, value)
    return np.asarray(canvas)
