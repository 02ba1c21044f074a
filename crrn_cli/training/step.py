"""One training step, from the host's draw to new weights, with no wait for the device."""

import ctypes
import platform

import torch
from torch import Tensor, nn

from crrn_cli.model.devices import autocast
from crrn_cli.sizing import BLOCK
from crrn_cli.training.augment import Draw, assemble
from crrn_cli.training.loss import Loss
from crrn_cli.training.optimiser import Optimiser

EAGER_STEPS = 3  # cuDNN, cuBLAS and the optimisers set themselves up in these, which a graph cannot hold


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's buffers to the system: faulting them in again costs 40%."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)


class Step:
    def __init__(
        self, network: nn.Module, loss: Loss, optimiser: Optimiser, device: torch.device, bfloat16: bool
    ) -> None:
        self.network, self.loss, self.optimiser = network, loss.to(device), optimiser
        self.device, self.bfloat16 = device, bfloat16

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
        with autocast(self.device, self.bfloat16):
            logits = self.network(batch.pixels, grid, batch.features)
        loss = self.loss(logits, batch.labels, batch.teacher)
        loss.backward()
        self.optimiser.step()
        return loss.detach()


class GraphedStep(Step):
    """The step as one CUDA graph for each crop size. The pool must stay on the device."""

    _shapes: list[torch.Size] | None = None

    def __call__(self, tensors: dict[str, Tensor], draw: Draw) -> Tensor:
        draw = self.send(draw)
        if (shapes := [values.shape for values in draw.values()]) != self._shapes:
            self._shapes, self._steps, self._inputs = shapes, 0, draw
            self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self._steps += 1
        if self._steps <= EAGER_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                loss = self.run(tensors, draw)
            torch.cuda.current_stream().wait_stream(self._stream)
            return loss
        for name, values in draw.items():
            self._inputs[name].copy_(values)
        if self._steps == EAGER_STEPS + 1:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._loss = self.run(tensors, self._inputs)
        self._graph.replay()
        return self._loss.clone()
