"""The class tables that annotation tools put beside their files."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crrn_cli.classes import Colour, is_background, is_void, name_key, parse_colour
from crrn_cli.data.source import Source
from crrn_cli.errors import CrrnError, reading
from crrn_cli.limits import MAX_CLASSES
from crrn_cli.utils.files import read_document, read_json, read_text

TABLE_NAME = re.compile(
    r"_?(labelmap|label_colou?rs|class_names|label_names|classes|labels|class_dict|objectinfo\d*)\.(txt|csv|tsv)"
    r"|obj\.names"
)
YAML_NAMES = re.compile(rb"(?:^\W*|[\r\n][\"']?)(?:names|nc)\W*:")
ID, GAP = r"(?P<id>-?\d+)", r"\s*[\s,;:=]\s*"
RGB = r"[(\[]?(?P<r>\d+)[\s,;]+(?P<g>\d+)[\s,;]+(?P<b>\d+)[)\]]?"
COLOUR = rf"(?:{RGB}|(?P<hex>#[0-9a-fA-F]{{6}}))"
LINE_FORMS = [
    re.compile(rf"(?P<name>.+?)\s*:\s*(?:{RGB})?\s*:[^:]*:[^:]*"),  # CVAT: name:r,g,b:parts:actions
    re.compile(rf"{ID}{GAP}(?P<name>\D.*?)[\s,;:]+{COLOUR}"),
    re.compile(rf"(?P<name>.+?)[\s,;:]+{COLOUR}"),
    re.compile(rf"{COLOUR}[\s,;]+(?P<name>[^\t]+)(?:\t.*)?"),  # CamVid: r g b name
    re.compile(rf"{ID}\s*(?P<gap>[\t,;])\s*(?P<name>.+?)\s*(?:(?P=gap).*)?"),  # later cells say other things
    re.compile(rf"{ID}(?:\.\s+|{GAP})(?P<name>.+)"),
    re.compile(rf"(?P<name>.+?)\s*[\t,;:=]\s*{ID}"),
    re.compile(r'(?!.*[\t,;:"]\d[\d.E+]*(?:[\t,;:"]|$)|\d+[\t,;])(?P<name>.+)'),  # a name, and no cell of numbers
]
NUMBERED, PLAIN = LINE_FORMS[5], LINE_FORMS[-1]
COLUMNS = {
    "name": "name", "names": "name", "class": "name", "classes": "name", "label": "name", "labels": "name",
    "class name": "name", "class names": "name", "label name": "name", "category": "name",
    "id": "id", "idx": "id", "index": "id", "pixel value": "id", "value": "id", "class id": "id", "label id": "id",
    "r": "r", "g": "g", "b": "b", "red": "r", "green": "g", "blue": "b", "colour": "hex", "color": "hex", "hex": "hex",
}  # fmt: skip


@dataclass(frozen=True)
class ClassEntry:
    name: str
    id: int | None = None
    colour: Colour | None = None


def _under_header(lines: list[str], is_sheet: bool) -> list[dict[str, str]] | None:
    for delimiter in "\t,; ":
        rows = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
        cells = [row for row in rows if any(row)]
        for number, header in enumerate(cells[:5]):  # a title may stand above the header
            keys = [COLUMNS.get(name_key(cell.lstrip("#")), "") for cell in header]
            keys = ["id" if key == "name" and "name" in keys[at + 1 :] else key for at, key in enumerate(keys)]
            # In a plain list, `label` may be a class.
            is_title = is_sheet or (number == 0 and re.search("name|classes", header[0], re.IGNORECASE))
            if keys == ["id"] and number == 0:
                raise ValueError("it has no column of names")
            if "name" in keys and ({"id", "r", "hex"} & set(keys) or (is_title and delimiter != " ")):
                if odd := [row for row in cells[number + 1 :] if len(row) != len(keys)]:
                    raise ValueError(f"the row {delimiter.join(odd[0])!r} has other columns than the header")
                return [dict(zip(keys, row, strict=True)) for row in cells[number + 1 :]]
    return None


def _numbers_are_names(lines: list[str]) -> bool:
    """As in a list with `2 wheeler` and `4 wheeler`, and unlike a table of ids in which one was forgotten."""
    matches = [NUMBERED.fullmatch(line) for line in lines]
    numbered = [(at, match) for at, match in enumerate(matches) if match]
    if len(numbered) == len(lines):
        return len(lines) > 1 and len({match["name"] for _, match in numbered}) == 1
    offsets = {int(match["id"]) - at for at, match in numbered}
    return (not matches[0] and is_background(lines[0])) or offsets not in ({0}, {1})


def _rows(lines: list[str], is_sheet: bool) -> list[dict[str, str]]:
    if (rows := _under_header(lines, is_sheet)) is not None:
        return rows
    lines = [line for line in lines if not re.match(r"#(?:[\s#]|$)", line)]  # `#1 bolt` is a name
    if is_sheet:
        lines = [",".join(cells).strip(",;") for cells in csv.reader(lines)]
    # The first form that most lines have must fit them all, or one typo would turn ids into names.
    form = next((f for f in LINE_FORMS if 2 * sum(bool(f.fullmatch(line)) for line in lines) > len(lines)), PLAIN)
    form = PLAIN if form is NUMBERED and _numbers_are_names(lines) else form
    lines = [line for line in lines if form.fullmatch(line) or not line.startswith("#")]
    if odd := [line for line in lines if not form.fullmatch(line)]:
        raise ValueError(f"the line {odd[0]!r} is not understood")
    rows = [match.groupdict() for line in lines if (match := form.fullmatch(line))]
    # A number after each name is another column, unless the names need it to differ.
    bare = [re.fullmatch(r"(.+?)(?:\s+-?[\d.]+)+", row["name"]) for row in rows]
    if form is NUMBERED and len({match[1] for match in bare if match}) == len(rows):
        return [row | {"name": match[1]} for row, match in zip(rows, bare, strict=True) if match]
    return rows


def _whole_number(text: str) -> int:
    if not float(text).is_integer():
        raise ValueError(f"{text} is not a whole number")
    return int(float(text))


def _entry(row: dict[str, str]) -> ClassEntry:
    name = re.sub(r"""^(["'])(.*)\1$""", r"\2", " ".join(row["name"].split())).strip()
    if name.startswith("```"):
        raise ValueError(f"the line {name!r} is not understood")
    if not name or "" in (row.get(key) for key in ("id", "r", "g", "b")):
        raise ValueError(f"the row of {name or 'one class'} has an empty cell")
    colour = bytes(_whole_number(row[key]) for key in "rgb").hex() if row.get("r") else (row.get("hex") or "").strip()
    return ClassEntry(name, _whole_number(row["id"]) if "id" in row else None, parse_colour(colour) if colour else None)


def _checked(table: list[ClassEntry]) -> list[ClassEntry]:
    if not table:
        raise ValueError("it lists no class")
    for key in ("id", "colour"):
        values = [getattr(entry, key) for entry in table if getattr(entry, key) is not None]
        if len(set(values)) < len(values):
            raise ValueError(f"two classes have one {key}")
    return table


def parse_table(path: Path) -> list[ClassEntry]:
    with reading(path, "a class table", "Write `name` or `name:r,g,b` on each line.", untyped=True):
        lines = [line.strip() for line in read_text(path).split("\n") if line.strip(",; \t")]
        return _checked([_entry(row) for row in _rows(lines, path.suffix.lower() in (".csv", ".tsv"))])


def read_yaml(path: Path) -> Any:
    """All values come as text, so a class called `no` or `1.10` keeps its name."""
    import yaml

    with reading(path, "YAML"):
        return yaml.load(read_text(path), yaml.BaseLoader)


def parse_yaml_table(path: Path) -> list[ClassEntry]:
    """Ultralytics' data.yaml."""
    document = read_yaml(path)
    with reading(path, "a YOLO dataset's description", untyped=True):
        names = document.get("names") or [f"class_{n}" for n in range(min(int(document["nc"]), MAX_CLASSES + 1))]
        if isinstance(names, str):
            raise ValueError("its names are no list")
        entries = names.items() if isinstance(names, dict) else enumerate(names)
        return _checked([ClassEntry(name.strip(), int(id_)) for id_, name in entries])


def parse_nnunet_table(path: Path) -> list[ClassEntry]:
    """nnU-Net's dataset.json. A region of several ids names the one that `regions_class_order` gives it."""
    document = read_json(path)
    with reading(path, "nnU-Net's dataset.json", untyped=True):
        labels = document["labels"]
        if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):  # nnU-Net 1
            return _checked([ClassEntry(name, int(key)) for key, name in labels.items()])
        regions = [name for name in labels if name not in ("background", "ignore")]
        if any(isinstance(ids, list) and len(ids) > 1 for ids in labels.values()):
            labels = labels | dict(zip(regions, document["regions_class_order"], strict=True))
        table = [ClassEntry(name, int(ids[0] if isinstance(ids, list) else ids)) for name, ids in labels.items()]
        return _checked(sorted(table, key=lambda entry: entry.id or 0))


def yaml_files(source: Source) -> list[str]:
    """Those that list classes. Without null bytes, UTF-16 reads like UTF-8."""
    named = (name for name in source.files if name.lower().endswith((".yaml", ".yml")))
    return [name for name in named if YAML_NAMES.search(read_document(source.files[name]).replace(b"\0", b""))]


def nnunet_files(source: Source) -> list[str]:
    folders = {name.rpartition("imagesTr/")[0] for name in source.images if "imagesTr/" in name}
    return [name for folder in sorted(folders) if (name := f"{folder}dataset.json") in source.files]


def find_tables(source: Source) -> dict[str, list[ClassEntry]]:
    """By their files' names. Where all agree, only the one that says most."""
    listed = [name for name, path in source.files.items() if TABLE_NAME.fullmatch(path.name.lower())]
    tables = {name: parse_nnunet_table(source.files[name]) for name in nnunet_files(source)}
    tables = tables or {name: parse_table(source.files[name]) for name in listed}
    tables = tables or {name: parse_yaml_table(source.files[name]) for name in yaml_files(source)}
    names = {tuple(entry.name for entry in table if not is_void(entry.name)) for table in tables.values()}
    if len(names) != 1:
        return tables
    best = max(tables, key=lambda name: any(entry.colour or entry.id for entry in tables[name]))
    return {best: tables[best]}


class TableFinder:
    """Gives each file the dataset's one table or, where tables differ, the one in its own folder or above."""

    def __init__(self, source: Source, tables: dict[str, list[ClassEntry]]) -> None:
        self._source, self._names = source, list(tables)
        self._by_folder: dict[str, list[str]] = {}
        for name in tables:
            self._by_folder.setdefault(name.rpartition("/")[0], []).append(name)

    def __call__(self, name: str) -> str:
        """The table's name, or "" if the dataset has none."""
        if len(self._names) < 2:
            return "".join(self._names)
        while (name := name.rpartition("/")[0]) and name not in self._by_folder:
            pass
        first, *others = self._by_folder.get(name) or self._names
        if others:
            raise CrrnError(
                f"{self._source.files[first]} and {self._source.files[others[0]]} list different classes. "
                "Remove the one that does not apply, or name the classes with --classes."
            )
        return first
