"""Optimisers, and their learning rates as pure functions of progress."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from crrn_cli.training.plan import OptimiserConfig, Schedule

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of (n, rows, columns) matrices towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT.contiguous()).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)
    if x.dtype == torch.float32 and x.shape[2] > 2 * x.shape[1]:
        # The same iteration on the small Gram matrix alone. It needs more precision than bfloat16 has.
        gram, product = x @ x.mT, None
        for left in reversed(range(ITERATIONS)):
            factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
            factor.diagonal(0, 1, 2).add_(a)
            product = factor if product is None else factor @ product
            gram = factor @ gram @ factor if left else gram
        return product @ x
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _channels_last(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1) if weight.ndim == 4 else weight


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised before it is applied (Jordan et al., 2024).

    `torch.optim.Muon` takes only single 2-D matrices. This one takes convolutions and the scan's stacks of
    matrices. A group's weights have one shape, and go through one batched product.
    """

    def __init__(self, groups: list[dict[str, Any]], momentum: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(groups, {"momentum": momentum, "weight_decay": weight_decay})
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


def rate_factor(schedule: Schedule, progress: float, epoch: float) -> float:
    rising = 0.05 + progress / schedule.warm_up if schedule.warm_up else 1
    falling = max(0, 1 - progress) / schedule.cool_down if schedule.cool_down else 1
    return min(rising, 1, falling) * schedule.decay ** max(0, math.floor(epoch) - schedule.decay_epoch)


def group_of(name: str, config: OptimiserConfig) -> str:
    if name.startswith("backbone."):
        return "backbone"
    return "head" if "head." in name else "copied" if name in config.copied else "fresh"


def takes_muon(name: str, weight: Tensor, config: OptimiserConfig) -> bool:
    """Hidden matrices only: the last layer, norms, biases and a pretrained backbone do better with Adam."""
    is_matrix = weight.ndim > 1 and min(weight.shape[:2] if weight.ndim == 4 else weight.shape[-2:]) > 4
    return config.kind == "muon" and is_matrix and group_of(name, config) in ("copied", "fresh")


class Optimiser:
    """Rates are tensors on the device, so that a captured CUDA graph sees them change."""

    def __init__(self, parameters: dict[str, nn.Parameter], config: OptimiserConfig, bfloat16: bool) -> None:
        self._parameters, device = parameters, next(iter(parameters.values())).device
        stacks, others = defaultdict(list), defaultdict(list)
        for name, weight in parameters.items():
            group = group_of(name, config)
            if takes_muon(name, weight, config):
                stacks[config.rates[group], weight.shape].append(weight)
            else:
                others[config.rates[group] * (1 if group == "backbone" else config.adam_share),].append(weight)
        matrices, rest = (
            [{"params": weights, "lr": torch.tensor(rate, device=device), "peak": rate} for (rate, *_), weights in each]
            for each in (stacks.items(), others.items())
        )
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.SGD(rest, momentum=config.momentum, fused=True)
            if config.kind == "sgd"
            else torch.optim.AdamW(
                rest,
                betas=(config.momentum, 0.99),
                weight_decay=config.adam_decay,
                fused=True,
                capturable=device.type == "cuda",
            )
        ]
        if matrices:
            dtype = torch.bfloat16 if bfloat16 else torch.float32
            self.parts.append(Muon(matrices, config.momentum, config.muon_decay, dtype))

    def set_factor(self, factor: float) -> None:
        for part in self.parts:
            for group in part.param_groups:
                group["lr"].fill_(group["peak"] * factor)

    def step(self) -> None:
        for part in self.parts:
            part.step()
            part.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": tensor
            for part in self.parts
            for name, weight in self._parameters.items()
            for key, tensor in part.state.get(weight, {}).items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        owners = {weight: part for part in self.parts for group in part.param_groups for weight in group["params"]}
        for path, tensor in tensors.items():
            name, _, key = path.rpartition(".")
            weight = self._parameters[name]
            # Fused kernels need a state in its weight's memory layout.
            like = weight.shape == tensor.shape
            state = torch.empty_like(weight).copy_(tensor) if like else tensor.to(weight.device, copy=True)
            owners[weight].state[weight][key] = state
