"""The four directed sweeps over the block grid. For each direction, and each block v:

ĥ(v) = relu(U x(v) + W Σ_pred h(u) + b)     context component
h(v) = relu(ĥ(v) + F(ĥ(v)))                 residual component
"""

import torch
from torch import Tensor, nn, relu

from crrn_cli.model.config import Architecture
from crrn_cli.model.residual import RESIDUALS, uniform_weights
from crrn_cli.model.wavefront import wavefront


class Scan(nn.Module):
    """Embedded blocks (batch, channels, rows, columns) to ĥ (batch, sweeps * hidden, rows, columns)."""

    def __init__(self, channels: int, config: Architecture) -> None:
        super().__init__()
        self.config = config
        self.U = uniform_weights(config.sweeps, channels, config.hidden)
        self.b = nn.Parameter(torch.zeros(config.sweeps, 1, config.hidden))
        if config.recurrent:
            # A sum of three predecessors needs a third of the gain, or the state grows along the sweep.
            self.W = uniform_weights(
                config.sweeps, config.hidden, config.hidden, 1 if config.merge == "mean" else 1 / 3
            )
            self.F = RESIDUALS[config.residual](config.sweeps, config.hidden) if config.residual != "none" else None

    def forward(self, x: Tensor, grid: tuple[int, int]) -> Tensor:
        blocks = wavefront(*grid, self.config, x.device)
        x = x.flatten(2).permute(2, 0, 1).reshape(1, -1, self.U.shape[1]).expand(self.config.sweeps, -1, -1)
        h: list[Tensor] = []  # for each anti-diagonal so far
        outputs: list[Tensor] = []
        for step, Ux_b in enumerate(blocks.to_diagonals(torch.baddbmm(self.b, x, self.U))):
            h_hat = relu(torch.baddbmm(Ux_b, blocks.predecessors(h), self.W) if h else Ux_b)
            outputs.append(blocks.by_block(h_hat, step))
            if self.config.recurrent and step + 1 < len(blocks.lengths):  # nothing reads the last state
                h.append(blocks.by_block(relu(h_hat + self.F(h_hat)) if self.F else h_hat, step))
        return blocks.to_grid(outputs)
