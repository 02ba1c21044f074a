"""Small parts that the embedding and the readout share."""

from torch import Tensor, nn
from torch.nn import functional


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear, so halving is the mean of 2×2 cells."""
    return functional.interpolate(maps, size=size, mode="bilinear", align_corners=False)
