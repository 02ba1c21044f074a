"""A pretrained timm model as a source of features."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from crrn_cli.errors import CrrnError, reading
from crrn_cli.model.layers import resize

PATCH_TAPS = (-3, -1)  # a transformer's middle layers locate things better than its last one alone


def _create(name: str, grid: tuple[int, int], **options: Any) -> tuple[Any, tuple[int, int]]:
    """The feature extractor, and the input size at which it gives that grid of cells."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import timm
    except ImportError:
        raise CrrnError(
            f"The backbone {name} needs the pretrained extra. In crrn's folder, run: pip install '.[pretrained]'"
        ) from None
    # With a prefix such as "hf-hub:", a name in a model file would make timm fetch other files.
    if ":" in name or "/" in name or not timm.is_model(name):
        raise CrrnError(f"{name}: not a timm model. Use a name from timm.list_models(), such as resnet18.")
    with torch.device("meta"):
        probe = timm.create_model(name)
    patches = getattr(probe, "patch_embed", None)
    is_flat = len({entry["reduction"] for entry in getattr(probe, "feature_info", [])}) == 1
    cell = patches.patch_size[0] if is_flat and patches is not None else 16
    size = (cell * grid[0], cell * grid[1])
    if probe.pretrained_cfg.get("fixed_input_size"):
        options["img_size"] = size
    taps = PATCH_TAPS if is_flat else (-2, -1)
    return timm.create_model(name, features_only=True, out_indices=taps, **options), size


class Backbone(nn.Module):
    """It always sees one input size, so position embeddings are resampled once and export as they are."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, grid: tuple[int, int]) -> None:
        super().__init__()
        self.name, self.grid = name, grid
        with reading(name, "a backbone", "Choose another timm model."):
            self.model, self.size = _create(name, grid)
        self.channels = sum(self.model.feature_info.channels())
        for key in ("mean", "std"):
            self.register_buffer(key, 255 * torch.tensor(self.model.pretrained_cfg[key]).view(1, 3, 1, 1))

    def load_pretrained(self, file: Path | None) -> None:
        """Take the weights from a safetensors file, or else from the model hub."""
        if file and file.suffix != ".safetensors":
            raise CrrnError(f"{file}: backbone weights must be a .safetensors file, as other kinds can run code.")
        source = {"pretrained_cfg_overlay": {"file": str(file), "custom_load": False}} if file else {}
        with reading(file or self.name, "pretrained weights", "When offline, pass its weights as --backbone-file."):
            self.model.load_state_dict(_create(self.name, self.grid, pretrained=True, **source)[0].state_dict())

    def resize_input(self, size: tuple[int, int]) -> None:
        """Resample the position embeddings, if it has any."""
        inner = getattr(self.model, "model", None)
        if size != self.size and self.model.pretrained_cfg.get("fixed_input_size") and hasattr(inner, "set_input_size"):
            inner.set_input_size(img_size=size)  # type: ignore[union-attr]

    def set_trainable(self, finetune: bool) -> None:
        """At most the last third learns: that takes half the time, and scores no lower than all of it."""
        weights = list(self.parameters())
        for number, weight in enumerate(weights):
            weight.requires_grad_(finetune and 3 * number >= 2 * len(weights))

    def train(self, mode: bool = True) -> "Backbone":
        return super().train(False)  # small batches would spoil the pretrained batch statistics

    def forward(self, pixels: Tensor) -> Tensor:
        maps = self.model((resize(pixels, self.size) - self.mean) / self.std)
        if getattr(self.model, "output_fmt", "NCHW") == "NHWC":
            maps = [each.permute(0, 3, 1, 2) for each in maps]
        # Each cell at unit length: layers differ in scale by orders of magnitude, which float16 cannot cache.
        maps = [resize(each.float(), self.grid) for each in maps]
        return torch.cat([each * (each.square().mean(1, keepdim=True) + 1e-6).rsqrt() for each in maps], 1)
