"""What the planner knows about a dataset, measured on a sample of its training split."""

import math
import re
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np

from crrn_cli.classes import VOID
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.resolution import SAMPLE, survival
from crrn_cli.inference.labeler import Labeler
from crrn_cli.sizing import Sizing

IMAGES, SIDE = 64, 96  # in the sample, and of their thumbnails
FEWEST_FOR_TURNS = 12  # fewer images cannot show that there is no "up"
EVIDENCE = 3.5  # standard errors
OFF_CENTRE = 0.1
FAMILIARITY_VIEWS = 12
FEWEST_TO_HOLD_OUT, FEWEST_HELD_OUT, MOST_HELD_OUT = 40, 4, 200
SIDED = re.compile(r"(?<![a-z])(left|right)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Facts:
    classes: int
    sizing: Sizing
    images: int
    views: float  # in an epoch: the images, or the tiles that cover them
    validation_images: int
    is_benchmark: bool
    holdout: float
    survival: dict[int, float]  # by stride: the mIoU that perfect logits would score
    is_upright: bool
    is_sided: bool  # a mirror would swap classes
    familiarity: float  # from 0 to 1: how much of the labels the starting model's own classes explain


def default_holdout(dataset: Dataset) -> float:
    """The share of a user's training images that can be spared for validation."""
    dataset.resplit(0, 0)
    train = dataset.indices("train")
    if dataset.is_benchmark or len(dataset.indices("val")) or len(train) < FEWEST_TO_HOLD_OUT:
        return 0
    present = dataset.class_pixels[train].any(0)
    # The usual share comes first, so that the slice stays the same as a dataset grows.
    for share in (min(0.1, round(MOST_HELD_OUT / len(train), 4)), *(percent / 100 for percent in range(11, 21))):
        dataset.resplit(0, share)
        if len(held := dataset.indices("val")) >= FEWEST_HELD_OUT:
            # A large group of near-duplicates could take too many with it, or the last examples of a class.
            is_whole = (dataset.class_pixels[dataset.indices("train")].any(0) == present).all()
            return share if is_whole and len(held) <= len(train) / 4 else 0
    return 0


def measure(dataset: Dataset, holdout: float = 0, start: Path | None = None) -> Facts:
    """The dataset is split already, with that `holdout`."""
    train = dataset.indices("train")
    labelled = train[dataset.class_pixels[train].any(1)]
    sample = labelled[np.argsort(dataset.digests[labelled])][:IMAGES].tolist()
    kept = survival((dataset.working_image(index)[..., 3], (8, 4)) for index in sample[:SAMPLE])
    small = np.stack(
        [cv2.resize(dataset.working_image(at), (SIDE, SIDE), interpolation=cv2.INTER_NEAREST_EXACT) for at in sample]
    )
    rows, columns, areas = _centres(small[..., 3], len(dataset.classes))
    light = small[..., :3].mean((2, 3)) + 1
    light_rows = 2 * light @ np.linspace(-1, 1, SIDE) / light.sum(1)  # doubled, as light shifts less than a class
    return Facts(
        len(dataset.classes),
        dataset.sizing,
        len(train),
        dataset.sizing.views(dataset.working_sizes[train]),
        len(dataset.indices("val")),
        dataset.is_benchmark,
        holdout,
        {8: float(kept[0]), 4: float(kept[1])},
        len(sample) < FEWEST_FOR_TURNS or any(map(_leans, (light_rows, *rows.T))),
        any(map(SIDED.search, dataset.classes.names)) or _has_twins(columns, areas),
        _familiarity(dataset, sample[:FAMILIARITY_VIEWS], start) if start else 0.0,
    )


def _centres(labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(images, classes) each: a class's mean row and column, from -1 to 1 or NaN where it is absent, and its area."""
    along = np.linspace(-1, 1, SIDE)
    weights = (along.repeat(SIDE), np.tile(along, SIDE), None)
    rows, columns, areas = (
        np.array([np.bincount(each.ravel(), weight, 256)[:classes] for each in labels]) for weight in weights
    )
    return rows / np.where(areas, areas, np.nan), columns / np.where(areas, areas, np.nan), areas


def _leans(values: np.ndarray, share: float = 0.75) -> bool:
    """Whether positions lie to one side in about that share of the images, and in more than chance would give."""
    signs = (np.sign(values) * (np.abs(values) > OFF_CENTRE))[~np.isnan(values)]
    return abs(signs.sum()) >= max(EVIDENCE * math.sqrt(len(signs)), (2 * share - 1) * len(signs), 1)


def _has_twins(columns: np.ndarray, areas: np.ndarray) -> bool:
    """Two classes of like size, one nearly always left of the other."""
    totals = areas.sum(0)
    return any(
        max(totals[a], totals[b]) < 2 * min(totals[a], totals[b]) and _leans(columns[:, a] - columns[:, b], 0.95)
        for a, b in combinations(np.flatnonzero(totals), 2)
    )


def _familiarity(dataset: Dataset, sample: list[int], start: Path) -> float:
    """The mutual information of predictions and labels, as a share of the labels' entropy. Names do not count."""
    labeler, joint = Labeler(start), np.zeros((256, 256))
    for index in sample:
        image = dataset.working_image(index)
        windows = dataset.sizing.windows(image.shape[:2])
        view = image[windows[len(windows) // 2]]
        predicted = labeler.label(np.ascontiguousarray(view[..., :3]))
        pairs = view[..., 3].astype(np.intp) << 8 | predicted
        joint += np.bincount(pairs.ravel(), minlength=joint.size).reshape(joint.shape)

    def entropy(counts: np.ndarray) -> float:
        shares = counts[counts > 0] / counts.sum()
        return float(-shares @ np.log(shares))

    joint = joint[:VOID]
    return 1 - (entropy(joint) - entropy(joint.sum(0))) / max(entropy(joint.sum(1)), 1e-9)
