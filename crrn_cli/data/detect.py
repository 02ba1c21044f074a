"""From a source's files to a recipe that says how to read them, or to a question."""

from dataclasses import replace

from crrn_cli.data.findings import examples
from crrn_cli.data.formats import FORMATS
from crrn_cli.data.formats.labelme_xml import brush_files
from crrn_cli.data.formats.matrices import label_files
from crrn_cli.data.formats.unread import UNREAD
from crrn_cli.data.mask_files import MATRIX_SUFFIXES
from crrn_cli.data.patterns import Pattern
from crrn_cli.data.question import Question
from crrn_cli.data.readings import Readings, mask_readings
from crrn_cli.data.recipe import Recipe, load_recipe, shipped_recipes
from crrn_cli.data.source import Source
from crrn_cli.errors import CrrnError

EXAMPLE = "--images 'photos/{id}.jpg' --masks 'labels/{id}.png'"


def _matches(patterns: list[str], names: list[str]) -> bool:
    return any(Pattern(text).select(names) for text in patterns)


def _with_given_side(readings: Readings, recipe: Recipe, source: Source) -> Readings:
    """Where only --images or only --masks is given: the readings that agree with it."""
    for key in ("images", "masks"):
        if given := getattr(recipe, key):
            names = [name for text in given for name in Pattern(text).select(source.images)]
            agreeing = {text: options for text, options in readings.items() if _matches(options[key], names)}
            readings = {text: options | {key: given} for text, options in agreeing.items()}
    return readings


def _refuse_unread(source: Source, only_with_pictures: bool) -> None:
    for unread in UNREAD:
        if (unread.has_pictures or not only_with_pictures) and (files := unread.find(source)):
            raise CrrnError(
                f"{source.root}: holds {unread.title}, as in {files[0]}. crrn does not read that. {unread.advice}"
            )


def _ask_if_benchmark(source: Source) -> None:
    for name, path in shipped_recipes().items():
        recipe = load_recipe(path)
        if label_files(source, recipe):
            answer = {"source": name, "origin": source.root}
            raise Question(f"{source.root}: is laid out like {recipe.title}.", {"Its recipe reads it": answer})


def detect(source: Source, recipe: Recipe, has_corrections: bool) -> Recipe:
    """The recipe, with its format and its patterns filled in. `source` lacks any corrections."""
    if recipe.format not in ("auto", *FORMATS):
        raise CrrnError(f"{recipe.format} is not a format. They are: {', '.join(FORMATS)}.")
    if recipe.format != "auto" and (not FORMATS[recipe.format].has_masks or (recipe.images and recipe.masks)):
        return recipe
    narrow = source.narrowed(recipe)
    readings: Readings = {}
    unused: list[str] = []
    has_mask_pattern = _matches(recipe.masks, source.images)
    for name, format_ in FORMATS.items():
        if name == "labelme" and recipe.with_labelme:
            continue
        if recipe.format in ("auto", name) and not (recipe.masks and (format_.has_masks or has_mask_pattern)):
            for options in format_.detect(narrow):
                readings[" in ".join([f"To read {format_.title}", *options.get("masks", [])])] = {
                    "format": name
                } | options
    if not readings and recipe.images and recipe.masks:
        return replace(recipe, format="masks")
    has_convention = any(FORMATS[options["format"]].has_masks for options in readings.values())
    if recipe.format in ("auto", "masks") and not has_convention and (has_mask_pattern or not recipe.masks):
        if not readings and not recipe.masks:
            _refuse_unread(source, only_with_pictures=True)
        others = brush_files(source)
        is_blocked = readings and any(unread.has_pictures and unread.find(source) for unread in UNREAD)
        names = [] if is_blocked else [name for name in source.images if name not in others]
        masks, unused = mask_readings(source, names)
        if not masks and not readings and (matrices := source.documents(*MATRIX_SUFFIXES)):
            _ask_if_benchmark(source)
            _refuse_unread(source, only_with_pictures=False)
            masks, unused = mask_readings(source, names, matrices)
        unused = [] if recipe.masks or (readings and not masks) else unused
        readings |= _with_given_side(masks, recipe, source)
    if not readings and (has_corrections or recipe.with_labelme):
        return replace(recipe, format="labelme")
    if not readings:
        _refuse_unread(source, only_with_pictures=False)
        shown = list({name.rpartition("/")[0]: name for name in source.images}.values())
        raise CrrnError(
            f"{source.root}: no photos with annotations found"
            + (f", among pictures such as {examples(shown)}." if shown else ".")
            + (f" No photos have the names of the masks in {examples(unused)}." if unused else "")
            + " Masks that crrn label wrote count once they are corrected." * bool(source.model_masks)
            + f" Say where they are, as in {EXAMPLE}. docs/your-data.md shows each format."
        )
    if len(readings) == 2 and {"format": "labelme"} in readings.values():
        other = next(options for options in readings.values() if options != {"format": "labelme"})
        readings["To read both, with LabelMe's files first where a photo has two"] = other | {"with_labelme": True}
    if len(readings) > 1:
        raise Question(f"{source.root}: can be read in more than one way. Choose the labels to learn.", readings)
    if unused:
        raise Question(
            f"{source.root}: no photos have the names of the masks in {examples(unused)}. Add their photos, or give "
            "--images and --masks once more for them.",
            {"To go on without them": next(iter(readings.values()))},
        )
    return replace(replace(recipe, format="masks"), **next(iter(readings.values())))
