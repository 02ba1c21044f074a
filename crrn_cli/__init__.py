"""Scene labeling with Contextual Recurrent Residual Networks."""

import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

from crrn_cli.errors import CrrnError

if TYPE_CHECKING:
    from crrn_cli.api import evaluate, export, prepare, train
    from crrn_cli.inference.labeler import Labeler

__version__ = "0.6.0"
__all__ = ["CrrnError", "Labeler", "evaluate", "export", "prepare", "train"]

# A time budget covers the whole command, imports included.
STARTED = time.monotonic()


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `crrn --help` loads no numerical library.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("crrn_cli.inference.labeler" if name == "Labeler" else "crrn_cli.api"), name)
