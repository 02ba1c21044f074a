"""3×3 convolutions by Winograd's method (Lavin and Gray, 2016), for training in float32 on a CPU.

A tile of 4×4 outputs takes 36 products for each pair of channels, in place of 144. oneDNN has no such kernel for CPUs.
Each transform is one matrix for a whole side of the map. It pads and cuts the tiles too, so neither takes a pass over
memory, and autograd's transposed products are the backward pass.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

TILES = (4, 5, 6, 8)
POINTS = (0, 1, -1, 2, -1 / 2, 1 / 2, -2, 4 / 3, -3 / 4)  # and infinity. These keep the rounding errors small.
# Costs, in the products of a direct convolution
TRANSFORM_COST, KERNEL_COST = 1.7, 100


class Transforms(NamedTuple):
    """Along one side of a map."""

    from_inputs: Tensor  # (points * tiles, length)
    from_kernel: Tensor  # (points, 3)
    to_outputs: Tensor  # (length, points * tiles)


@cache
def _transforms(length: int, tile: int) -> Transforms:
    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: tile + 1], terms, increasing=True), np.eye(terms)[-1]])

    def for_each_tile(matrix: np.ndarray, padding: int) -> np.ndarray:
        windows = [np.eye(matrix.shape[1], length, start - padding) for start in range(0, length, tile)]
        return np.stack([matrix @ window for window in windows], 1).reshape(-1, length)

    matrices = for_each_tile(np.linalg.inv(evaluate(tile + 2)).T, 1), evaluate(3), for_each_tile(evaluate(tile), 0).T
    with torch.inference_mode(False):  # the result is cached
        return Transforms(*(torch.from_numpy(np.ascontiguousarray(each, np.float32)) for each in matrices))


def _each(matrix: Tensor, values: Tensor) -> Tensor:
    """`matrix @ values` would copy the values to make one product of them."""
    return torch.bmm(matrix.expand(len(values), -1, -1), values)


def winograd(x: Tensor, weight: Tensor, tile: int) -> Tensor:
    """What `conv2d` gives with a padding of 1."""
    batch, channels, height, width = x.shape
    down, across, points = _transforms(height, tile), _transforms(width, tile), tile + 2
    kernels = torch.kron(down.from_kernel, across.from_kernel) @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    values = _each(down.from_inputs, x.permute(3, 2, 0, 1).reshape(width, height, -1))
    values = _each(across.from_inputs, values.view(width, points, -1).transpose(0, 1))
    values = values.view(points**2, -1, channels) @ kernels.view(points**2, channels, -1)
    values = _each(across.to_outputs, values.view(points, across.to_outputs.shape[1], -1))
    values = _each(down.to_outputs, values.transpose(0, 1).reshape(width, down.to_outputs.shape[1], -1))
    return values.view(width, height, batch, -1).permute(2, 3, 1, 0).contiguous(memory_format=torch.channels_last)


@cache
def best_tile(shape: tuple[int, ...], outputs: int) -> int | None:
    """For inputs of that shape, forward and backward. None if a direct convolution costs less."""
    batch, inputs, height, width = shape

    def cost(tile: int) -> float:
        rows, columns = ((tile + 2) * math.ceil(side / tile) for side in (height, width))
        transforms = 2 * batch * (inputs + outputs) * rows * width * (height + columns)
        products = (3 * batch * rows * columns + KERNEL_COST * (tile + 2) ** 2) * inputs * outputs
        return TRANSFORM_COST * transforms + products

    tile = min(TILES, key=cost)
    return tile if cost(tile) < 3 * 9 * math.prod(shape) * outputs else None


class Conv2d(nn.Conv2d):
    """Without a bias, and padded to keep its size. It trains by Winograd's method where that is faster."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        self._is_suited = (kernel, stride) == (3, 1)

    def forward(self, x: Tensor) -> Tensor:
        is_plain = self.training and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if self._is_suited and is_plain and (tile := best_tile(x.shape, self.out_channels)):
            return winograd(x, self.weight, tile)
        return super().forward(x)
