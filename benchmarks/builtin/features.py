"""DINOv2's features for each patch of the photos."""

import numpy as np
import torch

from crrn_cli.model.backbone import Backbone
from crrn_cli.utils.devices import autocast, choose_device, has_fast_bfloat16

CELLS, BATCH, COMPONENTS = 16, 4, 320


@torch.inference_mode()
def patch_features(photos: np.ndarray, name: str) -> np.ndarray:
    """float16 (photos, CELLS, CELLS, channels): a middle layer's, then the last one's."""
    device, backbone = choose_device("auto"), Backbone(name, (CELLS, CELLS))
    backbone.load_pretrained(None)
    backbone.to(device).eval()
    with autocast(device, has_fast_bfloat16(device)):
        batches = (batch.to(device).permute(0, 3, 1, 2).float() for batch in torch.from_numpy(photos).split(BATCH))
        return np.concatenate([backbone(batch).permute(0, 2, 3, 1).half().cpu().numpy() for batch in batches])


def principal_components(features: np.ndarray) -> np.ndarray:
    """float16 (..., COMPONENTS), strongest first, and half whitened so that the weaker ones count too."""
    flat = features.reshape(-1, features.shape[-1])
    sample = flat[::31].astype(np.float32)
    variances, directions = (each[..., ::-1][..., :COMPONENTS] for each in np.linalg.eigh(np.cov(sample.T)))
    mean, basis = sample.mean(0), (directions / variances**0.25).astype(np.float32)
    parts = [(torch.from_numpy(part).float().numpy() - mean) @ basis for part in np.array_split(flat, 200)]
    return np.concatenate([torch.from_numpy(part).half() for part in parts]).reshape(*features.shape[:-1], -1)
