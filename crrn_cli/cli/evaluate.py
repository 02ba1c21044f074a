"""crrn eval"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crrn_cli.cli import options
from crrn_cli.cli.terminal import Terminal, say, show, show_json, show_table
from crrn_cli.errors import CrrnError

if TYPE_CHECKING:
    from crrn_cli.artifacts.card import Card
    from crrn_cli.data.dataset import Dataset


def evaluate(
    model: options.Model = None,
    data: Annotated[
        str | None,
        typer.Option(help="A prepared file, or its name under data/.", show_default="the model's own"),
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="test, val or train.", show_default="the first of those that exists")
    ] = None,
    as_json: options.AsJson = False,
    report: Annotated[Path | None, typer.Option(help="Write a self-contained HTML page.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the per-class scores as CSV.")] = None,
    masks: Annotated[
        Path | None,
        typer.Option(help="Score this folder of masks, whose ids are the dataset's, or MODEL's if given."),
    ] = None,
    device: options.Device = "auto",
    balance: options.Balance = 0.0,
    flip: options.Flip = False,
    scales: options.Scales = "1",
) -> None:
    """Score a model: pixel accuracy (PA), class accuracy (CA) and mean IoU."""
    from crrn_cli.artifacts.locate import locate_model, newest_model
    from crrn_cli.data.dataset import Dataset, locate_dataset
    from crrn_cli.evaluation import evaluate as evaluation
    from crrn_cli.evaluation.report import render_report
    from crrn_cli.evaluation.subject import cautions, choose_split, count_seen
    from crrn_cli.inference.labeler import Labeler
    from crrn_cli.inference.runtime import device_for, open_card
    from crrn_cli.training.run import Run
    from crrn_cli.utils.files import check_suffix, csv_bytes, write_bytes

    check_suffix(report, ".html", ".htm")
    check_suffix(csv, ".csv")
    model = model or (None if masks else newest_model())
    path = locate_model(model) if model else None
    card = open_card(path) if path else None
    dataset = _open_dataset(data, path, card) if path and card else Dataset(locate_dataset(data))
    split = choose_split(dataset, split)
    indices = dataset.indices(split)
    if not dataset.class_pixels[indices].any():
        raise CrrnError(f"{dataset.path}: its {split} split has no labelled pixels. Choose another --split.")
    title = f"{masks or model} on {dataset.path}, {split} split"
    say(f"Scoring {title}")
    seen = count_seen(path, dataset, indices) if path else None
    notes = cautions(card, dataset, indices, seen) if card else []
    if masks:
        predict = evaluation.mask_predictor(masks, card.classes if card else dataset.classes, dataset, indices)
    else:
        choices: dict[str, Any] = {"balance": balance, "flip": flip, "scales": options.parse_scales(scales)}
        path = locate_model(str(model))
        labeler = Labeler(path, device=device_for(device, path, len(indices)), threads=1, **choices)
        predict = evaluation.model_predictor(labeler, dataset)
    with Terminal() as terminal:
        scores, accuracies = evaluation.evaluate(dataset, indices, predict, terminal)
    summary = scores.summary()
    if csv:
        rows = [entry.values() for entry in summary["classes"]]
        write_bytes(csv, csv_bytes([("class", "pixels", "accuracy", "iou"), *map(list, rows)]))
    if report:
        history = Run(path.parent).history() if path else []
        write_bytes(report, render_report(title, notes, scores, accuracies, dataset, predict, history))
    if as_json:
        show_json(summary | {"split": split, "seen_in_training": seen})
    else:
        _show_scores(summary)
    for note in (*notes, *(f"Wrote {file}" for file in (csv, report) if file)):
        say(note)


def _open_dataset(data: str | None, model: Path, card: "Card") -> "Dataset":
    """The dataset, split as it was for the model."""
    from crrn_cli.data.dataset import Dataset, locate_dataset
    from crrn_cli.training.run import Run

    run = Run(model.parent)
    try:
        path = (
            locate_dataset(data)
            if data
            else run.dataset()
            if run.settings_file.exists()
            else locate_dataset(card.dataset)
        )
    except CrrnError as error:
        raise (
            error if data else CrrnError(f"The model was trained on {card.dataset}. {error} Or pass --data.")
        ) from None
    dataset = Dataset(path)
    if dataset.name == card.dataset:
        dataset.resplit(int(card.training.get("fold", 0)), float(card.training.get("holdout", 0)))
        if card.training.get("data_digest") != dataset.digest:
            say(f"{path} is not the same as when the model was trained.")
    return dataset


def _show_scores(summary: dict[str, Any]) -> None:
    from crrn_cli.evaluation.scores import percent

    rows = [(c["name"], c["pixels"], percent(c["accuracy"]), percent(c["iou"])) for c in summary["classes"]]
    show_table(("Class", "Pixels", "Accuracy", "IoU"), rows)
    pa, ca, miou = (percent(summary[key]) for key in ("pa", "ca", "miou"))
    show(f"PA {pa}   CA {ca}   mIoU {miou}   ({summary['images']:,} images, {summary['pixels']:,} pixels)")
