"""A run's history as TensorBoard events."""

from pathlib import Path
from typing import Any

from crrn_cli.errors import CrrnError


class Board:
    def __init__(self, folder: Path, step: int) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise CrrnError(
                "--tensorboard needs its extra. In crrn's folder, run: pip install '.[tensorboard]'"
            ) from None
        self._writer, self._step = SummaryWriter(str(folder / "tensorboard")), step

    def log(self, history: list[dict[str, Any]]) -> None:
        """Write the records that are new."""
        for row in history:
            for key in ("loss", "rate", "pa", "ca", "miou") if row["step"] > self._step else ():
                if row.get(key) is not None:
                    self._writer.add_scalar(key, row[key], row["step"])
        self._step = int(history[-1]["step"])
        self._writer.flush()
