"""The exception that users see."""

from collections.abc import Iterator
from contextlib import contextmanager


class CrrnError(Exception):
    """A fault that the user can fix. The message names the file, the cause and the fix."""


class WriteError(CrrnError):
    """The disk is full, or the place is not writable."""


@contextmanager
def reading(source: object, what: str, fix: str = "Repair, replace or remove it.") -> Iterator[None]:
    """Turn whatever a parser raises on a damaged file into a message that names the file."""
    try:
        yield
    except CrrnError:
        raise
    except FileNotFoundError as error:
        raise CrrnError(f"{source}: no such file. Check the path.") from error
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise CrrnError(f"{source}: cannot be read as {what} ({cause[:200]}). {fix}") from error


def check_version(source: object, found: int, supported: int) -> None:
    if found > supported:
        raise CrrnError(
            f"{source}: written by a newer crrn (format {found}; this one reads up to {supported}). "
            "Upgrade crrn to open it."
        )
