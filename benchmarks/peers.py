"""The peers' networks, with the interface that crrn's training step expects."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.measure import WORK
from crrn_cli.model.layers import ConvNorm

PEERS = {"yolo": "YOLO26n-sem", "fpn": "smp FPN, ResNet-18", "unet": "smp U-Net, ResNet-18"}
SUITE_PEERS = {
    "pretrained-unet": "smp U-Net, pretrained ResNet-18",
    "small-unet": "Small U-Net",
    "yolo": PEERS["yolo"],
    "nnunet": "nnU-Net's network",
}


class Yolo(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        from ultralytics import settings
        from ultralytics.nn.tasks import SemanticSegmentationModel

        settings.update(sync=False)
        body = SemanticSegmentationModel("yolo26n-sem.yaml", nc=classes, verbose=False)
        body.model[-1].aux_head = None
        self.head = body.model[-1].classifier[-1]  # the optimiser finds the last layer by its first name
        self.body = body

    def forward(self, pixels: Tensor, *_: object) -> Tensor:
        return self.body(pixels / 255)

    def fuse(self) -> None:
        self.body.fuse(verbose=False)

    def save(self, path: Path, names: list[str]) -> None:
        """As a checkpoint that the `yolo` program reads."""
        self.body.names = dict(enumerate(names))
        torch.save({"model": self.body, "train_args": {"task": "semantic", "imgsz": 256}}, path)


class Smp(nn.Module):
    def __init__(self, kind: str, classes: int, stride: int) -> None:
        super().__init__()
        import segmentation_models_pytorch as smp

        self.body = {
            "fpn": lambda: smp.FPN("resnet18", encoder_weights=None, classes=classes, upsampling=1),
            "unet": lambda: smp.Unet("resnet18", encoder_weights=None, classes=classes),
            "pretrained-unet": lambda: smp.Unet("tu-resnet18", encoder_weights=True, classes=classes),
        }[kind]()
        # None pays for a loss at full size unless the labels need it.
        self.pool = 1 if kind == "fpn" else min(stride, 4)

    def forward(self, pixels: Tensor, *_: object) -> Tensor:
        logits = self.body((pixels - 116) / 64)
        return nn.functional.avg_pool2d(logits, self.pool) if self.training else logits


class SmallUnet(nn.Module):
    WIDTHS = (16, 32, 64, 128, 256)

    def __init__(self, classes: int, stride: int) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(ConvNorm(inputs, outputs, 3), nn.ReLU(), ConvNorm(outputs, outputs, 3), nn.ReLU())

        self.down = nn.ModuleList(block(a, b) for a, b in pairwise((3, *self.WIDTHS)))
        self.up = nn.ModuleList(block(a + b, b) for a, b in pairwise(reversed(self.WIDTHS)))
        self.head, self.pool = nn.Conv2d(self.WIDTHS[0], classes, 1), min(stride, 4)

    def forward(self, pixels: Tensor, *_: object) -> Tensor:
        skips = [self.down[0]((pixels - 116) / 64)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for block in self.up:
            x = block(torch.cat([nn.functional.interpolate(x, scale_factor=2), skips.pop()], 1))
        return self.head(nn.functional.avg_pool2d(x, self.pool) if self.training else x)


class NnUnet(nn.Module):
    """The 2D network as nnU-Net's planner builds it for a patch of 128 pixels. It needs a GPU."""

    WIDTHS = (32, 64, 128, 256, 512, 512)

    def __init__(self, classes: int, stride: int) -> None:
        super().__init__()
        from dynamic_network_architectures.architectures.unet import PlainConvUNet

        self.head, self.pool = nn.Conv2d(self.WIDTHS[0], classes, 1), min(stride, 4)
        stages = len(self.WIDTHS)
        self.body = PlainConvUNet(
            3, stages, self.WIDTHS, nn.Conv2d, 3, [1] + [2] * (stages - 1), 2, classes, 2,
            conv_bias=True, norm_op=nn.InstanceNorm2d, norm_op_kwargs={"affine": True},
            nonlin=nn.LeakyReLU, nonlin_kwargs={"inplace": True},
        )  # fmt: skip
        self.body.apply(self.body.initialize)
        self.body.decoder.seg_layers = nn.ModuleList([nn.Identity()])  # crrn's loss has no deep supervision

    def forward(self, pixels: Tensor, *_: object) -> Tensor:
        x = self.body((pixels - 116) / 64)
        return self.head(nn.functional.avg_pool2d(x, self.pool) if self.training else x)


def build_peer(name: str, classes: int, stride: int = 4) -> nn.Module:
    """`stride` is that of the logits which crrn's plan finds fine enough."""
    if name == "yolo":
        return Yolo(classes)
    unet = {"small-unet": SmallUnet, "nnunet": NnUnet}.get(name)
    return unet(classes, stride) if unet else Smp(name, classes, stride)


def yolo_checkpoint(dataset: str) -> Path:
    return WORK / f"yolo-{dataset}.pt"
