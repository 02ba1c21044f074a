"""Reading a prepared dataset. docs/formats.md describes the file."""

import json
import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import h5py
import msgspec
import numpy as np

from crrn_cli.classes import VOID, ClassTable
from crrn_cli.data.encoding import Encoding, MaskName
from crrn_cli.data.patches import PATCH, from_patches
from crrn_cli.errors import CrrnError, check_version, reading
from crrn_cli.limits import MAX_IMAGES, MAX_PIXELS
from crrn_cli.rasters import Intensity
from crrn_cli.sizing import BLOCK, Sizing

FORMAT, VERSION = "crrn-dataset", 2
DATA = Path("data")
SPLITS = ("train", "val", "test")
SAMPLE_VIEWS = 32
DEFAULT_FOLDS = 5
DATASET_FILE = "a crrn dataset", "Make one with crrn prepare."


def locate_dataset(data: str | Path | None) -> Path:
    """A file, its name under data/, or the newest file there."""
    if data is None:
        prepared = sorted(DATA.glob("[!.]*.h5"), key=lambda path: path.stat().st_mtime_ns)
        if not prepared:
            raise CrrnError(f"{DATA}: no prepared dataset there. Make one with: crrn prepare siftflow")
        return prepared[-1]
    for path in (Path(data), DATA / f"{data}.h5", DATA / data):
        if path.is_file():
            return path
    raise CrrnError(f"{data}: no such prepared dataset. Make one with crrn prepare.")


def split_page(name: str) -> tuple[str, int]:
    """An image's name as its file and its page in a stack, or 0."""
    file, _, page = name.rpartition("#")
    return (file, int(page)) if page.isdecimal() else (name, 0)


def hash_fraction(digests: np.ndarray | int, part: int) -> np.ndarray:
    """Each image's fixed number from 0 to 1. Parts 0 and 1 are independent."""
    return (np.asarray(digests, np.uint64) >> np.uint64(32 * part) & np.uint64(2**32 - 1)) / 2**32


def assign_folds(groups: np.ndarray, count: int) -> np.ndarray:
    """Each image's fold, from 1. Each group, the largest first, goes to the fold that has the fewest images."""
    _, first, which, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    filled, folds = np.zeros(count, np.int64), np.empty(len(sizes), np.int64)
    for group in np.lexsort((first, -sizes)):
        folds[group] = filled.argmin()
        filled[folds[group]] += sizes[group]
    return folds[which] + 1


def _refuse_outside_content(group: h5py.Group, depth: int = 0) -> None:
    for name in group:
        item = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
        if isinstance(item, h5py.Group) and depth == 0:
            _refuse_outside_content(item, 1)
        elif not isinstance(item, h5py.Dataset) or item.is_virtual or item.external:
            raise ValueError(f"{name} is a link, which could lead to another file")


class Dataset:
    """Threads may share one. Processes each open their own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, *DATASET_FILE):
            self._file = file = h5py.File(path, "r", locking=False)  # it is replaced, never changed in place
            if file.attrs.get("format") != FORMAT:
                raise ValueError("it was not written by crrn")
            check_version(path, int(file.attrs["version"]), VERSION)
            _refuse_outside_content(file)
            self.name, self.digest = str(file.attrs["name"]), str(file.attrs["digest"])
            self.is_benchmark = bool(file.attrs["benchmark"])
            height, width = map(int, file.attrs["size"])
            self.sizing = Sizing(height, width, str(file.attrs["sizing"]), float(file.attrs["scale"]))
            colours = tuple(map(tuple, self._table("classes/colours", 3).astype(np.uint8).tolist()))
            self.classes = ClassTable(tuple(self._table("classes/names")), colours)
            self.names: list[str] = list(self._table("images/name"))
            self.splits = self._table("images/split")
            self._folds = self._table("images/fold")
            self.digests = self._table("images/digest").astype(np.uint64)
            self.sizes = self._table("images/size", 2).astype(np.int64)
            self.working_sizes = self._table("images/working_size", 2).astype(np.int64)
            self.first_patches = self._table("images/first_block").astype(np.int64)
            self.class_pixels = self._table("images/class_pixels", len(self.classes)).astype(np.int64)
            self._first_labels = self._table("images/first_label").astype(np.int64)
            self._patches, self._labels = file["blocks"], file["labels"]
            # Version 1 has none of these.
            self.groups = self._table("images/group").astype(np.uint64) if "images/group" in file else self.digests
            self.origin = msgspec.convert(json.loads(file.attrs.get("origin", '""')), str)
            self.intensity = msgspec.json.decode(file.attrs.get("intensity", "{}"), type=Intensity)
            encoding = json.loads(file.attrs.get("encoding", "null"))
            self.encoding = msgspec.convert(encoding, Encoding, str_keys=True) if encoding else None
            self._has_given_splits = bool(file.attrs.get("given_splits", self.is_benchmark))
            self._stored_splits = self.splits.copy()
            self._check_layout()

    def _table(self, name: str, columns: int | None = None) -> Any:
        table = self._file[name]
        is_too_large = len(table) > MAX_IMAGES or table.nbytes > self.path.stat().st_size
        if table.shape[1:] != ((columns,) if columns else ()) or is_too_large:
            raise ValueError(f"{name} has the wrong shape")
        return table.asstr()[:] if h5py.check_string_dtype(table.dtype) else table[:]

    def _check_layout(self) -> None:
        tables = (
            self.splits,
            self._folds,
            self.digests,
            self.groups,
            self.sizes,
            self.working_sizes,
            self.first_patches,
        )
        sizes = np.concatenate([self.sizes, self.working_sizes]).astype(float)
        valid = (
            all(len(table) == len(self.names) for table in (*tables, self.class_pixels, self._first_labels))
            and self._patches.shape[1:] == (PATCH, PATCH, 4)
            and self._patches.dtype == self._labels.dtype == np.uint8
            and self._patches.size <= self.path.stat().st_size  # patches are never compressed
            and (sizes > 0).all()
            and (sizes.prod(1) <= 1.1 * MAX_PIXELS).all()
            and not (self.working_sizes % BLOCK).any()
            and min(self.first_patches.min(), self._first_labels.min(), self.class_pixels.min()) >= 0
            and (self.first_patches + self.working_sizes.prod(1) // PATCH**2 <= len(self._patches)).all()
            and (self._first_labels + self.sizes.prod(1) <= len(self._labels)).all()
        )
        if not valid:
            raise ValueError("its tables do not agree")

    def __len__(self) -> int:
        return len(self.names)

    def close(self) -> None:
        self._file.close()

    @cached_property
    def folds(self) -> np.ndarray:
        """Each image's fold, from 1, or 0. Without a recipe's, there are five, and a given test split stays out."""
        if self._folds.any():
            return self._folds
        usable = np.isin(self._stored_splits, SPLITS[:2] if self._has_given_splits else SPLITS)
        indices = np.flatnonzero(usable)[np.argsort(self.groups[usable], kind="stable")]
        folds = np.zeros(len(self), np.int64)
        folds[indices] = assign_folds(self.groups[indices], DEFAULT_FOLDS)
        return folds

    def resplit(self, fold: int, holdout: float) -> None:
        """Test on `fold`, counted from 1, and validate on a fixed share of the training split. 0 is neither."""
        self.splits = self._stored_splits.copy()
        if fold:
            if fold not in self.folds:
                raise CrrnError(f"{self.path}: has no fold {fold}, but {self.folds.max()} folds.")
            self.splits[self.splits == "test"] = "unused"
            self.splits[self.folds > 0] = "train"
            self.splits[self.folds == fold] = "test"
        is_chosen = hash_fraction(self.groups, 1) < holdout
        self.splits[(self.splits == "train") & is_chosen] = "val"

    def mask_names(self) -> list[list[MaskName]]:
        """For each image, the masks in the source that it was read from."""
        with reading(self.path, *DATASET_FILE):
            stored = self._table("images/masks") if "images/masks" in self._file else ["[]"] * len(self)
            return [msgspec.convert(json.loads(text), list[MaskName]) for text in stored]

    def indices(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def split_sizes(self) -> dict[str, int]:
        return {split: count for split in SPLITS if (count := len(self.indices(split)))}

    def patches(self, start: int, stop: int) -> np.ndarray:
        """uint8 (stop - start, 16, 16, 4): red, green, blue and label."""
        with reading(self.path, *DATASET_FILE):
            return self._patches[start:stop]

    def working_image(self, index: int) -> np.ndarray:
        """uint8 (H, W, 4) at the working size: red, green, blue and label."""
        rows, columns = self.working_sizes[index] // PATCH
        first = self.first_patches[index]
        return from_patches(self.patches(first, first + rows * columns), columns)

    def photo(self, index: int) -> np.ndarray:
        """uint8 (H, W, 3) at the working size."""
        return cv2.cvtColor(self.working_image(index), cv2.COLOR_RGBA2RGB)

    def sample_views(self, pixels: int) -> Iterator[np.ndarray]:
        """Photos or tiles from all over the training split, with about that many pixels in all."""
        indices, count = self.indices("train"), np.clip(pixels // math.prod(self.sizing.size), 2, SAMPLE_VIEWS)
        indices = indices[:: math.ceil(len(indices) / count)]
        for index in indices:
            photo = self.photo(index)
            windows = self.sizing.windows(photo.shape[:2])
            for number in np.random.default_rng(index).permutation(len(windows))[: count // len(indices)]:
                yield photo[windows[number]]

    def labels(self, index: int) -> np.ndarray:
        """uint8 (H, W) at the original size."""
        first, size = self._first_labels[index], self.sizes[index]
        with reading(self.path, *DATASET_FILE):
            labels = self._labels[first : first + size.prod()].reshape(size)
            if ((labels >= len(self.classes)) & (labels != VOID)).any():
                raise ValueError("it has labels without a class")
        return labels
