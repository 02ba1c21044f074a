"""What a large network says about each training image, worked out once and kept on disk by block."""

import time
from collections.abc import Callable, Iterator
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from crrn_cli.data.dataset import Dataset
from crrn_cli.data.patches import PATCH, to_patches
from crrn_cli.model.layers import resize
from crrn_cli.training.pool import Layer
from crrn_cli.utils.devices import autocast, has_fast_bfloat16
from crrn_cli.utils.progress import Reporter

BATCH = 8
TEACHER_CELLS = 2  # for each block's side: stride 8

Function = Callable[[Tensor], Tensor]  # pixels (batch, 3, H, W) to maps (batch, channels, rows, columns)


def _views(dataset: Dataset, indices: np.ndarray) -> Iterator[tuple[int, np.ndarray, tuple[slice, slice]]]:
    for index in indices.tolist():
        photo = dataset.photo(index)
        for window in dataset.sizing.windows(photo.shape[:2], overlap=False):
            yield index, photo[window], window


@torch.inference_mode()
def cache_layer(
    task: str,
    function: Function,
    cells: int,
    dataset: Dataset,
    indices: np.ndarray,
    file: Path,
    device: torch.device,
    deadline: float,
    reporter: Reporter,
) -> tuple[Layer, int]:
    """Also returns how many of the images were done by the deadline."""
    done, blocks, last = 0, np.empty(0), None
    for _, same_size in groupby(_views(dataset, indices), key=lambda view: view[1].shape):
        while batch := list(islice(same_size, BATCH)):
            pixels = torch.from_numpy(np.stack([photo for _, photo, _ in batch])).to(device).permute(0, 3, 1, 2)
            with autocast(device, has_fast_bfloat16(device)):
                maps = function(pixels.float())
            size = (pixels.shape[2] * cells // PATCH, pixels.shape[3] * cells // PATCH)
            values = resize(maps.float(), size).permute(0, 2, 3, 1).half().cpu().numpy()
            for (index, _, window), each in zip(batch, values, strict=True):
                if index != last and done and time.monotonic() > deadline:
                    return _layer(file, blocks), done
                done, last = done + (index != last), index
                blocks = to_patches(each, cells)
                _write_window(file, blocks, dataset, index, window)
            reporter.advance(task, done, len(indices), f"{done:,}/{len(indices):,}")
    return _layer(file, blocks), done


def _write_window(file: Path, blocks: np.ndarray, dataset: Dataset, index: int, window: tuple[slice, slice]) -> None:
    rows, columns = (range(span.start // PATCH, span.stop // PATCH) for span in window)
    file.touch()
    with file.open("r+b") as cache:
        for row, run in zip(rows, np.split(blocks, len(rows)), strict=True):
            first = dataset.first_patches[index] + row * dataset.working_sizes[index, 1] // PATCH + columns.start
            cache.seek(first * blocks[0].nbytes)
            cache.write(run.tobytes())


def _layer(file: Path, example: np.ndarray) -> Layer:
    # Read, not mapped: mapped pages would count as the process's memory.
    shape, size = example.shape[1:], example[0].size

    def read(start: int, stop: int) -> np.ndarray:
        return np.fromfile(file, np.float16, (stop - start) * size, offset=start * size * 2).reshape(-1, *shape)

    return read
