"""The order in which the scan visits blocks.

A block needs only the two anti-diagonals before its own, so one step does a whole anti-diagonal.
The other directions are the south-east sweep on a mirrored grid, so all four share each step.
The values of one anti-diagonal have the shape (sweeps, its blocks * batch, hidden).
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from crrn_cli.model.config import Architecture

MIRRORS = [(1, 1), (1, -1), (-1, -1), (-1, 1)]  # south-east, south-west, north-west, north-east


class Wavefront(NamedTuple):
    rows: int
    columns: int
    sweeps: int
    hidden: int
    order: Tensor  # (sweeps * blocks,): each sweep's copy of the grid, in the order that it meets the blocks
    restore: Tensor  # (blocks * sweeps,): back to the grid, with each block's sweeps side by side
    lengths: list[int]  # of the anti-diagonals
    adjacency: list[Tensor]  # for each anti-diagonal: its blocks × the blocks of the two before it

    def to_diagonals(self, values: Tensor) -> list[Tensor]:
        """From (sweeps, blocks * batch, hidden), with the blocks in reading order."""
        sweeps, blocks, hidden = self.sweeps, self.rows * self.columns, self.hidden
        ordered = values.reshape(sweeps * blocks, -1).index_select(0, self.order).reshape(sweeps, blocks, -1)
        return [each.reshape(sweeps, -1, hidden) for each in ordered.split(self.lengths, 1)]

    def predecessors(self, h: list[Tensor]) -> Tensor:
        """Σ_pred h(u) for the anti-diagonal that follows those of `h`."""
        earlier = torch.cat(h[-2:], 1).reshape(self.sweeps, sum(self.lengths[: len(h)][-2:]), -1)
        return (self.adjacency[len(h)] @ earlier).reshape(self.sweeps, -1, self.hidden)

    def to_grid(self, diagonals: list[Tensor]) -> Tensor:
        """To (batch, sweeps * hidden, rows, columns)."""
        sweeps, blocks, hidden = self.sweeps, self.rows * self.columns, self.hidden
        values = torch.cat(diagonals, 1).reshape(sweeps * blocks, -1).index_select(0, self.restore)
        values = values.reshape(blocks, sweeps, -1, hidden).permute(2, 0, 1, 3)
        return values.reshape(-1, self.rows, self.columns, sweeps * hidden).permute(0, 3, 1, 2)


@cache
def wavefront(rows: int, columns: int, config: Architecture, device: torch.device) -> Wavefront:
    diagonals = [
        [(row, step - row) for row in range(rows) if 0 <= step - row < columns] for step in range(rows + columns - 1)
    ]
    offsets = [(0, 1), (1, 0), (1, 1)] if config.neighbours == 8 else [(0, 1), (1, 0)]
    adjacency = []
    for step, diagonal in enumerate(diagonals):
        earlier = [block for before in diagonals[max(0, step - 2) : step] for block in before]
        matrix = np.array([[(i - k, j - m) in offsets for k, m in earlier] for i, j in diagonal], np.float32)
        adjacency.append(matrix / matrix.sum(1, keepdims=True).clip(1) if config.merge == "mean" else matrix)
    grid = np.arange(rows * columns).reshape(rows, columns)
    path = tuple(np.concatenate(diagonals).T)
    order = np.stack([grid[::down, ::right][path] for down, right in MIRRORS[: config.sweeps]])
    copies = grid.size * np.arange(config.sweeps)[:, None]
    order, restore = order + copies, (order.argsort(1) + copies).T
    with torch.inference_mode(False):  # the result is cached, and training may use it next
        order_on, restore_on, *adjacency_on = (
            torch.from_numpy(array).to(device) for array in (order.ravel(), restore.ravel(), *adjacency)
        )
    return Wavefront(
        rows,
        columns,
        config.sweeps,
        config.hidden,
        order_on,
        restore_on,
        [len(diagonal) for diagonal in diagonals],
        adjacency_on,
    )
