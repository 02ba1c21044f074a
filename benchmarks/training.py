"""Accuracy against training time, for crrn and its peers, all from scratch.

    python -m benchmarks.training data/siftflow.h5 --plot docs/training.png

crrn runs as a user runs it, so its time includes start-up and export. Peers get crrn's own recipe, step
and scorer, and their clock counts training steps only.
"""

import argparse
import json
import shutil
import statistics
import time
from pathlib import Path

import torch

from benchmarks.measure import WORK, figures, process, score
from benchmarks.peers import PEERS, build_peer, yolo_checkpoint
from crrn_cli import Labeler
from crrn_cli.artifacts.card import Card
from crrn_cli.data.dataset import Dataset
from crrn_cli.evaluation.evaluate import model_predictor
from crrn_cli.evaluation.evaluate import score as score_predictions
from crrn_cli.inference.torch_runtime import TorchRuntime
from crrn_cli.training.batches import Sampler
from crrn_cli.training.cache import PatchCache
from crrn_cli.training.distillation import Student
from crrn_cli.training.facts import measure
from crrn_cli.training.loop import Step
from crrn_cli.training.loss import Loss, class_weights
from crrn_cli.training.optimiser import Optimiser, rate_factor
from crrn_cli.training.plan import Plan, make_plan
from crrn_cli.training.presets import PRESETS, Options
from crrn_cli.utils.devices import Hardware, choose_device, keep_freed_memory, lay_out


def plan_for(dataset: Dataset, device: torch.device, **options) -> Plan:
    """What `fast` would do from scratch."""
    return make_plan(PRESETS["fast"], Options("fast", **options), measure(dataset), None, Hardware.of(device, 1))


def training_parts(network: torch.nn.Module, dataset: Dataset, device: torch.device, plan: Plan, limit=None):
    """The plan's sampler and step, for any network."""
    cache = PatchCache(dataset, dataset.indices("train"), device, limit=limit)
    sampler = Sampler(cache, plan.sizing, plan.augmentation, plan.batch_size, plan.seed)
    loss = Loss(class_weights(sampler.repeats @ cache.class_pixels, plan.loss), plan.loss)
    student = lay_out(Student(network).to(device), device.type)
    optimiser = Optimiser(student.parameters_by_name(), plan.optimiser, plan.bfloat16)
    graphed = device.type == "cuda" and cache.is_resident
    return sampler, Step(student, loss, optimiser, device, plan.bfloat16, graphed=graphed)


def fit(network: torch.nn.Module, dataset: Dataset, device: torch.device, plan: Plan) -> int:
    """Train any network by a plan, and return the number of steps."""
    sampler, step = training_parts(network, dataset, device, plan)
    began, count = time.monotonic(), 0
    while (progress := (count if plan.unit == "steps" else time.monotonic() - began) / plan.budget) < 1:
        step.optimiser.set_factor(rate_factor(plan.schedule, progress, count / plan.epoch_steps))
        step(*sampler.next(count, progress))
        count += 1
    return count


def card_for(dataset: Dataset) -> Card:
    """So that a `Labeler` can run any network."""
    return Card(PRESETS["fast"].network, dataset.classes, dataset.sizing, (0.0,) * len(dataset.classes), dataset.name)


def train_crrn(data: Path, seconds: int, seed: int) -> dict:
    run = WORK / f"{data.stem}-{seconds}s-{seed}"
    shutil.rmtree(run, ignore_errors=True)
    ran = process("crrn", "train", data, "--time", f"{seconds}s", "--seed", seed, "--out", run)
    scores = score(run)
    steps = json.loads((run / "history.json").read_text())[-1]["step"]
    print(f"crrn, seed {seed}, {seconds} s: {figures(scores)}; {steps} steps, {ran}", flush=True)
    return {key: scores[key] for key in ("pa", "ca", "miou")}


def train_peer(name: str, dataset: Dataset, seconds: int, batch: int) -> dict:
    torch.manual_seed(0)
    network = build_peer(name, len(dataset.classes))
    device = choose_device("auto")
    count = fit(network, dataset, device, plan_for(dataset, device, seconds=seconds, batch_size=batch))
    labeler = Labeler(TorchRuntime(network, card_for(dataset)))
    scores = score_predictions(
        dataset, dataset.indices("test"), model_predictor(labeler, dataset), None
    ).scores.summary()
    if name == "yolo":
        network.save(yolo_checkpoint(dataset.name), labeler.classes)
    print(f"{PEERS[name]}, {seconds} s: {figures(scores)}; {count} steps", flush=True)
    return {key: scores[key] for key in ("pa", "ca", "miou")}


def plot(results: dict[str, dict[str, list[dict]]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.6), layout="constrained")
    for axes, (key, name) in zip(figure.subplots(1, 2), {"miou": "mIoU", "pa": "Pixel accuracy"}.items(), strict=True):
        for label, runs in results.items():
            budgets = sorted(runs, key=int)
            means = [100 * statistics.mean(scores[key] for scores in runs[budget]) for budget in budgets]
            axes.plot([int(budget) / 60 for budget in budgets], means, "o-", label=label)
        axes.set(xlabel="Training budget, minutes", ylabel=name, xlim=(0, None))
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.suptitle(f"{title} test split, from scratch. Each point is a whole run's schedule.")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=int, nargs="*", default=[30, 90, 300], help="the last gets all seeds")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--peer-seconds", type=int, nargs="*", default=[600])
    parser.add_argument("--peer-batch", type=int, default=PRESETS["fast"].batch_size)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    keep_freed_memory()
    dataset = Dataset(arguments.data)
    kept = WORK / f"training-{dataset.name}.json"  # so that a part can be measured again, and the plot keeps the rest
    results = json.loads(kept.read_text()) if kept.exists() else {"crrn fast": {}}
    for seconds in arguments.seconds:
        seeds = range(arguments.seeds if seconds == arguments.seconds[-1] else 1)
        runs = results["crrn fast"][str(seconds)] = [
            train_crrn(arguments.data.resolve(), seconds, seed) for seed in seeds
        ]
        means = {key: statistics.mean(run[key] for run in runs) for key in runs[0]}
        print(f"crrn, mean of {len(runs)}: {figures(means)}", flush=True)
    for name in arguments.peers:
        results[PEERS[name]] = {
            str(s): [train_peer(name, dataset, s, arguments.peer_batch)] for s in arguments.peer_seconds
        }
    kept.write_text(json.dumps(results))
    if arguments.plot:
        plot(results, dataset.name, arguments.plot)


if __name__ == "__main__":
    main()
