"""The four directed sweeps over the block grid, as one wavefront.

    ĥ(v) = relu(U x(v) + W Σ_pred h(u) + b)     context component
    h(v) = relu(ĥ(v) + F(ĥ(v)))                 residual component

A block needs only the two anti-diagonals before its own, so one step does a whole anti-diagonal.
The other directions are the south-east sweep on a mirrored grid, so all four share each step.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from crrn_cli.model.config import Architecture
from crrn_cli.model.residual import RESIDUALS, uniform_weights

MIRRORS = [(1, 1), (1, -1), (-1, -1), (-1, 1)]  # south-east, south-west, north-west, north-east


class Wavefront(NamedTuple):
    order: Tensor  # (sweeps * blocks,): each sweep's copy of the grid, in the order that it meets the blocks
    restore: Tensor  # (blocks * sweeps,): back to the grid, with each block's sweeps side by side
    lengths: list[int]  # of the anti-diagonals
    links: list[Tensor]  # for each anti-diagonal: its blocks × the blocks of the two before it


@cache
def plan_wavefront(rows: int, columns: int, design: Architecture, device: torch.device) -> Wavefront:
    diagonals = [
        [(row, step - row) for row in range(rows) if 0 <= step - row < columns] for step in range(rows + columns - 1)
    ]
    offsets = [(0, 1), (1, 0), (1, 1)] if design.neighbours == 8 else [(0, 1), (1, 0)]
    links = []
    for step, diagonal in enumerate(diagonals):
        earlier = [block for before in diagonals[max(0, step - 2) : step] for block in before]
        link = np.array([[(i - k, j - m) in offsets for k, m in earlier] for i, j in diagonal], np.float32)
        links.append(link / link.sum(1, keepdims=True).clip(1) if design.merge == "mean" else link)
    grid = np.arange(rows * columns).reshape(rows, columns)
    path = tuple(np.concatenate(diagonals).T)
    order = np.stack([grid[::down, ::right][path] for down, right in MIRRORS[: design.sweeps]])
    copies = grid.size * np.arange(design.sweeps)[:, None]
    order, restore = order + copies, (order.argsort(1) + copies).T
    with torch.inference_mode(False):  # the plan is cached, and training may use it next
        order_on, restore_on, *links_on = (
            torch.from_numpy(array).to(device) for array in (order.ravel(), restore.ravel(), *links)
        )
    return Wavefront(order_on, restore_on, [len(diagonal) for diagonal in diagonals], links_on)


class Scan(nn.Module):
    """Embedded blocks (batch, channels, rows, columns) to ĥ (batch, sweeps * hidden, rows, columns)."""

    def __init__(self, channels: int, design: Architecture) -> None:
        super().__init__()
        self.design = design
        self.U = uniform_weights(design.sweeps, channels, design.hidden)
        self.b = nn.Parameter(torch.zeros(design.sweeps, 1, design.hidden))
        if design.recurrent:
            # A sum of three predecessors needs a third of the gain, or the state grows along the sweep.
            self.W = uniform_weights(
                design.sweeps, design.hidden, design.hidden, 1 if design.merge == "mean" else 1 / 3
            )
            self.F = RESIDUALS[design.residual](design.sweeps, design.hidden)

    def forward(self, x: Tensor, grid: tuple[int, int]) -> Tensor:
        (rows, columns), sweeps, hidden = grid, self.design.sweeps, self.design.hidden
        plan = plan_wavefront(rows, columns, self.design, x.device)
        x = x.flatten(2).permute(2, 0, 1).reshape(1, -1, self.U.shape[1])  # (1, blocks * batch, channels)
        drive = torch.baddbmm(self.b, x.expand(sweeps, -1, -1), self.U)
        drive = drive.reshape(sweeps * rows * columns, -1).index_select(0, plan.order)
        drive = drive.reshape(sweeps, rows * columns, -1)  # (sweeps, blocks, batch * hidden)
        context = self._sweep(drive, plan) if self.design.recurrent else drive.relu()
        context = context.reshape(sweeps * rows * columns, -1).index_select(0, plan.restore)
        context = context.reshape(rows * columns, sweeps, -1, hidden).permute(2, 0, 1, 3)
        return context.reshape(-1, rows, columns, sweeps * hidden).permute(0, 3, 1, 2)

    def _sweep(self, drive: Tensor, plan: Wavefront) -> Tensor:
        sweeps, hidden = self.design.sweeps, self.design.hidden
        contexts: list[Tensor] = []
        states: list[Tensor] = []
        for length, link, total in zip(plan.lengths, plan.links, drive.split(plan.lengths, 1), strict=True):
            total = total.reshape(sweeps, -1, hidden)  # (sweeps, length * batch, hidden)
            if states:
                predecessors = link @ torch.cat(states[-2:], 1)
                total = torch.baddbmm(total, predecessors.reshape(sweeps, -1, hidden), self.W)
            context = total.relu()
            contexts.append(context.reshape(sweeps, length, -1))
            if len(contexts) < len(plan.lengths):  # nothing reads the last state
                states.append(self.F(context).reshape(sweeps, length, -1))
        return torch.cat(contexts, 1)
