"""The peers' networks, with the interface that crrn's training step expects."""

from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.measure import WORK

PEERS = {"yolo": "YOLO26n-sem", "fpn": "smp FPN, ResNet-18", "unet": "smp U-Net, ResNet-18"}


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
    def __init__(self, kind: str, classes: int) -> None:
        super().__init__()
        import segmentation_models_pytorch as smp

        # The loss reads logits at stride 4 at most, so neither pays for a loss at full size.
        self.body = (
            smp.FPN("resnet18", encoder_weights=None, classes=classes, upsampling=1)
            if kind == "fpn"
            else smp.Unet("resnet18", encoder_weights=None, classes=classes)
        )
        self.pool = 1 if kind == "fpn" else 4

    def forward(self, pixels: Tensor, *_: object) -> Tensor:
        logits = self.body((pixels - 116) / 64)
        return nn.functional.avg_pool2d(logits, self.pool) if self.training else logits


def build_peer(name: str, classes: int) -> nn.Module:
    return Yolo(classes) if name == "yolo" else Smp(name, classes)


def yolo_checkpoint(dataset: str) -> Path:
    return WORK / f"yolo-{dataset}.pt"
