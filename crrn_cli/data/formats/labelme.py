"""LabelMe's JSON files: one for each photo, which may be embedded in it."""

import base64
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from crrn_cli.data.formats.pairing import note_unlabelled
from crrn_cli.data.formats.shapes import (
    IGNORE,
    Shape,
    check_point_count,
    declared_size,
    paint_shapes,
    with_background,
)
from crrn_cli.data.formats.tables import find_table
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations, Findings, Sample
from crrn_cli.data.source import Source
from crrn_cli.errors import reading
from crrn_cli.images import Embedded, Size, read_mask
from crrn_cli.utils.files import read_json, short_hash

ORIGIN_KEY = "crrn"  # LabelMe keeps keys that it does not know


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


def _paint(path: Path, background: str, size: Size, ids: Mapping[str, int]) -> np.ndarray:
    document = read_json(path)
    with reading(path, "a LabelMe file"):
        size = declared_size(document.get("imageHeight"), document.get("imageWidth"), size)
        return paint_shapes([shape for shape in _shapes(document, path) if shape.is_complete], size, ids, background)


def _embedded_photo(path: Path) -> bytes:
    return base64.b64decode(read_json(path)["imageData"])


@dataclass(frozen=True)
class _Summary:
    """All that is kept of a file between the two passes, so memory stays small."""

    image: Path | Embedded | None
    names: set[str]
    incomplete: list[str]
    is_model_labelled: bool
    covers_all: bool


def _summarise(source: Source, path: Path) -> _Summary | None:
    document = read_json(path)
    if not isinstance(document, dict) or "shapes" not in document:
        return None
    with reading(path, "a LabelMe file"):
        shapes, origin = _shapes(document, path), document.get(ORIGIN_KEY) or {}
        image: Path | Embedded | None = Embedded(path, partial(_embedded_photo, path))
        if not document.get("imageData"):
            # A file that was renamed with its photo still holds the old name.
            beside = source.find_image(path.stem, path)
            named = source.find_image(document.get("imagePath") or path.stem, path)
            image = (
                beside
                if beside and beside.parent == path.parent and beside not in source.model_masks
                else named or beside
            )
        return _Summary(
            image,
            {shape.name for shape in shapes if shape.is_complete},
            [shape.name for shape in shapes if not shape.is_complete],
            bool(origin) and origin.get("shapes") == shapes_digest(document["shapes"]),
            bool(origin.get("covers_all")),
        )


def read_labelme(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    summaries = {}
    for path, summary in findings.survey(
        "Checking annotations", partial(_summarise, source), source.with_suffix(".json")
    ):
        if summary and summary.image:
            summaries[path] = summary
            for name in summary.incomplete:
                findings.left_out["shape without a name or enough points"].append(f"{source.name(path)} ({name})")
        elif summary:
            findings.left_out["annotation whose image is not in the folder"].append(source.name(path))
    frequency = Counter(name for summary in summaries.values() for name in summary.names)
    table = find_table(source)[1]
    listed = [name for name in dict.fromkeys([*(entry.name for entry in table), *sorted(frequency)]) if name != IGNORE]
    names, background = with_background(listed, recipe)
    samples = [
        Sample(
            source.name(summary.image if isinstance(summary.image, Path) else path),
            summary.image,
            path,
            # A model's polygons leave only slivers uncovered, and those are no class.
            partial(_paint, path, IGNORE if summary.covers_all else background),
            is_model_labelled=summary.is_model_labelled,
        )
        for path, summary in summaries.items()
        if summary.image
    ]
    note_unlabelled(samples, source, findings)
    names = listed if all(summary.covers_all for summary in summaries.values()) else names
    return Annotations(samples, names, {entry.name: entry.colour for entry in table if entry.colour}, frequency)
