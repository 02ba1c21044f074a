"""Scoring a model, or another tool's masks, on a dataset's images."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from crrn_cli.classes import VOID, ClassTable
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.formats.pairing import MASK_AFFIX
from crrn_cli.errors import CrrnError
from crrn_cli.evaluation.scores import Scores, count_confusion
from crrn_cli.images import is_image, pack_colours, read_mask
from crrn_cli.inference.labeler import Labeler
from crrn_cli.inference.upsample import upsample_argmax
from crrn_cli.utils.files import walk
from crrn_cli.utils.parallel import WORKERS, thread_map
from crrn_cli.utils.progress import SILENT, Reporter

# An image's index in the dataset, to its map in the dataset's class ids at its original size.
Predictor = Callable[[int], np.ndarray]


def _translation(source: ClassTable, dataset: Dataset) -> np.ndarray:
    lookup = source.ids_in(dataset.classes)
    if (lookup == VOID).all():
        raise CrrnError(
            f"{dataset.path}: shares no class name with the model, whose classes are {', '.join(source.names[:8])} "
            "and so on. Rename classes in a recipe, or pass the model's own dataset as --data."
        )
    return lookup


def model_predictor(labeler: Labeler, dataset: Dataset) -> Predictor:
    lookup = _translation(labeler.card.classes, dataset)

    def predict(index: int) -> np.ndarray:
        height, width = dataset.sizes[index].tolist()
        return cv2.LUT(upsample_argmax(labeler.logits(dataset.photo(index), (height, width)), (height, width)), lookup)

    return predict


def _find_masks(folder: Path, dataset: Dataset, indices: np.ndarray) -> dict[int, Path]:
    by_stem = defaultdict(list)
    for path in filter(is_image, walk(folder)):
        for stem in {
            path.stem.casefold(),
            MASK_AFFIX.sub("", path.stem.casefold()),
            path.stem.casefold().removesuffix("_mask"),
        }:
            by_stem[stem].append(path)
    masks, problems = {}, []
    for index in indices.tolist():
        name = PurePosixPath(dataset.names[index])
        shared = {
            path: len(set(path.relative_to(folder).parts) & set(name.parts[:-1]))
            for path in by_stem[name.stem.casefold()]
        }
        best = [path for path, count in shared.items() if count == max(shared.values())]
        if len(best) == 1:
            masks[index] = best[0]
        else:
            problems.append(f"{name.name} has {len(best)}")
    if problems:
        raise CrrnError(f"{folder}: each image needs one mask of its name, but {', '.join(problems[:10])}.")
    return masks


def mask_predictor(folder: Path, classes: ClassTable, dataset: Dataset, indices: np.ndarray) -> Predictor:
    """Masks hold ids into `classes`, or its colours. Any other value counts as wrong."""
    masks, lookup = _find_masks(folder, dataset, indices), _translation(classes, dataset)

    def predict(index: int) -> np.ndarray:
        mask = read_mask(masks[index])
        if mask.values.shape != tuple(dataset.sizes[index]) or mask.is_lossy:
            height, width = dataset.sizes[index]
            raise CrrnError(f"{masks[index]}: must be a lossless mask of {width}×{height}, like its labels.")
        if not mask.is_colour:
            return lookup[np.where(mask.values < 0, VOID, mask.values.clip(max=VOID))]
        ids = np.full(mask.values.shape, VOID, np.uint8)
        for number, colour in enumerate(pack_colours(np.array(classes.colours))):
            ids[mask.values == colour] = lookup[number]
        if (ids == VOID).all():
            raise CrrnError(f"{masks[index]}: none of its colours is a class's. Save masks as class ids.")
        return ids

    return predict


def evaluate(
    dataset: Dataset, indices: np.ndarray, predict: Predictor, reporter: Reporter = SILENT, workers: int = WORKERS
) -> tuple[Scores, dict[int, float]]:
    """The scores, and the pixel accuracy of each image that has labels."""
    classes = len(dataset.classes)
    total, accuracies = np.zeros((classes, classes + 1), np.int64), {}
    matrices = thread_map(
        lambda index: count_confusion(dataset.labels(index), predict(index), classes), indices.tolist(), workers
    )
    for matrix, index in zip(reporter.track("Scoring", matrices, len(indices)), indices.tolist(), strict=True):
        total += matrix
        if matrix.any():
            accuracies[index] = float(matrix.trace() / matrix.sum())
    return Scores(dataset.classes.names, total, len(indices)), accuracies
