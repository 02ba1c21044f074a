"""LabelMe's JSON files: one for each photo, which may be embedded in it."""

import base64
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from crrn_cli.artifacts.stamps import ORIGIN_KEY
from crrn_cli.data.findings import UNREVIEWED, Findings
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

FLAG = "model-labelled"  # unticking it counts as a review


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


def embedded_photo(path: Path) -> Embedded:
    return Embedded(path, lambda: base64.b64decode(read_json(path)["imageData"]))


def _drawing(source: Source, name: str) -> tuple[Drawing | None, list[str], bool] | None:
    """Also gives the names of incomplete shapes, and whether it is a model's unreviewed work. None for other JSON."""
    path = source.files[name]
    document = read_json(path)
    if not isinstance(document, dict) or "shapes" not in document:
        return None
    with reading(path, "a LabelMe file", untyped=True):
        shapes, origin = _shapes(document, path), document.get(ORIGIN_KEY) or {}
        # What crrn embeds beside a copy of the photo is only for LabelMe to show.
        is_embedded = bool(document.get("imageData")) and "photo" not in origin
        # A file that was renamed with its photo still holds the old name.
        photo = None if is_embedded else source.find_beside(name, document.get("imagePath") or "")
        embedded = embedded_photo(path) if document.get("imageData") and not photo else None
        drawing = Drawing(
            photo or name,
            name,
            {shape.name for shape in shapes if shape.is_complete},
            partial(_ordered_shapes, path),
            declared_size(document.get("imageHeight"), document.get("imageWidth")),
            embedded=embedded,
            is_correction=bool(origin),
            background=str(origin["background"]) if "background" in origin else None,
            covers_all=bool(origin.get("covers_all")),
        )
        is_unchanged = bool(origin) and origin.get("shapes") == shapes_digest(document["shapes"])
        is_unreviewed = is_unchanged and (document.get("flags") or {}).get(FLAG) is not False
        return drawing if photo or embedded else None, [s.name for s in shapes if not s.is_complete], is_unreviewed


def read_drawings(source: Source, documents: list[str], findings: Findings) -> tuple[list[Drawing], set[str]]:
    """The drawings to learn from, and the photos of all the files."""
    drawings, photos = [], set()
    for name, found in findings.survey("Checking annotations", partial(_drawing, source), documents):
        if not found:
            continue
        drawing, incomplete, is_unreviewed = found
        photos |= {drawing.photo} if drawing else set()
        if drawing and not is_unreviewed:
            drawings.append(drawing)
            findings.left_out["shape without a name or enough points"] += [f"{name} ({each})" for each in incomplete]
        else:
            findings.left_out[UNREVIEWED if is_unreviewed else NO_PHOTO].append(name)
    return drawings, photos


def read_labelme(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    drawings, photos = read_drawings(source, source.documents(".json"), findings)
    declared = [entry for table in find_tables(source).values() for entry in table]
    is_typed = not any(drawing.is_correction for drawing in drawings)
    annotations = collect(drawings, declared, source, recipe, findings, is_typed)
    return replace(annotations, unannotated=[name for name in annotations.unannotated if name not in photos])
