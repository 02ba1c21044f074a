"""From pixels to x(v). An embedding returns its feature maps, finest first; the last feeds the scan."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from crrn_cli.model.config import Architecture
from crrn_cli.model.layers import ConvNorm, branch, resize
from crrn_cli.sizing import BLOCK

PATCH = 4
PIXEL_MEAN, PIXEL_STD = 116.0, 64.0


def _standardised(image: Tensor, grid: tuple[int, int]) -> Tensor:
    return (resize(image, (grid[0] * BLOCK, grid[1] * BLOCK)) - PIXEL_MEAN) / PIXEL_STD


class BlockEmbedding(nn.Module):
    """The paper's vec(block)."""

    def __init__(self) -> None:
        super().__init__()
        self.channels = 3 * BLOCK * BLOCK

    def forward(self, image: Tensor, grid: tuple[int, int], features: Tensor | None) -> list[Tensor]:
        return [functional.pixel_unshuffle(_standardised(image, grid), BLOCK)]


class PooledEmbedding(nn.Module):
    """The authors' code: two stages of convolution and pooling, and then vec(block) of their features."""

    def __init__(self) -> None:
        super().__init__()
        self.channels = 64 * (BLOCK // PATCH) ** 2
        self.stages = nn.Sequential(
            nn.ZeroPad2d((3, 4, 3, 4)),
            nn.Conv2d(3, 32, 8, bias=False),
            nn.BatchNorm2d(32),
            nn.MaxPool2d(2),
            nn.ReLU(),
            ConvNorm(32, 64, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
        )

    def forward(self, image: Tensor, grid: tuple[int, int], features: Tensor | None) -> list[Tensor]:
        return [functional.pixel_unshuffle(self.stages(_standardised(image, grid)), BLOCK // PATCH)]


def whitening_basis() -> np.ndarray:
    """(48, 3 * 4 * 4): cosine patterns over colour, rows and columns, the weaker ones amplified."""
    across_colours, across_pixels = (np.cos(np.pi / n * np.outer(np.arange(n), np.arange(n) + 0.5)) for n in (3, PATCH))
    basis = np.kron(across_colours, np.kron(across_pixels, across_pixels))
    colour, down, right = np.indices((3, PATCH, PATCH)).reshape(3, -1, 1)
    # Photos' amplitudes fall with frequency and are lower in colour. The cap keeps JPEG noise quiet.
    gain = ((0.2 + 0.8 * np.hypot(down, right)) * np.where(colour, 3, 1)).clip(max=4)
    return (gain * basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)


class Stem(nn.Module):
    """A convolution over 4×4 patches, learned in a whitened basis so that texture is learned as soon as tone."""

    basis: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        # Pixels need no pass of their own: the basis scales them, and the norm removes their mean.
        self.register_buffer("basis", torch.from_numpy(whitening_basis() / PIXEL_STD), persistent=False)
        self.weight = nn.Parameter(torch.randn(width, len(self.basis)) * 0.6 / len(self.basis) ** 0.5)
        self.norm = nn.BatchNorm2d(width)

    def _kernel(self) -> Tensor:
        return (self.weight @ self.basis).reshape(-1, 3, PATCH, PATCH)

    def forward(self, image: Tensor) -> Tensor:
        return self.norm(functional.conv2d(image, self._kernel(), stride=PATCH))

    def folded(self) -> nn.Module:
        plain = nn.Conv2d(3, len(self.weight), PATCH, PATCH, bias=False, device="meta").eval()
        plain.weight = nn.Parameter(self._kernel().detach())
        return nn.Sequential(nn.utils.fuse_conv_bn_eval(plain, self.norm))


class Stage(nn.Module):
    def __init__(self, entry: nn.Module, width: int, depth: int) -> None:
        super().__init__()
        self.entry = entry
        self.residuals = nn.ModuleList(branch(width, 3) for _ in range(depth))

    def forward(self, x: Tensor, extra: Tensor | None) -> Tensor:
        x = self.entry(x)
        if extra is not None:
            x = x + resize(extra, x.shape[2:])
        x = x.relu_()
        for residual in self.residuals:
            x = residual(x).add_(x).relu_()
        return x


class ConvEmbedding(nn.Module):
    """A small encoder. It starts on 4×4 patches, as work at finer strides is bound by memory."""

    def __init__(self, config: Architecture, backbone_channels: int) -> None:
        super().__init__()
        self.channels = config.widths[-1]
        entries: list[nn.Module] = [Stem(config.widths[0])]
        entries += [ConvNorm(a, b, 3, 2) for a, b in zip(config.widths, config.widths[1:], strict=False)]
        self.stages = nn.ModuleList(map(Stage, entries, config.widths, config.depths))
        if backbone_channels:
            self.adapter = ConvNorm(backbone_channels, config.widths[2], 1)

    def forward(self, image: Tensor, grid: tuple[int, int], features: Tensor | None) -> list[Tensor]:
        maps = [image]
        for level, stage in enumerate(self.stages):
            maps.append(stage(maps[-1], self.adapter(features) if level == 2 and features is not None else None))
        return maps[1:]
