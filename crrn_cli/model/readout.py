"""From ĥ(v) to logits. Each readout ends in `head`, whose output channels are grouped by class."""

from torch import Tensor, nn
from torch.nn import functional

from crrn_cli.model.config import Architecture
from crrn_cli.model.layers import ConvNorm, resize
from crrn_cli.sizing import BLOCK


class BlockReadout(nn.Module):
    """The paper's Σ V ĥ + c: logits for every pixel of each block, with the blocks put back in place."""

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__()
        self.head = nn.Conv2d(config.sweeps * config.hidden, classes * BLOCK * BLOCK, 1)

    def forward(self, context: Tensor, maps: list[Tensor]) -> Tensor:
        # As a plain product: a convolution with this many outputs takes twice as long to train on a CPU.
        logits = functional.linear(context.permute(0, 2, 3, 1), self.head.weight.flatten(1), self.head.bias)
        return functional.pixel_shuffle(logits.permute(0, 3, 1, 2), BLOCK)


class Decoder(nn.Module):
    """Adds the context to the encoder's map at stride 16, then brings in the map at stride 8."""

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__()
        _, fine, coarse = config.widths
        self.context = ConvNorm(config.sweeps * config.hidden, coarse, 1)
        self.mix = ConvNorm(coarse, coarse, 1)
        self.narrow = ConvNorm(coarse, config.decoder, 1)
        self.skip = ConvNorm(fine, config.decoder, 1)
        self.refine = ConvNorm(config.decoder, config.decoder, 3) if config.refine else None
        self.head = nn.Conv2d(config.decoder, classes * config.subpixels**2, 1)
        self.subpixels = config.subpixels

    def forward(self, context: Tensor, maps: list[Tensor]) -> Tensor:
        _, fine, coarse = maps
        x = (resize(self.context(context), coarse.shape[2:]) + coarse).relu_()
        x = self.mix(x).add_(x).relu_()
        x = self.skip(fine).add_(resize(self.narrow(x), fine.shape[2:])).relu_()
        if self.refine:
            x = self.refine(x).add_(x).relu_()
        return functional.pixel_shuffle(self.head(x), self.subpixels) if self.subpixels > 1 else self.head(x)
