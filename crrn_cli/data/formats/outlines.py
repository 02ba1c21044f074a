"""What all formats of outlines share: from each photo's drawing to samples and classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from crrn_cli.classes import is_background, name_key
from crrn_cli.data.findings import Findings, examples
from crrn_cli.data.formats.shapes import IGNORE, Shape, check_point_count, rasterize
from crrn_cli.data.formats.tables import ClassEntry
from crrn_cli.data.patterns import escape
from crrn_cli.data.question import Question
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations, Sample
from crrn_cli.data.source import Source
from crrn_cli.errors import CrrnError, reading
from crrn_cli.images import Embedded, Size, list_pages
from crrn_cli.utils.files import read_document

NO_PHOTO, BOXES = "annotation whose image is not in the folder", "box without an outline, now void"
NUMBERED = re.compile(r"(.*?\D)[-_ .#]?(\d+)")
SERIES = {"class", "label", "category", "type", "grade", "level", "stage", "zone", "layer"}  # their numbers are classes


@dataclass(frozen=True)
class Drawing:
    """One photo's annotation. Only its names are kept between the passes, so memory stays small."""

    photo: str  # its name in the source
    document: str
    names: set[str]
    # Given the size: the shapes, back to front
    shapes: Callable[[Size], Sequence[Shape]] = field(repr=False)
    size: Size | None = None  # as the document declares it
    split: str | None = None
    embedded: Embedded | None = None
    is_correction: bool = False
    background: str | None = None  # the class of what no shape covers, if not the usual one
    covers_all: bool = False  # a model's polygons leave only slivers uncovered, and those are no class


def parse_xml(path: Path) -> ElementTree.Element:
    content = read_document(path).replace(b"\x1a", b"").lstrip()  # a few of SUN's files end like DOS text
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise ValueError("it defines entities, which annotations never need")
    return ElementTree.fromstring(content)


def ask_if_annotated_twice(drawings: Iterable[Drawing], by_folder: bool = False) -> None:
    """Two files, or two folders of files, for one photo are two exports of a project."""
    first: dict[str, str] = {}
    for drawing in drawings:
        if (other := first.setdefault(drawing.photo, drawing.document)) != drawing.document:
            files = [escape(name) for name in (other, drawing.document)]
            files = [re.sub(r"[^/]*(?=\.\w+$)", "*", name, count=1) for name in files] if by_folder else files
            answers = {f"To read {name}": {"masks": [name]} for name in files}
            raise Question(f"{other} and {drawing.document} both annotate {drawing.photo}.", answers)


def _ask_if_numbered(drawings: Sequence[Drawing], written: Sequence[str]) -> None:
    """LabelMe's users once told objects apart by typing cat-1, cat-2."""
    series: dict[str, set[int]] = defaultdict(set)
    for match in filter(None, map(NUMBERED.fullmatch, written)):
        series[name_key(match[1])].add(int(match[2]))
    first = {stem: min(numbers) for stem, numbers in series.items() if stem not in SERIES}
    stems = [stem for stem, number in first.items() if number <= 1 and number + 1 in series[stem]]
    for drawing in drawings if stems else ():
        numbered = {(name_key(m[1]), int(m[2])) for m in map(NUMBERED.fullmatch, drawing.names) if m}
        bare = set(map(name_key, drawing.names))
        # A second one that appears without a first is a kind, unless the count goes on.
        alone = {s for s in stems if (s, first[s] + 1) in numbered and (s, first[s]) not in numbered and s not in bare}
        stems = [s for s in stems if s not in alone or len(series[s]) > 2]
    if stems:
        merged = [
            m[1].rstrip("-_ .#") if (m := NUMBERED.fullmatch(n)) and name_key(m[1]) in stems else n for n in written
        ]
        spelled = {name_key(name): name for name in merged if not name.isupper()} | {
            name_key(name): name for name in merged if name.islower()
        }
        classes = list(dict.fromkeys(spelled.get(name_key(name), name) for name in merged))
        raise Question(
            f"The labels {examples([n for n, m in zip(written, merged, strict=True) if n != m])} end in numbers.",
            {"If the numbers count objects of one class": {"classes": classes}}
            | ({"If each label is a class": {"classes": list(written)}} if len(written) <= 40 else {}),
        )


def _spellings(written: Iterable[str], classes: Sequence[str]) -> dict[str, str]:
    """The listed class of each label: the one of its name, with or without a number."""
    listed = {name_key(name): name for name in classes}
    spellings = {}
    for name in written:
        numbered = NUMBERED.fullmatch(name)
        spellings[name] = listed.get(name_key(name)) or listed.get(name_key(numbered[1]) if numbered else "", "")
    if unlisted := [name for name, listed_as in spellings.items() if not listed_as and not is_background(name)]:
        raise CrrnError(f"The annotations have the labels {examples(unlisted)}, which --classes lacks. Add them to it.")
    return {name: listed_as or name for name, listed_as in spellings.items()}


def _paint(drawing: Drawing, path: Path, background: str, size: Size, ids: Mapping[str, int]) -> np.ndarray:
    with reading(path, f"annotations ({drawing.photo})", untyped=True):
        shapes = drawing.shapes(size := drawing.size or size)
        check_point_count(sum(len(shape.points) for shape in shapes))
        return rasterize(shapes, size, ids, background)


def collect(
    drawings: Sequence[Drawing],
    declared: Sequence[ClassEntry],
    source: Source,
    recipe: Recipe,
    findings: Findings,
    is_typed: bool = False,
) -> Annotations:
    """`declared` are the classes that the files list. `is_typed` says that people typed each label freely."""
    frequency = Counter(name for drawing in drawings for name in drawing.names if name != IGNORE)
    written = sorted(frequency)
    listed = [name for name in dict.fromkeys([*(entry.name for entry in declared), *written]) if name != IGNORE]
    spellings = {}
    if recipe.names:
        spellings = _spellings(written, recipe.names)
        listed = list(dict.fromkeys([*recipe.names, *spellings.values()]))
    elif is_typed and not (declared or recipe.rename or recipe.classes or recipe.normalise_names):
        _ask_if_numbered(drawings, written)
    named = [drawing.background for drawing in drawings if drawing.background]
    usual = next(filter(is_background, [*listed, *named]), "background")

    def background_of(drawing: Drawing) -> str:
        return IGNORE if recipe.uncovered == "void" or drawing.covers_all else drawing.background or usual

    backgrounds = [name for name in dict.fromkeys(map(background_of, drawings)) if name != IGNORE]
    listed = list(dict.fromkeys([*backgrounds, *listed]))
    if blank := [drawing.photo for drawing in drawings if not drawing.names]:
        findings.notes.append(f"Annotated as showing none of the classes: {examples(blank)}.")

    def sample(drawing: Drawing) -> Sample:
        path, image = source.files[drawing.document], drawing.embedded or source.files[drawing.photo]
        if isinstance(image, Path) and len(list_pages(image)) > 1:
            raise CrrnError(f"{image}: is a stack, and its outlines do not say which page they are on. Split it up.")
        made = Sample(drawing.photo, image, path, partial(_paint, drawing, path, background_of(drawing)))
        return replace(made, split=drawing.split, is_correction=drawing.is_correction)

    used = {drawing.photo for drawing in drawings}
    embedding = {drawing.document.rpartition(".")[0] for drawing in drawings if drawing.embedded}
    return Annotations(
        [made for _, made in findings.survey("Pairing", sample, drawings)],
        listed,
        [name for name in source.photos if name not in used and name.rpartition(".")[0] not in embedding],
        next(iter(backgrounds), None),
        {entry.name: entry.colour for entry in declared if entry.colour},
        frequency,
        spellings,
        splits_from="the annotation files",
    )
