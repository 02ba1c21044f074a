"""What a network is made of."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Architecture:
    """The defaults also fill in what an older model file does not say, so they must not change."""

    # "conv": an encoder and a decoder; "blocks": vec(block) and a linear V; "pooled": those of the authors' code
    embedding: str = "conv"
    widths: tuple[int, ...] = (32, 96, 160)  # the encoder's channels at strides 4, 8 and 16
    depths: tuple[int, ...] = (0, 0, 2)  # residual convolutions at each of those strides
    decoder: int = 64
    refine: bool = False  # a residual convolution before the head
    subpixels: int = 1  # logits along each side of the decoder's cells: 2 gives stride 4
    fine: int = 0  # the channels of a decoder that goes on to single pixels, in place of `subpixels`
    backbone: str = ""  # any timm model whose features join the encoder's at stride 16
    backbone_cells: float = 2  # along a block's side: fewer show the backbone a smaller picture
    hidden: int = 64  # units per direction
    residual: str = "mlp"  # F: "mlp", "conv" or "none"
    recurrent: bool = True
    sweeps: int = 4
    neighbours: int = 8
    merge: str = "mean"  # of the predecessors' states: "mean" or "sum"
    batch_norm: bool = False  # on U x, on W Σh and in a convolutional F
    output: str = "context"  # what the readout gets: "context" is ĥ, and "state" is h

    def __post_init__(self) -> None:
        # Model files come from strangers, so nothing here may ask for an endless network.
        valid = (
            self.embedding in ("conv", "blocks", "pooled")
            and len(self.widths) == len(self.depths) == 3
            and all(0 < width <= 4096 for width in (*self.widths, self.decoder, self.hidden))
            and all(0 <= depth <= 32 for depth in self.depths)
            and self.subpixels in (1, 2)
            and 0 <= self.fine <= 4096
            and 0 < self.backbone_cells <= 4
            and self.residual in ("mlp", "conv", "none")
            and self.sweeps in (1, 4)
            and self.neighbours in (4, 8)
            and self.merge in ("mean", "sum")
            and self.output in ("context", "state")
        )
        if not valid:
            raise ValueError("unknown architecture")

    @property
    def stride(self) -> int:
        """Working pixels along one cell of the logits."""
        return 8 // self.subpixels if self.embedding == "conv" and not self.fine else 1

    def widened(self, factor: float) -> "Architecture":
        if factor == 1:
            return self

        def widen(channels: int) -> int:
            return max(1, round(channels * factor / 16)) * 16  # whole vector registers

        return replace(
            self,
            widths=tuple(map(widen, self.widths)),
            decoder=widen(self.decoder),
            hidden=widen(self.hidden),
        )
