"""How unsure a model is of one photo, from 0 to 1."""

import math

import numpy as np

SAMPLED_VALUES = 20_000  # of the logits, so that it costs a small part of labeling
SMALL = 0.01  # the share of a photo below which a class counts for less and less


class Uncertainty:
    """One minus the mean IoU that the model itself expects, by its probabilities.

    Unlike mean entropy, it does not vanish where a thin object lies on a wide, plain background.
    """

    def __init__(self) -> None:
        self._sums: np.ndarray | float = 0.0

    def add(self, logits: np.ndarray) -> None:
        """float32 (classes, rows, columns), for the whole photo or for a part of it."""
        step = math.ceil(math.sqrt(logits.size / SAMPLED_VALUES))
        scores = logits[:, ::step, ::step].reshape(len(logits), -1)
        probabilities = np.exp(scores - scores.max(0))
        total, winners = probabilities.sum(0), scores.argmax(0)
        right, chosen = (np.bincount(winners, weights, len(logits)) for weights in (1 / total, None))
        self._sums = self._sums + step**2 * np.stack([right, probabilities @ (1 / total) + chosen - right, chosen])

    @property
    def value(self) -> float:
        right, union, chosen = np.asarray(self._sums)
        softened = union + SMALL * chosen.sum()
        return round(float(((union - right) / softened).sum() / (union / softened).sum()), 4)
