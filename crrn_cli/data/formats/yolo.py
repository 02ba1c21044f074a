"""Ultralytics' YOLO labels: a text file for each photo, with a class and a polygon on each line."""

import re
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np

from crrn_cli.data.findings import Findings, examples
from crrn_cli.data.formats.outlines import BOXES, NO_PHOTO, Drawing, ask_if_annotated_twice, collect
from crrn_cli.data.formats.shapes import IGNORE, Shape, box_corners, smallest_on_top
from crrn_cli.data.formats.tables import TABLE_NAME, ClassEntry, find_tables, parse_yaml_table, read_yaml, yaml_files
from crrn_cli.data.matching import split_path
from crrn_cli.data.question import Options
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations
from crrn_cli.data.source import Source
from crrn_cli.data.words import SPLIT_WORDS, fold
from crrn_cli.errors import CrrnError, reading
from crrn_cli.images import Size
from crrn_cli.utils.files import read_lines

ROW = rb"^(?:\xef\xbb\xbf|\xff\xfe)?\s*\d+(?:\.0)?(?=.*\.)(?:[ \t,]+-?\d[\d.eE-]*){%s}"
POLYGON_ROW, BOX_ROW = (re.compile(ROW % count, re.MULTILINE) for count in (b"6", b"4"))
OVERSHOOT = 0.5  # of the photo's side; coordinates further out are not fractions of it


def detect_yolo(source: Source) -> list[Options]:
    return [{}] if any(map(POLYGON_ROW.search, source.beginnings(".txt"))) else []


def _rows(path: Path) -> list[tuple[int, np.ndarray]]:
    """Each object's class and its (n, 2) numbers: a polygon's points, or a box's centre and size."""
    rows = []
    with reading(path, "YOLO labels", "Write a class and then x y x y ... from 0 to 1 on each line."):
        for line in read_lines(path):
            numbers = np.array(line.split(), float)
            # Labels that a model saved may end in its confidence.
            points = numbers[1 : len(numbers) - (len(numbers) + 1) % 2].reshape(-1, 2)
            if len(points) < 2 or not numbers[0].is_integer() or not (abs(points - 0.5) <= 0.5 + OVERSHOOT).all():
                raise ValueError(f"the line {line[:40]!r} is not understood")
            rows.append((int(numbers[0]), points))
    return rows


def _shapes(path: Path, names: dict[int, str], size: Size) -> list[Shape]:
    shapes = []
    for id_, points in _rows(path):
        if len(points) > 2:
            shapes.append(Shape(names.get(id_, f"class_{id_}"), "outline", points * size[::-1]))
        else:
            corners = box_corners(*(points[0] - points[1] / 2), *(points[0] + points[1] / 2))
            shapes.append(Shape(IGNORE, "outline", corners * size[::-1]))
    return smallest_on_top(shapes)


def _description(source: Source) -> str | None:
    files = yaml_files(source)
    files = [name for name in files if source.files[name].stem in ("data", "dataset")] or files
    if len({tuple(parse_yaml_table(source.files[name])) for name in files}) > 1:
        raise CrrnError(f"{source.root}: {examples(files)} list different classes. Name the classes with --classes.")
    return files[0] if files else None


def _splits(source: Source, description: str, photos: list[str]) -> dict[str, str]:
    """By data.yaml's folders and lists. Their paths are often another machine's, so the longest ending counts."""
    document, home = read_yaml(source.files[description]), fold(description.rpartition("/")[0])
    under: dict[str, list[str]] = {}
    for photo in photos:
        folders = split_path(fold(photo).removeprefix(f"{home}/"))[0]
        for start, end in combinations(range(len(folders) + 1), 2):
            under.setdefault("/".join(folders[start:end]), []).append(photo)
    found: dict[str, set[str]] = {}
    with reading(source.files[description], "a YOLO dataset's description", untyped=True):
        if "kpt_shape" in document:
            raise CrrnError(f"{source.files[description]}: describes keypoints. crrn needs polygons or masks.")
        for key in document.keys() & SPLIT_WORDS:
            for entry in filter(None, [document[key]] if isinstance(document[key], str) else document[key]):
                folders, last, _ = split_path(fold(entry))
                endings = ["/".join([*folders[start:], last]) for start in range(len(folders) + 1)]
                lists = [n for end in endings for n in source.files if last.endswith(".txt") and fold(n).endswith(end)]
                listed = [
                    source.find_photo(line, name) for name in lists[:1] for line in read_lines(source.files[name])
                ]
                # `images` alone is the ending of every split's folder.
                folder = next((end for end in endings[: max(1, len(endings) - (last == "images"))] if end in under), "")
                for photo in filter(None, listed or under.get(folder, [])):
                    found.setdefault(photo, set()).add(SPLIT_WORDS[key])
    # Where training and validation name the same photos, there is no split.
    return {photo: min(splits) for photo, splits in found.items() if len(splits) == 1 or "train" not in splits}


def read_yolo(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    description = None if recipe.names and len(yaml_files(source)) > 1 else _description(source)
    if recipe.names:
        table = [ClassEntry(name) for name in recipe.names]
    else:
        table = (
            parse_yaml_table(source.files[description]) if description else next(iter(find_tables(source).values()), [])
        )
    names = {at if entry.id is None else entry.id: entry.name for at, entry in enumerate(table)}
    if not table:
        findings.notes.append("There is no data.yaml to name the classes. Name them with --classes.")

    def drawing(name: str) -> tuple[Drawing, int] | None:
        path = source.files[name]
        if not (photo := source.find_photo(path.stem, name)):
            return None
        rows = _rows(path)
        if unknown := [id_ for id_, _ in rows if table and id_ not in names]:
            raise CrrnError(f"{path}: has the class {unknown[0]}, which has no name. Add it to the names.")
        drawn = {names.get(id_, f"class_{id_}") if len(points) > 2 else IGNORE for id_, points in rows}
        return Drawing(photo, name, drawn, partial(_shapes, path, names)), sum(len(p) == 2 for _, p in rows)

    files = [name for name in source.documents(".txt") if not TABLE_NAME.fullmatch(source.files[name].name.lower())]
    drawings = []
    for name, found in findings.survey("Checking annotations", drawing, files):
        if found:
            drawings.append(found[0])
            findings.left_out[BOXES] += [name] * bool(found[1])
        elif BOX_ROW.search(source.files[name].read_bytes()[:200]):
            findings.left_out[NO_PHOTO].append(name)
    if len({each.photo for each in drawings}) < len(drawings):
        # Copies of the labels may lie elsewhere. Ultralytics reads those in labels/.
        drawings = [each for each in drawings if "labels" in each.document.split("/")] or drawings
    ask_if_annotated_twice(drawings, by_folder=True)
    splits = _splits(source, description, [each.photo for each in drawings]) if description else {}
    drawings = [replace(each, split=splits.get(each.photo)) for each in drawings]
    annotations = collect(drawings, table, source, replace(recipe, names=[]), findings)
    return replace(annotations, splits_from=description or "")
