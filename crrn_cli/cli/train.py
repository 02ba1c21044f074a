"""crrn train"""

import os
import time
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crrn_cli import STARTED
from crrn_cli.cli import options
from crrn_cli.cli.terminal import Terminal, command, say, show, show_table
from crrn_cli.errors import CrrnError
from crrn_cli.training import UNDER_TORCHRUN

if TYPE_CHECKING:
    from crrn_cli.training.settings import Settings

BUDGET, KNOWLEDGE, NETWORK, TUNING, MACHINE = (
    "Budget",
    "Starting point and teacher",
    "Network",
    "Tuning",
    "Machine",
)


def _option(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False)


def train(
    context: typer.Context,
    data: Annotated[
        str | None,
        typer.Argument(help="A prepared file, or its name under data/.", show_default="the newest"),
    ] = None,
    preset: Annotated[str, typer.Option(help="fast, accurate or paper.")] = "fast",
    out: Annotated[Path | None, typer.Option(help="The run's folder.", show_default="a new one under runs/")] = None,
    seed: Annotated[int, typer.Option(help="With steps or epochs, it fixes the result.")] = 0,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in --out, or the newest unfinished one.")
    ] = False,
    holdout: Annotated[float, typer.Option(help="Validate on this fixed share of the training split.")] = 0.0,
    fold: Annotated[int, typer.Option(help="Hold out this fold as the test split.", show_default=False)] = 0,
    all_folds: Annotated[
        bool, typer.Option("--all-folds", help="Train and score every fold; give mean and spread.")
    ] = False,
    duration: Annotated[
        str | None, _option(BUDGET, "Wall-clock time for the whole command, as in 5m.", "--time")
    ] = None,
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
    unlabelled: Annotated[str | None, _option(KNOWLEDGE, "A folder of photos for the teacher to label.")] = None,
    backbone: Annotated[str | None, _option(KNOWLEDGE, "A timm model, in place of accurate's DINOv2.")] = None,
    backbone_file: Annotated[
        str | None, _option(KNOWLEDGE, "Its weights as safetensors, in place of a download.")
    ] = None,
    finetune: Annotated[
        bool | None,
        _option(KNOWLEDGE, "Train the backbone too. By default, on a GPU or with ample --time.", "--finetune/--frozen"),
    ] = None,
    width: Annotated[float, _option(NETWORK, "Multiply the number of channels.")] = 1.0,
    residual: Annotated[bool, _option(NETWORK, "Without the residual component, it is a DAG-RNN.")] = True,
    recurrence: Annotated[bool, _option(NETWORK, "Without recurrence, it is fully convolutional.")] = True,
    sweeps: Annotated[int, _option(NETWORK, "4 directions, or 1.")] = 4,
    neighbours: Annotated[int, _option(NETWORK, "The block graph: 8 or 4.")] = 8,
    optimiser: Annotated[str | None, _option(TUNING, "muon, adamw or sgd.")] = None,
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
    float32: Annotated[bool, _option(MACHINE, "No mixed precision, and no 8-bit labeling.", "--float32")] = False,
    eager: Annotated[bool, _option(MACHINE, "No CUDA graphs.", "--eager")] = False,
) -> None:
    """Train a model. Ctrl-C saves, and --resume goes on."""
    from crrn_cli.data.dataset import locate_dataset
    from crrn_cli.training.run import Run, new_folder, newest_unfinished
    from crrn_cli.training.settings import Settings

    if int(os.environ.get("RANK", 0)) and UNDER_TORCHRUN:
        from crrn_cli.training.train import train as follow

        follow(None, STARTED, device, eager=eager)
        return

    asked: dict[str, Any] = context.params | {"seconds": duration and options.parse_duration(duration)}
    given = {
        f.name: asked[f.name]
        for f in fields(Settings)
        if f.default is not MISSING and asked.get(f.name, f.default) != f.default
    }
    try:
        Settings("", **given)
    except CrrnError as error:
        raise typer.BadParameter(str(error)) from None
    machine: dict[str, Any] = {"device": device, "processes": processes, "eager": eager}
    out = out or (newest_unfinished() if resume and not all_folds else None)
    if resume and out and Run(out).settings_file.exists():
        if given.keys() - {"processes"} or data:
            say("A resumed run keeps its stored settings, so those given here are not used.")
        _train(out, None, STARTED, **machine)
    elif resume and not (data or given or all_folds):
        raise CrrnError(f"{out}: no run to resume there. Start it without --resume.")
    else:
        dataset = locate_dataset(data)
        for key in given.keys() & {"init", "teacher", "unlabelled", "backbone_file"}:
            given[key] = _whole_path(key, given[key])
        settings = Settings(str(dataset.resolve()), **given)
        say(f"Dataset: {dataset}")
        out = out or new_folder(f"{dataset.stem}-{preset}")
        if all_folds:
            _cross_validate(out, settings, resume, machine)
            return
        _train(out, settings, STARTED, **machine)
    show(out)
    say(f"Next: {command('eval', out)}")


def _whole_path(key: str, value: str) -> str:
    """So that the run can be resumed from any folder."""
    from crrn_cli.artifacts.locate import locate_model

    if key in ("init", "teacher"):
        return value if value == "builtin" or (key, value) == ("init", "none") else str(locate_model(value).resolve())
    return str(Path(value).resolve(strict=True))


def _train(
    folder: Path, settings: "Settings | None", started: float, device: str, processes: int | None, eager: bool
) -> None:
    from crrn_cli.training.run import claim

    with claim(folder, settings) as run, Terminal() as terminal:
        if run.weights.exists():
            say(f"{folder} is finished already.")
            if not UNDER_TORCHRUN:  # whose other processes wait to hear it
                return
        try:
            say(f"Run: {folder}" if settings else f"Run: {folder}, on {run.dataset()}")
            from crrn_cli.training.train import train

            train(run, started, device, processes or run.settings().processes or 1, eager, terminal)
        except KeyboardInterrupt:
            terminal.note(f"Stopped. Go on with: {command('train', '--resume', '--out', folder)}")
            raise typer.Exit(130) from None


def _cross_validate(folder: Path, settings: "Settings", resume: bool, machine: dict[str, Any]) -> None:
    from statistics import mean, stdev

    from crrn_cli.api import evaluate
    from crrn_cli.data.dataset import Dataset
    from crrn_cli.evaluation.scores import percent
    from crrn_cli.training.run import Run
    from crrn_cli.utils.files import write_json

    dataset = Dataset(Path(settings.data))
    if dataset.folds.max() < 2 or UNDER_TORCHRUN:
        raise CrrnError(
            f"{dataset.path}: --all-folds needs a recipe with `folds`, and --processes in place of torchrun."
        )
    say(f"If this stops, run the same command with: --resume --out {folder}")
    results, keys = {}, ("pa", "ca", "miou")
    for fold in range(1, dataset.folds.max() + 1):
        run = Run(folder / f"fold-{fold}")
        is_started = resume and run.settings_file.exists()
        _train(run.folder, None if is_started else replace(settings, fold=fold), time.monotonic(), **machine)
        summary = evaluate(run.folder, dataset.path, split="test")
        results[f"fold {fold}"] = {key: summary[key] for key in keys}
    folds = list(results.values())
    for name, statistic in (("mean", mean), ("standard deviation", stdev)):
        results[name] = {key: statistic(scores[key] for scores in folds) for key in keys}
    write_json(folder / "folds.json", results)
    show_table(("", "PA", "CA", "mIoU"), [(name, *map(percent, scores.values())) for name, scores in results.items()])
