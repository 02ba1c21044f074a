"""Several processes that train one model. With one process, every method is trivial."""

import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed, nn

from crrn_cli.errors import CrrnError
from crrn_cli.training import UNDER_TORCHRUN
from crrn_cli.utils.devices import choose_device
from crrn_cli.utils.parallel import CORES

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Only this process writes files."""
        return self.rank == 0

    def share(self, value: T) -> T:
        """The leader's value."""
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box, 0)
        return box[0]

    def _reduce(self, values: np.ndarray, operation: Any) -> np.ndarray:
        if self.count > 1:  # on the host, so that no GPU has to wait
            distributed.all_reduce(torch.from_numpy(values), operation)
        return values

    def largest(self, *values: float) -> list[float]:
        return self._reduce(np.array(values, np.float64), distributed.ReduceOp.MAX).tolist()

    def total(self, values: np.ndarray) -> np.ndarray:
        return self._reduce(values.copy(), distributed.ReduceOp.SUM)

    def wrap(self, network: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(network) if self.count > 1 else network

    def share_statistics(self, network: nn.Module) -> None:
        """Each process has seen other batches, so their batch statistics differ."""
        for buffer in network.buffers() if self.count > 1 else ():
            distributed.broadcast(buffer, 0)


@contextmanager
def joined(device_name: str, rank: int, count: int, local_rank: int, address: str) -> Iterator[Ranks]:
    device = choose_device(device_name)
    if device.type == "cuda":
        device = choose_device(f"cuda:{local_rank}") if count > 1 else torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)
    if count == 1:
        yield Ranks(device)
        return
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, address, rank=rank, world_size=count)
    try:
        yield Ranks(device, rank, count)
    finally:
        distributed.destroy_process_group()


def _follow(work: Callable[[Ranks], object], device: str, rank: int, count: int, address: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the leader decides when to stop
    torch.set_num_threads(max(1, CORES // count))
    try:
        with joined(device, rank, count, rank, address) as ranks:
            work(ranks)
    except (CrrnError, KeyboardInterrupt):
        pass  # the leader meets the same, and reports it


@contextmanager
def launch(device: str, processes: int, follower: Callable[[Ranks], object]) -> Iterator[Ranks]:
    """Join torchrun's group if there is one. Otherwise lead `processes` - 1 others, which run `follower`."""
    if UNDER_TORCHRUN:
        rank, count, local = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        with joined(device, rank, count, local, "env://") as ranks:
            yield ranks
        return
    if processes > 1:
        kind = choose_device(device).type
        if kind == "mps" or (kind == "cuda" and processes > torch.cuda.device_count()):
            raise CrrnError(f"--processes {processes} needs as many NVIDIA GPUs, or --device cpu.")
        torch.set_num_threads(max(1, CORES // processes))
    with tempfile.TemporaryDirectory(prefix="crrn-") as folder:
        address = Path(folder, "meeting").as_uri()
        spawn = multiprocessing.get_context("spawn")
        others = [
            spawn.Process(target=_follow, args=(follower, device, rank, processes, address), daemon=True)
            for rank in range(1, processes)
        ]
        for process in others:
            process.start()
        try:
            with joined(device, 0, processes, 0, address) as ranks:
                yield ranks
        finally:
            for process in others:
                process.join(2)
                process.kill()
