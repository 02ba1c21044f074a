"""Label matrices whose classes a recipe gives: SIFT Flow's MATLAB files, and Stanford Background's text files."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np

from crrn_cli.classes import VOID
from crrn_cli.data.encoding import Encoding
from crrn_cli.data.findings import Findings
from crrn_cli.data.mask_files import read_matrix
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations, Sample
from crrn_cli.data.source import Source
from crrn_cli.errors import CrrnError
from crrn_cli.images import Size


def _paint(path: Path, recipe: Recipe, size: Size, ids: Mapping[str, int]) -> np.ndarray:
    places = read_matrix(path).values - np.int32((recipe.first_id or 0) - 1)  # whatever lies below the first id is void
    if places.max() > len(recipe.names):
        raise CrrnError(f"{path}: holds more than the recipe's {len(recipe.names)} classes. Name them all.")
    return np.array([VOID, *(ids.get(name, VOID) for name in recipe.names)], np.uint8).take(places, mode="clip")


def label_files(source: Source, recipe: Recipe) -> list[str]:
    names = source.files if recipe.label_files else {}
    return [name for name, path in names.items() if fnmatchcase(path.as_posix(), f"*{recipe.label_files}")]


def read_matrices(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    samples = []
    for name in label_files(source, recipe):
        path = source.files[name]
        if photo := source.find_photo(path.name.split(".")[0], name):
            samples.append(Sample(photo, source.files[photo], path, partial(_paint, path, recipe)))
        else:
            findings.left_out["labels without an image"].append(name)
    unannotated = sorted(set(source.photos) - {sample.name for sample in samples})
    encoding = Encoding(dict(enumerate(recipe.names, recipe.first_id or 0)))
    return Annotations(samples, recipe.names, unannotated, encoding=encoding)
