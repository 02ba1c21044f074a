"""crrn eval"""

from pathlib import Path
from typing import Annotated, Any

import typer

from crrn_cli.cli import options
from crrn_cli.cli.terminal import Terminal, say, show, show_json, show_table


def evaluate(
    model: options.Model = None,
    data: Annotated[
        str | None,
        typer.Option(help="A prepared file, or its name under data/.", show_default="the model's own"),
    ] = None,
    split: Annotated[str | None, typer.Option(help="test, val or train.", show_default="test, or else val")] = None,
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
    from crrn_cli import api

    with Terminal() as terminal:
        summary = api.evaluate(
            model,
            data,
            split=split,
            report=report,
            csv=csv,
            masks=masks,
            device=device,
            balance=balance,
            flip=flip,
            scales=options.parse_scales(scales),
            reporter=terminal,
        )
    show_json(summary) if as_json else _show_scores(summary)
    for note in (*summary["warnings"], *(f"Wrote {file}" for file in (csv, report) if file)):
        say(note)


def _show_scores(summary: dict[str, Any]) -> None:
    from crrn_cli.evaluation.scores import percent

    rows = [(c["name"], c["pixels"], percent(c["accuracy"]), percent(c["iou"])) for c in summary["classes"]]
    show_table(("Class", "Pixels", "Accuracy", "IoU"), rows)
    pa, ca, miou = (percent(summary[key]) for key in ("pa", "ca", "miou"))
    show(f"PA {pa}   CA {ca}   mIoU {miou}   ({summary['images']:,} images, {summary['pixels']:,} pixels)")
