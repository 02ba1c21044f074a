"""A contact sheet of a dataset's photos beside their labels."""

import numpy as np

from crrn_cli.classes import VOID
from crrn_cli.data.dataset import Dataset
from crrn_cli.drawing import LEGEND_BACKGROUND, blend, draw_caption, draw_legend
from crrn_cli.images import encode_jpeg, resize_labels, resize_photo

CELL, PAIRS_ACROSS, IMAGES, GAP, CAPTION = 256, 3, 18, 6, 20


def _choose(dataset: Dataset) -> np.ndarray:
    """Spread over each split, with a row at least for each."""
    held_out = [dataset.indices(split) for split in ("val", "test")]
    counts = [min(len(indices), PAIRS_ACROSS) for indices in held_out]
    splits = zip([dataset.indices("train"), *held_out], [IMAGES - sum(counts), *counts], strict=True)
    return np.concatenate(
        [each[np.unique(np.linspace(0, len(each) - 1, n).astype(int))] for each, n in splits if len(each)]
    )


def contact_sheet(dataset: Dataset) -> bytes:
    """A JPEG in which each image has its split and its name. Void is darkened."""
    chosen = _choose(dataset)
    sizes = np.maximum(dataset.sizes[chosen] * CELL // dataset.sizes[chosen].max(1, keepdims=True), 1)
    row_height, pair_width = sizes[:, 0].max() + CAPTION + GAP, 2 * CELL + GAP
    found = np.flatnonzero(dataset.class_pixels[chosen].sum(0)).tolist()
    height = -(-len(chosen) // PAIRS_ACROSS) * row_height + 48 * (1 + len(found) // 8)
    sheet = np.full((height, PAIRS_ACROSS * pair_width, 3), LEGEND_BACKGROUND, np.uint8)
    for place, (index, (rows, columns)) in enumerate(zip(chosen, sizes.tolist(), strict=True)):
        photo = resize_photo(dataset.photo(index), (rows, columns))
        labels = np.ascontiguousarray(resize_labels(dataset.labels(index), (rows, columns)))
        tinted = blend(photo.copy(), labels, dataset.classes)
        tinted[labels == VOID] //= 2
        top, left = place // PAIRS_ACROSS * row_height + CAPTION, place % PAIRS_ACROSS * pair_width
        sheet[top : top + rows, left : left + 2 * columns] = np.hstack([photo, tinted])
        draw_caption(sheet[top - CAPTION : top, left : left + 2 * CELL], dataset.splits[index], dataset.names[index])
    return encode_jpeg(draw_legend(sheet, found, dataset.classes, most=1))
