"""Where a training step's time goes: the scan, the data, float32 and checkpoints.

python -m benchmarks.internals data/siftflow.h5
"""

import statistics
import sys
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import torch

from benchmarks.literal_scan import literal_scan
from benchmarks.measure import WORK, milliseconds
from benchmarks.training import card_for, plan_for, training_parts
from crrn_cli.data.dataset import Dataset
from crrn_cli.model.network import Network
from crrn_cli.model.scan import Scan
from crrn_cli.training.batches import assemble
from crrn_cli.training.checkpoint import State, save_checkpoint
from crrn_cli.training.loop import CHECKPOINT_SECONDS
from crrn_cli.training.presets import PRESETS
from crrn_cli.utils.devices import autocast, keep_freed_memory

CPU = torch.device("cpu")


def scan_speed(batch: int, bfloat16: bool) -> None:
    scan, x = Scan(3 * 32 * 32, PRESETS["paper"].network), torch.randn(batch, 3 * 32 * 32, 8, 8)

    def both_ways(forward: Callable[[], torch.Tensor]) -> None:
        with autocast(x.device, bfloat16):
            context = forward()
        context.sum().backward()

    fast = milliseconds(lambda: both_ways(lambda: scan(x, (8, 8))), 7)
    loop = milliseconds(lambda: both_ways(lambda: literal_scan(scan, x)), 7)
    print(f"Scan of {batch}, {bfloat16=}: {fast:.1f} ms; block by block {loop:.0f} ms; {loop / fast:.1f} times")


def step_speed(dataset: Dataset, name: str, limit: int | None = None, float32: bool = False) -> None:
    plan = plan_for(dataset, CPU, float32=float32)
    network = Network(plan.network, len(dataset.classes), dataset.sizing.grid)
    sampler, step = training_parts(network, dataset, CPU, plan, limit)
    waits, steps = [], []
    for number in range(45):
        began = time.perf_counter()
        drawn = sampler.next(number, 1)
        waits.append(time.perf_counter() - began)
        step(*drawn)
        steps.append(time.perf_counter() - began)
    wait, whole = (1000 * statistics.median(times[5:]) for times in (waits, steps))
    augmenting = milliseconds(lambda: assemble(*drawn, torch.bfloat16 if step.bfloat16 else torch.float32), 40)
    print(
        f"Step, {name}: {whole:.1f} ms; waiting for data {wait / whole:.1%}, and augmenting it {augmenting / whole:.1%}"
    )
    if limit is None and not float32:
        state = State(network, card_for(dataset), np.unique(dataset.digests), extras=step.optimiser.state_dict())
        saving = milliseconds(lambda: save_checkpoint(WORK / "checkpoint.safetensors", state), 9)
        print(f"Checkpoint: {saving:.0f} ms, {saving / 1000 / CHECKPOINT_SECONDS:.2%} of training")


if __name__ == "__main__":
    keep_freed_memory()
    for case in product((1, PRESETS["paper"].batch_size), (True, False)):
        scan_speed(*case)
    data = Dataset(Path(sys.argv[1]))
    step_speed(data, "in memory")
    step_speed(data, "streamed", limit=0)
    step_speed(data, "float32", float32=True)
