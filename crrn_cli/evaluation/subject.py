"""Which images a model is scored on, and what a reader of the scores must know about them."""

from pathlib import Path

import numpy as np

from crrn_cli.artifacts.card import Card, read_trained_on
from crrn_cli.classes import VOID
from crrn_cli.data.dataset import Dataset
from crrn_cli.errors import CrrnError


def choose_split(dataset: Dataset, split: str | None) -> str:
    """By default test, else val, else train."""
    available = dataset.split_sizes()
    if split is None and available:
        return next(name for name in ("test", "val", "train") if name in available)
    if split not in available:
        raise CrrnError(f"{dataset.path}: has no {split} split. Choose one of: {', '.join(available)}.")
    return str(split)


def count_seen(model: Path, dataset: Dataset, indices: np.ndarray) -> int | None:
    """How many of the images the model has trained on. An exported graph does not know."""
    return None if model.suffix == ".onnx" else int(np.isin(dataset.digests[indices], read_trained_on(model)).sum())


def cautions(card: Card, dataset: Dataset, indices: np.ndarray, seen: int | None) -> list[str]:
    notes = []
    if seen:
        notes.append(f"The model has trained on {seen:,} of these {len(indices):,} images, so the scores are too high.")
    if seen is None:
        notes.append("An ONNX file does not list its training images, so any overlap with these is unknown.")
    if card.classes.names != dataset.classes.names:
        unknown = [
            name
            for name, id_ in zip(dataset.classes.names, dataset.classes.ids_in(card.classes), strict=False)
            if id_ == VOID
        ]
        missing = f" The model lacks {', '.join(unknown)}; those pixels count as wrong." if unknown else ""
        notes.append(f"Classes are matched by name.{missing}")
    stored, wanted = dataset.working_sizes[indices[0]], card.sizing.working_size(tuple(dataset.sizes[indices[0]]))
    if (stored != wanted).any():
        notes.append("The dataset is stored at another size than the model's, so its photos are resized twice.")
    return notes
