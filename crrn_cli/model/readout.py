"""From ĥ(v) to logits. Each readout ends in `head`, whose output channels are grouped by class."""

from torch import Tensor, nn
from torch.nn import functional

from crrn_cli.model.config import Architecture
from crrn_cli.model.layers import conv_norm, resize
from crrn_cli.sizing import BLOCK


class BlockReadout(nn.Module):
    """The paper's Σ V ĥ + c: logits for every pixel of each block, with the blocks put back in place."""

    def __init__(self, design: Architecture, classes: int) -> None:
        super().__init__()
        self.head = nn.Conv2d(design.sweeps * design.hidden, classes * BLOCK * BLOCK, 1)

    def forward(self, context: Tensor, maps: list[Tensor]) -> Tensor:
        return functional.pixel_shuffle(self.head(context), BLOCK)


class Decoder(nn.Module):
    """Adds the context to the encoder's map at stride 16, then brings in the finer maps."""

    def __init__(self, design: Architecture, classes: int) -> None:
        super().__init__()
        self.levels = [1] if design.output_stride == 8 else [1, 0]
        widths = [design.widths[2], *[design.decoder] * len(self.levels)]
        self.context = conv_norm(design.sweeps * design.hidden, widths[0], 1)
        self.mix = conv_norm(widths[0], widths[0], 1)
        self.narrow = nn.ModuleList(conv_norm(width, design.decoder, 1) for width in widths[:-1])
        self.skips = nn.ModuleList(conv_norm(design.widths[level], design.decoder, 1) for level in self.levels)
        self.head = nn.Conv2d(design.decoder, classes, 1)

    def forward(self, context: Tensor, maps: list[Tensor]) -> Tensor:
        x = (resize(self.context(context), maps[2].shape[2:]) + maps[2]).relu_()
        x = self.mix(x).add_(x).relu_()
        for level, narrow, skip in zip(self.levels, self.narrow, self.skips, strict=True):
            x = skip(maps[level]).add_(resize(narrow(x), maps[level].shape[2:])).relu_()
        return self.head(x)
