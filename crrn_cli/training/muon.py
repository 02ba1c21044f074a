"""Muon (Jordan et al., 2024): momentum, orthogonalised before it is applied.

`torch.optim.Muon` takes only single 2-D matrices. This one takes convolutions and the scan's stacks
of matrices, and does all weights of one shape in one batched product.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of (n, rows, columns) matrices towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT.contiguous()).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _channels_last(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1) if weight.ndim == 4 else weight


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], lr: Tensor, weight_decay: float, dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9}
        super().__init__([{"params": group} for group in by_shape.values()], defaults)
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights, state = group["params"], self.state[group["params"][0]]
            gradients = torch.stack([_channels_last(weight.grad) for weight in weights])
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            state["momentum"].lerp_(gradients, 1 - group["momentum"])
            nesterov = gradients.lerp_(state["momentum"], group["momentum"]).to(self.dtype)
            matrices = nesterov.flatten(0, 1) if weights[0].ndim == 3 else nesterov.flatten(2)
            updates = orthogonalise(matrices).reshape(gradients.shape).float().mul_(group["lr"])
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_([_channels_last(weight) for weight in weights], list(updates))
