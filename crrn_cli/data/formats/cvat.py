"""CVAT for images 1.1: one XML file for a task or a project."""

from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from crrn_cli.classes import parse_colour
from crrn_cli.data.findings import Findings
from crrn_cli.data.formats.outlines import BOXES, NO_PHOTO, Drawing, ask_if_annotated_twice, collect, parse_xml
from crrn_cli.data.formats.shapes import IGNORE, Shape, box_corners, declared_size, ellipse_points, mask_shape, turned
from crrn_cli.data.formats.tables import ClassEntry
from crrn_cli.data.question import Options
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations
from crrn_cli.data.source import Source
from crrn_cli.data.words import split_names
from crrn_cli.errors import reading
from crrn_cli.images import Size

AREAS, VOID_KINDS = ("polygon", "mask", "ellipse"), ("box", "polyline")


def detect_cvat(source: Source) -> list[Options]:
    return (
        [{}] if any(source.holds(".xml", b"<annotations ", b"<image ", f"<{kind} ".encode()) for kind in AREAS) else []
    )


def _numbers(item: Element, *keys: str) -> list[float]:
    return [float(item.attrib[key]) for key in keys]


def _shape(item: Element, size: Size) -> Shape:
    name, rotation = item.attrib["label"].strip(), float(item.get("rotation", 0))
    if item.tag == "mask":
        # Runs along the rows of its box, the first of them outside the object
        lengths = np.array(item.attrib["rle"].split(","), np.int64)
        left, top, width, height = map(int, _numbers(item, "left", "top", "width", "height"))
        if lengths.min() < 0 or lengths.sum() != width * height or width * height > 4 * size[0] * size[1]:
            raise ValueError(f"a mask of {name} does not fill its box")
        return mask_shape(name, np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(height, width), left, top)
    if item.tag == "ellipse":
        return Shape(name, "outline", ellipse_points(_numbers(item, "cx", "cy"), _numbers(item, "rx", "ry"), rotation))
    if item.tag == "box":
        corners = box_corners(*_numbers(item, "xtl", "ytl", "xbr", "ybr"))
        return Shape(IGNORE, "outline", turned(corners, rotation, corners.mean(0)))
    points = np.array([point.split(",") for point in item.attrib["points"].split(";")], float).reshape(-1, 2)
    return Shape(name, "outline", points) if item.tag == "polygon" else Shape(IGNORE, "linestrip", points)


def _shapes(image: Element, size: Size) -> list[Shape]:
    """A higher z_order is on top, and within one the smaller shape."""
    shapes = [(int(item.get("z_order", 0)), _shape(item, size)) for item in image if item.tag in AREAS + VOID_KINDS]
    shapes.sort(key=lambda pair: (pair[1].name != IGNORE, pair[0], -pair[1].area))
    return [shape for _, shape in shapes if shape.is_complete]


def read_cvat(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    drawings, declared, boxed = [], [], set()
    for name in source.documents(".xml"):
        with reading(source.files[name], "CVAT annotations", untyped=True):
            if b"<annotations" not in source.files[name].read_bytes()[:4000].replace(b"\0", b""):
                continue
            root = parse_xml(source.files[name])
            for label in root.iterfind("meta/*/labels/label"):
                if label.findtext("type", "any") in (*AREAS, "any") and label.find("parent") is None:
                    colour = label.findtext("color", "").strip()
                    entry = label.findtext("name", "").strip()
                    declared.append(ClassEntry(entry, colour=parse_colour(colour) if colour else None))
            stem = source.files[name].stem
            splits = split_names({image.get("subset", stem) for image in root.iterfind("image")})
            for image in root.iterfind("image"):
                written, subset = image.attrib["name"], image.get("subset", stem)
                if not (photo := source.find_photo(written, name, subset)):
                    findings.left_out[NO_PHOTO].append(written)
                    continue
                names = {item.attrib["label"].strip() for item in image if item.tag in AREAS}
                others = [item.attrib["label"].strip() for item in image if item.tag in VOID_KINDS]
                boxed |= {item.get("label", "") for item in image}
                findings.left_out[BOXES] += [f"{written} ({label})" for label in others]
                size = declared_size(image.get("height"), image.get("width"))
                names |= {IGNORE} if others else set()
                drawings.append(Drawing(photo, name, names, partial(_shapes, image), size, splits.get(subset)))
    ask_if_annotated_twice(drawings)
    boxed -= {label for drawing in drawings for label in drawing.names}
    return collect(drawings, [entry for entry in declared if entry.name not in {*boxed, ""}], source, recipe, findings)
