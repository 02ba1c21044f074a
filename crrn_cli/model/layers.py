"""Small parts that the embedding and the readout share."""

import copy

from torch import Tensor, nn
from torch.nn import functional

from crrn_cli.model.winograd import Conv2d

BRANCH_GAIN = 0.3


class ConvNorm(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(Conv2d(inputs, outputs, kernel, stride), nn.BatchNorm2d(outputs))

    def folded(self) -> nn.Module:
        return nn.Sequential(nn.utils.fuse_conv_bn_eval(*self))


def branch(width: int, kernel: int) -> ConvNorm:
    """What is added to its own input. It starts faint, so that fine detail gets through from the first step."""
    layer = ConvNorm(width, width, kernel)
    nn.init.constant_(layer.get_parameter("1.weight"), BRANCH_GAIN)
    return layer


def with_norms_folded(network: nn.Module) -> nn.Module:
    """A copy for inference, with one kernel in place of each convolution and its norm."""
    network = copy.deepcopy(network).eval()
    for name, module in list(network.named_modules()):
        if fold := getattr(module, "folded", None):
            network.set_submodule(name, fold().eval())
    return network


def doubled(maps: Tensor) -> Tensor:
    """Unlike `resize`, an exported graph need not work out the size."""
    return functional.interpolate(maps, scale_factor=2, mode="bilinear", align_corners=False)


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear, so halving is the mean of 2×2 cells."""
    return functional.interpolate(maps, size=size, mode="bilinear", align_corners=False)
