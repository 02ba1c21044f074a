"""crrn train"""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from crrn_cli import STARTED
from crrn_cli.cli import options
from crrn_cli.cli.terminal import Terminal, say, show, show_table
from crrn_cli.errors import Stopped
from crrn_cli.training.presets import DEFAULT_PRESET, OPTIMISERS, PRESETS, parse_options
from crrn_cli.utils.shell import command

BUDGET, KNOWLEDGE, NETWORK, TUNING, MACHINE = (
    "Budget",
    "Starting point and teacher",
    "Network",
    "Tuning",
    "Machine",
)


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


def train(
    context: typer.Context,
    data: Annotated[
        str | None,
        typer.Argument(help="A prepared file, or its name under data/.", show_default="the newest"),
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar=f"[{'|'.join(PRESETS)}]",
            help="The network and its training.",
            show_default=f"that of --init, or {DEFAULT_PRESET}",
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder.", show_default="a new one under runs/")] = None,
    seed: Annotated[int, typer.Option(help="With steps or epochs, it fixes the result.")] = 0,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in --out, or the newest unfinished one.")
    ] = False,
    holdout: Annotated[
        float | None,
        typer.Option(
            help="Validate on this fixed share of the training split.", show_default="0.1, from 40 images of your own"
        ),
    ] = None,
    fold: Annotated[int, typer.Option(help="Hold out this fold as the test split.", show_default=False)] = 0,
    all_folds: Annotated[
        bool, typer.Option("--all-folds", help="Train and score every fold; give mean and spread.")
    ] = False,
    time: Annotated[str | None, _option(BUDGET, "Wall-clock time for the whole command, as in 5m.")] = None,
    epochs: Annotated[int | None, _option(BUDGET, "Passes over the training split.")] = None,
    steps: Annotated[int | None, _option(BUDGET, "Batches. By default, a number that suits the dataset.")] = None,
    init: Annotated[
        str | None, _option(KNOWLEDGE, "The MODEL to start from, or none. On your own data: builtin.")
    ] = None,
    teacher: Annotated[str | None, _option(KNOWLEDGE, "A larger MODEL to learn from.")] = None,
    live_teacher: Annotated[
        bool | None,
        _option(KNOWLEDGE, "Ask it about every crop. By default, on a GPU.", "--live-teacher/--cached-teacher"),
    ] = None,
    unlabelled: Annotated[
        str | None, _option(KNOWLEDGE, "A folder of photos for the teacher to label.", "--unlabelled", "--unlabeled")
    ] = None,
    backbone: Annotated[str | None, _option(KNOWLEDGE, "A timm model, in place of accurate's DINOv2.")] = None,
    backbone_file: Annotated[
        str | None, _option(KNOWLEDGE, "Its weights as safetensors, in place of a download.")
    ] = None,
    finetune: Annotated[
        bool | None,
        _option(KNOWLEDGE, "Train the backbone too. By default, on a GPU or with ample --time.", "--finetune/--frozen"),
    ] = None,
    width: Annotated[float | None, _option(NETWORK, "Multiply the number of channels.")] = None,
    residual: Annotated[bool, _option(NETWORK, "Without the residual component, it is a DAG-RNN.")] = True,
    recurrence: Annotated[bool, _option(NETWORK, "Without recurrence, it is fully convolutional.")] = True,
    sweeps: Annotated[int, _option(NETWORK, "4 directions, or 1.")] = 4,
    neighbours: Annotated[int, _option(NETWORK, "The block graph: 8 or 4.", "--neighbours", "--neighbors")] = 8,
    optimiser: Annotated[
        str | None,
        _option(
            TUNING,
            "Each has its own rate and schedule.",
            "--optimiser",
            "--optimizer",
            metavar=f"[{'|'.join(OPTIMISERS)}]",
        ),
    ] = None,
    learning_rate: Annotated[float | None, _option(TUNING, "The peak learning rate.", "--lr")] = None,
    batch_size: Annotated[int | None, _option(TUNING, "Images in a step, for each process.")] = None,
    augment: Annotated[bool | None, _option(TUNING, "Random crops, zooms, mirrors and colours.")] = None,
    class_balance: Annotated[float | None, _option(TUNING, "0 weighs pixels alike, and 1 classes.")] = None,
    tensorboard: Annotated[bool, _option(TUNING, "Log to TensorBoard in the run's folder.", "--tensorboard")] = False,
    device: options.Device = "auto",
    processes: Annotated[
        int | None,
        typer.Option(min=1, help="Train on this many GPUs or CPU processes.", rich_help_panel=MACHINE),
    ] = None,
    float32: Annotated[bool, _option(MACHINE, "No mixed precision.", "--float32")] = False,
    eager: Annotated[bool, _option(MACHINE, "No CUDA graphs.", "--eager")] = False,
) -> None:
    """Train a model. Ctrl-C saves, and --resume goes on."""
    from crrn_cli import api

    # What the user did not type is the plan's to choose, or a resumed run's to keep.
    typed = {
        name: value
        for name, value in context.params.items()
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE"
    }
    given = parse_options(
        {k: v for k, v in typed.items() if k not in ("data", "out", "resume", "all_folds", "device", "eager")}
    )
    try:
        with Terminal() as terminal:
            folder = api.train(
                data,
                out=out,
                resume=resume,
                all_folds=all_folds,
                device=device,
                eager=eager,
                reporter=terminal,
                started=STARTED,
                **given,
            )
    except Stopped as stop:
        say(f"Stopped. Go on with: {command('train', '--resume', *['--all-folds'] * all_folds, '--out', *stop.args)}")
        raise typer.Exit(130) from None
    if all_folds:
        _show_folds(folder)
    elif os.environ.get("LOCAL_RANK", "0") == "0":
        show(folder)
        say(f"Next: {command('eval', folder)}")


def _show_folds(folder: Path) -> None:
    from crrn_cli.evaluation.scores import percent
    from crrn_cli.utils.files import read_json

    results = read_json(folder / "folds.json")
    rows = [(name, *(percent(scores[key]) for key in ("pa", "ca", "miou"))) for name, scores in results.items()]
    show_table(("", "PA", "CA", "mIoU"), rows)
