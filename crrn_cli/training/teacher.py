"""A larger model for the network to learn from."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from crrn_cli.artifacts.locate import locate_model
from crrn_cli.artifacts.weights import load_model
from crrn_cli.classes import VOID, ClassTable
from crrn_cli.errors import CrrnError
from crrn_cli.model.layers import resize
from crrn_cli.model.network import Network
from crrn_cli.model.readout import Decoder

HINT = 2.0  # the weight of a guess at the teacher's features, beside the other losses


class Teacher:
    def __init__(self, model: str, classes: ClassTable, device: torch.device) -> None:
        network, card = load_model(locate_model(model))
        ids = classes.ids_in(card.classes)[: len(classes)]
        if unknown := [name for name, id_ in zip(classes.names, ids, strict=True) if id_ == VOID]:
            raise CrrnError(
                f"--teacher {model}: does not know {', '.join(unknown[:8])}. Train a teacher on this data first."
            )
        self.network, self._ids = network.to(device).requires_grad_(False), torch.tensor(ids.tolist(), device=device)

    def __call__(self, pixels: Tensor, features: Tensor | None = None) -> Tensor:
        """Its probabilities for the dataset's classes, which are matched by name."""
        return self.network(pixels, None, features).index_select(1, self._ids).float().softmax(1)


class LiveTeacher(nn.Module):
    """It answers for each crop as the student sees it. The student also learns to guess its backbone's features.

    The layer that guesses is this module's only weight, and is no part of the finished model.
    """

    def __init__(self, teacher: Teacher, student: Network) -> None:
        super().__init__()
        self.teacher, backbone = teacher, teacher.network.backbone
        self.guess = None
        if backbone and isinstance(student.readout, Decoder):
            self._watch = student.readout.narrow.register_forward_pre_hook  # its input holds the context
            self.guess = nn.Conv2d(student.design.widths[-1], backbone.channels, 1)

    def forward(self, pixels: Tensor, student: Callable[[], Tensor]) -> tuple[Tensor, Tensor, Tensor | float]:
        """The student's logits, the teacher's probabilities, and the loss on the guess."""
        backbone = self.teacher.network.backbone
        if not (backbone and self.guess):
            return student(), self.teacher(pixels), 0.0
        seen: list[Tensor] = []
        with self._watch(lambda _, inputs: seen.extend(inputs)):
            logits = student()
        features, guess = backbone(pixels), self.guess(seen[0]).float()
        spread, mean = torch.std_mean(features, (0, 2, 3), keepdim=True)
        error = functional.mse_loss(guess, resize((features - mean) / (spread + 1e-3), guess.shape[2:]))
        return logits, self.teacher(pixels, features), HINT * error
