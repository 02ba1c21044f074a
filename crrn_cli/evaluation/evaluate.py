"""Scoring predictions on a dataset's images. Every score that crrn gives comes from `score`."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from crrn_cli.classes import VOID, ClassTable
from crrn_cli.data.dataset import Dataset
from crrn_cli.errors import CrrnError
from crrn_cli.evaluation.scores import Scores, count_confusion
from crrn_cli.inference.labeler import Labeler
from crrn_cli.utils.parallel import WORKERS, thread_map
from crrn_cli.utils.progress import SILENT, Reporter

# An image's index in the dataset, to its map in the dataset's class ids at its original size.
Predictor = Callable[[int], np.ndarray]


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    accuracies: dict[int, float]  # the pixel accuracy of each image that has labels
    seen: int | None  # how many of the images the model has trained on, if that is known
    warnings: list[str]


def class_lookup(source: ClassTable, dataset: Dataset) -> np.ndarray:
    """For each of the source's ids, the dataset's id of that name."""
    lookup = source.ids_in(dataset.classes)
    if (lookup == VOID).all():
        raise CrrnError(
            f"{dataset.path}: shares no class name with the model, whose classes are {', '.join(source.names[:8])} "
            "and so on. Rename classes in a recipe, or pass the model's own dataset as --data."
        )
    return lookup


def model_predictor(labeler: Labeler, dataset: Dataset) -> Predictor:
    lookup = class_lookup(labeler.card.classes, dataset)

    def predict(index: int) -> np.ndarray:
        height, width = dataset.sizes[index].tolist()
        return cv2.LUT(labeler.maps(dataset.photo(index), (height, width))[0], lookup)

    return predict


def score(
    dataset: Dataset,
    indices: np.ndarray,
    predict: Predictor,
    trained_on: np.ndarray | None,
    reporter: Reporter = SILENT,
    workers: int = WORKERS,
) -> Evaluation:
    """`trained_on` has the digests of the images behind the predictions, or is None if they are unknown."""
    classes = len(dataset.classes)
    total, accuracies = np.zeros((classes, classes + 1), np.int64), {}
    matrices = thread_map(
        lambda index: count_confusion(dataset.labels(index), predict(index), classes), indices.tolist(), workers
    )
    for matrix, index in zip(reporter.track("Scoring", matrices, len(indices)), indices.tolist(), strict=True):
        total += matrix
        if matrix.any():
            accuracies[index] = float(matrix.trace() / matrix.sum())
    seen = None if trained_on is None else int(np.isin(dataset.digests[indices], trained_on).sum())
    leak = f"The model has trained on {seen or 0:,} of these {len(indices):,} images, so the scores are too high."
    return Evaluation(Scores(dataset.classes.names, total, len(indices)), accuracies, seen, [leak] if seen else [])
