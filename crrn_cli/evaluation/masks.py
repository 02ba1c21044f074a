"""Another tool's masks, as predictions to score."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np

from crrn_cli.classes import VOID, ClassTable
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.formats.pairing import MASK_AFFIX
from crrn_cli.errors import CrrnError
from crrn_cli.evaluation.evaluate import Predictor, class_lookup
from crrn_cli.images import is_image, pack_colours, read_mask
from crrn_cli.utils.files import walk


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
    masks, lookup = _find_masks(folder, dataset, indices), class_lookup(classes, dataset)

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
