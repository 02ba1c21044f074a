"""The class tables that annotation tools put beside their files."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from crrn_cli.classes import Colour, name_key
from crrn_cli.data.source import Source
from crrn_cli.errors import CrrnError, reading
from crrn_cli.files import read_lines

TABLE_NAME = re.compile(
    r"_?(labelmap|label_colou?rs|class_names|label_names|classes|labels|class_dict|objectinfo\d*)\.(txt|csv|tsv)"
)
RGB = r"(?P<r>\d+)[\s,]+(?P<g>\d+)[\s,]+(?P<b>\d+)"
LINE_FORMS = [
    re.compile(rf"(?P<name>.+?)\s*:\s*(?:{RGB})?\s*:[^:]*:[^:]*"),  # CVAT: name:r,g,b:parts:actions
    re.compile(rf"(?P<name>.+?)\s*:\s*{RGB}"),
    re.compile(rf"{RGB}\s+(?P<name>.+)"),  # CamVid: r g b name
    re.compile(r"(?P<id>\d+)\s*[\s,;:]\s*(?P<name>.+)"),
    re.compile(r"(?P<name>.+?)\s*[\t,;:]\s*(?P<id>\d+)"),
    re.compile(r"(?P<name>.+)"),
]
COLUMNS = {
    "name": "name", "class": "name", "label": "name", "class name": "name",
    "id": "id", "idx": "id", "index": "id", "pixel value": "id", "value": "id", "class id": "id",
    "r": "r", "g": "g", "b": "b", "red": "r", "green": "g", "blue": "b",
}  # fmt: skip


@dataclass(frozen=True)
class Declared:
    name: str
    id: int | None = None
    colour: Colour | None = None


def _rows(lines: list[str]) -> list[dict[str, str]]:
    for delimiter in "\t,;":
        header, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        keys = [COLUMNS.get(name_key(cell), "") for cell in header]
        if "name" in keys and {"id", "r"} & set(keys):
            return [dict(zip(keys, row, strict=True)) for row in rows if any(row)]
    # The first form that most lines have must fit them all, or one typo would turn ids into names.
    form = next(form for form in LINE_FORMS if 2 * sum(bool(form.fullmatch(line)) for line in lines) > len(lines))
    if odd := [line for line in lines if not form.fullmatch(line)]:
        raise ValueError(f"the line {odd[0]!r} is not like the others")
    return [match.groupdict() for line in lines if (match := form.fullmatch(line))]


def parse_table(path: Path) -> list[Declared]:
    with reading(path, "a class table", "Write one class name on each line."):
        if not (lines := read_lines(path)):
            raise ValueError("it is empty")
        table = []
        for row in _rows(lines):
            colour = bytes(int(row[key]) for key in "rgb") if row.get("r") else None
            number = int(row["id"]) if row.get("id") else None
            table.append(Declared(row["name"].strip(), number, (colour[0], colour[1], colour[2]) if colour else None))
        for key in ("id", "colour"):
            values = [getattr(entry, key) for entry in table if getattr(entry, key) is not None]
            if len(set(values)) < len(values):
                raise ValueError(f"two classes have one {key}")
        return table


def find_table(source: Source) -> tuple[Path | None, list[Declared]]:
    """The source's class table. Of several, the one that says most, provided that the others agree."""
    tables = {path: parse_table(path) for path in source.files if TABLE_NAME.fullmatch(path.name.lower())}
    if not tables:
        return None, []
    best = max(tables, key=lambda path: any(entry.colour or entry.id for entry in tables[path]))
    names = {path: [entry.name for entry in table if entry.name != "__ignore__"] for path, table in tables.items()}
    for path in tables:
        if names[path] != names[best]:
            raise CrrnError(f"{best} and {path} list different classes. Remove the one that does not apply.")
    return best, tables[best]
