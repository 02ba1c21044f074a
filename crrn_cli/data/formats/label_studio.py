"""Label Studio's JSON and JSON-MIN: polygons, ellipses and brush strokes, with positions in per cent."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from crrn_cli.data.findings import Findings, examples
from crrn_cli.data.formats.outlines import BOXES, NO_PHOTO, Drawing, ask_if_annotated_twice, collect
from crrn_cli.data.formats.shapes import (
    IGNORE,
    Shape,
    box_corners,
    declared_size,
    ellipse_points,
    mask_shape,
    smallest_on_top,
    turned,
)
from crrn_cli.data.mask_files import read_mask
from crrn_cli.data.matching import split_path
from crrn_cli.data.question import Options
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations
from crrn_cli.data.source import Source
from crrn_cli.errors import reading
from crrn_cli.images import Embedded, Size
from crrn_cli.utils.files import read_json

Region = dict[str, Any]  # its geometry, its labels and the photo's size
AREAS = ("points", "rle", "imageDataURL", "radiusX")
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def detect_label_studio(source: Source) -> list[Options]:
    signs = (f'"{key}"'.encode() for key in AREAS)
    return [{}] if any(source.holds(".json", b'"original_width"', sign) for sign in signs) else []


def decode_brush(code: list[int], size: Size) -> np.ndarray:
    """The alpha channel of a run-length coded RGBA picture.

    After a header, each block has a bit that says whether one value repeats, two bits that choose how many bits
    give its length, the length, and then the value or the values.
    """
    bits = (np.unpackbits(np.array(code, np.uint8)) + ord("0")).tobytes()
    count, word = int(bits[:32], 2), int(bits[32:37], 2) + 1
    widths = [int(bits[at : at + 4], 2) + 1 for at in range(37, 53, 4)]
    if count != 4 * size[0] * size[1] or word > 8:
        raise ValueError("a brush mask does not fill its image")
    values, lengths, done, at = [], [], 0, 53
    while done < count:
        start = at + 3 + widths[int(bits[at + 1 : at + 3], 2)]
        length = min(int(bits[at + 3 : start], 2) + 1, count - done)
        if bits[at] == ord("1"):
            values.append(int(bits[start : start + word], 2))
            lengths.append((done + length) // 4 - done // 4)
            at = start + word
        else:
            at = start + length * word
            alphas = [int(bits[each : each + word], 2) for each in range(start + (3 - done) % 4 * word, at, 4 * word)]
            values += alphas
            lengths += [1] * len(alphas)
        done += length
    return np.repeat(np.array(values, np.uint8), lengths).reshape(size)


def _label(region: Region) -> str:
    labels = [label for key, value in region.items() if key.endswith("labels") for label in value]
    return str(labels[0]).strip() if labels else ""


def _shape(region: Region, path: Path, size: Size) -> Shape:
    name, scale = _label(region), np.array(size[::-1]) / 100
    if "rle" in region:
        alpha = decode_brush(region["rle"], size)
        return mask_shape(name, alpha > alpha.max() / 2)  # strokes have soft edges
    if "imageDataURL" in region:
        picture = Embedded(path, partial(base64.b64decode, region["imageDataURL"].rpartition(",")[2]))
        return mask_shape(name, read_mask(picture).marked())
    if "points" in region:
        return Shape(name, "outline", np.array(region["points"], float).reshape(-1, 2) * scale)
    anchor, rotation = scale * (region["x"], region["y"]), float(region.get("rotation") or 0)
    if "radiusX" in region:
        return Shape(name, "outline", ellipse_points(anchor, scale * (region["radiusX"], region["radiusY"]), rotation))
    corners = box_corners(*anchor, *(anchor + scale * (region["width"], region["height"])))
    return Shape(IGNORE, "outline", turned(corners, rotation, anchor))


def _shapes(regions: list[Region], path: Path, size: Size) -> list[Shape]:
    return smallest_on_top(shape for region in regions if (shape := _shape(region, path, size)).is_complete)


def _is_area(region: Region) -> bool:
    return any(key in region for key in AREAS)


def _regions(results: list[dict[str, Any]]) -> list[Region]:
    """A region's geometry and its label may come as two results of one id."""
    merged: dict[object, Region] = defaultdict(dict)
    for number, result in enumerate(results):
        merged[result.get("id", number)] |= result | (result.get("value") or {})
    return [each for each in merged.values() if _label(each) and (_is_area(each) or "height" in each)]


def _annotations(task: dict[str, Any]) -> Iterator[tuple[tuple[str, int], list[Region]]]:
    """The regions of each annotation that was submitted, with a key that is highest for the newest."""
    if "data" not in task:  # JSON-MIN has a record for each annotation, and a list for each tool
        lists = (value for value in task.values() if isinstance(value, list))
        results = [item for items in lists for item in items if isinstance(item, dict) and "original_width" in item]
        yield (str(task.get("updated_at", "")), 0), _regions(results)
    for number, annotation in enumerate(task.get("annotations") or task.get("completions") or []):
        if not (annotation.get("was_cancelled") or annotation.get("skipped")):
            yield (str(annotation.get("updated_at", "")), number), _regions(annotation["result"])


def _photo_path(task: dict[str, Any]) -> str | None:
    for value in task.get("data", task).values():
        if isinstance(value, str):
            address = urlsplit(value)
            for path in (*parse_qs(address.query).get("d", []), unquote(address.path), value):
                if split_path(path)[2]:
                    return path
    return None


def _find_photo(source: Source, written: str, near: str, underscored: dict[str, str]) -> str | None:
    """An upload gets a prefix, and underscores for its spaces. The user's own copy has neither."""
    original = UPLOAD_PREFIX.sub("", written.rpartition("/")[2])
    return source.find_photo(written, near) or source.find_photo(underscored.get(original, original), near)


def read_label_studio(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    stored = (name.rpartition("/")[2] for name in source.photos)
    underscored = {re.sub(r"[^-\w.]", "", name.replace(" ", "_")): name for name in stored}
    found: dict[tuple[str, str], list[tuple[tuple[str, int], list[Region]]]] = defaultdict(list)
    drawings = []
    for name in source.documents(".json"):
        document = read_json(source.files[name])
        with reading(source.files[name], "Label Studio annotations", untyped=True):
            for task in document if isinstance(document, list) else [document]:
                if isinstance(task, dict) and (written := _photo_path(task)) and (versions := list(_annotations(task))):
                    if photo := _find_photo(source, written, name, underscored):
                        found[photo, name] += versions
                    else:
                        findings.left_out[NO_PHOTO].append(written)
    for (photo, name), versions in found.items():
        with reading(source.files[name], "Label Studio annotations", untyped=True):
            regions = max(versions, key=lambda version: version[0])[1]
            names = {_label(region) if _is_area(region) else IGNORE for region in regions}
            findings.left_out[BOXES] += [f"{photo} ({_label(region)})" for region in regions if not _is_area(region)]
            sizes = (declared_size(region.get("original_height"), region.get("original_width")) for region in regions)
            shapes = partial(_shapes, regions, source.files[name])
            drawings.append(Drawing(photo, name, names, shapes, next(filter(None, sizes), None)))
    ask_if_annotated_twice(drawings)
    if repeated := [photo for (photo, _), versions in found.items() if len(versions) > 1]:
        findings.notes.append(f"Of several annotations, the newest is read: {examples(repeated)}.")
    return collect(drawings, [], source, recipe, findings)
