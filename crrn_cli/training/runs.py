"""Starting and resuming runs. torch is imported last, so a run exists before the slow imports begin."""

from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from crrn_cli import __version__
from crrn_cli.artifacts.card import read_card
from crrn_cli.artifacts.locate import RUNS, WEIGHTS_NAME, locate_model
from crrn_cli.artifacts.run import VERSION, Run, claim
from crrn_cli.data.dataset import Dataset, locate_dataset
from crrn_cli.errors import CrrnError, check_version, reading
from crrn_cli.evaluation.subject import dataset_digest, find_dataset
from crrn_cli.training.presets import DEFAULT_PRESET, PRESETS, Options
from crrn_cli.utils.files import read_json, write_json
from crrn_cli.utils.progress import Reporter

if TYPE_CHECKING:
    from crrn_cli.training.plan import Plan
    from crrn_cli.utils.distributed import Group

PATHS = ("data", "init", "teacher", "unlabelled", "backbone_file")
OPTION_NAMES = {"data": "dataset", "seconds": "--time", "learning_rate": "--lr"}  # where they differ from the key


def _input(key: str, value: str) -> dict[str, str]:
    """The settings that name an input: its whole path, and a digest that knows it under any other."""
    if (key, value) == ("init", "none"):
        return {key: value}
    if key == "data":
        return {key: str(locate_dataset(value).resolve()), "data_digest": dataset_digest(locate_dataset(value))}
    if key in ("init", "teacher"):
        path = locate_model(value).resolve()
        return {key: value if value == "builtin" else str(path), f"{key}_digest": read_card(path).digest}
    return {key: str(Path(value).resolve(strict=True))}


def new_settings(data: str | Path | None, given: dict[str, Any]) -> dict[str, Any]:
    """The options, with the preset and the starting model named, as each may follow from the other."""
    settings = asdict(Options(**given)) | {"data": str(locate_dataset(data))}
    if not settings["preset"]:
        has_start = settings["init"] not in (None, "none")
        inherited = read_card(locate_model(settings["init"])).training.get("preset") if has_start else None
        settings["preset"] = inherited if inherited in list(PRESETS) else DEFAULT_PRESET
    with closing(Dataset(Path(settings["data"]))) as dataset:
        settings["init"] = settings["init"] or ("none" if dataset.is_benchmark else PRESETS[settings["preset"]].init)
    for key in PATHS:
        settings |= _input(key, settings[key]) if settings[key] else {}
    return settings


def resumed_settings(run: Run, given: dict[str, Any]) -> dict[str, Any]:
    """The stored settings. What is given must agree with them, but an input may have a new name or place."""
    if not run.settings_file.exists():
        raise CrrnError(f"{run.folder}: no run to resume there. Check --out, or start a run without --resume.")
    settings = run.settings()
    plan = _read_plan(run) if given and run.plan_file.exists() else None
    planned = {plan.unit: plan.budget, "batch_size": plan.batch_size, "processes": plan.processes} if plan else {}
    for key, value in given.items():
        found = _input(key, str(value)) if key in PATHS else {}
        if value == settings.get(key) == "builtin":  # it may be a later release's
            agrees = True
        elif settings.get(f"{key}_digest"):
            agrees = found.get(f"{key}_digest") == settings[f"{key}_digest"]
        elif found:
            agrees = Path(found[key]).name == Path(str(settings.get(key))).name
        else:
            agrees = value in (settings.get(key), planned.get(key))
        if not agrees:
            name = OPTION_NAMES.get(key, f"--{key.replace('_', '-')}")
            raise CrrnError(
                f"{run.folder}: began with another {name} than {value}, and a resumed run cannot change. "
                "Leave it out, or start a new run."
            )
        settings |= found
    return settings


def _find(run: Run, key: str) -> Path:
    """An input where it is now."""
    settings = run.settings()
    if settings[key] == "builtin":
        return locate_model("builtin")
    digest, places = settings.get(f"{key}_digest"), [find_dataset(run)] if key == "data" else run.places(key)
    for path in (*places, *(sorted(RUNS.glob(f"*/{WEIGHTS_NAME}")) if digest and key != "data" else ())):
        with suppress(CrrnError):
            if not digest or _input(key, str(path))[f"{key}_digest"] == digest:
                return path
    cause = "has changed since the run began" if places else "is gone"
    raise CrrnError(f"{settings[key]}: {cause}. Restore it, name its new place when you resume, or start a new run.")


def _read_plan(run: Run) -> "Plan":
    from crrn_cli.training.plan import Plan

    with reading(run.plan_file, "a run's plan", "Restore it, or start a new run."):
        stored = msgspec.convert(read_json(run.plan_file), dict[str, Any])
        check_version(run.plan_file, msgspec.convert(stored["version"], int), VERSION)
        if stored["version"] < 4:
            stored["loss"] = msgspec.convert(stored["loss"], dict[str, Any]) | {"area_balance": 0}
        return msgspec.convert(stored, Plan)


def _plan(run: Run, options: Options, group: "Group") -> "Plan":
    """The stored plan. A run that has none yet gets one."""
    import torch

    from crrn_cli.training.checkpoint import migrate
    from crrn_cli.training.facts import default_holdout, measure
    from crrn_cli.training.plan import make_plan
    from crrn_cli.utils.devices import Hardware

    if run.plan_file.exists():
        return _read_plan(run)
    with closing(Dataset(_find(run, "data"))) as dataset:
        holdout = options.holdout or (0 if options.fold or options.holdout == 0 else default_holdout(dataset))
        dataset.resplit(options.fold, holdout)
        if not dataset.class_pixels[dataset.indices("train")].any():
            raise CrrnError(f"{dataset.path}: no labelled training images. Add some, or prepare with --test-share 0.")
        if options.holdout and not len(dataset.indices("val")):
            raise CrrnError(f"{dataset.path}: --holdout {options.holdout} picks none of its few images. Raise it.")
        has_start = options.init not in (None, "none") and not run.checkpoint.exists()
        start = _find(run, "init") if has_start else None
        facts, hardware = measure(dataset, holdout, start), Hardware.of(group.device, group.size)
    if not run.checkpoint.exists():
        card = read_card(start) if start else None
        plan = make_plan(PRESETS[options.preset or DEFAULT_PRESET], options, facts, card, hardware)
    elif run.settings()["version"] < 3:
        plan = migrate(run.checkpoint, run.settings(), facts, hardware.bfloat16)
    else:
        raise CrrnError(f"{run.plan_file}: is gone. Restore it, or start a new run.")
    write_json(run.plan_file, {"version": VERSION, "crrn": __version__, "torch": torch.__version__} | asdict(plan))
    return plan


def follow(started: float, eager: bool, group: "Group") -> Path:
    """What each process but the main one does. It returns the run's folder."""
    from crrn_cli.training.loop import train

    run, plan, inputs = group.broadcast(None)
    if plan:
        train(group, run, plan, inputs, started, eager)
    return run.folder


def _lead(run: Run, device: str, started: float, eager: bool, reporter: Reporter) -> None:
    from crrn_cli.training.loop import train
    from crrn_cli.training.plan import describe
    from crrn_cli.utils.distributed import launch

    with reading(run.settings_file, "a run's settings"):
        options = msgspec.convert(run.settings(), Options)
    is_finished = run.weights.exists()
    size = 1 if is_finished else _read_plan(run).processes if run.plan_file.exists() else options.processes or 1
    with launch(device, size, partial(follow, started, eager), reporter) as group:
        if is_finished:
            reporter.note(f"{run.folder} is finished already.")
            group.broadcast((run, None, {}))
            return
        plan = _plan(run, options, group)
        if plan.processes != group.size:
            raise CrrnError(f"This run used {plan.processes} processes. Resume it with as many.")
        is_new = not run.checkpoint.exists()
        needed = {
            "data": True,
            "teacher": plan.teacher != "none",
            "init": is_new and plan.init != "none",
            "backbone_file": is_new and options.backbone_file,
            "unlabelled": options.unlabelled and not (run.cache / "photos.h5").exists(),
        }
        inputs = {key: _find(run, key) for key in needed if needed[key]}
        for line in (f"Dataset: {inputs['data']}", *describe(plan, options)):
            reporter.note(line)
        group.broadcast((run, plan, inputs))
        train(group, run, plan, inputs, started, eager, reporter)


def train_run(
    folder: Path, settings: dict[str, Any], resume: bool, started: float, device: str, eager: bool, reporter: Reporter
) -> None:
    with claim(folder, None if resume else settings) as run:
        if resume and not run.weights.exists() and settings != run.settings():
            run.save_settings(settings)
        reporter.note(f"Run: {folder}")
        _lead(run, device, started, eager, reporter)
        run.tidy()
