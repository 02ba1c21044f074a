"""The size at which a dataset is stored: the smallest that its labels survive."""

import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from crrn_cli.classes import VOID
from crrn_cli.data.recipe import Recipe
from crrn_cli.images import Size, count_ids
from crrn_cli.sizing import Sizing, whole_blocks

SAMPLE = 24  # label maps that are measured
STRIDE = 4  # of the logits that a scale must suit. Finer ones are for labels that no scale can save.
SIDES = (256, 320, 384, 448)  # of a square as large as a whole view
LARGEST_SIDE = 512  # up to here, a photo may be one view at its own size
TILE, TILE_SCALES = 384, (1 / 8, 3 / 16, 1 / 4, 3 / 8, 1 / 2, 5 / 8, 3 / 4)
# The mIoU that labels may lose. With more classes, more of a model's errors are confusions that no detail would mend.
LOSS_PER_CLASS, LARGEST_LOSS = 0.01, 0.05
WINDOW = 128  # cells along the part of a large map that is measured


def _overlaps(labels: np.ndarray, cell: float) -> np.ndarray:
    """(2, 256): each id's intersection and union with itself, once it is shrunk to such cells and enlarged again."""
    step = max(1, int(cell / 4))
    labels, cell = labels[::step, ::step], cell / step
    counts, side = count_ids(np.ascontiguousarray(labels))[:VOID], round(WINDOW * cell)
    overlaps = np.zeros((2, 256))
    if not counts.any():
        return overlaps
    rarest = np.flatnonzero(labels == np.where(counts, counts, labels.size + 1).argmin())
    middle = np.divmod(rarest[len(rarest) // 2], labels.shape[1])
    top, left = (max(0, min(at - side // 2, length - side)) for at, length in zip(middle, labels.shape, strict=True))
    labels = np.ascontiguousarray(labels[top : top + side, left : left + side])
    size = labels.shape[::-1]
    grid = [max(1, round(length / cell)) for length in size]
    best, restored = np.zeros(labels.shape, np.float32), np.zeros_like(labels)
    for id_ in np.flatnonzero(counts):
        share = cv2.resize(cv2.resize((labels == id_).astype(np.float32), grid, interpolation=cv2.INTER_AREA), size)
        restored[share > best] = id_
        np.maximum(best, share, out=best)
    known = labels != VOID
    shared, before, after = (
        np.bincount(each, minlength=256)
        for each in (labels[known & (restored == labels)], labels[known], restored[known])
    )
    return step**2 * np.stack([shared, before + after - shared])


def survival(maps_and_cells: Iterable[tuple[np.ndarray, Sequence[float]]]) -> np.ndarray:
    """For each choice of cell size, the mIoU of label maps with themselves after a passage through such cells."""
    totals = np.sum([[_overlaps(labels, cell) for cell in cells] for labels, cells in maps_and_cells], 0)
    if not totals.ndim:
        return np.ones(1)
    return np.array([(shared[union > 0] / union[union > 0]).mean() if union.any() else 1 for shared, union in totals])


def choose_sizing(
    sizes: Sequence[Size], maps: Iterable[np.ndarray], classes: int, recipe: Recipe
) -> tuple[Sizing, str]:
    """From a sample of the photos' sizes, and one of the training labels. Also says why, unless the user chose."""
    sizes = sizes or [(TILE, TILE)]
    height, width = sorted(sizes, key=lambda size: size[1] / size[0])[len(sizes) // 2]
    side, aspect = math.sqrt(np.median(np.prod(sizes, 1))), math.sqrt(np.clip(width / height, 1 / 4, 4))

    def whole(rows: int, columns: int) -> Sizing:
        return Sizing(rows, columns, "area", round(math.sqrt(rows * columns) / side, 4))

    if recipe.full_resolution:
        rows, columns = recipe.size or (TILE, TILE)
        return Sizing(rows, columns, "tiles"), ""
    if recipe.size:
        return whole(*recipe.size), ""
    sides = [each for each in SIDES if each < 0.9 * side] + ([max(side, 64)] if side <= LARGEST_SIDE else [])
    choices = [whole(whole_blocks(each / aspect), whole_blocks(each * aspect)) for each in sides]
    if side > LARGEST_SIDE:
        choices += [Sizing(TILE, TILE, "tiles", scale) for scale in (*TILE_SCALES, 1.0) if scale * side > SIDES[-1]]

    def cells(size: tuple[int, ...]) -> list[float]:
        return [
            STRIDE * math.sqrt(math.prod(size) / math.prod(each.working_size((size[0], size[1])))) for each in choices
        ]

    kept = np.broadcast_to(survival((labels, cells(labels.shape)) for labels in maps), len(choices))
    enough = 1 - min(LOSS_PER_CLASS * classes, LARGEST_LOSS)
    at = next((at for at in range(len(choices)) if kept[at] >= enough), len(choices) - 1)
    reason = f"Photos are kept at {choices[at].scale:.0%} of their size"
    if at:
        reason += (
            f": at {choices[at - 1].scale:.0%}, even perfect logits would score only mIoU {100 * kept[at - 1]:.0f}"
        )
    elif len(choices) > 1:
        reason += f", where perfect logits would still score mIoU {100 * kept[at]:.0f}"
    return choices[at], f"{reason}. --size and --full-resolution override this." if len(choices) > 1 else ""
