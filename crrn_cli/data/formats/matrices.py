"""Label matrices in MATLAB files (SIFT Flow) or as text (Stanford Background)."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np

from crrn_cli.classes import VOID
from crrn_cli.data.formats.pairing import note_unlabelled
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations, Findings, Sample
from crrn_cli.data.source import Source
from crrn_cli.errors import reading
from crrn_cli.images import Size
from crrn_cli.limits import MAX_PIXELS
from crrn_cli.utils.files import read_lines


def _read_matrix(path: Path) -> np.ndarray:
    if path.suffix != ".mat":
        return np.loadtxt(read_lines(path), np.int16, ndmin=2)
    from scipy.io import loadmat, whosmat

    with path.open("rb") as file:
        if any(np.prod(shape, dtype=float) > MAX_PIXELS for _, shape, _ in whosmat(file)):
            raise ValueError("it is too large")
        return loadmat(file, variable_names=["S"])["S"].astype(np.int16)


def _paint(path: Path, recipe: Recipe, size: Size, ids: Mapping[str, int]) -> np.ndarray:
    with reading(path, "a label matrix"):
        places = _read_matrix(path) - ((recipe.first_id or 0) - 1)  # whatever lies below the first id is void
        if places.ndim != 2 or places.max() > len(recipe.names):
            raise ValueError(f"it is not a table of {len(recipe.names)} classes")
    return np.array([VOID, *(ids.get(name, VOID) for name in recipe.names)], np.uint8)[places.clip(0)]


def read_matrices(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    samples = []
    for path in source.files:
        if fnmatchcase(path.as_posix(), f"*{recipe.label_files}") and recipe.label_files:
            if image := source.find_image(path.name.split(".")[0], path):
                samples.append(Sample(source.name(image), image, path, partial(_paint, path, recipe)))
            else:
                findings.left_out["labels without an image"].append(source.name(path))
    note_unlabelled(samples, source, findings)
    return Annotations(samples, recipe.names)
