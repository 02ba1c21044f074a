"""Recipes: what to fetch, how to read it, and which classes and splits to make."""

import difflib
import tomllib
import typing
from dataclasses import asdict, dataclass, field, fields
from importlib import resources
from pathlib import Path
from typing import Any

import tomli_w

from crrn_cli.classes import parse_colour
from crrn_cli.errors import CrrnError, check_version, reading
from crrn_cli.sizing import Sizing
from crrn_cli.utils.files import read_text, write_bytes

VERSION = 1
CHOICES = {
    "format": ("auto", "masks", "labelme", "labelme-xml", "coco", "matrices"),
    "mask_values": ("auto", "ids", "colours"),
    "uncovered": ("background", "void"),
}


@dataclass(frozen=True)
class Recipe:
    """docs/datasets.md explains each key."""

    name: str
    title: str = ""
    citation: str = ""
    terms: str = ""
    download_size: str = ""
    benchmark: bool = False
    images: int = 0
    # Where the files are
    download: list[dict[str, list[str]]] = field(default_factory=list)
    folder: str = ""
    # How to read them
    format: str = "auto"
    label_files: str = ""
    names: list[str] = field(default_factory=list)
    first_id: int | None = None
    void: int | str = "auto"
    mask_values: str = "auto"
    mask_colours: dict[str, str] = field(default_factory=dict)
    uncovered: str = "background"
    normalise_names: bool = False
    skip_bad: bool = False
    # The classes to make
    classes: list[str] = field(default_factory=list)
    rename: dict[str, str] = field(default_factory=dict)
    ignore: list[str] = field(default_factory=list)
    most_common: int = 0
    colours: dict[str, str] = field(default_factory=dict)
    min_labelled: float = 0.0
    # The working size and the splits
    size: list[int] = field(default_factory=list)
    full_resolution: bool = False
    test_list: str = ""
    test_names: list[str] = field(default_factory=list)
    test_share: float = 0.15
    folds: int = 0
    seed: int | None = None

    def __post_init__(self) -> None:
        for key, kind in typing.get_type_hints(Recipe).items():
            if not _fits(getattr(self, key), kind):
                raise ValueError(f"{key} must be {getattr(kind, '__name__', kind)}, as in docs/datasets.md")
        for key, allowed in CHOICES.items():
            if getattr(self, key) not in allowed:
                raise ValueError(f"{key} must be one of {', '.join(allowed)}")
        if isinstance(self.void, str) and self.void not in ("auto", "none"):
            raise ValueError("void must be a number, auto or none")
        if not self.name or self.name.startswith(".") or set(self.name) & set("/\\:\0"):
            raise ValueError("name must be a plain file name")
        if not (0 <= self.test_share < 1 and 0 <= self.min_labelled <= 1 and 0 <= self.folds <= 100):
            raise ValueError("test_share, min_labelled or folds is out of range")
        if min(self.most_common, self.seed or 0) < 0 or len(self.size) not in (0, 2):
            raise ValueError("most_common, seed or size is out of range")
        if self.size:
            Sizing(self.size[0], self.size[1])
        for colour in (*self.colours.values(), *self.mask_colours.values()):
            parse_colour(colour)
        if not all(entry.get("urls") and entry.keys() <= {"urls", "checksums"} for entry in self.download):
            raise ValueError("each download has urls, and may have checksums")


def _fits(value: Any, kind: Any) -> bool:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (list, dict):
        return isinstance(value, origin) and all(
            _fits(item, inner[-1]) for item in (value.values() if isinstance(value, dict) else value)
        )
    return isinstance(value, (int, float) if kind is float else kind)


def shipped_recipes() -> dict[str, Path]:
    folder = Path(str(resources.files("data_recipes")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_recipe(path: Path) -> Recipe:
    with reading(path, "a recipe", "Correct it; docs/datasets.md lists the keys."):
        table = tomllib.loads(read_text(path))
        check_version(path, table.pop("version", VERSION), VERSION)
        known = [each.name for each in fields(Recipe)]
        for key in sorted(table.keys() - known):
            close = difflib.get_close_matches(key, known, 1)
            raise ValueError(f"unknown key {key}" + (f"; did you mean {close[0]}?" if close else ""))
        return Recipe(table.pop("name", path.stem), **table)


def recipe_folder(recipe: Recipe, path: Path) -> Path | None:
    """The data that a recipe file names. A stranger's recipe cannot point outside its own folder."""
    if not recipe.folder:
        return None
    folder = path.parent / recipe.folder.replace("\\", "/")
    if not folder.resolve().is_relative_to(path.parent.resolve()):
        raise CrrnError(f"{path}: its folder lies outside the recipe's own. Name the data with --from.")
    return folder


def save_recipe(recipe: Recipe, path: Path, class_names: list[str]) -> None:
    defaults = asdict(Recipe("unnamed"))
    table = {key: value for key, value in asdict(recipe).items() if value != defaults[key]}
    table["rename"] = recipe.rename or {name: name for name in class_names if name not in recipe.ignore}
    advice = "# Under [rename], change a name on the right. Classes given one name are merged.\n"
    advice += "# Classes listed in `ignore` become void.\n"
    write_bytes(path, (advice + tomli_w.dumps({"version": VERSION, "ignore": []} | table)).encode())
