"""Results that are kept on disk, so that the rebuild goes on where it stopped."""

from collections.abc import Callable

import numpy as np

from benchmarks.measure import WORK
from crrn_cli.utils.files import atomic_write

HOME = WORK / "builtin"
PART = 250  # photos, which take about a minute on one core


def kept(name: str, make: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    file = HOME / f"{name}.npz"
    if not file.exists():
        arrays = make()
        with atomic_write(file) as scratch, scratch.open("wb") as handle:
            np.savez(handle, **arrays)
        print(f"Made {file.name}", flush=True)
    return dict(np.load(file))


def kept_in_parts(name: str, function: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """`function` gives a row for each photo."""
    return np.concatenate(
        [
            kept(f"{name}/{at}", lambda at=at: {"rows": function(pixels[at : at + PART])})["rows"]
            for at in range(0, len(pixels), PART)
        ]
    )
