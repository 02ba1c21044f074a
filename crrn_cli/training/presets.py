"""What a user chooses: a preset, and options that change it. `--help` imports this, so it imports no library."""

import math
import re
from dataclasses import dataclass, fields, replace
from os import PathLike
from typing import Any

import msgspec

from crrn_cli.errors import UsageError
from crrn_cli.model.config import Architecture
from crrn_cli.sizing import Sizing


@dataclass(frozen=True)
class Preset:
    network: Architecture
    sizing: Sizing | None = None  # in place of the dataset's
    init: str = "none"  # the model to start from, on a user's own data
    optimiser: str = "muon"
    sgd: tuple[float, float] = (0.001, 0.9)  # its rate and momentum
    augment: bool = True
    class_balance: float = 0.45
    dice: float = 1.0
    batch_size: int = 16
    gpu_batch_size: int = 16
    epochs: int = 60


PRESETS = {
    "fast": Preset(
        Architecture(widths=(32, 64, 160), depths=(0, 1, 2), refine=True), init="builtin", gpu_batch_size=64
    ),
    "accurate": Preset(
        Architecture(
            widths=(32, 64, 192), depths=(0, 0, 1), decoder=96, refine=True, backbone="vit_small_patch14_dinov2.lvd142m"
        ),
        init="builtin",
        class_balance=0.6,
        epochs=30,
    ),
    "paper": Preset(
        Architecture(embedding="blocks", hidden=256, residual="conv", merge="sum"),
        sizing=Sizing(256, 256, "stretch"),
        optimiser="sgd",
        augment=False,
        class_balance=0,
        dice=0,
        batch_size=8,
        gpu_batch_size=8,
        epochs=40,
    ),
}
PRESETS["authors"] = replace(
    PRESETS["paper"],
    network=replace(PRESETS["paper"].network, embedding="pooled", batch_norm=True, output="state"),
    sgd=(0.1, 0),
    batch_size=32,
    gpu_batch_size=32,
    epochs=100,
)
DEFAULT_PRESET = "fast"
BASE_RATES = {"muon": 0.015, "adamw": 0.002}
OPTIMISERS = (*BASE_RATES, "sgd")
SPELLINGS = {
    "time": "seconds",
    "lr": "learning_rate",
    "optimizer": "optimiser",
    "neighbors": "neighbours",
    "unlabeled": "unlabelled",
}


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the plan."""

    preset: str | None = None
    seed: int = 0
    # The budget: at most one
    seconds: float | None = None
    epochs: int | None = None
    steps: int | None = None
    # The images
    holdout: float | None = None
    fold: int = 0
    # Where knowledge comes from, besides the labels
    init: str | None = None
    teacher: str | None = None
    live_teacher: bool | None = None
    unlabelled: str | None = None
    backbone: str | None = None
    backbone_file: str | None = None
    finetune: bool | None = None
    # Changes to the network
    width: float | None = None
    residual: bool = True
    recurrence: bool = True
    sweeps: int = 4
    neighbours: int = 8
    # Changes to its training
    optimiser: str | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    augment: bool | None = None
    class_balance: float | None = None
    float32: bool = False
    tensorboard: bool = False
    processes: int | None = None

    def __post_init__(self) -> None:
        budgets = [value for value in (self.seconds, self.epochs, self.steps) if value is not None]
        rules = {
            "Give one budget: --time, --epochs or --steps.": len(budgets) <= 1,
            "A budget must be above 0.": all(0 < value < math.inf for value in budgets),
            f"--preset is one of {', '.join(PRESETS)}.": self.preset in (None, *PRESETS),
            f"--optimiser is one of {', '.join(OPTIMISERS)}.": self.optimiser in (None, *OPTIMISERS),
            "--sweeps is 1 or 4, and --neighbours 4 or 8.": self.sweeps in (1, 4) and self.neighbours in (4, 8),
            "--holdout is a share from 0 to 0.9.": 0 <= (self.holdout or 0) <= 0.9,
            "--width lies between 0.25 and 8.": self.width is None or 0.25 <= self.width <= 8,
            "--batch-size is at least 2.": self.batch_size is None or self.batch_size >= 2,
            "--lr must be above 0.": self.learning_rate is None or 0 < self.learning_rate < math.inf,
            "--class-balance lies between 0 and 1.": 0 <= (self.class_balance or 0) <= 1,
            "--seed, --fold and --processes must not be negative.": 0 <= self.seed < 2**63
            and min(self.fold, self.processes or 0) >= 0,
        }
        for message, holds in rules.items():
            if not holds:
                raise UsageError(message)


def parse_duration(text: str) -> float:
    """Seconds, from the likes of 90s, 5m or 1h30m."""
    part = r"(\d+(?:\.\d+)?) *(h|m|s)(?:ours?|rs?|inutes?|ins?|econds?|ecs?)? *"
    if not re.fullmatch(f"(?:{part})+", text.strip().lower()):
        raise UsageError("Give --time with its unit, as in 90s, 5m or 1h30m.")
    return sum(float(number) * {"h": 3600, "m": 60, "s": 1}[unit] for number, unit in re.findall(part, text.lower()))


def parse_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords that were given, checked, and named as the fields of `Options`."""
    given = {SPELLINGS.get(key, key): value for key, value in keywords.items() if value is not None}
    given |= {key: str(value) for key, value in given.items() if isinstance(value, PathLike)}
    given |= {key: value.item() for key, value in given.items() if getattr(value, "shape", None) == ()}  # NumPy's
    if unknown := given.keys() - {field.name for field in fields(Options)}:
        raise UsageError(f"train has no option {min(unknown)}. The keywords are the options of: crrn train --help")
    if isinstance(given.get("seconds"), str):
        given["seconds"] = parse_duration(given["seconds"])
    try:
        msgspec.convert(given, Options)
    except msgspec.ValidationError as error:
        raise UsageError(f"An option has the wrong type: {error}.") from None
    return given
