"""What a map holds: each class's pixels, objects and area."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from crrn_cli.errors import UsageError
from crrn_cli.outputs.geotiff import Georeference
from crrn_cli.utils.files import csv_bytes

PixelArea = tuple[float, str]  # and its unit


@dataclass(frozen=True)
class Measurements:
    pixels: np.ndarray  # of each class
    # The rest only on request
    uncertainty: float | None = None
    objects: Sequence[int] = ()  # of each class
    pixel_area: PixelArea | None = None

    def areas(self) -> list[float]:
        return [float(f"{count * self.pixel_area[0]:.9g}") for count in self.pixels] if self.pixel_area else []


def count_objects(ids: np.ndarray, pixels: np.ndarray, speck: float = 0) -> list[int]:
    """Pixels of a class that touch, at a corner too, are one object, if there are more than `speck` of them."""

    def count(id_: int) -> int:
        marked = (ids == id_).view(np.uint8)
        left, top, width, height = cv2.boundingRect(marked)
        box = marked[top : top + height, left : left + width]
        if not speck:
            return cv2.connectedComponents(box)[0] - 1
        return max(1, int((cv2.connectedComponentsWithStats(box)[2][1:, cv2.CC_STAT_AREA] > speck).sum()))

    return [count(id_) if present else 0 for id_, present in enumerate(pixels)]


def parse_pixel_size(text: str) -> PixelArea:
    """From the length of a pixel's side, such as 0.5mm."""
    match = re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?) *([^\W\d]+)", text.strip())
    if not match or not float(match[1]):
        raise UsageError("Give --pixel-size as the length of a pixel's side with its unit, as in 0.5mm.")
    return float(match[1]) ** 2, f"{match[2]}²"


def read_pixel_area(path: Path, georeference: Georeference | None) -> PixelArea | None:
    """As a map's grid or a microscope's calibration gives it."""
    if georeference:
        return (area, "m²") if (area := georeference.pixel_area()) else None
    if path.suffix.lower() in (".tif", ".tiff"):
        from crrn_cli.tiff import read_calibration

        with suppress(ValueError, ZeroDivisionError), path.open("rb") as file:
            area, unit = read_calibration(file) or (0, "")
            return (area, f"{unit}²") if 0 < area < np.inf else None
    return None


def measurements_csv(photos: Mapping[str, Measurements], names: Sequence[str]) -> bytes:
    has_areas = any(each.pixel_area for each in photos.values())
    header = ["input", *names, *(f"{name} {what}" for what in ("pixels", "objects") for name in names), "uncertainty"]
    rows: list[list[object]] = [[*header, *([*(f"{name} area" for name in names), "area unit"] if has_areas else [])]]
    for photo, each in photos.items():
        shares = (each.pixels / max(1, each.pixels.sum())).round(6).tolist()
        areas = [*each.areas(), each.pixel_area[1]] if each.pixel_area else [""] * (len(names) + 1) * has_areas
        rows.append([photo, *shares, *each.pixels.tolist(), *each.objects, each.uncertainty, *areas])
    return csv_bytes(rows)
