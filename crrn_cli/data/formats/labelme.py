"""LabelMe's JSON files: one for each photo, which may be embedded in it."""

import base64
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from crrn_cli.data.findings import Findings
from crrn_cli.data.formats.outlines import NO_PHOTO, Drawing, collect
from crrn_cli.data.formats.shapes import Shape, check_point_count, declared_size, uncovered
from crrn_cli.data.formats.tables import find_tables
from crrn_cli.data.mask_files import read_mask
from crrn_cli.data.question import Options
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations
from crrn_cli.data.source import Source
from crrn_cli.errors import reading
from crrn_cli.images import Embedded, Size
from crrn_cli.utils.files import read_json, short_hash

ORIGIN_KEY = "crrn"  # LabelMe keeps keys that it does not know


def detect_labelme(source: Source) -> list[Options]:
    return [{}] if source.holds(".json", b'"shapes"') else []


def shapes_digest(shapes: list[dict[str, Any]]) -> str:
    """Unchanged when LabelMe saves the file again, and changed by any correction."""
    return short_hash([(shape["label"], np.round(np.array(shape["points"], float), 2).tolist()) for shape in shapes])


def _shapes(document: dict[str, Any], path: Path) -> list[Shape]:
    check_point_count(sum(len(entry["points"]) for entry in document["shapes"]))
    shapes = []
    for entry in document["shapes"]:
        kind, mask = (entry.get("shape_type") or "polygon").strip().lower(), None
        if kind == "mask":
            mask = read_mask(Embedded(path, partial(base64.b64decode, entry["mask"]))).values > 0
        points = np.array(entry["points"], float).reshape(len(entry["points"]), 2)
        shapes.append(Shape(str(entry["label"] or "").strip(), kind, points, mask))
    return shapes


def _ordered_shapes(path: Path, _: Size) -> list[Shape]:
    return uncovered([shape for shape in _shapes(read_json(path), path) if shape.is_complete])


def _embedded_photo(path: Path) -> bytes:
    return base64.b64decode(read_json(path)["imageData"])


def _drawing(source: Source, name: str) -> tuple[Drawing | None, list[str]] | None:
    """Also gives the names of incomplete shapes. None for another kind of JSON file."""
    path = source.files[name]
    document = read_json(path)
    if not isinstance(document, dict) or "shapes" not in document:
        return None
    with reading(path, "a LabelMe file", untyped=True):
        shapes, origin = _shapes(document, path), document.get(ORIGIN_KEY) or {}
        embedded = Embedded(path, partial(_embedded_photo, path)) if document.get("imageData") else None
        # A file that was renamed with its photo still holds the old name.
        photo = name if embedded else source.find_beside(name, document.get("imagePath") or "")
        drawing = photo and Drawing(
            photo,
            name,
            {shape.name for shape in shapes if shape.is_complete},
            partial(_ordered_shapes, path),
            declared_size(document.get("imageHeight"), document.get("imageWidth")),
            embedded=embedded,
            is_model_labelled=bool(origin) and origin.get("shapes") == shapes_digest(document["shapes"]),
            covers_all=bool(origin.get("covers_all")),
        )
        return drawing or None, [shape.name for shape in shapes if not shape.is_complete]


def read_labelme(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    drawings = []
    for name, found in findings.survey("Checking annotations", partial(_drawing, source), source.documents(".json")):
        if found and found[0]:
            drawings.append(found[0])
            findings.left_out["shape without a name or enough points"] += [f"{name} ({each})" for each in found[1]]
        elif found:
            findings.left_out[NO_PHOTO].append(name)
    declared = [entry for table in find_tables(source).values() for entry in table]
    return collect(drawings, declared, source, recipe, findings, is_typed=True)
