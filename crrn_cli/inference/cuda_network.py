"""A network made fast for labeling on a recent NVIDIA GPU."""

import copy
from contextlib import suppress

import torch
from torch import Tensor, nn

from crrn_cli.model.network import Network
from crrn_cli.utils.devices import autocast


class AsTrained(nn.Module):
    """Runs a part whose values might overflow float16 in the mixed precision of training."""

    def __init__(self, part: nn.Module) -> None:
        super().__init__()
        self.part = part

    def forward(self, x: Tensor, *arguments: object) -> Tensor:
        with autocast(x.device, True):
            return self.part(x.float(), *arguments).to(x.dtype)


def _fused_scan(network: Network) -> nn.Module | None:
    # Triton is missing on Windows, and it needs a C compiler. Only a trial tells whether it works.
    with suppress(Exception):
        from crrn_cli.model.fused_scan import FusedScan

        if FusedScan.fits(network.scan, network.grid):
            fused = FusedScan(copy.deepcopy(network.scan)).half()
            fused(fused.U.new_zeros(1, network.embedding.channels, *network.grid), network.grid)
            return fused
    return None


@torch.no_grad()
def in_float16(network: nn.Module) -> nn.Module:
    """Changes the network. float16 has as many digits as the TF32 in which cuDNN runs float32 convolutions."""
    if not isinstance(network, Network):
        return network.half()
    network.embedding.half()
    network.readout.half()
    network.set_submodule("scan", _fused_scan(network) or AsTrained(network.scan))
    if network.backbone:
        network.set_submodule("backbone", AsTrained(network.backbone))
    return network
