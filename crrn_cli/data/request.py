"""From the words of `crrn prepare` to a recipe, a dataset, and what the user is told."""

import os
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from crrn_cli.data.archives import archive_stem
from crrn_cli.data.dataset import DATA
from crrn_cli.data.prepare import UNANNOTATED, Prepared, prepare
from crrn_cli.data.question import Options, Question, prepare_command
from crrn_cli.data.recipe import Recipe, load_recipe, make_recipe, recipe_folder, save_recipe, shipped_recipes
from crrn_cli.errors import CrrnError, UsageError
from crrn_cli.sizing import whole_blocks
from crrn_cli.utils.progress import Reporter

NOT_IN_RECIPES = ("source", "origin", "out", "all_classes", "save_recipe", "replace")


def _find_recipe(source: str, origin: Path | None, reporter: Reporter) -> tuple[Recipe, Path | None]:
    path, shipped = Path(source), shipped_recipes()
    if source in shipped:
        if path.is_dir() and not origin:
            reporter.note(f"{source} is a recipe. For the folder of that name, write .{os.sep}{source}")
        return load_recipe(shipped[source]), origin
    if path.suffix.lower() == ".toml":
        recipe = load_recipe(path)
        return recipe, origin or recipe_folder(recipe, path)
    if not path.exists():
        raise CrrnError(f"{source}: no such folder, file or recipe. The recipes are: {', '.join(shipped)}.")
    if origin:
        raise UsageError("--from goes with a recipe, and SOURCE is data already.")
    return Recipe(re.sub(r"[\\:]", "-", archive_stem(path.resolve()).lstrip(".")) or "dataset"), path


def _size(size: Any) -> list[int]:
    """Width and height, or one number for both, as a recipe's height and width."""
    text = "x".join(map(str, size)) if isinstance(size, list | tuple) else str(size)
    if not (match := re.fullmatch(r"(\d+)(?:[x×X](\d+))?", text.strip())):
        raise ValueError("write --size as WIDTHxHEIGHT, as in 480x352")
    return [whole_blocks(int(match[2] or match[1])), whole_blocks(int(match[1]))]


def _items(value: Any) -> list[Any]:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else list(value)


def _with_options(recipe: Recipe, given: Options) -> Recipe:
    keys = {key: value for key, value in given.items() if key not in NOT_IN_RECIPES}
    try:
        if "size" in keys:
            keys["size"] = _size(keys["size"])
        if "classes" in keys:
            keys |= {"names": _items(keys.pop("classes")), "mask_colours": {}}
        if "bands" in keys:
            keys["bands"] = list(map(int, _items(keys["bands"])))
        if "range" in keys:
            keys["value_range"] = tuple(map(float, _items(keys.pop("range"))))
        if re.fullmatch(r"-?\d+", str(keys.get("void"))):
            keys["void"] = int(keys["void"])
        if keys.get("mask_values") == "colors":
            keys["mask_values"] = "colours"
        if given.get("all_classes"):
            keys |= {"name": f"{recipe.name}-all", "classes": [], "rename": {}, "ignore": [], "most_common": 0}
            keys |= {"other_sources": []} if recipe.mask_colours else {}  # their classes may be merged already
            keys |= {"names": []} if recipe.mask_colours else {}
        if not all(keys.get("names", [])):
            raise ValueError("--classes has an empty name")
        if keys.keys() - {"size", "full_resolution"}:  # the content is no longer the published one
            keys["digests"] = {}
            keys.setdefault("other_sources", [source | {"digests": {}} for source in recipe.other_sources])
        return make_recipe(asdict(recipe) | keys)
    except (ValueError, TypeError) as error:
        raise UsageError(f"An option is wrong: {error}.") from None


def _tell(prepared: Prepared, given: Options, reporter: Reporter) -> None:
    findings = prepared.findings
    for line in (*dict.fromkeys(findings.notes), *findings.left_out_lines()):
        reporter.note(line)
    for line in findings.problem_lines():
        reporter.note(f"Left out: {line}")
    if findings.left_out[UNANNOTATED] and not prepared.recipe.benchmark:
        reporter.note("If the images without labels show none of the classes, keep them as background:")
        reporter.note(
            prepare_command({k: v for k, v in given.items() if k != "save_recipe"}, {"keep_unannotated": True})
        )


def _save(prepared: Prepared, origin: Path | None, path: Path, reporter: Reporter) -> None:
    home = path.resolve().parent
    is_near = origin is not None and origin.resolve().is_relative_to(home)
    folder = origin.resolve().relative_to(home).as_posix() if origin and is_near else ""
    save_recipe(replace(prepared.recipe, folder=folder), path, prepared.source_names)
    again = prepare_command({"source": path}, {"origin": origin} if origin and not is_near else {})
    reporter.note(f"Wrote {path}. Edit it, then run: {again}")


def prepare_request(options: Options, reporter: Reporter) -> Path:
    """`options` are those of `crrn_cli.prepare`, with None or False for those that were not given."""
    given = {key: value for key, value in options.items() if value is not None and value is not False}
    origin, out, recipe_file = (Path(given[key]) if key in given else None for key in ("origin", "out", "save_recipe"))
    recipe, origin = _find_recipe(str(given["source"]), origin, reporter)
    recipe = _with_options(recipe, given)
    if recipe_file and recipe_file.exists():
        raise CrrnError(f"{recipe_file}: exists already. Choose another name for --save-recipe.")
    out = out or DATA / f"{recipe.name}.h5"
    reporter.note(f"Preparing {recipe.name} from {origin or 'its download'}")
    try:
        prepared = prepare(recipe, origin, out, reporter, given.get("replace", False))
    except Question as question:
        raise Question(question.cause, question.answers, given) from None
    _tell(prepared, given, reporter)
    reporter.note(f"Wrote {out}. Check the labels in {prepared.sheet}.")
    if recipe_file:
        _save(prepared, origin, recipe_file, reporter)
    return out
