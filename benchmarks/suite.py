"""Five datasets of the kinds that users bring, for crrn with no option but the preset, and for its peers.

    python -m benchmarks.suite FOLDER
    python -m benchmarks.suite FOLDER --presets fast --seconds 180 --peers pretrained-unet small-unet yolo

FOLDER holds each set under its name: drive, deepcrack, dubai, facades and kvasir. docs/results.md says where they are.
Peers get crrn's planned resolution, crops, augmentation and loss, and twice its time, counting training steps only.
Like crrn, each peer has one optimiser and rate for all sets. They are chosen on validation slices of two of them.
Results are kept, so the command goes on where it stopped.
"""

import argparse
import json
import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import crrn_cli
from benchmarks.measure import WORK, milliseconds, process
from benchmarks.peers import SUITE_PEERS, build_peer
from benchmarks.training import card_for, fit, plan_for
from crrn_cli import Labeler
from crrn_cli.artifacts.export import export_onnx
from crrn_cli.data.dataset import Dataset
from crrn_cli.evaluation.evaluate import model_predictor, score
from crrn_cli.inference.torch_runtime import TorchRuntime
from crrn_cli.training.plan import SMALL_BATCH
from crrn_cli.utils.devices import choose_device, keep_freed_memory
from crrn_cli.utils.files import write_json

HOME = WORK / "suite"
MEASURES = {"drive": "Dice", "deepcrack": "mIoU", "dubai": "mIoU", "facades": "mIoU", "kvasir": "IoU by image"}
PEER_TRIALS = (("adamw", 3e-4), ("adamw", 2e-3), ("muon", 4e-3), ("muon", 0.015), ("muon", 0.04))
TRIAL_SETS, TRIAL_HOLDOUT = ("drive", "facades"), 0.15
# Trials that are too short favour high rates, at which a pretrained encoder forgets what it knows.
TRIAL_STEPS = {"pretrained-unet": 200, "small-unet": 60, "yolo": 200, "nnunet": 200}
RESULTS = HOME / "results.json"


def kept(title: str, job: Callable[[], Any]) -> Any:
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    if title not in results:
        results[title] = job()
        write_json(RESULTS, results)
    return results[title]


def prepared(folder: Path, name: str) -> Path:
    recipe, data = Path(__file__).parent / "recipes" / f"{name}.toml", HOME / f"{name}.h5"
    return data if data.exists() else crrn_cli.prepare(recipe, origin=folder / name, out=data)


def measure(name: str, dataset: Dataset, split: str, labeler: Labeler) -> float:
    """The set's usual measure, in per cent. Dice and IoU are those of the foreground."""
    indices, predict = dataset.indices(split), model_predictor(labeler, dataset)
    parts = indices[:, None] if MEASURES[name] == "IoU by image" else [indices]
    summaries = [score(dataset, part, predict, None).scores.summary() for part in parts]
    if MEASURES[name] == "mIoU":
        return 100 * summaries[0]["miou"]
    iou = statistics.mean(summary["classes"][1]["iou"] for summary in summaries)
    return 100 * (2 * iou / (1 + iou) if MEASURES[name] == "Dice" else iou)


def result(name: str, dataset: Dataset, model: Path) -> dict:
    """The test score, and the time for a megapixel, both on ONNX Runtime."""
    labeler, photo = Labeler(model), np.resize(dataset.photo(0), (1000, 1000, 3))
    return {"score": measure(name, dataset, "test", labeler), "ms": milliseconds(lambda: labeler.label(photo), 5, 1)}


def run_crrn(name: str, data: Path, options: list[str]) -> dict:
    run = HOME / "-".join([name, *(option.lstrip("-") for option in options)])
    shutil.rmtree(run, ignore_errors=True)
    ran = process("crrn", "train", data, *options, "--out", run)
    return result(name, Dataset(data), run) | {"seconds": ran.seconds}


def train_peer(dataset: Dataset, peer: str, setting: tuple[str, float], holdout: float, **budget) -> torch.nn.Module:
    torch.manual_seed(0)
    dataset.resplit(0, holdout)
    device = choose_device("auto")
    plan = plan_for(dataset, device, optimiser=setting[0], learning_rate=setting[1], batch_size=SMALL_BATCH, **budget)
    network = build_peer(peer, len(dataset.classes), plan.network.stride)
    fit(network, dataset, device, plan)
    return network


def tune_peer(folder: Path, peer: str) -> tuple[str, float]:
    def trial(name: str, setting: tuple[str, float]) -> float:
        dataset = Dataset(prepared(folder, name))
        network = train_peer(dataset, peer, setting, TRIAL_HOLDOUT, steps=TRIAL_STEPS[peer])
        return measure(name, dataset, "val", Labeler(TorchRuntime(network, card_for(dataset))))

    def total(setting: tuple[str, float]) -> float:
        return sum(kept(f"{name}: {peer} tries {setting}", partial(trial, name, setting)) for name in TRIAL_SETS)

    return max(PEER_TRIALS, key=total)


def run_peer(name: str, data: Path, peer: str, setting: tuple[str, float], seconds: float) -> dict:
    dataset, file = Dataset(data), HOME / f"{name}-{peer}.onnx"
    file.write_bytes(export_onnx(train_peer(dataset, peer, setting, 0, seconds=seconds), card_for(dataset)))
    return result(name, dataset, file) | {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(MEASURES), choices=MEASURES)
    parser.add_argument("--presets", nargs="*", default=["fast", "accurate"])
    parser.add_argument("--seconds", type=float, help="crrn's budget, in place of the default")
    parser.add_argument("--options", default="", help="more options for crrn train, as in --options=--no-recurrence")
    parser.add_argument("--peers", nargs="*", default=[], choices=SUITE_PEERS)
    arguments = parser.parse_args()
    if arguments.peers and not arguments.seconds:
        parser.error("--peers needs --seconds")
    keep_freed_memory()
    settings = {peer: tune_peer(arguments.folder, peer) for peer in arguments.peers}
    budget = ["--time", f"{arguments.seconds:g}s"] if arguments.seconds else []
    print("| Set | Model | Test score | Training, s | A megapixel, ms |\n|---|---|---|---|---|")
    for name in arguments.sets:
        data = prepared(arguments.folder, name)
        jobs: dict[str, Callable[[], dict]] = {}
        for preset in arguments.presets:
            options = ["--preset", preset, *budget, *arguments.options.split()]
            jobs[" ".join(options)] = partial(run_crrn, name, data, options)
        for peer, setting in settings.items():
            title = f"{SUITE_PEERS[peer]}, {setting[0]} at {setting[1]}, {2 * arguments.seconds:g} s"
            jobs[title] = partial(run_peer, name, data, peer, setting, 2 * arguments.seconds)
        for title, job in jobs.items():
            row = kept(f"{name}: {title}", job)
            cells = f"{MEASURES[name]} {row['score']:.1f} | {row['seconds']:.0f} | {row['ms']:.0f}"
            print(f"| {name} | {title} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
