"""One training step, from the host's draw to new weights, with no wait for the device."""

import ctypes
import platform
from functools import partial

import torch
from torch import Tensor, nn

from crrn_cli.sizing import BLOCK
from crrn_cli.training.augment import Draw, assemble
from crrn_cli.training.loss import Loss
from crrn_cli.training.optimiser import Optimiser
from crrn_cli.training.teacher import LiveTeacher
from crrn_cli.utils.cuda_graph import CudaGraph
from crrn_cli.utils.devices import autocast


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's buffers to the system: faulting them in again costs 40%."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)


class Step:
    def __init__(
        self,
        network: nn.Module,
        loss: Loss,
        optimiser: Optimiser,
        device: torch.device,
        bfloat16: bool,
        teacher: LiveTeacher | None = None,
    ) -> None:
        self.network, self.loss, self.optimiser = network, loss.to(device), optimiser
        self.device, self.bfloat16, self.teacher = device, bfloat16, teacher

    def __call__(self, tensors: dict[str, Tensor], draw: Draw) -> Tensor:
        """The loss, still on the device."""
        return self.run(tensors, self.send(draw))

    def send(self, draw: Draw) -> Draw:
        if self.device.type == "cuda":
            return {name: values.pin_memory().to(self.device, non_blocking=True) for name, values in draw.items()}
        return {name: values.to(self.device) for name, values in draw.items()}

    def run(self, tensors: dict[str, Tensor], draw: Draw) -> Tensor:
        batch = assemble(tensors, draw, torch.bfloat16 if self.bfloat16 else torch.float32)
        grid = (batch.pixels.shape[2] // BLOCK, batch.pixels.shape[3] // BLOCK)
        predict = partial(self.network, batch.pixels, grid, batch.features)
        with autocast(self.device, self.bfloat16):
            logits, answers, hint = (
                self.teacher(batch.pixels, predict) if self.teacher else (predict(), batch.teacher, 0)
            )
        loss = self.loss(logits, batch.labels, answers) + hint
        loss.backward()
        self.optimiser.step()
        return loss.detach()


class GraphedStep(Step):
    """The step as one CUDA graph for each crop size. The pool must stay on the device."""

    _shapes: list[torch.Size] | None = None

    def __call__(self, tensors: dict[str, Tensor], draw: Draw) -> Tensor:
        if (shapes := [values.shape for values in draw.values()]) != self._shapes:
            self._shapes, self._replay = shapes, CudaGraph(partial(self.run, tensors), torch.cuda.Stream(self.device))
        return self._replay(draw).clone()
