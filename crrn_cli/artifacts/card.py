"""What a model file says about itself. It can be read without torch."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from safetensors import safe_open

from crrn_cli.classes import ClassTable, format_colour, parse_colour
from crrn_cli.errors import check_version, reading
from crrn_cli.model.config import Architecture
from crrn_cli.rasters import Intensity
from crrn_cli.sizing import Sizing

VERSION = 4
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
    edges: bool = False  # on large photos, its borders are moved onto the photo's edges

    def __post_init__(self) -> None:
        if not all(-1e9 < a <= 0 <= b < 1e9 and -1e9 < c <= 0 <= d < 1e9 for a, b, c, d in self.ranges.values()):
            raise ValueError("its ranges are damaged")
        if len(self.log_prior) != len(self.classes) or not all(map(math.isfinite, self.log_prior)):
            raise ValueError("its class priors are damaged")
        if not all(isinstance(self.training.get(key, 0), int | float) for key in ("fold", "holdout")):
            raise ValueError("its record of training is damaged")

    def to_json(self) -> str:
        classes = {"classes": self.classes.names, "colours": list(map(format_colour, self.classes.colours))}
        return json.dumps({"version": VERSION} | asdict(self) | classes)

    @classmethod
    def from_metadata(cls, metadata: dict[str, str] | None, source: Path) -> "Card":
        with reading(source, *MODEL_FILE):
            if not metadata or CARD_KEY not in metadata:
                raise ValueError("it was not written by crrn")
            stored = msgspec.json.decode(metadata[CARD_KEY], type=dict[str, Any])
            check_version(source, msgspec.convert(stored["version"], int), VERSION)
            colours = list(map(parse_colour, msgspec.convert(stored["colours"], list[str])))
            stored["classes"] = {"names": stored["classes"], "colours": colours}
            architecture = msgspec.convert(stored["architecture"], dict[str, Any])
            stored["architecture"] = architecture | {"backbone": architecture.get("backbone") or ""}  # once null
            return msgspec.convert(stored, cls)


def read_card(path: Path) -> Card:
    with reading(path, *MODEL_FILE), safe_open(path, "np") as file:
        return Card.from_metadata(file.metadata(), path)


def read_trained_on(path: Path) -> np.ndarray:
    """uint64 digests of every image that the model, its start or its teacher learned from."""
    with reading(path, *MODEL_FILE), safe_open(path, "np") as file:
        return file.get_tensor(TRAINED_ON).view(np.uint64)
