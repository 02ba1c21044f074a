"""crrn prepare"""

import os
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crrn_cli.cli.info import show_dataset
from crrn_cli.cli.terminal import Terminal, command, say, show_table
from crrn_cli.errors import CrrnError

if TYPE_CHECKING:
    from crrn_cli.data.prepare import Prepared
    from crrn_cli.data.recipe import Recipe

READING = "Reading your own data"
NAMES_SHOWN = 20


def _reading(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=READING, show_default=False)


def prepare(
    source: Annotated[
        str | None,
        typer.Argument(help="A recipe's name, a recipe file, or a folder or archive of annotated images."),
    ] = None,
    origin: Annotated[
        Path | None,
        typer.Option("--from", help="An archive, a folder or a folder of archives, in place of the download."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The HDF5 file to write.", show_default="data/NAME.h5")] = None,
    size: Annotated[str | None, typer.Option(help="The working size, as WIDTHxHEIGHT.")] = None,
    all_classes: Annotated[bool, typer.Option("--all-classes", help="Keep the source's classes unmerged.")] = False,
    format: Annotated[str | None, _reading("masks, labelme, labelme-xml or coco.")] = None,
    void: Annotated[str | None, _reading("The mask value that has no class, or none.")] = None,
    first_id: Annotated[int | None, _reading("The id of the first name in the class list.")] = None,
    mask_values: Annotated[str | None, _reading("What marks a class in a mask: ids or colours.")] = None,
    uncovered: Annotated[str | None, _reading("What no outline covers: background or void.")] = None,
    test_share: Annotated[
        float | None, _reading("The share held out where there are no splits; 0.15 by default.")
    ] = None,
    full_resolution: Annotated[
        bool, _reading("Keep large images whole, and work in tiles.", "--full-resolution")
    ] = False,
    skip_bad: Annotated[bool, _reading("Leave out damaged files, and go on.", "--skip-bad")] = False,
    save_recipe: Annotated[
        Path | None, _reading("Write the decisions to a recipe, to rename, merge or ignore classes.")
    ] = None,
) -> None:
    """Check a dataset and store it as one HDF5 file. Without SOURCE, list the recipes."""
    from crrn_cli.data import prepare as preparation
    from crrn_cli.data.dataset import DATA, Dataset
    from crrn_cli.data.recipe import load_recipe, shipped_recipes

    if source is None:
        recipes = [load_recipe(path) for path in shipped_recipes().values()]
        rows = [(r.name, r.title, r.download_size, r.citation, r.terms) for r in recipes]
        show_table(("Recipe", "Dataset", "Size", "Citation", "Terms"), rows, numbers=False)
        say(f"Next: {command('prepare', 'siftflow')}, or {command('prepare', 'FOLDER')} for your own images.")
        return
    recipe, origin = _find_recipe(source, origin)
    changes: dict[str, Any] = {
        "format": format,
        "first_id": first_id,
        "mask_values": mask_values,
        "uncovered": uncovered,
        "test_share": test_share,
        "full_resolution": full_resolution or None,
        "skip_bad": skip_bad or None,
        "size": size and _parse_size(size),
        "void": int(void) if void and re.fullmatch(r"-?\d+", void) else void,
    }
    if all_classes:
        changes |= {"name": f"{recipe.name}-all", "classes": [], "rename": {}, "ignore": [], "most_common": 0}
        changes |= {"names": []} if recipe.mask_colours else {}
    try:
        recipe = replace(recipe, **{key: value for key, value in changes.items() if value is not None})
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if save_recipe and save_recipe.exists():
        raise CrrnError(f"{save_recipe}: exists already. Choose another name for --save-recipe.")
    out = out or DATA / f"{recipe.name}.h5"
    say(f"Preparing {recipe.name} from {origin or 'its download'}")
    with Terminal() as terminal:
        prepared = preparation.prepare(recipe, origin, out, terminal)
    _tell_findings(prepared)
    with closing(Dataset(out)) as dataset:
        show_dataset(dataset)
    say(f"Wrote {out}. Check the labels in {prepared.sheet}.")
    if save_recipe:
        _save(prepared, origin, save_recipe)
    say(f"Next: {command('train', out)}")


def _find_recipe(source: str, origin: Path | None) -> tuple["Recipe", Path | None]:
    from crrn_cli.data.archives import archive_stem
    from crrn_cli.data.recipe import Recipe, load_recipe, recipe_folder, shipped_recipes

    path, shipped = Path(source), shipped_recipes()
    if source in shipped:
        if path.is_dir() and not origin:
            say(f"{source} is a recipe. For the folder of that name, write .{os.sep}{source}")
        return load_recipe(shipped[source]), origin
    if path.suffix.lower() == ".toml":
        recipe = load_recipe(path)
        return recipe, origin or recipe_folder(recipe, path)
    if not path.exists():
        raise CrrnError(f"{source}: no such folder, file or recipe. The recipes are: {', '.join(shipped)}.")
    if origin:
        raise typer.BadParameter("it goes with a recipe, and SOURCE is data already", param_hint="--from")
    return Recipe(re.sub(r"[\\:]", "-", archive_stem(path.resolve()).lstrip(".")) or "dataset"), path


def _parse_size(text: str) -> list[int]:
    from crrn_cli.sizing import whole_blocks

    if not (match := re.fullmatch(r"(\d+)(?:[x×X](\d+))?", text.strip())):
        raise typer.BadParameter("write it as WIDTHxHEIGHT, as in 480x352", param_hint="--size")
    return [whole_blocks(int(match[2] or match[1])), whole_blocks(int(match[1]))]


def _tell_findings(prepared: "Prepared") -> None:
    findings = prepared.findings
    say(f"Format: {prepared.recipe.format}")
    for note in findings.notes:
        say(note)
    for reason, names in {**findings.left_out, "damaged": findings.problems}.items():
        if names:
            more = f", and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
            say(f"Left out, {reason}: {', '.join(names[:NAMES_SHOWN])}{more}")


def _save(prepared: "Prepared", origin: Path | None, path: Path) -> None:
    from crrn_cli.data.recipe import save_recipe

    home = path.resolve().parent
    is_near = origin is not None and origin.resolve().is_relative_to(home)
    folder = origin.resolve().relative_to(home).as_posix() if origin and is_near else ""
    save_recipe(replace(prepared.recipe, folder=folder), path, prepared.source_names)
    again = command("prepare", path, *(("--from", origin) if origin and not is_near else ()))
    say(f"Wrote {path}. Edit it, then run: {again}")
