"""The paper's F, on states of shape (sweeps, n, hidden).

Norms are per sample by default: with batch norm, training depends on which blocks share a step.
"""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from crrn_cli.model.config import Architecture


def uniform_weights(sweeps: int, inputs: int, outputs: int, gain: float = 1) -> nn.Parameter:
    """One (inputs, outputs) matrix for each direction."""
    bound = gain / math.sqrt(inputs)
    return nn.Parameter(torch.empty(sweeps, inputs, outputs).uniform_(-bound, bound))


class MlpResidual(nn.Module):
    """F is norm, linear, ReLU, linear."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        sweeps, hidden, self.hidden = config.sweeps, config.hidden, config.hidden
        self.inner = uniform_weights(sweeps, hidden, hidden)
        self.outer = uniform_weights(sweeps, hidden, hidden, gain=0.5)

    def forward(self, h_hat: Tensor) -> Tensor:
        inner = torch.bmm(functional.layer_norm(h_hat, (self.hidden,)), self.inner).relu()
        return torch.bmm(inner, self.outer)


class ConvResidual(nn.Module):
    """The paper's F: the state as a square, then conv, norm, ReLU, conv, norm."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        sweeps, self.sweeps, self.side = config.sweeps, config.sweeps, math.isqrt(config.hidden)
        norm = nn.BatchNorm2d if config.batch_norm else partial(nn.GroupNorm, sweeps)
        self.layers = nn.Sequential(  # each direction is one channel and one group
            nn.Conv2d(sweeps, sweeps, 3, padding=1, groups=sweeps, bias=False),
            norm(sweeps),
            nn.ReLU(),
            nn.Conv2d(sweeps, sweeps, 3, padding=1, groups=sweeps, bias=False),
            norm(sweeps),
        )

    def forward(self, h_hat: Tensor) -> Tensor:
        squares = h_hat.transpose(0, 1).reshape(-1, self.sweeps, self.side, self.side)
        return self.layers(squares).flatten(2).transpose(0, 1)


RESIDUALS = {"mlp": MlpResidual, "conv": ConvResidual}
