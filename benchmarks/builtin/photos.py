"""The photos that builtin learns from, as squares of one size, with the labels that people gave them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.io import loadmat

from crrn_cli.classes import VOID
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.writer import photo_digest
from crrn_cli.images import PLAIN, read_raster, resize_labels, resize_photo

SIDE = 256
STRETCH = 1.15  # at most: what is longer is cut off
EVERYDAY = ("imagen/imagen/*.jpg", "imagenet-sample-images/*.JPEG", "BSDS500/BSDS500/data/images/*/*.jpg")
PEOPLE = "clothing-co-parsing"
SCENE, PERSON, UNLABELLED = range(3)


class Photos(NamedTuple):
    kinds: np.ndarray
    names: np.ndarray
    digests: np.ndarray
    pixels: np.ndarray  # uint8 (photos, SIDE, SIDE, 3)
    labels: np.ndarray  # uint8 (photos, SIDE, SIDE)


def _scenes(siftflow: Dataset) -> Iterator[tuple]:
    for index in siftflow.indices("train"):
        yield SCENE, siftflow.names[index], siftflow.digests[index], siftflow.photo(index), siftflow.labels(index)


def _people(folder: Path, person: int) -> Iterator[tuple]:
    """The photos all show one whole figure, so each is cut to some part of it, most often with the head."""
    random = np.random.default_rng(0)
    for path in sorted(folder.glob("annotations/pixel-level/*.mat")):
        rgb, mask = read_raster(folder / "photos" / f"{path.stem}.jpg").values, loadmat(path)["groundtruth"] > 0
        if not mask.any():
            continue
        height = min(round(mask.shape[1] * STRETCH * random.uniform(0.35, 1.15)), len(mask))
        width = min(height, mask.shape[1])
        rows, columns = np.nonzero(mask)
        top = rows.min() - 0.15 * height + random.random() ** 3 * max(np.ptp(rows) - 0.7 * height, 0)
        left = columns.mean() - random.uniform(0.25, 0.75) * width
        top, left = int(np.clip(top, 0, len(mask) - height)), int(np.clip(left, 0, mask.shape[1] - width))
        window = np.s_[top : top + height, left : left + width]
        yield PERSON, path.stem, photo_digest(rgb), rgb[window], np.where(mask[window], person, VOID).astype(np.uint8)


def _everyday(folder: Path) -> Iterator[tuple]:
    for path in (path for pattern in EVERYDAY for path in sorted(folder.glob(pattern))):
        raster = read_raster(path)
        rgb = raster.to_rgb(PLAIN)
        top, left = (max(0, int(side - STRETCH * min(rgb.shape[:2])) // 2) for side in rgb.shape[:2])
        rgb = rgb[top // 2 : len(rgb) - 3 * top // 2, left : rgb.shape[1] - left]
        yield UNLABELLED, path.stem, photo_digest(raster.values), rgb, np.full((SIDE, SIDE), VOID, np.uint8)


def read_photos(siftflow: Dataset, folder: Path) -> Photos:
    sources = _scenes(siftflow), _people(folder / PEOPLE, siftflow.classes.names.index("person")), _everyday(folder)
    rows = [
        (kind, name, np.uint64(digest), resize_photo(rgb, (SIDE, SIDE)), resize_labels(labels, (SIDE, SIDE)))
        for source in sources
        for kind, name, digest, rgb, labels in source
    ]
    return Photos(*map(np.array, zip(*rows, strict=True)))
