"""The training images, kept on the device if they fit and streamed from the dataset if not."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from crrn_cli.data.dataset import Dataset
from crrn_cli.data.patches import PATCH

HOST_BYTES = 1_200_000_000  # keeps `fast` under 3 GB in all

# Reads a run of the dataset's blocks as (n, cells, cells, channels): pixels, features or a teacher's answers.
Layer = Callable[[int, int], np.ndarray]


@dataclass(frozen=True)
class Layout:
    """Where some images, or windows of them, lie in tensors of blocks."""

    first_patches: np.ndarray  # (n,): the index that the image's top left block has, or would have
    columns: np.ndarray  # (n,): blocks in a row of the window


class Pool:
    def __init__(
        self,
        dataset: Dataset,
        indices: np.ndarray,
        device: torch.device,
        layers: dict[str, Layer] | None = None,
        limit: int | None = None,
    ) -> None:
        self.device = device
        self.sizes = dataset.working_sizes[indices]
        self.class_pixels = dataset.class_pixels[indices]
        self._first_patches = dataset.first_patches[indices]
        self._grids = self.sizes // PATCH
        self._layers: dict[str, Layer] = {"pixels": dataset.patches} | (layers or {})
        self.cells = {name: layer(0, 1).shape[1] for name, layer in self._layers.items()}
        if limit is None:
            limit = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else HOST_BYTES
        needed = self._grids.prod(1).sum() * sum(layer(0, 1).nbytes for layer in self._layers.values())
        self.is_resident = bool(needed <= limit)
        if self.is_resident:
            self._tensors, self._layout = self._load(np.arange(len(indices)), np.zeros_like(self._grids), self._grids)

    def __len__(self) -> int:
        return len(self.sizes)

    def fetch(self, images: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[dict[str, Tensor], Layout]:
        """Tensors that hold, of each image, at least the pixels from `starts` to `stops`, both (n, 2)."""
        if self.is_resident:
            return self._tensors, Layout(self._layout.first_patches[images], self._layout.columns[images])
        grids = self._grids[images]
        # One block more on each side feeds the interpolation of coarse layers.
        starts = np.clip(starts // PATCH - 1, 0, grids - 1).astype(np.int64)
        stops = np.clip(stops // PATCH + 2, 1, grids).astype(np.int64)
        narrow = grids[:, 1] <= 3 * (stops - starts)[:, 1]  # one long read beats many short ones
        starts[narrow, 1], stops[narrow, 1] = 0, grids[narrow, 1]
        return self._load(images, starts, stops)

    def _load(self, images: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[dict[str, Tensor], Layout]:
        runs = []
        for image, (top, left), (bottom, right) in zip(images, starts, stops, strict=True):
            first, columns = self._first_patches[image], self._grids[image, 1]
            if right - left == columns:
                runs.append((first + top * columns, first + bottom * columns))
            else:
                runs += [(first + row * columns + left, first + row * columns + right) for row in range(top, bottom)]
        shapes = stops - starts
        counts = shapes.prod(1)
        tensors = {}
        for name, layer in self._layers.items():
            example = torch.from_numpy(layer(0, 1))
            tensors[name] = torch.empty(counts.sum(), *example.shape[1:], dtype=example.dtype, device=self.device)
            for part, run in zip(tensors[name].split([b - a for a, b in runs]), runs, strict=True):
                if part.is_cpu:  # torch's copy would start a second team of threads, and halve training's speed
                    part.numpy()[:] = layer(*run)
                else:
                    part.copy_(torch.from_numpy(layer(*run)))
        return tensors, Layout(counts.cumsum() - counts - starts[:, 0] * shapes[:, 1] - starts[:, 1], shapes[:, 1])
