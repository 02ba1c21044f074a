"""COCO's JSON files: polygons and run-length masks."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from crrn_cli.data.findings import Findings
from crrn_cli.data.formats.outlines import BOXES, NO_PHOTO, Drawing, collect
from crrn_cli.data.formats.shapes import IGNORE, Shape, box_corners, declared_size, mask_shape, smallest_on_top
from crrn_cli.data.formats.tables import ClassEntry
from crrn_cli.data.question import Options
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations
from crrn_cli.data.source import Source
from crrn_cli.data.words import SPLIT_WORDS, split_names, words
from crrn_cli.errors import reading
from crrn_cli.images import Size
from crrn_cli.utils.files import read_json

FILE_WORDS = ("instances", "instance", "stuff", "coco", "json", "polygons", "only")  # beside a split in a file's name


def detect_coco(source: Source) -> list[Options]:
    found = set(source.holds(".json", b'"annotations"', b'"categories"', b'"images"', b'"file_name"'))
    return [{}] if found - set(source.holds(".json", b'"segments_info"')) else []


def _decode(segmentation: dict[str, Any], size: Size) -> np.ndarray:
    """Checked first: pycocotools trusts its input, and it is C."""
    counts = segmentation["counts"]
    if tuple(segmentation["size"]) != size:
        raise ValueError(f"a mask is {segmentation['size'][::-1]} in an image of {list(size[::-1])}")
    if isinstance(counts, str):
        if not re.fullmatch(r"(?:[P-o]{0,6}[0-O])+", counts):
            raise ValueError("a run-length mask is damaged")
        runs = {"size": list(size), "counts": counts}
    elif min(counts) < 0 or sum(counts) != size[0] * size[1]:
        raise ValueError("a run-length mask does not fill its image")
    else:
        runs = coco_mask.frPyObjects(segmentation, *size)
    inside = coco_mask.decode(runs)
    if np.count_nonzero(inside) != coco_mask.area(runs):
        raise ValueError("a run-length mask is damaged")
    return inside.view(bool)


@dataclass
class _Picture:
    document: str
    size: Size | None
    outlines: list[tuple[str, Any]] = field(default_factory=list)

    def shapes(self, size: Size) -> list[Shape]:
        shapes = []
        for name, outline in self.outlines:
            if isinstance(outline, dict):
                shapes.append(mask_shape(name, _decode(outline, size)))
            else:
                shapes += [Shape(name, "outline", np.array(points, float).reshape(-1, 2)) for points in outline]
        return smallest_on_top(shapes)


def _outline(annotation: dict[str, Any]) -> Any:
    segmentation = annotation.get("segmentation") or []
    if isinstance(segmentation, dict):
        return segmentation
    polygons = [segmentation] if segmentation and not isinstance(segmentation[0], list) else segmentation
    return [points for points in polygons if len(points) >= 6]


def _is_coco(document: Any) -> bool:
    """Panoptic, keypoint and caption files have the same keys."""
    if not isinstance(document, dict) or not {"images", "annotations", "categories"} <= document.keys():
        return False
    return not any("segments_info" in each for each in document["annotations"][:1])


def read_coco(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    pictures: dict[str, _Picture] = {}  # several files may describe one image: things and stuff
    listed: list[str] = []
    parents: set[str] = set()
    files = source.documents(".json")
    files = [name for name in files if "person_keypoints" not in name] or files  # they repeat the instances
    for name, document in findings.survey("Checking annotations", lambda name: read_json(source.files[name]), files):
        with reading(source.files[name], "COCO annotations", untyped=True):
            if not _is_coco(document):
                continue
            entries = sorted(document["categories"], key=lambda entry: int(entry["id"]))
            categories = {str(entry["id"]): str(entry["name"] or "").strip() for entry in entries}
            listed += categories.values()
            parents |= {
                str(e["name"]) for e in entries[:1] if any(o.get("supercategory") == e["name"] for o in entries[1:])
            }
            hint = " ".join(word for word in words(source.files[name].stem) if word in SPLIT_WORDS or word.isdecimal())
            by_id: dict[str, _Picture | None] = {}
            for entry in document["images"]:
                if str(entry["id"]) in by_id:
                    raise ValueError(f"two images have the id {entry['id']}")
                picture = _Picture(name, declared_size(entry.get("height"), entry.get("width")))
                photo = source.find_photo(entry["file_name"], name, hint)
                by_id[str(entry["id"])] = pictures.setdefault(photo, picture) if photo else None
                findings.left_out[NO_PHOTO] += [] if photo else [entry["file_name"]]
            names = {str(entry["id"]): entry["file_name"] for entry in document["images"]}
            for annotation in document["annotations"]:
                image, category = str(annotation["image_id"]), str(annotation["category_id"])
                if category not in categories or image not in by_id:
                    raise ValueError(
                        f"annotation {annotation.get('id')} names an image or a category that is not listed"
                    )
                if (owner := by_id[image]) and (outline := _outline(annotation)):
                    owner.outlines.append((categories[category], outline))
                elif owner:
                    findings.left_out[BOXES].append(f"{names[image]} ({categories[category]})")
                    if annotation.get("bbox"):  # something is there, so it must not be taught as background
                        left, top, width, height = map(float, annotation["bbox"])
                        owner.outlines.append((IGNORE, [box_corners(left, top, left + width, top + height)]))
    splits = split_names({source.files[picture.document].stem for picture in pictures.values()}, FILE_WORDS)
    drawings = [
        Drawing(
            photo, p.document, {n for n, _ in p.outlines}, p.shapes, p.size, splits.get(source.files[p.document].stem)
        )
        for photo, p in sorted(pictures.items(), key=lambda item: item[0].split("/"))
    ]
    # Roboflow lists the project as a first category, which the others belong to and nothing is labelled with.
    declared = [ClassEntry(name) for name in listed if name not in parents]
    return collect(drawings, declared, source, recipe, findings)
