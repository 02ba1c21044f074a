"""From ĥ(v) to logits. Each readout has a `head`, whose output channels are grouped by class."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crrn_cli.model.config import Architecture
from crrn_cli.model.embedding import PATCH
from crrn_cli.model.layers import ConvNorm, branch, doubled, resize
from crrn_cli.sizing import BLOCK


class BlockReadout(nn.Module):
    """The paper's Σ V ĥ + c: logits for every pixel of each block, with the blocks put back in place."""

    def __init__(self, config: Architecture, classes: int, cells: int = BLOCK) -> None:
        super().__init__()
        self.cells, self.head = cells, nn.Conv2d(config.sweeps * config.hidden, classes * cells**2, 1)

    def forward(self, context: Tensor, maps: list[Tensor]) -> Tensor:
        # As a plain product: a convolution with this many outputs takes twice as long to train on a CPU.
        logits = functional.linear(context.permute(0, 2, 3, 1), self.head.weight.flatten(1), self.head.bias)
        return functional.pixel_shuffle(logits.permute(0, 3, 1, 2), self.cells)


class PooledReadout(BlockReadout):
    """The authors' code: the directions' mean logits for each cell, enlarged by a transposed convolution."""

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__(config, classes, BLOCK // PATCH)
        self.sweeps = config.sweeps
        self.upsampling_head = nn.ConvTranspose2d(classes, classes, 2 * PATCH, PATCH, PATCH // 2)
        bilinear = 1 - (torch.arange(2 * PATCH) + 0.5 - PATCH).abs() / PATCH
        self.upsampling_head.weight.data.copy_(torch.eye(classes)[..., None, None] * bilinear.outer(bilinear))

    def forward(self, context: Tensor, maps: list[Tensor]) -> Tensor:
        return self.upsampling_head(super().forward(context / self.sweeps, maps))


class FineDecoder(nn.Module):
    """Brings in the encoder's map at stride 4. That holds whole 4×4 patches, so no finer map is needed."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.narrow = ConvNorm(config.decoder, config.fine, 1)
        self.skip = ConvNorm(config.widths[0], config.fine, 3)
        self.residuals = nn.ModuleList(ConvNorm(config.fine, config.fine, 3) for _ in range(2))

    def forward(self, x: Tensor, patches: Tensor) -> Tensor:
        x = self.skip(patches).add_(doubled(self.narrow(x))).relu_()
        for residual in self.residuals:
            x = residual(x).add_(x).relu_()
        return x


class Decoder(nn.Module):
    """Adds the context to the encoder's map at stride 16, then brings in the map at stride 8."""

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__()
        _, middle, coarse = config.widths
        self.context = ConvNorm(config.sweeps * config.hidden, coarse, 1)
        self.mix = branch(coarse, 1)
        self.narrow = ConvNorm(coarse, config.decoder, 1)
        self.skip = ConvNorm(middle, config.decoder, 1)
        self.refine = branch(config.decoder, 3) if config.refine else None
        self.fine = FineDecoder(config) if config.fine else None
        self.subpixels = PATCH if config.fine else config.subpixels
        self.head = nn.Conv2d(config.fine or config.decoder, classes * self.subpixels**2, 1)

    def forward(self, context: Tensor, maps: list[Tensor]) -> Tensor:
        patches, middle, coarse = maps
        x = (resize(self.context(context), coarse.shape[2:]) + coarse).relu_()
        x = self.mix(x).add_(x).relu_()
        x = self.skip(middle).add_(doubled(self.narrow(x))).relu_()
        if self.refine:
            x = self.refine(x).add_(x).relu_()
        if self.fine:
            x = self.fine(x, patches)
        return functional.pixel_shuffle(self.head(x), self.subpixels) if self.subpixels > 1 else self.head(x)
