"""COCO's JSON files: polygons and run-length masks, rasterised by pycocotools."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from crrn_cli.classes import VOID
from crrn_cli.data.formats.pairing import note_unlabelled
from crrn_cli.data.formats.shapes import check_point_count, declared_size, with_background
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations, Findings, Sample
from crrn_cli.data.source import Source
from crrn_cli.data.splits import split_named
from crrn_cli.errors import reading
from crrn_cli.images import Size
from crrn_cli.utils.files import read_json

LONGEST_OUTLINE = 10**7  # pixels; pycocotools takes memory in proportion
warnings.filterwarnings("ignore", category=DeprecationWarning, module="pycocotools")


@dataclass
class _Picture:
    file: Path
    entry: dict[str, Any]
    outlines: list[tuple[str, Any]] = field(default_factory=list)
    boxes: list[list[float]] = field(default_factory=list)


def _run_lengths(segmentation: Any, size: Size) -> Any:
    """Checked first: pycocotools trusts its input, and it is C."""
    if isinstance(segmentation, dict):
        counts = segmentation["counts"]
        if tuple(segmentation["size"]) != size:
            raise ValueError(f"a mask is {segmentation['size'][::-1]} in an image of {list(size[::-1])}")
        if isinstance(counts, str):
            if not re.fullmatch(r"(?:[P-o]{0,6}[0-O])+", counts):
                raise ValueError("a run-length mask is damaged")
            return {"size": list(size), "counts": counts}
        if min(counts) < 0 or sum(counts) != size[0] * size[1]:
            raise ValueError("a run-length mask does not fill its image")
        return coco_mask.frPyObjects(segmentation, *size)
    polygons = [np.array(points, float).reshape(-1, 2) for points in segmentation]
    check_point_count(sum(map(len, polygons)))
    if not sum(np.abs(np.diff(points, axis=0, prepend=0)).sum() for points in polygons) <= LONGEST_OUTLINE:
        raise ValueError("a polygon lies far outside its image")
    return coco_mask.merge(coco_mask.frPyObjects([points.ravel().tolist() for points in polygons], *size))


def _paint(picture: _Picture, background: str, size: Size, ids: Mapping[str, int]) -> np.ndarray:
    with reading(f"{picture.file} ({picture.entry['file_name']})", "COCO annotations"):
        size = declared_size(picture.entry.get("height"), picture.entry.get("width"), size)
        labels = np.full(size, ids.get(background, VOID), np.uint8, order="F")  # as pycocotools decodes
        for box in picture.boxes:  # something is there, so it must not be taught as background
            left, top, width, height = map(float, box)
            labels[
                max(0, round(top)) : max(0, round(top + height)),
                max(0, round(left)) : max(0, round(left + width)),
            ] = VOID
        masks = [(name, _run_lengths(outline, size)) for name, outline in picture.outlines]
        for name, runs in sorted(masks, key=lambda pair: -int(coco_mask.area(pair[1]))):  # small things on top
            inside = coco_mask.decode(runs)
            if np.count_nonzero(inside) != coco_mask.area(runs):
                raise ValueError("a run-length mask is damaged")
            np.copyto(labels, ids.get(name, VOID), where=inside.view(bool))
    return labels


def _outline(annotation: dict[str, Any]) -> Any:
    segmentation = annotation.get("segmentation") or []
    if isinstance(segmentation, dict):
        return segmentation
    polygons = [segmentation] if segmentation and not isinstance(segmentation[0], list) else segmentation
    return [points for points in polygons if len(points) >= 6]


def read_coco(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    pictures: dict[Path, _Picture] = {}  # several files may describe one image: things and stuff
    listed: list[str] = []
    files = [
        path
        for path in source.with_suffix(".json")
        if not path.name.startswith(("person_keypoints", "panoptic", "captions"))
    ]
    for path, document in findings.survey("Checking annotations", read_json, files):
        if not isinstance(document, dict) or not {"images", "annotations", "categories"} <= document.keys():
            continue
        with reading(path, "COCO annotations"):
            categories = {
                str(c["id"]): str(c["name"] or "").strip()
                for c in sorted(document["categories"], key=lambda c: int(c["id"]))
            }
            listed += categories.values()
            by_id: dict[str, _Picture | None] = {}
            for entry in document["images"]:
                image = source.find_image(entry["file_name"], path, hint=path.stem.rpartition("_")[2])
                if str(entry["id"]) in by_id:
                    raise ValueError(f"two images have the id {entry['id']}")
                by_id[str(entry["id"])] = pictures.setdefault(image, _Picture(path, entry)) if image else None
                if not image:
                    findings.left_out["annotation whose image is not in the folder"].append(entry["file_name"])
            for annotation in document["annotations"]:
                if str(annotation["category_id"]) not in categories or str(annotation["image_id"]) not in by_id:
                    raise ValueError(
                        f"annotation {annotation.get('id')} names a category or an image that is not listed"
                    )
                name, picture = categories[str(annotation["category_id"])], by_id[str(annotation["image_id"])]
                if picture and (outline := _outline(annotation)):
                    picture.outlines.append((name, outline))
                elif picture:
                    picture.boxes += [annotation["bbox"]] if annotation.get("bbox") else []
                    findings.left_out["box without an outline, now void"].append(
                        f"{picture.entry['file_name']} ({name})"
                    )
    names, background = with_background(listed, recipe)
    samples = [
        Sample(
            source.name(image),
            image,
            picture.file,
            partial(_paint, picture, background),
            split_named(picture.file.stem),
        )
        for image, picture in sorted(pictures.items())
    ]
    note_unlabelled(samples, source, findings)
    frequency = Counter(name for picture in pictures.values() for name in {name for name, _ in picture.outlines})
    return Annotations(samples, names, frequency=frequency)
