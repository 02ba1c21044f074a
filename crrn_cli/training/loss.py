"""Class-balanced cross-entropy, and a teacher's soft targets."""

import numpy as np
import torch
from torch import Tensor, nn

from crrn_cli.classes import VOID
from crrn_cli.model.layers import resize

LARGEST_WEIGHT = 10
TEACHER_SHARE = 0.5  # of the loss


def class_weights(pixels: np.ndarray, power: float) -> np.ndarray:
    """(median frequency / frequency) ** power, capped. 0 weighs all classes alike."""
    return ((np.median(pixels[pixels > 0]) / pixels.clip(1)) ** power).clip(max=LARGEST_WEIGHT)


def log_prior(pixels: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    """The class shares that the loss saw. A class that it never saw must never be boosted."""
    shares = pixels * weights / (pixels * weights).sum()
    return tuple(np.log(np.where(shares > 0, shares.clip(1e-5), 1)).round(4).tolist())


class Loss(nn.Module):
    weights: Tensor

    def __init__(self, weights: np.ndarray) -> None:
        super().__init__()
        self.classes = len(weights)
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
        picked = log_probabilities.gather(3, votes.clamp(max=self.classes - 1))
        loss = -(picked * weights).sum() / weights.sum().clamp(min=1e-6)  # all void gives 0
        if teacher is None:
            return loss
        # The teacher's answers are class-balanced already, and cover void and unlabelled pixels.
        soft = -(resize(teacher, (rows, columns)).permute(0, 2, 3, 1) * log_probabilities).sum(3).mean()
        return (1 - TEACHER_SHARE) * loss + TEACHER_SHARE * soft
