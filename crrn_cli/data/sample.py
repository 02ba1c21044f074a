"""What every reader yields."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from crrn_cli.classes import Colour
from crrn_cli.data.encoding import Encoding, MaskName
from crrn_cli.images import ImageSource, Size

# Given the photo's upright size and each class name's id, the uint8 label map. Other names are void.
Painter = Callable[[Size, Mapping[str, int]], np.ndarray]


@dataclass(frozen=True)
class Sample:
    name: str  # the photo's path within the source, with forward slashes
    image: ImageSource
    annotation: Path
    paint: Painter
    page: int = 0  # from 1, in a stack
    split: str | None = None
    group: str | None = None
    id: str | None = None  # a shorter name, by which a split list may call it
    masks: tuple[MaskName, ...] = ()
    is_correction: bool = False  # it replaces any other labels of its photo


@dataclass(frozen=True)
class Annotations:
    samples: list[Sample]
    names: list[str]  # in the source's order
    unannotated: list[str] = field(default_factory=list)  # photos that the reading covers, but has no labels for
    background: str | None = None  # the class of a photo that shows nothing
    colours: dict[str, Colour] = field(default_factory=dict)
    frequency: Counter[str] = field(default_factory=Counter)  # images with each name, where known
    spellings: dict[str, str] = field(default_factory=dict)  # other names that the annotations use for a class
    encoding: Encoding | None = None
    splits_from: str = ""  # what gave the samples their splits, if anything did
    files_per_image: int = 1
