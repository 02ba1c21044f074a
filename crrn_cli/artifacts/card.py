"""What a model file says about itself. It can be read without torch."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from crrn_cli.classes import ClassTable, format_colour, parse_colour
from crrn_cli.errors import check_version, reading
from crrn_cli.model.config import Architecture
from crrn_cli.rasters import Intensity
from crrn_cli.sizing import Sizing

VERSION = 2
CARD_KEY = "crrn"
TRAINED_ON = "trained_on"  # the tensor of image digests
MODEL_FILE = "a crrn model", "Pass a run's folder, a model file or builtin."

# For each convolution that runs in 8 bits: the lowest and highest of its inputs, then of its outputs.
Ranges = dict[str, tuple[float, ...]]


@dataclass(frozen=True)
class Card:
    architecture: Architecture
    classes: ClassTable
    sizing: Sizing
    log_prior: tuple[float, ...]  # of each class, as the loss weighed it
    dataset: str
    parameters: int = 0
    digest: str = ""  # of the weights: it ties an exported graph to them
    training: dict[str, Any] = field(default_factory=dict)
    ranges: Ranges = field(default_factory=dict)
    intensity: Intensity = field(default_factory=Intensity)

    def to_json(self) -> str:
        classes = {"classes": self.classes.names, "colours": list(map(format_colour, self.classes.colours))}
        return json.dumps({"version": VERSION} | asdict(self) | classes)

    @classmethod
    def from_metadata(cls, metadata: dict[str, str] | None, source: Path) -> "Card":
        with reading(source, *MODEL_FILE):
            if CARD_KEY not in (metadata or {}):
                raise ValueError("it was not written by crrn")
            stored = json.loads((metadata or {})[CARD_KEY])
            check_version(source, stored["version"], VERSION)
            design: dict[str, Any] = {
                key: tuple(v) if isinstance(v, list) else v for key, v in stored["architecture"].items()
            }
            card = cls(
                Architecture(**design),
                ClassTable(tuple(stored["classes"]), tuple(map(parse_colour, stored["colours"]))),
                Sizing(**stored["sizing"]),
                tuple(map(float, stored["log_prior"])),
                str(stored["dataset"]),
                int(stored["parameters"]),
                str(stored["digest"]),
                dict(stored["training"]),
                {name: tuple(map(float, values)) for name, values in stored.get("ranges", {}).items()},
            )
            if not all(-1e9 < a <= 0 <= b < 1e9 and -1e9 < c <= 0 <= d < 1e9 for a, b, c, d in card.ranges.values()):
                raise ValueError("its ranges are damaged")
            if len(card.log_prior) != len(card.classes) or not all(map(math.isfinite, card.log_prior)):
                raise ValueError("its class priors are damaged")
            if not all(isinstance(card.training.get(key, 0), int | float) for key in ("fold", "holdout")):
                raise ValueError("its record of training is damaged")
            return card


def read_card(path: Path) -> Card:
    with reading(path, *MODEL_FILE), safe_open(path, "np") as file:
        return Card.from_metadata(file.metadata(), path)


def read_trained_on(path: Path) -> np.ndarray:
    """uint64 digests of every image that the model, its start or its teacher learned from."""
    with reading(path, *MODEL_FILE), safe_open(path, "np") as file:
        return file.get_tensor(TRAINED_ON).view(np.uint64)
