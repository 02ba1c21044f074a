"""Class-balanced cross-entropy, a Dice term, and a teacher's soft targets."""

import numpy as np
import torch
from torch import Tensor, nn

from crrn_cli.classes import VOID
from crrn_cli.model.layers import resize

LARGEST_WEIGHT = 10
DICE = 1.0  # its weight beside cross-entropy, wherever classes are balanced
TEACHER_SHARE = 0.7  # of the loss


def class_weights(pixels: np.ndarray, power: float) -> np.ndarray:
    """(median frequency / frequency) ** power, capped. 0 weighs all classes alike."""
    return ((np.median(pixels[pixels > 0]) / pixels.clip(1)) ** power).clip(max=LARGEST_WEIGHT)


def log_prior(pixels: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    """The class shares that the loss saw. A class that it never saw must never be boosted."""
    shares = pixels * weights / (pixels * weights).sum()
    return tuple(np.log(np.where(shares > 0, shares.clip(1e-5), 1)).round(4).tolist())


class Loss(nn.Module):
    weights: Tensor

    def __init__(self, weights: np.ndarray, dice: float = 0) -> None:
        super().__init__()
        self.classes, self.dice = len(weights), dice
        self.register_buffer("weights", torch.tensor([*weights, *[0] * (VOID + 1 - len(weights))], dtype=torch.float32))

    def forward(self, logits: Tensor, labels: Tensor, teacher: Tensor | None = None) -> Tensor:
        log_probabilities = logits.permute(0, 2, 3, 1).float().log_softmax(3)  # (batch, rows, columns, classes)
        batch, rows, columns, _ = log_probabilities.shape
        # Each cell of logits answers for 2×2 labels within it. That teaches it where a boundary
        # lies, at a fraction of the cost of full-size logits.
        stride = labels.shape[1] // rows
        step = max(1, stride // 2)
        votes = labels[:, step // 2 :: step, step // 2 :: step].reshape(batch, rows, stride // step, columns, -1)
        votes = votes.transpose(2, 3).flatten(3).long()  # (batch, rows, columns, votes)
        weights = self.weights[votes]
        is_labelled, votes = votes != VOID, votes.clamp(max=self.classes - 1)
        picked = log_probabilities.gather(3, votes)
        loss = -(picked * weights).sum() / weights.sum().clamp(min=1e-6)  # all void gives 0
        if self.dice:
            loss = loss + self.dice * self._dice(log_probabilities.exp(), picked.exp(), votes, is_labelled.float())
        if teacher is None:
            return loss
        # The teacher's answers cover void and unlabelled pixels too.
        teacher = resize(teacher, (rows, columns)).permute(0, 2, 3, 1)
        weights = teacher @ self.weights[: self.classes]
        soft = -((teacher * log_probabilities).sum(3) * weights).sum() / weights.sum()
        return (1 - TEACHER_SHARE) * loss + TEACHER_SHARE * soft

    def _dice(self, probabilities: Tensor, picked: Tensor, votes: Tensor, is_labelled: Tensor) -> Tensor:
        """One minus the soft Dice score, averaged over the batch's classes. Unlike weights, it punishes excess."""

        def by_class(values: Tensor) -> Tensor:
            # Row by row first, or a GPU's threads would queue for the few sums.
            sums = values.new_zeros(*votes.shape[:2], self.classes)
            return sums.scatter_add(2, votes.flatten(2), values.flatten(2)).sum((0, 1))

        labelled, shared = by_class(is_labelled), by_class(picked * is_labelled)
        predicted = is_labelled.sum(3).flatten() @ probabilities.flatten(0, 2)
        present = labelled > 0
        return ((1 - 2 * shared / (labelled + predicted + votes.shape[3])) * present).sum() / present.sum().clamp(min=1)
