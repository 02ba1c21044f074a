"""The XML files of MIT's LabelMe web tool, which SUN uses and CVAT writes."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from crrn_cli.data.findings import Findings
from crrn_cli.data.formats.outlines import BOXES, NO_PHOTO, Drawing, collect, parse_xml
from crrn_cli.data.formats.shapes import IGNORE, Shape, box_corners, declared_size, mask_shape, smallest_on_top
from crrn_cli.data.mask_files import read_mask
from crrn_cli.data.question import Options
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations
from crrn_cli.data.source import Source
from crrn_cli.errors import reading
from crrn_cli.images import Size

AT_THE_BACK = {"sky", "road", "sidewalk", "wall", "floor", "carpet", "ceiling"}
QUALIFIERS = re.compile(r"\b(crop|cropped|occluded)\b")
IRREGULAR_PLURALS = {"people": "person", "shelves": "shelf"}
BRUSH_FILE = re.compile(r"(.*/)?(masks/.*_mask|scribbles/.*_scribble)_\d+\.png", re.IGNORECASE)


def detect_labelme_xml(source: Source) -> list[Options]:
    return [{}] if any(source.holds(".xml", b"<object ", sign) for sign in (b"<pt ", b"<segm ")) else []


def brush_files(source: Source) -> set[str]:
    """The pictures that belong to <segm> objects, and are neither photos nor masks of their own."""
    return set(filter(BRUSH_FILE.fullmatch, source.images)) if source.holds(".xml", b"<segm ") else set()


@dataclass(frozen=True)
class _Document:
    image_name: str
    size: Size | None
    polygons: list[Shape]
    brushed: list[tuple[str, str | None, np.ndarray]]  # each object's name, its mask's file if that exists, and its box


def _parse(source: Source, name: str) -> _Document | None:
    with reading(source.files[name], "a LabelMe XML file", untyped=True):
        root = parse_xml(source.files[name])
        if root.tag != "annotation":
            return None
        polygons, brushed = [], []
        for item in root.iter("object"):
            label, segment = " ".join(item.findtext("name", "").split()), item.find("segm")
            if (item.findtext("deleted") or "").strip() == "1":
                continue
            if segment is not None and label:
                box = (float(segment.findtext(f"box/{side}") or 0) for side in ("xmin", "ymin", "xmax", "ymax"))
                brushed.append((label, source.find_photo(segment.findtext("mask", ""), name), box_corners(*box)))
            else:
                points = [[float(pt.findtext(axis, "")) for axis in "xy"] for pt in item.iterfind("polygon/pt")]
                polygons.append(Shape(label, "polygon", np.array(points).reshape(-1, 2)))
        size = declared_size(root.findtext("imagesize/nrows"), root.findtext("imagesize/ncols"))
        return _Document(root.findtext("filename", ""), size, polygons, brushed)


def normalised_names(written: set[str]) -> dict[str, str]:
    """Lower case, without qualifiers, and singular where the singular is in use too."""
    plain = {name: " ".join(QUALIFIERS.sub("", name.lower()).split()) or name for name in written}
    known = set(plain.values())

    def singular(name: str) -> str:
        forms = (
            IRREGULAR_PLURALS.get(name),
            name.removesuffix("s"),
            name.removesuffix("es"),
            re.sub("ies$", "y", name),
        )
        return next(
            (form for form in forms if form and form != name and form in known and not name.endswith("ss")),
            name,
        )

    return {name: singular(simple) for name, simple in plain.items()}


def _is_at_the_back(name: str) -> bool:
    return name == IGNORE or QUALIFIERS.sub("", name.lower()).strip().removesuffix("s") in AT_THE_BACK


def _shapes(source: Source, name: str, _: Size) -> list[Shape]:
    """File order says nothing about depth. Surfaces go to the back, and small things on top of large ones."""
    document = _parse(source, name) or _Document("", None, [], [])
    shapes = [shape for shape in document.polygons if shape.is_complete]
    for label, file, box in document.brushed:
        shapes.append(
            mask_shape(label, read_mask(source.files[file]).marked()) if file else Shape(IGNORE, "outline", box)
        )
    return sorted(smallest_on_top(shapes), key=lambda shape: not _is_at_the_back(shape.name))


def read_labelme_xml(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    def with_photo(name: str) -> tuple[_Document | None, str | None]:
        document = _parse(source, name)
        return document, source.find_beside(name, document.image_name) if document else None

    drawings = []
    for name, (document, photo) in findings.survey("Checking annotations", with_photo, source.documents(".xml")):
        if document and photo:
            names = {shape.name for shape in document.polygons if shape.is_complete}
            names |= {label if file else IGNORE for label, file, _ in document.brushed}
            drawings.append(Drawing(photo, name, names, partial(_shapes, source, name), document.size))
            incomplete = [f"{name} ({shape.name})" for shape in document.polygons if not shape.is_complete]
            findings.left_out["object without a name or an outline"] += incomplete
            findings.left_out[BOXES] += [f"{name} ({label})" for label, file, _ in document.brushed if not file]
        elif document:
            findings.left_out[NO_PHOTO].append(name)
    annotations = collect(drawings, [], source, recipe, findings, is_typed=True)
    brushes = brush_files(source)
    annotations = replace(annotations, unannotated=[name for name in annotations.unannotated if name not in brushes])
    if not recipe.normalise_names:
        return annotations
    plain = normalised_names(set(annotations.names))
    frequency = Counter(name for each in drawings for name in {plain[label] for label in each.names - {IGNORE}})
    return replace(
        annotations,
        names=list(dict.fromkeys(plain[n] for n in annotations.names)),
        frequency=frequency,
        spellings=plain,
    )
