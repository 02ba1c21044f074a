"""The library: each function does what the command of its name does. Keywords are the command's options."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from crrn_cli.artifacts.documents import write_document
from crrn_cli.artifacts.locate import locate_model, newest_model
from crrn_cli.artifacts.run import Run, new_folder, newest_unfinished
from crrn_cli.data.dataset import Dataset
from crrn_cli.errors import CrrnError, Stopped, system_errors
from crrn_cli.evaluation.comparison import compare
from crrn_cli.evaluation.report import render_report
from crrn_cli.evaluation.subject import find_dataset
from crrn_cli.evaluation.tables import csv_rows
from crrn_cli.inference.runtime import open_card, open_graph
from crrn_cli.training import runs
from crrn_cli.training.presets import parse_options
from crrn_cli.utils.files import check_suffix, csv_bytes, write_bytes, write_json
from crrn_cli.utils.parallel import UNDER_TORCHRUN
from crrn_cli.utils.progress import SILENT, Reporter


@system_errors("train with a smaller --batch-size")
def train(
    data: str | Path | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    all_folds: bool = False,
    device: str = "auto",
    eager: bool = False,
    reporter: Reporter = SILENT,
    started: float | None = None,
    **options: Any,
) -> Path:
    """Train a model, and return the run's folder. `started` is where on `time.monotonic` a time budget begins."""
    started, given = started or time.monotonic(), parse_options(options)
    if all_folds and (UNDER_TORCHRUN or "fold" in given or (resume and not out)):
        raise CrrnError("--all-folds takes no --fold, needs --out to resume, and --processes in place of torchrun.")
    if UNDER_TORCHRUN and int(os.environ["RANK"]):
        from crrn_cli.utils.distributed import launch

        with launch(device) as group:
            return runs.follow(started, eager, group)
    if resume:
        folder = Path(out or newest_unfinished())
        first = Run(folder / "fold-1" if all_folds else folder)
        settings = runs.resumed_settings(first, given | ({"data": data} if data else {}))
    else:
        settings = runs.new_settings(data, given)
        folder = Path(out or new_folder(f"{Path(settings['data']).stem}-{settings['preset']}"))
    train_run = partial(runs.train_run, device=device, eager=eager, reporter=reporter)
    try:
        if all_folds:
            _cross_validate(folder, settings, resume, train_run, reporter)
        else:
            train_run(folder, settings, resume, started)
    except KeyboardInterrupt:
        raise Stopped(folder) from None
    return folder


def _cross_validate(
    folder: Path, settings: dict[str, Any], resume: bool, train_run: Callable[..., None], reporter: Reporter
) -> None:
    data = find_dataset(Run(folder / "fold-1")) if resume and not Path(settings["data"]).exists() else settings["data"]
    with closing(Dataset(Path(data))) as dataset:
        folds = int(dataset.folds.max())
    if folds < 2:
        raise CrrnError(f"{data}: has too few images, or groups of them, for folds.")
    results, keys = {}, ("pa", "ca", "miou")
    for fold in range(1, folds + 1):
        run = Run(folder / f"fold-{fold}")
        is_begun = resume and run.settings_file.exists()
        train_run(run.folder, settings | {"fold": fold}, is_begun, time.monotonic())
        scores = evaluate(run.folder, data, split="test", reporter=reporter)
        results[f"fold {fold}"] = {key: scores[key] for key in (*keys, "seen_in_training")}
        for warning in scores["warnings"]:
            reporter.note(warning)
    columns = {key: [scores[key] for scores in results.values()] for key in keys}
    for name, statistic in (("mean", mean), ("standard deviation", stdev)):
        results[name] = {key: statistic(values) for key, values in columns.items()}
    write_json(folder / "folds.json", results)


@system_errors()
def prepare(
    source: str | Path,
    *,
    origin: str | Path | None = None,
    out: str | Path | None = None,
    images: str | Sequence[str] | None = None,
    masks: str | Sequence[str] | None = None,
    classes: str | Sequence[str] | None = None,
    format: str | None = None,
    void: int | str | None = None,
    first_id: int | None = None,
    mask_values: str | None = None,
    uncovered: str | None = None,
    keep_unannotated: bool = False,
    with_labelme: bool = False,
    bands: str | Sequence[int] | None = None,
    range: str | Sequence[float] | None = None,
    test_share: float | None = None,
    folds: int | None = None,
    size: str | int | Sequence[int] | None = None,
    full_resolution: bool = False,
    all_classes: bool = False,
    skip_bad: bool = False,
    replace: bool = False,
    save_recipe: str | Path | None = None,
    reporter: Reporter = SILENT,
) -> Path:
    """Check a dataset and store it as one HDF5 file, and return that file's path. `origin` is `--from`."""
    options = {key: value for key, value in locals().items() if key != "reporter"}
    from crrn_cli.data.request import prepare_request

    return prepare_request(options, reporter)


@system_errors()
def evaluate(
    model: str | Path | Sequence[str | Path] | None = None,
    data: str | Path | None = None,
    *,
    split: str | None = None,
    report: str | Path | None = None,
    csv: str | Path | None = None,
    masks: str | Path | None = None,
    device: str = "auto",
    balance: float = 0.0,
    flip: bool = False,
    scales: Sequence[float] = (1.0,),
    tiles: bool = False,
    reporter: Reporter = SILENT,
) -> Any:
    """Score a model, or a folder of masks, and return what `crrn eval --json` prints. A list of models gives a list."""
    report, csv, masks = (Path(path) if path else None for path in (report, csv, masks))
    check_suffix(report, ".html", ".htm")
    check_suffix(csv, ".csv")
    models = [model] if isinstance(model, str | Path) else list(model or ([] if masks else [newest_model()]))
    prediction = {"balance": balance, "flip": flip, "scales": scales, "tiles": tiles}
    with ExitStack() as resources:
        comparison = compare(models, data, split, masks, device, prediction, resources, reporter)
        summaries = [entrant.summary for entrant in comparison.entrants]
        if csv:
            reporter.note(f"Wrote {write_document(csv, csv_bytes(csv_rows(summaries)))}")
        if report:
            reporter.note(f"Wrote {write_document(report, render_report(comparison))}")
    return summaries[0] if model is None or isinstance(model, str | Path) else summaries


@system_errors()
def export(model: str | Path | None, out: str | Path, *, float32: bool = False, reporter: Reporter = SILENT) -> Path:
    """Write a model as one ONNX file, and return its path."""
    out = Path(out)
    check_suffix(out, ".onnx")
    model = model or newest_model()
    reporter.note(f"Model: {model}")
    path = locate_model(model)
    if float32 and path.suffix == ".onnx":
        raise CrrnError(f"{path}: is exported already. For --float32, pass its run or its model.safetensors.")
    if out.exists():
        try:
            open_card(out)
        except CrrnError:
            raise CrrnError(f"{out}: exists, and is not an export of crrn's. Choose another --out.") from None
    if float32:
        from crrn_cli.artifacts.export import export_onnx
        from crrn_cli.artifacts.weights import load_model

        network, card = load_model(path)
        write_bytes(out, export_onnx(network, replace(card, ranges={})))
    else:
        write_bytes(out, open_graph(path, threads=1).path.read_bytes())
    return out
