"""The class tables that annotation tools put beside their files."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from crrn_cli.classes import Colour, name_key
from crrn_cli.data.source import Source
from crrn_cli.errors import CrrnError, reading
from crrn_cli.utils.files import read_lines

TABLE_NAME = re.compile(
    r"_?(labelmap|label_colou?rs|class_names|label_names|classes|labels|class_dict|objectinfo\d*)\.(txt|csv|tsv)"
)
RGB = r"(?P<r>\d+)[\s,;]+(?P<g>\d+)[\s,;]+(?P<b>\d+)"
LINE_FORMS = [
    re.compile(rf"(?P<name>.+?)\s*:\s*(?:{RGB})?\s*:[^:]*:[^:]*"),  # CVAT: name:r,g,b:parts:actions
    re.compile(rf"(?P<name>.+?)[\s,;:]+{RGB}"),
    re.compile(rf"{RGB}[\s,;]+(?P<name>[^\t]+)(?:\t.*)?"),  # CamVid: r g b name
    re.compile(r"(?P<id>\d+)\s*[\s,;:]\s*(?P<name>.+)"),
    re.compile(r"(?P<name>.+?)\s*[\t,;:]\s*(?P<id>\d+)"),
    re.compile(r'(?!.*[\t,;:"]\d[\d.E+]*(?:[\t,;:"]|$)|\d+[\t,;]|```)(?P<name>.+)'),  # a name, and no cell of numbers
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
        cells = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if any(row)]
        for number, header in enumerate(cells[:5]):  # a title may stand above the header
            keys = [COLUMNS.get(name_key(cell), "") for cell in header]
            if "name" in keys and {"id", "r"} & set(keys):
                return [dict(zip(keys, row, strict=True)) for row in cells[number + 1 :]]
    # The first form that most lines have must fit them all, or one typo would turn ids into names.
    form = next(
        (f for f in LINE_FORMS if 2 * sum(bool(f.fullmatch(line)) for line in lines) > len(lines)), LINE_FORMS[-1]
    )
    if odd := [line for line in lines if not form.fullmatch(line)]:
        raise ValueError(f"the line {odd[0]!r} is not understood")
    return [match.groupdict() for line in lines if (match := form.fullmatch(line))]


def _whole_number(text: str) -> int:
    if not float(text).is_integer():
        raise ValueError(f"{text} is not a whole number")
    return int(float(text))


def _declared(row: dict[str, str]) -> Declared:
    name = row["name"].strip()
    if not name or "" in (row.get(key) for key in ("id", "r", "g", "b")):
        raise ValueError(f"the row of {name or 'one class'} has an empty cell")
    colour = bytes(_whole_number(row[key]) for key in "rgb") if row.get("r") else None
    return Declared(
        name, _whole_number(row["id"]) if "id" in row else None, (colour[0], colour[1], colour[2]) if colour else None
    )


def parse_table(path: Path) -> list[Declared]:
    with reading(path, "a class table", "Write `name` or `name:r,g,b` on each line."):
        lines = [line for line in read_lines(path) if line.strip(",;")]
        if not (table := [_declared(row) for row in _rows(lines)]):
            raise ValueError("it lists no class")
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
