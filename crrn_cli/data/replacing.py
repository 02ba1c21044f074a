"""Whether a dataset that exists may be replaced."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from crrn_cli.data.dataset import Dataset
from crrn_cli.data.question import Options, Question
from crrn_cli.errors import CrrnError

DOWNLOAD = "download:"


def describe_origin(origin: Path | None, name: str, out: Path) -> str:
    """As seen from the dataset's folder, so that it holds when both are moved, and names no user's home."""
    if origin is None:
        return DOWNLOAD + name
    with suppress(ValueError):  # on another drive
        return Path(os.path.relpath(origin.resolve(), out.resolve().parent)).as_posix()
    return origin.resolve().as_posix()


@dataclass(frozen=True)
class Earlier:
    """The dataset that `prepare` is about to replace."""

    path: Path
    origin: str  # empty in version 1
    keys: dict[int, int]  # each photo's group, by its digest

    @classmethod
    def read(cls, path: Path) -> "Earlier":
        try:
            with closing(Dataset(path)) as dataset:
                return cls(
                    path, dataset.origin, dict(zip(dataset.digests.tolist(), dataset.groups.tolist(), strict=True))
                )
        except CrrnError as error:
            raise CrrnError(f"{error}\nIt is left as it is: remove it, or choose another --out.") from error

    def check_origin(self, origin: str) -> None:
        """Before the work: its source is another, and is still there."""
        is_path = self.origin and not any(each.startswith(DOWNLOAD) for each in (origin, self.origin))
        if is_path and origin != self.origin and (self.path.resolve().parent / self.origin).exists():
            self._ask(os.path.normpath(self.path.parent / self.origin))

    def check_photos(self, origin: str, digests: Sequence[int]) -> None:
        """After it: a source that has moved, or is unknown, is known again by its photos."""
        if origin != self.origin and 2 * len(self.keys.keys() & set(digests)) < len(self.keys):
            self._ask("other photos")

    def _ask(self, made_from: str) -> None:
        others = (self.path.with_stem(f"{self.path.stem}-{number}") for number in count(2))
        answers: dict[str, Options] = {
            "To keep both": {"out": next(path for path in others if not path.exists())},
            "To replace it, and with it the data of any run on it": {"replace": True},
        }
        raise Question(f"{self.path}: exists already, and was made from {made_from}.", answers)
