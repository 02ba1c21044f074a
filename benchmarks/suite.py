"""Five datasets of the kinds that users bring, for crrn with no option but the preset, and for its peers.

    python -m benchmarks.suite FOLDER
    python -m benchmarks.suite FOLDER --seconds 180 --peers pretrained-unet small-unet yolo

FOLDER holds each set under its name: drive, deepcrack, dubai, facades and kvasir. docs/results.md says where they are.
Peers get crrn's planned resolution, crops, augmentation and loss, and twice its time, counting training steps only.
Each one's optimiser and rate are chosen on a validation slice.
Results are kept, so the command goes on where it stopped.
"""

import argparse
import json
import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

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
from crrn_cli.utils.devices import choose_device, keep_freed_memory

HOME = WORK / "suite"
MEASURES = {"drive": "Dice", "deepcrack": "mIoU", "dubai": "mIoU", "facades": "mIoU", "kvasir": "IoU by image"}
PEER_TRIALS = (("adamw", 3e-4), ("adamw", 2e-3), ("muon", 4e-3), ("muon", 0.015))
TRIAL_SHARE, TRIAL_HOLDOUT = 0.25, 0.2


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


def run_peer(name: str, data: Path, peer: str, seconds: float) -> dict:
    dataset, device = Dataset(data), choose_device("auto")

    def trained(trial: tuple[str, float], holdout: float, budget: float) -> torch.nn.Module:
        torch.manual_seed(0)
        dataset.resplit(0, holdout)
        plan = plan_for(dataset, device, seconds=budget, optimiser=trial[0], learning_rate=trial[1])
        network = build_peer(peer, len(dataset.classes), plan.network.stride)
        fit(network, dataset, device, plan)
        return network

    def tried(trial: tuple[str, float]) -> float:
        network = trained(trial, TRIAL_HOLDOUT, TRIAL_SHARE * seconds)
        return measure(name, dataset, "val", Labeler(TorchRuntime(network, card_for(dataset))))

    best, file = max(PEER_TRIALS, key=tried), HOME / f"{name}-{peer}.onnx"
    file.write_bytes(export_onnx(trained(best, 0, seconds), card_for(dataset)))
    return result(name, dataset, file) | {"seconds": seconds, "setting": best}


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
    kept = HOME / "results.json"
    results = json.loads(kept.read_text()) if kept.exists() else {}
    budget = ["--time", f"{arguments.seconds:g}s"] if arguments.seconds else []
    print("| Set | Model | Test score | Training, s | A megapixel, ms |\n|---|---|---|---|---|")
    for name in arguments.sets:
        recipe = Path(__file__).parent / "recipes" / f"{name}.toml"
        data = crrn_cli.prepare(recipe, origin=arguments.folder / name, out=HOME / f"{name}.h5")
        jobs: dict[str, Callable[[], dict]] = {}
        for preset in arguments.presets:
            options = ["--preset", preset, *budget, *arguments.options.split()]
            jobs[" ".join(options)] = partial(run_crrn, name, data, options)
        for peer in arguments.peers:
            jobs[f"{SUITE_PEERS[peer]}, {2 * arguments.seconds:g} s"] = partial(
                run_peer, name, data, peer, 2 * arguments.seconds
            )
        for title, job in jobs.items():
            row = results[f"{name}: {title}"] = results.get(f"{name}: {title}") or job()
            kept.write_text(json.dumps(results, indent=1))
            cells = f"{MEASURES[name]} {row['score']:.1f} | {row['seconds']:.0f} | {row['ms']:.0f}"
            print(f"| {name} | {title} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
