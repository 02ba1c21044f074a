"""crrn prepare"""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from crrn_cli.cli.info import show_dataset
from crrn_cli.cli.terminal import Terminal, say, show_table
from crrn_cli.utils.shell import command

WHERE, MEANING, PHOTOS, SPLITS = "Where the labels are", "What they mean", "The photos", "Splits"


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, metavar=metavar)


def prepare(
    context: typer.Context,
    source: Annotated[
        str | None,
        typer.Argument(help="A recipe's name, a recipe file, or a folder or archive of annotated images."),
    ] = None,
    origin: Annotated[
        Path | None,
        typer.Option("--from", help="An archive, a folder or a folder of archives, in place of the download."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The HDF5 file to write.", show_default="data/NAME.h5")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a dataset from another source.")] = False,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Leave out damaged files, and go on.")] = False,
    save_recipe: Annotated[
        Path | None, typer.Option(help="Write the decisions to a recipe, to rename, merge or ignore classes.")
    ] = None,
    images: Annotated[
        list[str] | None, _option(WHERE, "The photos, as in '{split}/images/{id}.jpg'.", metavar="PATTERN")
    ] = None,
    masks: Annotated[
        list[str] | None,
        _option(WHERE, "Their masks, as in 'masks/{class}/{id}.png', or the annotation files.", metavar="PATTERN"),
    ] = None,
    format: Annotated[
        str | None,
        _option(
            WHERE,
            "masks, cityscapes, nnunet, labelme, labelme-xml, coco, yolo, cvat or label-studio.",
            metavar="FORMAT",
        ),
    ] = None,
    keep_unannotated: Annotated[
        bool, _option(WHERE, "Keep photos without labels, as all background.", "--keep-unannotated")
    ] = False,
    with_labelme: Annotated[
        bool, _option(WHERE, "Add the folder's LabelMe files to the other labels.", "--with-labelme")
    ] = False,
    classes: Annotated[
        str | None, _option(MEANING, "The names of the masks' values, in rising order.", metavar="A,B,C")
    ] = None,
    void: Annotated[str | None, _option(MEANING, "The mask value that has no class, or none.")] = None,
    first_id: Annotated[int | None, _option(MEANING, "The id of the first name in the class list.")] = None,
    mask_values: Annotated[
        str | None, _option(MEANING, "What a mask holds.", metavar="[ids|colours|instances]")
    ] = None,
    uncovered: Annotated[str | None, _option(MEANING, "What no outline covers.", metavar="[background|void]")] = None,
    all_classes: Annotated[bool, _option(MEANING, "Keep the source's classes unmerged.", "--all-classes")] = False,
    size: Annotated[str | None, _option(PHOTOS, "The working size.", metavar="WIDTHxHEIGHT")] = None,
    full_resolution: Annotated[
        bool, _option(PHOTOS, "Keep large images whole, and work in tiles.", "--full-resolution")
    ] = False,
    bands: Annotated[str | None, _option(PHOTOS, "Up to three bands to use, counted from 1.", metavar="4,3,2")] = None,
    range: Annotated[
        str | None, _option(PHOTOS, "The values that become black and white, beyond 8 bits.", metavar="LOW,HIGH")
    ] = None,
    test_share: Annotated[
        float | None, _option(SPLITS, "The share held out where there are no splits; 0.15 by default.")
    ] = None,
    folds: Annotated[int | None, _option(SPLITS, "Make this many folds, in place of any given splits.")] = None,
) -> None:
    """Check a dataset and store it as one HDF5 file. Without SOURCE, list the recipes."""
    from crrn_cli import api
    from crrn_cli.data.dataset import Dataset
    from crrn_cli.data.recipe import load_recipe, shipped_recipes

    if source is None:
        recipes = [load_recipe(path) for path in shipped_recipes().values()]
        rows = [(r.name, r.title, r.download_size, r.citation, r.terms) for r in recipes]
        show_table(("Recipe", "Dataset", "Size", "Citation", "Terms"), rows, numbers=False)
        say(f"Next: {command('prepare', 'siftflow')}, or {command('prepare', 'FOLDER')} for your own images.")
        return
    options: dict[str, Any] = context.params | {"images": images or None, "masks": masks or None}
    with Terminal() as terminal:
        path = api.prepare(**options, reporter=terminal)
    with closing(Dataset(path)) as dataset:
        show_dataset(dataset)
    say(f"Next: {command('train', path)}")
