"""Batches of random crops.

The host draws a few numbers for each crop: which rows and columns of the image it takes, and how its
colours change. The device then makes the whole batch with one gather, and never answers back.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from crrn_cli.classes import VOID
from crrn_cli.data.patches import PATCH
from crrn_cli.sizing import Sizing, whole_blocks
from crrn_cli.training.cache import Layout, PatchCache
from crrn_cli.training.plan import Augmentation

Crops = dict[str, Tensor]  # the parameters of a batch's crops

SMALLEST_CROP = 64  # a single block would have nothing to scan
PIXEL_RUN = 4  # pixels that are tinted together: a product with only three columns is three times slower
ANCHORS = 32  # kept for each rare class in an image


class Batch(NamedTuple):
    pixels: Tensor  # (batch, 3, H, W), about 0 to 255
    labels: Tensor  # uint8 (batch, H, W)
    features: Tensor | None  # (batch, channels, H / 16, W / 16)
    soft_targets: Tensor | None  # probabilities (batch, classes, H / 8, W / 8)


class Sampler:
    """A step's batch depends only on the seed, the step, the rank and the resolution."""

    def __init__(
        self,
        cache: PatchCache,
        sizing: Sizing,
        augmentation: Augmentation,
        batch: int,
        seed: int,
        rank: int = 0,
        processes: int = 1,
    ) -> None:
        self.cache, self.sizing, self.augmentation = cache, sizing, augmentation
        self.batch, self.seed, self.rank, self.processes = batch, seed, rank, processes
        self._view = np.clip(sizing.size, SMALLEST_CROP, augmentation.crop)
        self._views = sizing.views(cache.sizes)
        present = cache.class_pixels > 0
        boost = np.sqrt(augmentation.rare_share / present.mean(0).clip(1e-9)).clip(1, 5)
        self.repeats = (present * boost).max(1).clip(1)
        self._epoch = lru_cache(4)(self._shuffle)
        self._anchors = lru_cache(None)(self._find_anchors)
        self._reader = ThreadPoolExecutor(1)
        self._ahead: dict[tuple[int, float], Future[tuple[dict[str, Tensor], Crops]]] = {}

    def _shuffle(self, epoch: int) -> np.ndarray:
        """Evenly spaced picks along a shuffled line, so with equal repeats each image comes once."""
        random = np.random.default_rng([self.seed, 0, epoch])
        order = random.permutation(len(self.cache))
        weights = self.repeats * (self.cache.sizes.prod(1) if self.sizing.mode == "tiles" else 1)
        ends = weights[order].cumsum()
        picks = np.searchsorted(ends, (np.arange(len(order)) + random.random()) * ends[-1] / len(order))
        return random.permutation(order[picks.clip(max=len(order) - 1)])

    def _find_anchors(self, image: int) -> np.ndarray:
        """(n, 2): pixels of the image's rare classes, as many for each."""
        totals = self.cache.class_pixels.sum(0)
        rare = np.flatnonzero((self.cache.class_pixels[image] > 0) & (totals < totals.mean() / 2))
        labels, random = self.cache.labels(image), np.random.default_rng([self.seed, 3, image])
        found = [pixels for id_ in rare if len(pixels := np.flatnonzero(labels == id_))]
        picks = np.array([random.choice(pixels, ANCHORS) for pixels in found], np.int64).ravel()
        return np.stack(np.divmod(picks, labels.shape[1]), 1)

    def resolution(self, progress: float) -> float:
        return [value for start, value in self.augmentation.resolutions if progress >= start][-1]

    def next(self, step: int, progress: float) -> tuple[dict[str, Tensor], Crops]:
        """Like `draw`. While a streamed batch is in use, a thread reads the one after it."""
        resolution = self.resolution(progress)
        if self.cache.is_resident:
            return self.draw(step, resolution)
        ready = self._ahead.pop((step, resolution), None) or self._reader.submit(self.draw, step, resolution)
        self._ahead = {(step + 1, resolution): self._reader.submit(self.draw, step + 1, resolution)}
        return ready.result()

    def draw(self, step: int, resolution: float) -> tuple[dict[str, Tensor], Crops]:
        """The tensors to read from, and the host's part of the batch."""
        config, count = self.augmentation, self.batch
        random = np.random.default_rng([self.seed, 1, step, self.rank])
        positions = (step * self.processes + self.rank) * count + np.arange(count)
        images = np.array([self._epoch(at // len(self.cache))[at % len(self.cache)] for at in positions])
        sizes = self.cache.sizes[images]
        crop = [whole_blocks(max(side * resolution, SMALLEST_CROP)) for side in self._view]
        epoch = step * self.processes * count / self._views
        strength = np.interp(epoch, (0, config.full_strength_epoch), (config.first_strength, 1))
        extents = np.exp(random.uniform(-1, 1, (count, 1)) * config.zoom * strength) * crop
        extents *= np.sqrt(self._view.prod() / np.prod(crop))
        if self.sizing.mode == "stretch":
            extents *= sizes / self.sizing.size
        # Each crop's rows run down its image, or across it if the crop is transposed.
        turns = np.random.default_rng([self.seed, 2, step, self.rank])
        transposed, upended = config.turns & (turns.random((2, count, 1)) < 0.5)
        extents = np.where(transposed, extents[:, ::-1], extents)
        places = _placed(random, (count, 2))
        for number in np.flatnonzero(turns.random(count) < config.foreground):
            if len(anchors := self._anchors(images[number])):
                start = turns.choice(anchors) - turns.uniform(0.2, 0.8, 2) * extents[number]
                places[number] = (start / np.maximum(sizes[number] - extents[number], 1)).clip(0, 1)
        starts = places * (sizes - extents)
        flipped = upended, config.flip & (random.random((count, 1)) < 0.5)
        tensors, layout = self.cache.fetch(images, starts, starts + extents)

        crops = {}
        for name, cells in self.cache.cells.items():
            for axis, key in enumerate(("rows", "columns")):
                image_axis = axis ^ transposed
                start, extent, size = (np.take_along_axis(each, image_axis, 1) for each in (starts, extents, sizes))
                length = crop[axis] * cells // PATCH
                along = (np.arange(length) + 0.5) / length
                at = (start + np.where(flipped[axis], 1 - along, along) * extent) * cells / PATCH  # (count, length)
                last = size * cells // PATCH - 1
                if name == "pixels":
                    crops[f"outside {key}"] = ((at < 0) | (at >= last + 1)).astype(np.uint8) * np.uint8(VOID)
                    taps = np.floor(at)
                else:
                    below = np.floor(at - 0.5)
                    crops[f"{name} {key} weight"] = (at - 0.5 - below).astype(np.float32)
                    taps = np.stack([below, below + 1])
                crops[f"{name} {key}"] = _offsets(taps.clip(0, last).astype(np.int64), image_axis, cells, layout)
        crops |= _colours(random, count, config.colour * strength)
        if config.cutmix and epoch >= config.cutmix_epoch:
            crops |= _boxes(random, count, crop, config.cutmix)
        return tensors, {name: torch.from_numpy(values) for name, values in crops.items()}


def _colours(random: np.random.Generator, count: int, amount: float) -> dict[str, np.ndarray]:
    contrast, saturation, brightness = random.uniform(-amount, amount, (3, count, 1, 1))
    tint = random.uniform(-amount, amount, (count, 1, 3)) / 4
    grey = np.array([[1], [1], [1], [0]]) / 3
    matrix = (grey + (np.eye(4, 3) - grey) * np.exp(saturation)) * np.exp(contrast + tint)
    bias = 128 * (1 - np.exp(contrast)) + 100 * brightness
    matrix, bias = np.kron(np.eye(PIXEL_RUN), matrix), np.tile(bias, 3 * PIXEL_RUN)
    return {"colours": matrix.astype(np.float32), "bias": bias.astype(np.float32)}


def _boxes(random: np.random.Generator, count: int, crop: list[int], share: float) -> dict[str, np.ndarray]:
    """CutMix (Yun et al., 2019), in whole patches of the dataset so that every layer is cut at the same place."""
    boxes, chosen = {}, random.random((count, 1)) < share
    for key, side in zip(("rows", "columns"), crop, strict=True):
        along = (np.arange(side // PATCH) + 0.5) * PATCH / side
        extent = random.uniform(0.4, 1, (count, 1))
        start = _placed(random, (count, 1)) * (1 - extent)
        boxes[f"box {key}"] = chosen & (start <= along) & (along < start + extent)
    return boxes


def _placed(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """From 0 to 1. Pushed a little past the edges and back, so that borders are seen as often as the middle."""
    return random.uniform(-0.25, 1.25, shape).clip(0, 1)


def _offsets(taps: np.ndarray, image_axis: np.ndarray, cells: int, layout: Layout) -> np.ndarray:
    """A cell's place in a tensor of patches is its row's offset plus its column's."""
    patch, within = np.divmod(taps, cells)
    down = (layout.first_patches[:, None] + patch * layout.columns[:, None]) * cells**2 + within * cells
    return np.where(image_axis, patch * cells**2 + within, down)


def _cutmix(values: Tensor, crops: Crops) -> Tensor:
    """Fill each crop's box from the crop before it. `values` is (batch, H, W, ...), at any stride."""
    if "box rows" not in crops:
        return values
    box = crops["box rows"][:, :, None, None, None] & crops["box columns"][:, None, None, :, None]
    patches = values.view(len(box), box.shape[1], values.shape[1] // box.shape[1], box.shape[3], -1)
    return torch.where(box, patches.roll(1, 0), patches).view(values.shape)


def _interpolate(patches: Tensor, crops: Crops, name: str) -> Tensor:
    rows, columns = crops[f"{name} rows"], crops[f"{name} columns"]  # (2, batch, length)
    index = rows[:, None, :, :, None] + columns[None, :, :, None, :]  # (2, 2, batch, H, W)
    corners = patches.flatten(0, 2).index_select(0, index.flatten()).unflatten(0, index.shape)
    across = torch.lerp(corners[0], corners[1], crops[f"{name} rows weight"][:, :, None, None].to(patches.dtype))
    values = torch.lerp(across[0], across[1], crops[f"{name} columns weight"][:, None, :, None].to(patches.dtype))
    return _cutmix(values, crops).float().permute(0, 3, 1, 2)


def assemble(tensors: dict[str, Tensor], crops: Crops, dtype: torch.dtype = torch.float32) -> Batch:
    """The device's part of the batch."""
    index = crops["pixels rows"][:, :, None] + crops["pixels columns"][:, None, :]  # (batch, H, W)
    # Red, green, blue and label move together as one int32.
    packed = tensors["pixels"].view(torch.int32).flatten().index_select(0, index.flatten())
    packed = _cutmix(packed.view(index.shape), crops).view(torch.uint8).view(*index.shape, 4)
    labels = packed[..., 3] | _cutmix(crops["outside rows"][:, :, None] | crops["outside columns"][:, None, :], crops)
    # A matrix tints the pixels and drops the label, faster than slicing alone would.
    runs = packed.view(len(packed), -1, 4 * PIXEL_RUN).to(dtype)
    rgb = torch.baddbmm(crops["bias"].to(dtype), runs, crops["colours"].to(dtype))
    extras = (
        _interpolate(tensors[name], crops, name) if name in tensors else None for name in ("features", "soft_targets")
    )
    return Batch(rgb.view(*index.shape, 3).permute(0, 3, 1, 2), labels, *extras)
