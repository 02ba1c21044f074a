"""Scores from counts of pixels: for a whole split, for each image, and over resampled images."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from crrn_cli.classes import stands_for_nothing

RESAMPLES, CONFIDENCE = 1000, 0.95
DOMINANT, DOMINANT_UNNAMED = 1 / 2, 3 / 4  # shares of the pixels, for a class called background and for any first class


def count_confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """int64 (classes, classes + 1), by truth and prediction. Void truth is left out.

    The last column counts predictions that are none of the classes.
    """
    truth, predicted = truth.reshape(-1), np.minimum(predicted.reshape(-1), classes)
    matrix = np.zeros((classes, classes + 1), np.int64)
    for at in range(0, truth.size, 2**24):  # OpenCV counts in float32, which is exact up to here
        pair = [truth[at : at + 2**24], predicted[at : at + 2**24]]
        matrix += (
            cv2.calcHist(pair, [0, 1], None, matrix.shape, [0, classes, 0, classes + 1])
            .astype(np.int64)
            .reshape(matrix.shape)
        )
    return matrix


def class_counts(confusion: np.ndarray) -> np.ndarray:
    """(3, classes): the pixels that are right, labelled and predicted. Every score follows from them."""
    return np.stack([confusion.diagonal(), confusion.sum(1), confusion.sum(0)[:-1]])


def class_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """From (..., 3, classes). A class without labels has NaN, and one that was never predicted a precision of 0."""
    right, labelled, predicted = np.moveaxis(counts, -2, 0)
    labelled = np.where(labelled > 0, labelled, np.nan)
    return {
        "accuracy": right / labelled,
        "iou": right / (labelled + predicted - right),
        "precision": right / predicted.clip(1) + 0 * labelled,
        "dice": 2 * right / (labelled + predicted),
    }


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis, without NaN. Unlike NumPy's, it is silent where there is nothing else."""
    count = (~np.isnan(values)).sum(-1)
    return np.nansum(values, -1) / np.where(count, count, np.nan)


def headline_scores(counts: np.ndarray, background: int | None = None) -> dict[str, np.ndarray]:
    """From (..., 3, classes). With a `background`, also the means over the other classes."""
    scores, (right, labelled, _) = class_scores(counts), np.moveaxis(counts.sum(-1), -1, 0)
    means = {"ca": "accuracy", "miou": "iou", "dice": "dice"}
    figures = {"pa": right / np.where(labelled, labelled, np.nan)} | {
        name: _mean(scores[key]) for name, key in means.items()
    }
    if background is None:
        return figures
    others = {"iou": "iou", "dice": "dice", "precision": "precision", "recall": "accuracy"}
    return figures | {
        f"foreground_{name}": _mean(np.delete(scores[key], background, -1)) for name, key in others.items()
    }


def image_ious(counts: np.ndarray, background: int | None) -> np.ndarray:
    """For each image of (images, 3, classes), the IoU to rank it by. NaN if there was nothing to find, and none found.

    Beside a background, a class that is predicted but not there counts too, as a false alarm.
    """
    if background is None:
        return headline_scores(counts)["miou"]
    right, labelled, predicted = np.moveaxis(np.delete(counts, background, -1), -2, 0)
    union = labelled + predicted - right
    return _mean(right / np.where(union, union, np.nan))


def resampled(counts: np.ndarray) -> np.ndarray:
    """(RESAMPLES, 3, classes): the sums over images that are drawn with replacement, the same ones on every call."""
    random, flat, images = np.random.default_rng(0), counts.reshape(len(counts), -1).astype(float), len(counts)
    draws = (np.bincount(random.integers(images, size=images), minlength=images) @ flat for _ in range(RESAMPLES))
    return np.stack(list(draws)).reshape(RESAMPLES, *counts.shape[1:])


def interval(values: np.ndarray) -> list[float] | None:
    values = values[~np.isnan(values)]
    return np.quantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist() if values.size else None


def number(value: np.ndarray) -> float | None:
    return None if np.isnan(value) else float(value)


@dataclass(frozen=True)
class Scores:
    names: tuple[str, ...]
    confusion: np.ndarray
    images: int

    @property
    def background(self) -> int | None:
        """The class whose pixels are so many that they would hide how well the others are found."""
        shares = self.confusion.sum(1) / max(1, self.confusion.sum())
        most = int(shares.argmax())
        least = DOMINANT if stands_for_nothing(self.names[most]) else DOMINANT_UNNAMED if most == 0 else 1
        return most if least < shares[most] < 1 else None

    def summary(self) -> dict[str, Any]:
        """Fractions from 0 to 1. A class absent from the labels has None, and is left out of the means."""
        counts, background = class_counts(self.confusion), self.background
        columns = class_scores(counts)
        classes = [
            {"name": name, "pixels": int(counts[1, id_])}
            | {key: number(values[id_]) for key, values in columns.items()}
            for id_, name in enumerate(self.names)
        ]
        return {key: number(value) for key, value in headline_scores(counts, background).items()} | {
            "background": None if background is None else self.names[background],
            "images": self.images,
            "pixels": int(counts[1].sum()),
            "classes": classes,
        }


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"
