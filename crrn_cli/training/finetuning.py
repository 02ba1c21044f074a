"""Whether a backbone should learn, or be frozen and have its features cached."""

import time

import torch

from crrn_cli.data.dataset import Dataset
from crrn_cli.model.backbone import Backbone
from crrn_cli.training.settings import Settings
from crrn_cli.utils.devices import autocast, has_fast_bfloat16

# Cached features make steps several times cheaper, and fine-tuning overtakes them only with this much training.
FEWEST_EPOCHS, FEWEST_IMAGES = 24, 8000
FEWEST_SECONDS = 600  # below it, no CPU gets there and the trial is not worth its time
STEP_COST = 2.2  # of an image in a fine-tuning step, in passes through the backbone
TRIAL_BATCH = 4


def _pass_seconds(name: str, dataset: Dataset, device: torch.device) -> float:
    backbone, pixels = Backbone(name, dataset.sizing.grid).eval(), torch.rand(TRIAL_BATCH, 3, *dataset.sizing.size)
    with torch.no_grad(), autocast(device, has_fast_bfloat16(device)):
        backbone(pixels)  # the first pass sets kernels up
        began = time.perf_counter()
        backbone(pixels)
    return (time.perf_counter() - began) / TRIAL_BATCH


def pays_to_finetune(settings: Settings, dataset: Dataset, device: torch.device) -> bool:
    name = settings.backbone_name
    if not name or device.type == "cuda":
        return bool(name)
    if device.type != "cpu" or not settings.seconds or settings.seconds <= FEWEST_SECONDS:
        return False
    images = settings.seconds / (STEP_COST * _pass_seconds(name, dataset, device))
    return images >= max(FEWEST_IMAGES, FEWEST_EPOCHS * len(dataset.indices("train")))
