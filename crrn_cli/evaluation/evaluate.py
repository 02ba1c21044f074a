"""Scoring predictions on a dataset's images. Every score that crrn gives comes from `score`."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from crrn_cli.classes import VOID, ClassTable
from crrn_cli.data.dataset import Dataset
from crrn_cli.errors import CrrnError
from crrn_cli.evaluation.scores import Scores, class_counts, count_confusion
from crrn_cli.inference.labeler import Labeler
from crrn_cli.rasters import Raster
from crrn_cli.utils.parallel import WORKERS, thread_map
from crrn_cli.utils.progress import SILENT, Reporter

# An image's index in the dataset, to its map in the dataset's class ids at its original size.
Predictor = Callable[[int], np.ndarray]


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    counts: np.ndarray  # (images, 3, classes): each image's `class_counts`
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


def need_for_originals(labeler: Labeler, dataset: Dataset, indices: np.ndarray) -> str | None:
    """Why the stored photos would not give the maps that `label` gives, if they would not."""
    sizes, stored = dataset.sizes[indices], dataset.working_sizes[indices]
    theirs, ours = labeler.card.intensity, dataset.intensity
    if theirs.bands != ours.bands or (ours.range and theirs.range != ours.range):
        return "The model has another range or other bands than the dataset"
    if (sizes == stored).all():
        return None
    if labeler.scales != [1]:
        return "With --scales the model sees photos at sizes that are not stored"
    is_stored = np.array_equal([labeler.sizing.working_size(tuple(size)) for size in sizes.tolist()], stored)
    return None if is_stored else "The model works at another size than the dataset is stored at"


def model_predictor(labeler: Labeler, dataset: Dataset, original: Callable[[int], Raster] | None = None) -> Predictor:
    """`original` gives a photo as it was before it was stored."""
    lookup = class_lookup(labeler.card.classes, dataset)

    def predict(index: int) -> np.ndarray:
        height, width = dataset.sizes[index].tolist()
        photo = original(index).to_rgb(labeler.card.intensity) if original else dataset.photo(index)
        return cv2.LUT(labeler.maps(photo, (height, width))[0], lookup)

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
    total, counts = np.zeros((classes, classes + 1), np.int64), np.zeros((len(indices), 3, classes), np.int64)
    matrices = thread_map(
        lambda index: count_confusion(dataset.labels(index), predict(index), classes), indices.tolist(), workers
    )
    for at, matrix in enumerate(reporter.track("Scoring", matrices, len(indices))):
        total += matrix
        counts[at] = class_counts(matrix)
    seen = None if trained_on is None else int(np.isin(dataset.digests[indices], trained_on).sum())
    leak = f"The model has trained on {seen or 0:,} of these {len(indices):,} images, so the scores are too high."
    return Evaluation(Scores(dataset.classes.names, total, len(indices)), counts, seen, [leak] if seen else [])
