"""Recipes: what to fetch, how to read it, and which classes and splits to make."""

import difflib
import tomllib
from dataclasses import asdict, dataclass, field, fields
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomli_w
from msgspec import Meta

from crrn_cli.classes import parse_colour
from crrn_cli.data.patterns import Pattern
from crrn_cli.errors import CrrnError, check_version, reading
from crrn_cli.rasters import Intensity
from crrn_cli.sizing import Sizing
from crrn_cli.utils.files import read_text, write_bytes

VERSION = 2
Count = Annotated[int, Meta(ge=0)]


@dataclass(frozen=True)
class Recipe:
    """docs/datasets.md explains each key."""

    name: str
    title: str = ""
    citation: str = ""
    terms: str = ""
    download_size: str = ""
    benchmark: bool = False
    image_count: Count = 0
    # Where the files are
    download: list[dict[str, list[str]]] = field(default_factory=list)
    other_sources: list[dict[str, Any]] = field(default_factory=list)  # each has the keys in which it differs
    difference: str = ""
    digests: dict[Literal["photos", "labels", "splits"], str] = field(default_factory=dict)
    folder: str = ""
    format: str = "auto"
    images: list[str] = field(default_factory=list)
    masks: list[str] = field(default_factory=list)
    label_files: str = ""
    # How to read them
    names: list[str] = field(default_factory=list)
    first_id: int | None = None
    void: int | Literal["auto", "none"] = "auto"
    mask_values: Literal["auto", "ids", "colours", "instances"] = "auto"
    mask_colours: dict[str, str] = field(default_factory=dict)
    uncovered: Literal["background", "void"] = "background"
    keep_unannotated: bool = False
    with_labelme: bool = False
    normalise_names: bool = False
    skip_bad: bool = False
    bands: list[int] = field(default_factory=list)
    value_range: tuple[float, float] | None = None
    # The classes to make
    classes: list[str] = field(default_factory=list)
    rename: dict[str, str] = field(default_factory=dict)
    ignore: list[str] = field(default_factory=list)
    most_common: Count = 0
    colours: dict[str, str] = field(default_factory=dict)
    min_labelled: Annotated[float, Meta(ge=0, le=1)] = 0.0
    # The working size and the splits
    size: list[int] = field(default_factory=list)
    full_resolution: bool = False
    test_list: str = ""
    test_names: list[str] = field(default_factory=list)
    test_share: Annotated[float, Meta(ge=0, lt=1)] = 0.15
    folds: Annotated[int, Meta(ge=0, le=100)] = 0
    seed: Count | None = None

    def __post_init__(self) -> None:
        if not self.name or self.name.startswith(".") or set(self.name) & set("/\\:\0"):
            raise ValueError("name must be a plain file name")
        if len(self.size) not in (0, 2):
            raise ValueError("size must be a height and a width")
        if self.size:
            Sizing(self.size[0], self.size[1])
        Intensity(self.value_range, tuple(self.bands))
        for colour in (*self.colours.values(), *self.mask_colours.values()):
            parse_colour(colour)
        if not all(entry.get("urls") and entry.keys() <= {"urls", "checksums"} for entry in self.download):
            raise ValueError("each download has urls, and may have checksums")
        if min(len(self.images), len(self.masks)) > 1 and len(self.images) != len(self.masks):
            raise ValueError("give as many patterns for images as for masks, or a single one for either")
        if any("{class}" in Pattern(text).tokens for text in self.images):
            raise ValueError("{class} belongs in the pattern for masks")
        if len({"{class}" in Pattern(text).tokens for text in self.masks}) > 1:
            raise ValueError("{class} must be in all the patterns for masks, or in none")
        if not all(source.download for source in self.sources()[1:]):
            raise ValueError("each of other_sources needs a download")

    def sources(self) -> list["Recipe"]:
        """The recipe for each place that has the data, in the order in which they are tried."""
        own: dict[str, Any] = asdict(self) | {"download": []}
        return [self, *(make_recipe(own | keys | {"other_sources": []}) for keys in self.other_sources)]


def make_recipe(keys: dict[str, Any]) -> Recipe:
    """Raises ValueError, naming the key that is wrong."""
    known = [each.name for each in fields(Recipe)]
    for key in sorted(keys.keys() - known):
        close = difflib.get_close_matches(key, known, 1)
        raise ValueError(f"unknown key {key}" + (f"; did you mean {close[0]}?" if close else ""))
    lists = {key: [keys[key]] for key in ("images", "masks") if isinstance(keys.get(key), str)}
    try:
        return msgspec.convert(keys | lists, Recipe)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("$.", "")) from None


def shipped_recipes() -> dict[str, Path]:
    folder = Path(str(resources.files("data_recipes")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_recipe(path: Path) -> Recipe:
    with reading(path, "a recipe", "Correct it; docs/datasets.md lists the keys.", untyped=True):
        table = tomllib.loads(read_text(path))
        check_version(path, table.pop("version", VERSION), VERSION)
        if isinstance(table.get("images"), int):  # version 1 kept the full set's size there
            table["image_count"] = table.pop("images")
        return make_recipe({"name": path.stem} | table)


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
    table.pop("digests", None)  # an edited recipe gives other content
    table.pop("other_sources", None)
    table |= {key: table[key][0] for key in ("images", "masks") if len(table.get(key, ())) == 1}
    table["rename"] = recipe.rename or {name: name for name in class_names if name not in recipe.ignore}
    advice = "# Under [rename], change a name on the right. Classes given one name are merged.\n"
    advice += "# Classes listed in `ignore` become void.\n"
    write_bytes(path, (advice + tomli_w.dumps({"version": VERSION, "ignore": []} | table)).encode())
