"""Boxes around people and things in photos that have no labels, by DETR (Carion et al., 2020)."""

import numpy as np
import torch

from crrn_cli.model.layers import resize
from crrn_cli.utils.devices import choose_device

MODEL, SIDE, BATCH = "facebook/detr-resnet-50", 288, 4
BOX = np.dtype([("name", "U16"), ("score", "f4"), ("centre", "f4", 2), ("extent", "f4", 2)])  # x and y, from 0 to 1


@torch.inference_mode()
def detect(photos: np.ndarray) -> np.ndarray:
    """(photos, 100) of `BOX`, most of them with a score near 0."""
    from transformers import DetrForObjectDetection

    device = choose_device("auto")
    model = DetrForObjectDetection.from_pretrained(MODEL, use_kernels=False)  # no code from the hub
    model = model.eval().to(device, memory_format=torch.channels_last)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=device)[..., None, None]
    rows = []
    for batch in torch.from_numpy(photos).split(BATCH):
        found = model((resize(batch.to(device).permute(0, 3, 1, 2) / 255, (SIDE, SIDE)) - mean) / std)
        scores, ids = found.logits.softmax(2)[..., :-1].max(2)
        for each in zip(ids.tolist(), scores.tolist(), found.pred_boxes.tolist(), strict=True):
            rows.append([(model.config.id2label[a], b, c[:2], c[2:]) for a, b, c in zip(*each, strict=True)])
    return np.array(rows, BOX)
