"""The four directed sweeps over the block grid. For each direction, and each block v:

ĥ(v) = relu(U x(v) + W Σ_pred h(u) + b)     context component
h(v) = relu(ĥ(v) + F(ĥ(v)))                 residual component
"""

import torch
from torch import Tensor, nn, relu

from crrn_cli.model.config import Architecture
from crrn_cli.model.residual import RESIDUALS, uniform_weights
from crrn_cli.model.wavefront import wavefront

NORMED_STEPS = 14  # those of an 8×8 grid. Any later ones share the last norm.


class SweepNorm(nn.BatchNorm1d):
    """Batch norm on (sweeps, n, hidden), with statistics for each direction and unit."""

    def forward(self, values: Tensor) -> Tensor:
        flat = super().forward(values.transpose(0, 1).flatten(1))
        return flat.unflatten(1, (values.shape[0], -1)).transpose(0, 1)


class Scan(nn.Module):
    """Embedded blocks (batch, channels, rows, columns) to ĥ or h (batch, sweeps * hidden, rows, columns)."""

    def __init__(self, channels: int, config: Architecture) -> None:
        super().__init__()
        self.config = config
        self.U = uniform_weights(config.sweeps, channels, config.hidden)
        self.b = nn.Parameter(torch.zeros(config.sweeps, 1, config.hidden))
        self.F, units = None, config.sweeps * config.hidden
        if config.batch_norm:
            self.U_norm = SweepNorm(units)
        if config.batch_norm and config.recurrent:
            # The states differ from step to step, so each has statistics of its own (Cooijmans et al., 2017).
            self.W_norms = nn.ModuleList(SweepNorm(units, affine=False) for _ in range(NORMED_STEPS))
            self.W_gain = nn.Parameter(torch.ones(config.sweeps, 1, config.hidden))
        if config.recurrent:
            # A sum of three predecessors needs a third of the gain, or the state grows along the sweep.
            self.W = uniform_weights(
                config.sweeps, config.hidden, config.hidden, 1 if config.merge == "mean" else 1 / 3
            )
            self.F = RESIDUALS[config.residual](config) if config.residual != "none" else None

    def _Ux_b(self, x: Tensor) -> Tensor:
        return self.U_norm(x @ self.U) + self.b if self.config.batch_norm else torch.baddbmm(self.b, x, self.U)

    def _plus_Wh(self, Ux_b: Tensor, predecessors: Tensor, step: int) -> Tensor:
        if self.config.batch_norm:
            return Ux_b + self.W_gain * self.W_norms[min(step, NORMED_STEPS) - 1](predecessors @ self.W)
        return torch.baddbmm(Ux_b, predecessors, self.W)

    def forward(self, x: Tensor, grid: tuple[int, int]) -> Tensor:
        blocks, gives_h = wavefront(*grid, self.config, x.device), self.config.output == "state"
        x = x.flatten(2).permute(2, 0, 1).reshape(1, -1, self.U.shape[1]).expand(self.config.sweeps, -1, -1)
        h: list[Tensor] = []  # for each anti-diagonal so far
        h_hats: list[Tensor] = []
        for step, Ux_b in enumerate(blocks.to_diagonals(self._Ux_b(x))):
            h_hat = relu(self._plus_Wh(Ux_b, blocks.predecessors(h), step) if h else Ux_b)
            h_hats.append(h_hat)
            if self.config.recurrent and (gives_h or step + 1 < len(blocks.lengths)):  # else nothing reads the state
                h.append(relu(h_hat + self.F(h_hat)) if self.F else h_hat)
        return blocks.to_grid(h if gives_h and h else h_hats)
