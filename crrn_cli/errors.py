"""The exception that users see."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb
from types import FrameType

# torch, ONNX Runtime and OpenCV say it in words, under general exceptions.
NO_MEMORY = re.compile(r"out of memory|(can't|failed to) allocate|(not enough|insufficient) memory|bad.alloc", re.I)
BUGS = (NameError, AssertionError, ImportError, NotImplementedError)
WRONG_SHAPE = (TypeError, AttributeError, IndexError, ZeroDivisionError)


class CrrnError(Exception):
    """A fault that the user can fix. The message names the file, the cause and the fix."""


class UsageError(CrrnError):
    """An option has a value that cannot be right, whatever the files hold."""


class WriteError(CrrnError):
    """The disk is full, or the place is not writable."""


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, and has saved. The argument is the folder to resume."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        not isinstance(error, CrrnError | OSError | ValueError) and bool(NO_MEMORY.search(str(error)))
    )


@contextmanager
def system_errors(remedy: str = "use smaller images") -> Iterator[None]:
    """Turn a file that cannot be used, or a lack of memory, into a message."""
    try:
        yield
    except OSError as error:
        raise CrrnError(f"{error.filename or 'A file cannot be used'}: {error.strerror or error}.") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise CrrnError(f"There is too little memory. Close other programs, or {remedy}.") from error
        raise


def _is_bug(error: Exception, untyped: bool) -> bool:
    """Whether the code that reads went wrong, and not a parser that it called."""

    def package(frame: FrameType) -> str:
        return frame.f_globals.get("__name__", "").partition(".")[0]

    _, reader, *deeper = (package(frame) for frame, _ in walk_tb(error.__traceback__))
    is_own = not deeper or deeper[-1] in (reader, __package__)
    return is_own and isinstance(error, BUGS if untyped else BUGS + WRONG_SHAPE)


@contextmanager
def reading(
    source: object, what: str, fix: str = "Repair, replace or remove it.", untyped: bool = False
) -> Iterator[None]:
    """Turn what a parser raises on a damaged file into a message that names the file.

    `untyped` is for code that walks a document of unchecked shape, where a value of the wrong type is the file's fault.
    """
    try:
        yield
    except CrrnError:
        raise
    except FileNotFoundError as error:
        raise CrrnError(f"{source}: no such file. Check the path.") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise CrrnError(f"{source}: there is too little memory to read it. Close other programs.") from error
        if _is_bug(error, untyped):
            raise
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise CrrnError(f"{source}: cannot be read as {what} ({cause[:200]}). {fix}") from error


@contextmanager
def writing(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise WriteError(f"{path}: cannot be written ({cause}). Free space or choose another place.") from error


def check_version(source: object, found: int, supported: int) -> None:
    if found > supported:
        raise CrrnError(
            f"{source}: written by a newer crrn (format {found}; this one reads up to {supported}). "
            "Upgrade crrn to open it."
        )
