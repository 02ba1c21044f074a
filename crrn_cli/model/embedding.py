"""From pixels to x(v). An embedding returns its feature maps, finest first; the last feeds the scan."""

from torch import Tensor, nn
from torch.nn import functional

from crrn_cli.model.config import Architecture
from crrn_cli.model.layers import conv_norm, resize
from crrn_cli.sizing import BLOCK


class BlockEmbedding(nn.Module):
    """The paper's vec(block)."""

    def __init__(self) -> None:
        super().__init__()
        self.channels = 3 * BLOCK * BLOCK

    def forward(self, image: Tensor, grid: tuple[int, int], features: Tensor | None) -> list[Tensor]:
        return [functional.pixel_unshuffle(resize(image, (grid[0] * BLOCK, grid[1] * BLOCK)), BLOCK)]


class Stage(nn.Module):
    def __init__(self, entry: nn.Module, width: int, depth: int) -> None:
        super().__init__()
        self.entry = entry
        self.residuals = nn.ModuleList(conv_norm(width, width, 3) for _ in range(depth))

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

    def __init__(self, design: Architecture, backbone_channels: int) -> None:
        super().__init__()
        self.channels = design.widths[-1]
        entries = [conv_norm(3, design.widths[0], 4, 4)]
        entries += [conv_norm(a, b, 3, 2) for a, b in zip(design.widths, design.widths[1:], strict=False)]
        self.stages = nn.ModuleList(map(Stage, entries, design.widths, design.depths))
        if backbone_channels:
            self.adapter = conv_norm(backbone_channels, design.widths[2], 1)

    def forward(self, image: Tensor, grid: tuple[int, int], features: Tensor | None) -> list[Tensor]:
        maps = [image]
        for level, stage in enumerate(self.stages):
            maps.append(stage(maps[-1], self.adapter(features) if level == 2 and features is not None else None))
        return maps[1:]
