"""The CRRN: embedding, scan, readout."""

import math

from torch import Tensor, nn

from crrn_cli.model.config import Architecture
from crrn_cli.model.embedding import BlockEmbedding, ConvEmbedding, PooledEmbedding
from crrn_cli.model.layers import resize
from crrn_cli.model.readout import BlockReadout, Decoder, PooledReadout
from crrn_cli.model.scan import Scan

READOUTS = {"conv": Decoder, "blocks": BlockReadout, "pooled": PooledReadout}


class Network(nn.Module):
    embedding: ConvEmbedding | BlockEmbedding | PooledEmbedding

    def __init__(self, config: Architecture, classes: int, grid: tuple[int, int]) -> None:
        super().__init__()
        self.config, self.grid = config, grid
        self.backbone = None
        if config.backbone:
            from crrn_cli.model.backbone import Backbone

            self.backbone = Backbone(
                config.backbone,
                (math.ceil(config.backbone_cells * grid[0]), math.ceil(config.backbone_cells * grid[1])),
            )
        if config.embedding == "conv":
            self.embedding = ConvEmbedding(config, self.backbone.channels if self.backbone else 0)
        else:
            self.embedding = BlockEmbedding() if config.embedding == "blocks" else PooledEmbedding()
        self.scan = Scan(self.embedding.channels, config)
        self.readout = READOUTS[config.embedding](config, classes)

    def forward(self, pixels: Tensor, grid: tuple[int, int] | None = None, features: Tensor | None = None) -> Tensor:
        """RGB from 0 to 255, (batch, 3, H, W), to logits (batch, classes, H / 8, W / 8).

        With `subpixels` or `fine` the logits are finer, and the paper's readout gives them for every pixel of the grid.

        The scan runs on the model's own grid whatever the image's size, so one exported graph serves
        all sizes. Training passes the `grid` of its crops, and a frozen backbone's cached `features`.
        """
        grid = grid or self.grid
        if self.backbone and features is None:
            features = self.backbone(pixels)
        maps = self.embedding(pixels, grid, features)
        return self.readout(self.scan(resize(maps[-1], grid), grid), maps)


class FromBytes(nn.Module):
    """Takes pixels as image libraries give them: uint8 (batch, H, W, 3)."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        return self.network(image.permute(0, 3, 1, 2).float())
