"""The training images by patch, with what large networks say about them, which is worked out once."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crrn_cli.data.dataset import Dataset
from crrn_cli.data.patches import PATCH, to_patches
from crrn_cli.inference.tiles import Window
from crrn_cli.model.layers import resize
from crrn_cli.utils.devices import autocast, has_fast_bfloat16
from crrn_cli.utils.files import read_json, write_json
from crrn_cli.utils.progress import Reporter

HOST_BYTES = 1_200_000_000  # keeps `fast` under 3 GB in all
BATCH = 8
SAVE_SECONDS = 10
INDEX = "index.json"

# Reads a run of the dataset's patches as (n, cells, cells, channels): pixels, features or soft targets.
Layer = Callable[[int, int], np.ndarray]
# From pixels (batch, 3, H, W) to maps (batch, channels, rows, columns), and the cells to keep along a patch's side.
Mapper = tuple[Callable[[Tensor], Tensor], int]


@dataclass(frozen=True)
class Layout:
    """Where some images, or windows of them, lie in tensors of patches."""

    first_patches: np.ndarray  # (n,): the index that the image's top left patch has, or would have
    columns: np.ndarray  # (n,): patches in a row of the window


class PatchCache:
    """The patches stay on the device if they fit, and are streamed from their files if not."""

    def __init__(
        self,
        dataset: Dataset,
        indices: np.ndarray,
        device: torch.device,
        layers: dict[str, Layer] | None = None,
        limit: int | None = None,
    ) -> None:
        self.device, self._dataset, self._indices = device, dataset, indices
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

    def labels(self, image: int) -> np.ndarray:
        return self._dataset.working_image(self._indices[image])[..., 3]

    def fetch(self, images: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[dict[str, Tensor], Layout]:
        """Tensors that hold, of each image, at least the pixels from `starts` to `stops`, both (n, 2)."""
        if self.is_resident:
            return self._tensors, Layout(self._layout.first_patches[images], self._layout.columns[images])
        grids = self._grids[images]
        # One patch more on each side feeds the interpolation of coarse layers.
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


def _batches(dataset: Dataset, indices: np.ndarray) -> list[list[tuple[int, Window]]]:
    """Every view of the images, in order, in batches of one size."""
    views = [
        (index, window)
        for index in indices.tolist()
        for window in dataset.sizing.windows(tuple(dataset.working_sizes[index].tolist()), overlap=False)
    ]
    runs = [list(run) for _, run in groupby(views, lambda view: [span.stop - span.start for span in view[1]])]
    return [run[at : at + BATCH] for run in runs for at in range(0, len(run), BATCH)]


def _write_view(file: Path, patches: np.ndarray, dataset: Dataset, index: int, window: Window) -> None:
    rows, columns = (range(span.start // PATCH, span.stop // PATCH) for span in window)
    file.touch()
    with file.open("r+b") as cache:
        for row, run in zip(rows, np.split(patches, len(rows)), strict=True):
            first = dataset.first_patches[index] + row * dataset.working_sizes[index, 1] // PATCH + columns.start
            cache.seek(first * patches[0].nbytes)
            cache.write(run.tobytes())


@torch.inference_mode()
def write_layers(
    folder: Path,
    mappers: dict[str, Mapper],
    dataset: Dataset,
    indices: np.ndarray,
    device: torch.device,
    deadline: float,
    reporter: Reporter,
) -> None:
    """Map the images in order until the deadline, going on from what the folder holds."""
    folder.mkdir(exist_ok=True)
    done: dict[str, Any] = {"batches": 0, "images": 0, "shapes": {}}
    done |= read_json(folder / INDEX) if (folder / INDEX).exists() else {}
    batches, photo, saved = _batches(dataset, indices), lru_cache(1)(dataset.photo), time.monotonic()
    places = {index: place for place, index in enumerate(indices.tolist())}
    is_late = done["images"] and time.monotonic() > deadline
    while done["batches"] < len(batches) and not is_late:
        batch = batches[done["batches"]]
        pixels = torch.from_numpy(np.stack([photo(index)[window] for index, window in batch])).to(device)
        for name, (function, cells) in mappers.items():
            with autocast(device, has_fast_bfloat16(device)):
                maps = function(pixels.permute(0, 3, 1, 2).float())
            maps = resize(maps.float(), tuple(side * cells // PATCH for side in pixels.shape[1:3]))
            for view, values in zip(batch, maps.permute(0, 2, 3, 1).half().cpu().numpy(), strict=True):
                _write_view(folder / name, to_patches(values, cells), dataset, *view)
            done["shapes"][name] = (cells, cells, maps.shape[1])
        done["batches"] += 1
        is_last = done["batches"] == len(batches)
        done["images"] = len(indices) if is_last else places[batches[done["batches"]][0][0]]
        is_late = done["images"] and time.monotonic() > deadline
        if is_last or is_late or time.monotonic() - saved > SAVE_SECONDS:
            for name in mappers:
                with (folder / name).open("r+b") as file:
                    os.fsync(file.fileno())
            write_json(folder / INDEX, done)
            saved = time.monotonic()
        reporter.advance("Caching", done["images"], len(indices), f"{done['images']:,}/{len(indices):,}")


def _read_layer(file: Path, shape: list[int], start: int, stop: int) -> np.ndarray:
    # Read, not mapped: mapped pages would count as the process's memory.
    size = int(np.prod(shape))
    return np.fromfile(file, np.float16, (stop - start) * size, offset=start * size * 2).reshape(-1, *shape)


def open_layers(folder: Path) -> tuple[dict[str, Layer], int]:
    """The layers in the folder, and how many of the images they cover."""
    done = read_json(folder / INDEX)
    return {name: partial(_read_layer, folder / name, shape) for name, shape in done["shapes"].items()}, done["images"]
