"""crrn eval"""

from pathlib import Path
from typing import Annotated, Any

import typer

from crrn_cli.cli import options
from crrn_cli.cli.terminal import Terminal, say, show, show_json, show_table


def evaluate(
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL]...",
            help="Runs' folders, model files or builtin. Several are compared.",
            show_default="the newest run, or builtin",
        ),
    ] = None,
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
        typer.Option(help="Score this folder of masks, coded like the dataset's, or with MODEL's ids."),
    ] = None,
    device: options.Device = "auto",
    balance: options.Balance = 0.0,
    flip: options.Flip = False,
    scales: options.Scales = "1",
    tiles: options.Tiles = False,
) -> None:
    """Score a model: pixel accuracy (PA), class accuracy (CA), IoU, Dice and precision."""
    from crrn_cli import api

    with Terminal() as terminal:
        summaries = api.evaluate(
            models or [],
            data,
            split=split,
            report=report,
            csv=csv,
            masks=masks,
            device=device,
            balance=balance,
            flip=flip,
            scales=options.parse_scales(scales),
            tiles=tiles,
            reporter=terminal,
        )
    if not as_json:
        _show_scores(summaries)
    for summary in summaries:
        if as_json:
            show_json(summary)
        for warning in summary["warnings"]:
            say(f"{summary['model']}: {warning}" if summaries[1:] else warning)


def _show_scores(summaries: list[dict[str, Any]]) -> None:
    from crrn_cli.evaluation.scores import percent
    from crrn_cli.evaluation.tables import class_rows, headline_rows

    first, (titles, rows) = summaries[0], class_rows(summaries)
    classes = [
        (first["classes"][id_]["name"], first["classes"][id_]["pixels"], *map(percent, row)) for id_, row in rows
    ]
    show_table(("Class", "Pixels", *titles), classes)
    show_table(("Score (95% interval)", *(summary["model"] for summary in summaries)), headline_rows(summaries))
    show(f"{first['images']:,} images, {first['pixels']:,} labelled pixels")
