"""Several processes that train one model. With one process, every method is trivial."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn

from crrn_cli.errors import CrrnError
from crrn_cli.utils.devices import choose_device
from crrn_cli.utils.parallel import CORES, UNDER_TORCHRUN
from crrn_cli.utils.progress import SILENT, Reporter

PATIENCE = timedelta(hours=12)  # the others wait while the main process fills the cache
# The main process decides when to stop, so the others pass over Ctrl-C.
FOLLOWER = """
import pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path = pickle.load(sys.stdin.buffer)
pickle.load(sys.stdin.buffer)()
"""


@dataclass(frozen=True)
class Group:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only this process writes files."""
        return self.rank == 0

    def broadcast(self, value: Any) -> Any:
        """The main process's value."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, 0)
        return box[0]

    def barrier(self) -> None:
        self.all_reduce_max(0)

    def _reduce(self, values: np.ndarray, operation: Any) -> np.ndarray:
        if self.size > 1:  # on the host, so that no GPU has to wait
            distributed.all_reduce(torch.from_numpy(values), operation)
        return values

    def all_reduce_max(self, *values: float) -> list[float]:
        return self._reduce(np.array(values, np.float64), distributed.ReduceOp.MAX).tolist()

    def all_reduce_sum(self, values: np.ndarray) -> np.ndarray:
        return self._reduce(values.copy(), distributed.ReduceOp.SUM)

    def wrap(self, network: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(network) if self.size > 1 else network

    def broadcast_buffers(self, network: nn.Module) -> None:
        """Each process has seen other batches, so their batch statistics differ."""
        for buffer in network.buffers() if self.size > 1 else ():
            distributed.broadcast(buffer, 0)


@contextmanager
def _joined(device: torch.device, rank: int, size: int, local_rank: int, file: Path | None) -> Iterator[Group]:
    """The processes meet through `file`, or else where torchrun says."""
    if device.type == "cuda":
        device = choose_device(f"cuda:{local_rank}") if size > 1 else torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)
    if size == 1:
        yield Group(device)
        return
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    store = distributed.FileStore(str(file), size) if file else None
    distributed.init_process_group(backend, timeout=PATIENCE, store=store, rank=rank, world_size=size)
    try:
        yield Group(device, rank, size)
    finally:
        distributed.destroy_process_group()


def _follow(work: Callable[[Group], object], device: torch.device, rank: int, size: int, file: Path) -> None:
    torch.set_num_threads(max(1, CORES // size))
    # The main process meets the same fault or request to stop, and reports it.
    with suppress(CrrnError, KeyboardInterrupt), _joined(device, rank, size, rank, file) as group:
        work(group)


@contextmanager
def launch(
    device_name: str, size: int = 1, follower: Callable[[Group], object] = id, reporter: Reporter = SILENT
) -> Iterator[Group]:
    """Join torchrun's group if there is one. Otherwise be the main one of `size`, where the others run `follower`.

    torch's elastic launcher would make a child of the main process too, out of reach of the caller's reporter.
    """
    device = choose_device(device_name, reporter)
    if UNDER_TORCHRUN or size == 1:
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
        rank, size, local_rank = (int(os.environ[name]) for name in names) if UNDER_TORCHRUN else (0, 1, 0)
        with _joined(device, rank, size, local_rank, None) as group:
            yield group
        return
    if device.type == "mps" or (device.type == "cuda" and size > torch.cuda.device_count()):
        raise CrrnError(f"--processes {size} needs as many NVIDIA GPUs, or --device cpu.")
    with tempfile.TemporaryDirectory(prefix="crrn-") as folder, ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(max(1, CORES // size))
        file, others = Path(folder, "store"), []
        for rank in range(1, size):
            # Not multiprocessing, which would run the caller's script again in each process.
            other = stack.enter_context(subprocess.Popen([sys.executable, "-c", FOLLOWER], stdin=subprocess.PIPE))
            stack.callback(other.kill)
            assert other.stdin
            pickle.dump(sys.path, other.stdin)
            pickle.dump(partial(_follow, follower, device, rank, size, file), other.stdin)
            other.stdin.close()
            others.append(other)
        with _joined(device, 0, size, 0, file) as group:
            try:
                yield group
            except BaseException:
                for other in others:  # before they find the connection closed, and say so
                    other.kill()
                raise
        for other in others:
            with suppress(subprocess.TimeoutExpired):
                other.wait(5)
