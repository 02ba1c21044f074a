"""The paper's F, on states of shape (sweeps, n, hidden).

Norms are per sample: batch norm here would make the result depend on how blocks are batched.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def uniform_weights(sweeps: int, inputs: int, outputs: int, gain: float = 1) -> nn.Parameter:
    """One (inputs, outputs) matrix for each direction."""
    bound = gain / math.sqrt(inputs)
    return nn.Parameter(torch.empty(sweeps, inputs, outputs).uniform_(-bound, bound))


class MlpResidual(nn.Module):
    """F is norm, linear, ReLU, linear."""

    def __init__(self, sweeps: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.inner = uniform_weights(sweeps, hidden, hidden)
        self.outer = uniform_weights(sweeps, hidden, hidden, gain=0.5)

    def forward(self, h_hat: Tensor) -> Tensor:
        inner = torch.bmm(functional.layer_norm(h_hat, (self.hidden,)), self.inner).relu()
        return torch.bmm(inner, self.outer)


class ConvResidual(nn.Module):
    """The paper's F: the state as a square, then conv, norm, ReLU, conv, norm."""

    def __init__(self, sweeps: int, hidden: int) -> None:
        super().__init__()
        self.sweeps, self.side = sweeps, math.isqrt(hidden)
        self.layers = nn.Sequential(  # each direction is one channel and one group
            nn.Conv2d(sweeps, sweeps, 3, padding=1, groups=sweeps, bias=False),
            nn.GroupNorm(sweeps, sweeps),
            nn.ReLU(),
            nn.Conv2d(sweeps, sweeps, 3, padding=1, groups=sweeps, bias=False),
            nn.GroupNorm(sweeps, sweeps),
        )

    def forward(self, h_hat: Tensor) -> Tensor:
        squares = h_hat.transpose(0, 1).reshape(-1, self.sweeps, self.side, self.side)
        return self.layers(squares).flatten(2).transpose(0, 1)


RESIDUALS = {"mlp": MlpResidual, "conv": ConvResidual}
