"""One way to turn a dataset's rasters into RGB bytes."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from crrn_cli.data.findings import Findings, examples
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Sample
from crrn_cli.errors import CrrnError
from crrn_cli.images import Header, read_header, read_raster
from crrn_cli.rasters import Intensity, robust_range
from crrn_cli.utils.parallel import thread_map

SAMPLED_IMAGES = 100
ALWAYS_BYTES = (".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".json")


def try_header(sample: Sample) -> Header | None:
    with suppress(CrrnError):  # reported when the image is read
        return read_header(sample.image)
    return None


def choose_intensity(samples: Sequence[Sample], files: int, recipe: Recipe, findings: Findings) -> Intensity:
    rasters = [sample for sample in samples if not sample.name.lower().endswith(ALWAYS_BYTES)]
    headers = [(sample, header) for sample in rasters if (header := try_header(sample))]
    bands, most = tuple(recipe.bands), max((header.bands for _, header in headers), default=3)
    if bands or most > 3:
        chosen = examples(bands or (1, 2, 3))
        findings.notes.append(f"Of the {most} bands, the model will see {chosen}. Choose others with --bands.")
    deep = [sample for sample, header in headers if header.is_deep]
    if not deep:
        findings.notes += ["The photos have 8 bits, so the range is not used."] if recipe.value_range else []
        return Intensity(None, bands, files)

    def values(sample: Sample) -> np.ndarray:
        with suppress(CrrnError):
            return read_raster(sample.image).sample(bands)
        return np.empty(0)

    # What is held out should not shape the model's input.
    deep = [sample for sample in deep if sample.split not in ("val", "test")] or deep
    low, high = recipe.value_range or robust_range(thread_map(values, deep[:: len(deep) // SAMPLED_IMAGES + 1]))
    findings.notes.append(f"In every image, {low:g} becomes black and {high:g} white. Choose others with --range.")
    return Intensity((low, high), bands, files)
