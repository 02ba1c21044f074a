"""Class-balanced cross-entropy, a Dice term, and a teacher's soft targets."""

import numpy as np
import torch
from torch import Tensor, nn

from crrn_cli.classes import VOID
from crrn_cli.model.layers import resize
from crrn_cli.training.plan import LossConfig


def class_weights(pixels: np.ndarray, config: LossConfig) -> np.ndarray:
    """(median frequency / frequency) ** class balance, capped. A balance of 0 weighs all classes alike."""
    return ((np.median(pixels[pixels > 0]) / pixels.clip(1)) ** config.class_balance).clip(max=config.largest_weight)


def log_prior(pixels: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    """The class shares that the loss saw. A class that it never saw must never be boosted."""
    shares = pixels * weights / (pixels * weights).sum()
    return tuple(np.log(np.where(shares > 0, shares.clip(1e-5), 1)).round(4).tolist())


class Loss(nn.Module):
    weights: Tensor

    def __init__(self, weights: np.ndarray, config: LossConfig) -> None:
        super().__init__()
        self.classes, self.config = len(weights), config
        self.register_buffer("weights", torch.tensor([*weights, *[0] * (VOID + 1 - len(weights))], dtype=torch.float32))

    def forward(self, logits: Tensor, labels: Tensor, soft_targets: Tensor | None = None) -> Tensor:
        log_probabilities = logits.permute(0, 2, 3, 1).float().log_softmax(3)  # (batch, rows, columns, classes)
        batch, rows, columns, _ = log_probabilities.shape
        # Each cell of logits is scored on 2×2 labels within it. That teaches it where a boundary
        # lies, at a fraction of the cost of full-size logits.
        stride = labels.shape[1] // rows
        step = max(1, stride // 2)
        targets = labels[:, step // 2 :: step, step // 2 :: step].reshape(batch, rows, stride // step, columns, -1)
        targets = targets.transpose(2, 3).flatten(3).long()  # (batch, rows, columns, targets)
        weights = self.weights[targets]
        is_labelled, targets = targets != VOID, targets.clamp(max=self.classes - 1)
        picked = log_probabilities.gather(3, targets)
        loss = -(picked * weights).sum() / weights.sum().clamp(min=1e-6)  # all void gives 0
        if self.config.dice:
            loss = loss + self.config.dice * self._dice(
                log_probabilities.exp(), picked.exp(), targets, is_labelled.float()
            )
        if soft_targets is None:
            return loss
        # A teacher's soft targets cover void and unlabelled pixels too.
        soft_targets = resize(soft_targets, (rows, columns)).permute(0, 2, 3, 1)
        weights = soft_targets @ self.weights[: self.classes]
        soft = -((soft_targets * log_probabilities).sum(3) * weights).sum() / weights.sum()
        return (1 - self.config.soft_targets) * loss + self.config.soft_targets * soft

    def _dice(self, probabilities: Tensor, picked: Tensor, targets: Tensor, is_labelled: Tensor) -> Tensor:
        """One minus the soft Dice score, averaged over the batch's classes. Unlike weights, it punishes excess."""

        def by_class(values: Tensor) -> Tensor:
            # Row by row first, or a GPU's threads would queue for the few sums.
            sums = values.new_zeros(*targets.shape[:2], self.classes)
            return sums.scatter_add(2, targets.flatten(2), values.flatten(2)).sum((0, 1))

        labelled, shared = by_class(is_labelled), by_class(picked * is_labelled)
        predicted = is_labelled.sum(3).flatten() @ probabilities.flatten(0, 2)
        present, dice = labelled > 0, 2 * shared / (labelled + predicted + targets.shape[3])
        return ((1 - dice) * present).sum() / present.sum().clamp(min=1)
