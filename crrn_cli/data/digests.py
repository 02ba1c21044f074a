"""Whether a download holds the published dataset, whatever its layout."""

import zlib
from pathlib import PurePosixPath

from crrn_cli.data.dataset import Dataset
from crrn_cli.data.recipe import Recipe
from crrn_cli.utils.files import short_hash


def content_digests(dataset: Dataset) -> dict[str, str]:
    """For a recipe's [digests]. They go by the images' stems, so folders and file formats do not count."""
    stems = [PurePosixPath(name).stem for name in dataset.names]
    columns = {
        "photos": dataset.digests.tolist(),
        "labels": [zlib.crc32(dataset.labels(index).tobytes()) for index in range(len(stems))],
        "splits": [str(split) for split in dataset.splits],
    }
    return {part: short_hash(sorted(zip(stems, column, strict=True))) for part, column in columns.items()}


def describe_content(dataset: Dataset, recipe: Recipe) -> list[str]:
    notes = [recipe.difference] if recipe.difference else []
    if not recipe.digests:
        return notes
    found = content_digests(dataset)
    if differing := [part for part, digest in recipe.digests.items() if found[part] != digest]:
        return [
            *notes,
            f"Warning: the download's {' and '.join(differing)} are not the expected ones, so scores will not compare.",
        ]
    return [*notes, f"Checked by their content: the {', '.join(recipe.digests)}."]
