"""Cross-entropy that favours rare classes and small regions, a Dice term, and a teacher's soft targets."""

import numpy as np
import torch
from torch import Tensor, nn

from crrn_cli.classes import VOID
from crrn_cli.model.layers import resize
from crrn_cli.training.plan import LossConfig

SMALLEST_AREA = 0.002  # added to each share of a crop, so that stray pixels do not outweigh its regions


def class_weights(pixels: np.ndarray, config: LossConfig) -> np.ndarray:
    """(median frequency / frequency) ** class balance, capped. A balance of 0 weighs all classes alike."""
    return ((np.median(pixels[pixels > 0]) / pixels.clip(1)) ** config.class_balance).clip(max=config.largest_weight)


def area_weights[T: (np.ndarray, Tensor)](areas: T, config: LossConfig) -> T:
    """From the classes' shares of one picture. A distant car gets more weight than a near one."""
    return (areas + SMALLEST_AREA) ** -config.area_balance


def log_prior(pixels: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    """The class shares that the loss saw. A class that it never saw must never be boosted."""
    shares = pixels * weights / (pixels * weights).sum()
    return tuple(np.log(np.where(shares > 0, shares.clip(1e-5), 1)).round(4).tolist())


def _by_class(values: Tensor, targets: Tensor, classes: int) -> Tensor:
    """Each crop's sums, (batch, classes). Row by row first, or a GPU's threads would queue for the few sums."""
    sums = values.new_zeros(*targets.shape[:2], classes)
    return sums.scatter_add(2, targets.flatten(2), values.flatten(2)).sum(1)


class Loss(nn.Module):
    weights: Tensor

    def __init__(self, weights: np.ndarray, config: LossConfig) -> None:
        super().__init__()
        self.classes, self.config = len(weights), config
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))

    def forward(self, logits: Tensor, labels: Tensor, soft_targets: Tensor | None = None) -> Tensor:
        log_probabilities = logits.permute(0, 2, 3, 1).float().log_softmax(3)  # (batch, rows, columns, classes)
        batch, rows, columns, _ = log_probabilities.shape
        # Each cell of logits is scored on 2×2 labels within it. That teaches it where a boundary
        # lies, at a fraction of the cost of full-size logits.
        stride = labels.shape[1] // rows
        step = max(1, stride // 2)
        targets = labels[:, step // 2 :: step, step // 2 :: step].reshape(batch, rows, stride // step, columns, -1)
        targets = targets.transpose(2, 3).flatten(3).long()  # (batch, rows, columns, targets)
        is_labelled, targets = (targets != VOID).float(), targets.clamp(max=self.classes - 1)
        labelled = _by_class(is_labelled, targets, self.classes)
        table = self.weights * area_weights(labelled / targets[0].numel(), self.config)
        weights = table.gather(1, targets.flatten(1)).view_as(targets) * is_labelled
        picked = log_probabilities.gather(3, targets)
        loss = -(picked * weights).sum() / weights.sum().clamp(min=1e-6)  # all void gives 0
        if self.config.dice:
            # Unlike weights, the Dice score punishes excess. It is averaged over the batch's classes.
            shared = _by_class(picked.exp() * is_labelled, targets, self.classes).sum(0)
            predicted = is_labelled.sum(3).flatten() @ log_probabilities.exp().flatten(0, 2)
            present, dice = labelled.any(0), 2 * shared / (labelled.sum(0) + predicted + targets.shape[3])
            loss = loss + self.config.dice * ((1 - dice) * present).sum() / present.sum().clamp(min=1)
        if soft_targets is None:
            return loss
        # A teacher's soft targets cover void and unlabelled pixels too.
        soft_targets = resize(soft_targets, (rows, columns)).permute(0, 2, 3, 1)
        table = self.weights * area_weights(soft_targets.mean((1, 2), keepdim=True), self.config)
        weights = (soft_targets * table).sum(3)
        soft = -((soft_targets * log_probabilities).sum(3) * weights).sum() / weights.sum()
        return (1 - self.config.soft_targets) * loss + self.config.soft_targets * soft
