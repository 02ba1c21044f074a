"""Optimisers, and their learning rates as pure functions of progress."""

import math

import torch
from torch import Tensor, nn

from crrn_cli.training.muon import Muon
from crrn_cli.training.settings import BASE_RATES

WEIGHT_DECAY = 0.1
ADAM_BESIDE_MUON = 0.3  # of Muon's rate
BACKBONE_RATE = 0.006  # of the base rate, so that fine-tuning keeps what was learned
WARM_UP, HOLD = 0.03, 0.3


def rate_factor(optimiser: str, progress: float, epoch: float) -> float:
    if optimiser == "sgd":  # the paper's: constant for 30 epochs, then 5% less with each
        return 0.95 ** max(0, math.floor(epoch) - 29)
    return min(0.05 + progress / WARM_UP, 1, max(0, 1 - progress) / (1 - HOLD))


class Optimiser:
    """Rates are tensors on the device, so that a captured CUDA graph sees them change."""

    def __init__(
        self,
        network: nn.Module,
        kind: str,
        rate: float | None = None,
        bfloat16: bool = False,
        helper: nn.Module | None = None,
        head_rate: float | None = None,
    ) -> None:
        """The `helper` learns beside the network, and its weights are kept with the optimiser's state."""
        named = dict(network.named_parameters())  # frozen ones too: a checkpoint names them by their places
        self._helpers = dict(helper.named_parameters("helper")) if helper else {}
        named |= self._helpers
        device = next(iter(named.values())).device
        self.kind, rate = kind, rate or BASE_RATES[kind]
        self._rates: list[tuple[Tensor, float]] = []

        def scheduled(base: float) -> Tensor:
            self._rates.append((torch.tensor(base, device=device), base))
            return self._rates[-1][0]

        self.parts: list[torch.optim.Optimizer] = []
        if kind == "sgd":
            self.parts.append(torch.optim.SGD(named.values(), scheduled(rate), momentum=0.9, fused=True))
            return
        backbone = [named.pop(name) for name in list(named) if name.startswith("backbone.")]
        if kind == "muon":
            # Hidden matrices only: the first and last layers, norms and biases do better with Adam.
            hidden = [
                name
                for name, p in named.items()
                if p.ndim > 1 and min(p.shape[:2] if p.ndim == 4 else p.shape[-2:]) > 4
            ]
            matrices = [named.pop(name) for name in hidden if "head." not in name]
            self.parts.append(
                Muon(matrices, scheduled(rate), WEIGHT_DECAY, torch.bfloat16 if bfloat16 else torch.float32)
            )
        share = ADAM_BESIDE_MUON if kind == "muon" else 1
        head = [named.pop(name) for name in list(named) if "head." in name]
        rates = (
            (list(named.values()), share * rate),
            (head, share * (head_rate or rate)),
            (backbone, BASE_RATES["muon"] * BACKBONE_RATE * rate / BASE_RATES[kind]),
        )
        groups = [{"params": weights, "lr": scheduled(base)} for weights, base in rates if weights]
        self.parts.append(
            torch.optim.AdamW(
                groups, betas=(0.9, 0.99), weight_decay=0.01, fused=True, capturable=device.type == "cuda"
            )
        )

    def set_factor(self, factor: float) -> None:
        for rate, base in self._rates:
            rate.fill_(base * factor)

    def step(self) -> None:
        for part in self.parts:
            part.step()
            part.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        return self._helpers | {
            f"{number}.{index}.{key}": tensor
            for number, part in enumerate(self.parts)
            for index, state in part.state_dict()["state"].items()
            for key, tensor in state.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        weights = [[p for group in part.param_groups for p in group["params"]] for part in self.parts]
        for name, tensor in tensors.items():
            if name in self._helpers:
                self._helpers[name].data.copy_(tensor)
                continue
            number, index, key = name.split(".")
            weight = weights[int(number)][int(index)]
            # Fused kernels need a state in its weight's memory layout.
            like = weight.shape == tensor.shape
            state = torch.empty_like(weight).copy_(tensor) if like else tensor.to(weight.device, copy=True)
            self.parts[int(number)].state[weight][key] = state
