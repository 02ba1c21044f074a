"""crrn info"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crrn_cli.cli import options
from crrn_cli.cli.terminal import say, show, show_json, show_table
from crrn_cli.errors import CrrnError

if TYPE_CHECKING:
    from crrn_cli.data.dataset import Dataset


def info(
    subject: Annotated[
        str | None,
        typer.Argument(metavar="[DATA | MODEL]", help="A dataset or a model.", show_default="the newest model"),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Describe a prepared dataset or a model."""
    import h5py

    from crrn_cli.artifacts.locate import RUNS, newest_model
    from crrn_cli.data.dataset import DATA, Dataset, locate_dataset

    subject = subject or newest_model()
    path = Path(subject)
    is_named_data = subject != "builtin" and not path.is_file() and (DATA / f"{subject}.h5").is_file()
    if is_named_data or path.suffix in (".h5", ".hdf5") or (path.is_file() and h5py.is_hdf5(path)):
        dataset = Dataset(locate_dataset(subject))
        say(f"Dataset: {dataset.path}")
        show_json(_describe_dataset(dataset)) if as_json else show_dataset(dataset)
    elif subject == "builtin" or path.exists() or (RUNS / subject).exists():
        say(f"Model: {subject}")
        _show_model(subject, as_json)
    else:
        raise CrrnError(f"{subject}: no such dataset or model. Check the name.")


def _describe_dataset(dataset: "Dataset") -> dict[str, Any]:
    pixels = dataset.class_pixels[dataset.splits != "unused"].sum(0).tolist()
    return {
        "name": dataset.name,
        "classes": dataset.classes.names,
        "splits": dataset.split_sizes(),
        "pixels": dict(zip(dataset.classes.names, pixels, strict=True)),
        "folds": int(dataset.folds.max()),
        "sizing": asdict(dataset.sizing),
        "intensity": asdict(dataset.intensity),
    }


def show_dataset(dataset: "Dataset") -> None:
    splits = dataset.split_sizes()
    counts = [dataset.class_pixels[dataset.indices(split)].sum(0) for split in splits]
    rows = [
        (name, *(f"{count[index] / max(1, count.sum()):.2%}" for count in counts))
        for index, name in enumerate(dataset.classes.names)
    ]
    show_table(("Share of labelled pixels", *splits), [*rows, (), ("Images", *splits.values())])
    sizing = dataset.sizing
    size = f"{sizing.width}×{sizing.height}"
    show(
        f"{len(dataset.classes)} classes, "
        + (
            f"at {sizing.scale:.0%} scale in tiles of {size}"
            if sizing.mode == "tiles"
            else f"at a working size of {size}"
        )
    )


def _show_model(model: str, as_json: bool) -> None:
    import json

    from crrn_cli.artifacts.locate import locate_model
    from crrn_cli.inference.runtime import open_card

    card = open_card(locate_model(model))
    if as_json:
        show_json(json.loads(card.to_json()))
        return
    rows = {
        "Parameters": card.parameters,
        "Dataset": card.dataset,
        "Working size": f"{card.sizing.width}×{card.sizing.height} ({card.sizing.mode})",
        "Follows edges": "yes" if card.edges else "no",
        f"{len(card.classes)} classes": ", ".join(card.classes.names),
        "Network": ", ".join(f"{key} {value}" for key, value in asdict(card.architecture).items()),
        "Training": ", ".join(f"{key} {value}" for key, value in card.training.items()),
    }
    show_table(("Model", model), rows.items(), numbers=False)
