"""What every reader yields, and what it found on the way."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from crrn_cli.classes import Colour
from crrn_cli.errors import CrrnError
from crrn_cli.images import Embedded, Size
from crrn_cli.utils.parallel import thread_map
from crrn_cli.utils.progress import SILENT, Reporter

T = TypeVar("T")
R = TypeVar("R")

# Given the photo's upright size and each class name's id, the uint8 label map. Other names are void.
Painter = Callable[[Size, Mapping[str, int]], np.ndarray]


@dataclass(frozen=True)
class Sample:
    name: str  # a path within the source, with forward slashes
    image: Path | Embedded
    annotation: Path
    paint: Painter
    split: str | None = None
    is_model_labelled: bool = False


@dataclass(frozen=True)
class Annotations:
    samples: list[Sample]
    names: list[str]  # in the source's order
    colours: dict[str, Colour] = field(default_factory=dict)
    frequency: Counter[str] = field(default_factory=Counter)  # images with each name, where known


@dataclass
class Findings:
    """Problems are gathered, so that one run reports them all."""

    reporter: Reporter = SILENT
    problems: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # names, by reason
    notes: list[str] = field(default_factory=list)

    def survey(self, task: str, function: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R]]:
        """Run `function` on all cores, and yield each item that it did not refuse, with its result."""

        def attempt(item: T) -> tuple[T, R | CrrnError]:
            try:
                return item, function(item)
            except CrrnError as error:
                return item, error

        listed = list(items)
        for item, result in self.reporter.track(task, thread_map(attempt, listed), len(listed)):
            if isinstance(result, CrrnError):
                self.problems.append(str(result))
            else:
                yield item, result

    def left_out_examples(self) -> str:
        """A line for each reason, to end a message with."""
        return "".join(f"\n  {why}: {', '.join(names[:3])}" for why, names in self.left_out.items())

    def raise_problems(self) -> None:
        if self.problems:
            count = f"{len(self.problems)} problems" if len(self.problems) > 1 else "1 problem"
            listing = "".join(f"\n  {problem}" for problem in self.problems)
            raise CrrnError(f"{count} in the data:{listing}\nFix those files, or leave them out with --skip-bad.")
