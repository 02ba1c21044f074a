"""3×3 convolutions by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), for training in float32 on a CPU.

A tile of 4×4 outputs takes 36 products for each pair of channels, in place of 144. oneDNN has no such kernel for CPUs.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

TILE, WINDOW = 4, 6
POINTS = (0, 1, -1, 2, -1 / 2)  # and infinity. These keep the rounding errors small.
FEWEST_CHANNELS, FEWEST_TILES = 64, 32  # with less, the transforms cost more than they save


def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """For flattened squares: windows (36, 36) and kernels (36, 9) to the points, and the points to tiles (16, 36)."""

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluate(WINDOW)).T, evaluate(3), evaluate(TILE).T
    window, kernel, tile = (torch.from_numpy(np.kron(each, each).astype(np.float32)) for each in matrices)
    return window, kernel, tile


FROM_WINDOWS, FROM_KERNELS, TO_TILES = _transforms()


def _windows(x: Tensor) -> Tensor:
    """(batch, channels, H, W) to the overlapping windows at the points: (36, tiles, channels)."""
    padded = functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1 + -x.shape[3] % TILE, 1, 1 + -x.shape[2] % TILE))
    windows = padded.unfold(1, WINDOW, TILE).unfold(2, WINDOW, TILE).permute(4, 5, 0, 1, 2, 3)
    return (FROM_WINDOWS @ windows.reshape(WINDOW**2, -1)).view(WINDOW**2, -1, x.shape[1])


def _kernels(weight: Tensor) -> Tensor:
    """(outputs, inputs, 3, 3) to (36, outputs, inputs)."""
    return (FROM_KERNELS @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, *weight.shape[:2])


def _maps(points: Tensor, shape: torch.Size) -> Tensor:
    """(36, tiles, channels) to maps of that batch, height and width."""
    batch, _, height, width = shape
    tiles = (TO_TILES @ points.flatten(1)).view(TILE, TILE, batch, -(-height // TILE), -(-width // TILE), -1)
    return tiles.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)[:, :height, :width].permute(0, 3, 1, 2)


class Winograd(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        windows = _windows(x)
        context.save_for_backward(windows, weight)
        return _maps(windows @ _kernels(weight).mT, x.shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        windows, weight = context.saved_tensors
        height, width = gradient.shape[2:]
        tiles = functional.pad(gradient.permute(0, 2, 3, 1), (0, 0, 0, -width % TILE, 0, -height % TILE))
        tiles = tiles.unfold(1, TILE, TILE).unfold(2, TILE, TILE).permute(4, 5, 0, 1, 2, 3)
        points = (TO_TILES.T @ tiles.reshape(TILE**2, -1)).view(WINDOW**2, -1, len(weight))
        kernels = (FROM_KERNELS.T @ (points.mT @ windows).flatten(1)).view(3, 3, *weight.shape[:2])
        return _maps(_windows(gradient) @ _kernels(weight.flip(2, 3)), gradient.shape), kernels.permute(2, 3, 0, 1)


class Conv2d(nn.Conv2d):
    """Without a bias, and padded to keep its size. It trains by Winograd's method where that is faster."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        self._is_suited = (kernel, stride) == (3, 1) and min(inputs, outputs) >= FEWEST_CHANNELS

    def forward(self, x: Tensor) -> Tensor:
        is_plain = self.training and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if self._is_suited and is_plain and x[:, 0].numel() >= FEWEST_TILES * TILE**2:
            return Winograd.apply(x, self.weight)
        return super().forward(x)
