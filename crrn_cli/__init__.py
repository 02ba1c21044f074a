"""Scene labeling with Contextual Recurrent Residual Networks."""

import time
from typing import TYPE_CHECKING, Any

from crrn_cli.errors import CrrnError

if TYPE_CHECKING:
    from crrn_cli.inference.labeler import Labeler

__version__ = "0.2.0"
__all__ = ["CrrnError", "Labeler"]

# A time budget covers the whole command, imports included.
STARTED = time.monotonic()


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `crrn --help` loads no numerical library.
    if name == "Labeler":
        from crrn_cli.inference.labeler import Labeler

        return Labeler
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
