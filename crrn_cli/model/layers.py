"""Small parts that the embedding and the readout share."""

from torch import Tensor, nn
from torch.nn import functional


class ConvNorm(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        super().__init__(conv, nn.BatchNorm2d(outputs))

    def fold(self) -> None:
        """For inference: one kernel in place of two."""
        self[0], self[1] = nn.utils.fuse_conv_bn_eval(*self), nn.Identity()


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear, so halving is the mean of 2×2 cells."""
    return functional.interpolate(maps, size=size, mode="bilinear", align_corners=False)
