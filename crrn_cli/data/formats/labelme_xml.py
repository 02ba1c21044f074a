"""The XML files of MIT's LabelMe web tool, which SUN uses."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np

from crrn_cli.data.formats.pairing import note_unlabelled
from crrn_cli.data.formats.shapes import (
    Shape,
    check_point_count,
    declared_size,
    paint_shapes,
    with_background,
)
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations, Findings, Sample
from crrn_cli.data.source import Source
from crrn_cli.errors import reading
from crrn_cli.images import Size
from crrn_cli.utils.files import read_document

AT_THE_BACK = {"sky", "road", "sidewalk", "wall", "floor", "carpet", "ceiling"}
QUALIFIERS = re.compile(r"\b(crop|cropped|occluded)\b")
IRREGULAR_PLURALS = {"people": "person", "shelves": "shelf"}


@dataclass(frozen=True)
class _Document:
    image_name: str
    size: Size
    shapes: list[Shape]


def _parse(path: Path) -> _Document | None:
    with reading(path, "a LabelMe XML file"):
        content = read_document(path).replace(b"\x1a", b"").lstrip()  # a few of SUN's files end like DOS text
        if b"<!ENTITY" in content.replace(b"\0", b""):
            raise ValueError("it defines entities, which annotations never need")
        root = ElementTree.fromstring(content)
        if root.tag != "annotation":
            return None
        check_point_count(content.count(b"<pt"))
        shapes = []
        for item in root.iter("object"):
            if (item.findtext("deleted") or "").strip() != "1":
                points = [
                    (float(pt.findtext("x", "")), float(pt.findtext("y", ""))) for pt in item.iterfind("polygon/pt")
                ]
                name = " ".join(item.findtext("name", "").split())
                shapes.append(Shape(name, "polygon", np.array(points).reshape(-1, 2)))
        size = declared_size(root.findtext("imagesize/nrows"), root.findtext("imagesize/ncols"), (0, 0))
        return _Document(root.findtext("filename", "").strip(), size, shapes)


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


def back_to_front(shapes: list[Shape]) -> list[Shape]:
    """File order says nothing about depth. Surfaces go to the back, and small things on top of large ones."""
    return sorted(
        shapes,
        key=lambda s: (s.name.lower() not in AT_THE_BACK, -cv2.contourArea(s.points.astype(np.float32))),
    )


def _paint(path: Path, spelling: dict[str, str], background: str, size: Size, ids: Mapping[str, int]) -> np.ndarray:
    document = _parse(path) or _Document("", size, [])
    shapes = [replace(shape, name=spelling[shape.name]) for shape in document.shapes if shape.is_complete]
    return paint_shapes(back_to_front(shapes), document.size if all(document.size) else size, ids, background)


def read_labelme_xml(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    def with_image(path: Path) -> tuple[_Document | None, Path | None]:
        document = _parse(path)
        if document is None:
            return None, None
        return document, source.find_image(document.image_name, path) or source.find_image(path.stem, path)

    found = []
    for path, (document, image) in findings.survey("Checking annotations", with_image, source.with_suffix(".xml")):
        if document and image:
            found.append((path, image, {shape.name for shape in document.shapes if shape.is_complete}))
            for shape in document.shapes:
                if not shape.is_complete:
                    findings.left_out["object without a name or an outline"].append(
                        f"{source.name(path)} ({shape.name})"
                    )
        elif document:
            findings.left_out["annotation whose image is not in the folder"].append(source.name(path))
    written = {name for _, _, names in found for name in names}
    spelling = normalised_names(written) if recipe.normalise_names else {name: name for name in written}
    frequency = Counter(name for _, _, names in found for name in {spelling[each] for each in names})
    names, background = with_background(sorted(frequency), recipe)
    samples = [
        Sample(source.name(image), image, path, partial(_paint, path, spelling, background)) for path, image, _ in found
    ]
    note_unlabelled(samples, source, findings)
    return Annotations(samples, names, frequency=frequency)
