"""Everything that decides a run. None means "choose", and `settled` makes the choice."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crrn_cli.data.dataset import Dataset
from crrn_cli.errors import CrrnError
from crrn_cli.model.config import PRESETS

DEFAULTS: dict[str, dict[str, Any]] = {
    "fast": {"optimiser": "muon", "augment": True, "class_balance": 0.45, "batch_size": 16},
    "accurate": {"optimiser": "muon", "augment": True, "class_balance": 0.6, "batch_size": 16},
    "paper": {"optimiser": "sgd", "augment": False, "class_balance": 0.0, "batch_size": 8},
}
DEFAULT_EPOCHS = {"fast": 60, "accurate": 30, "paper": 40}
FEWEST_STEPS, MOST_STEPS = 1000, 20_000  # of a default budget
BASE_RATES = {"muon": 0.015, "adamw": 0.002, "sgd": 0.001}
PRETRAINED_RATE = 0.5  # of the base rate, for a network with a backbone
# And for one that starts from a model, by the number of images: the fewer, the more of the model should be kept.
INIT_IMAGES, INIT_RATES = (50, 500), (0.06, 0.25)


@dataclass(frozen=True)
class Settings:
    data: str
    preset: str = "fast"
    seed: int = 0
    # The budget: at most one
    seconds: float | None = None
    epochs: int | None = None
    steps: int | None = None
    # The images
    holdout: float = 0.0
    fold: int = 0
    # Where knowledge comes from, besides the labels
    init: str | None = None
    teacher: str | None = None
    live_teacher: bool | None = None
    unlabelled: str | None = None
    backbone: str | None = None
    backbone_file: str | None = None
    finetune: bool | None = None
    # Changes to the preset's network
    width: float = 1.0
    residual: bool = True
    recurrence: bool = True
    sweeps: int = 4
    neighbours: int = 8
    # Changes to the preset's training
    optimiser: str | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    augment: bool | None = None
    class_balance: float | None = None
    float32: bool = False
    tensorboard: bool = False
    # What a resumed run must find unchanged
    data_digest: str = ""
    processes: int = 0

    def __post_init__(self) -> None:
        budgets = [value for value in (self.seconds, self.epochs, self.steps) if value is not None]
        rules = {
            "Give one budget: --time, --epochs or --steps.": len(budgets) <= 1,
            "A budget must be above 0.": all(0 < value < math.inf for value in budgets),
            f"--preset is one of {', '.join(PRESETS)}.": self.preset in PRESETS,
            f"--optimiser is one of {', '.join(BASE_RATES)}.": self.optimiser in (None, *BASE_RATES),
            "--sweeps is 1 or 4, and --neighbours 4 or 8.": self.sweeps in (1, 4) and self.neighbours in (4, 8),
            "--holdout is a share from 0 to 0.9.": 0 <= self.holdout <= 0.9,
            "--width lies between 0.25 and 8.": 0.25 <= self.width <= 8,
            "--batch-size is at least 2.": self.batch_size is None or self.batch_size >= 2,
            "--lr must be above 0.": self.learning_rate is None or 0 < self.learning_rate < math.inf,
            "--class-balance lies between 0 and 1.": 0 <= (self.class_balance or 0) <= 1,
            "--seed and --fold must not be negative.": 0 <= self.seed < 2**63 and self.fold >= 0,
            "--unlabelled needs a --teacher to label the photos.": bool(self.teacher) or not self.unlabelled,
            "--live-teacher needs a --teacher.": bool(self.teacher) or not self.live_teacher,
            "The paper preset has no --backbone or --width.": self.preset != "paper"
            or (not self.backbone and self.width == 1),
        }
        for message, holds in rules.items():
            if not holds:
                raise CrrnError(message)

    @property
    def backbone_name(self) -> str | None:
        return self.backbone or PRESETS[self.preset].backbone

    @property
    def continues(self) -> bool:
        """Whether the network comes from --init as a whole, and not just the few layers that happen to fit."""
        gains_backbone = self.backbone_name and self.init == "builtin"
        return self.init not in (None, "none") and self.width == 1 and not gains_backbone


def _views(dataset: Dataset) -> float:
    return dataset.sizing.views(dataset.working_sizes[dataset.indices("train")])


def epoch_steps(settings: Settings, dataset: Dataset) -> float:
    return _views(dataset) / ((settings.batch_size or 1) * settings.processes)


def settled(settings: Settings, dataset: Dataset, on_gpu: bool, processes: int) -> Settings:
    if settings.data_digest:
        if settings.data_digest != dataset.digest:
            raise CrrnError(f"{dataset.path}: has changed since the run began. Restore it, or start a new run.")
        if settings.processes != processes:
            raise CrrnError(f"This run used {settings.processes} processes. Resume it with as many.")
        return settings
    defaults = DEFAULTS[settings.preset] | {
        "live_teacher": on_gpu and bool(settings.teacher),
        "init": "builtin"
        if settings.preset == "fast" and settings.width == 1 and not settings.backbone and not dataset.is_benchmark
        else "none",
    }
    if on_gpu and settings.preset == "fast":
        defaults["batch_size"] = 64
    elif settings.finetune and not on_gpu:
        defaults["batch_size"] = 4  # there is time for few images, and they should make many steps
    chosen: dict[str, Any] = {key: value for key, value in defaults.items() if getattr(settings, key) is None}
    settings = replace(settings, **chosen, data_digest=dataset.digest, processes=processes)
    if settings.learning_rate is None:
        share = PRETRAINED_RATE if settings.backbone_name else 1
        if settings.continues:
            share = float(np.interp(_views(dataset), INIT_IMAGES, INIT_RATES))
        settings = replace(settings, learning_rate=share * BASE_RATES[settings.optimiser or "muon"])
    if settings.seconds or settings.steps:
        return settings
    steps = math.ceil((settings.epochs or DEFAULT_EPOCHS[settings.preset]) * epoch_steps(settings, dataset))
    return replace(settings, epochs=None, steps=steps if settings.epochs else min(max(steps, FEWEST_STEPS), MOST_STEPS))
