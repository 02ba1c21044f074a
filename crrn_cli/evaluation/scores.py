"""PA, CA and mIoU, from one confusion matrix over a whole split."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np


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


@dataclass(frozen=True)
class Scores:
    names: tuple[str, ...]
    confusion: np.ndarray
    images: int

    def summary(self) -> dict[str, Any]:
        """Fractions from 0 to 1. A class absent from the labels has None, and is left out of the means."""
        right, labelled = self.confusion.diagonal().tolist(), self.confusion.sum(1).tolist()
        predicted = self.confusion.sum(0)[:-1].tolist()
        classes = [
            {
                "name": name,
                "pixels": t,
                "accuracy": n / t if t else None,
                "iou": n / (t + p - n) if t else None,
            }
            for name, n, t, p in zip(self.names, right, labelled, predicted, strict=True)
        ]

        def mean(key: str) -> float | None:
            values = [entry[key] for entry in classes if entry["pixels"]]
            return sum(values) / len(values) if values else None

        pa = sum(right) / sum(labelled) if sum(labelled) else None
        return {
            "pa": pa,
            "ca": mean("accuracy"),
            "miou": mean("iou"),
            "images": self.images,
            "pixels": sum(labelled),
            "classes": classes,
        }


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"
