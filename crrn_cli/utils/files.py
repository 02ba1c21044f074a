"""Finding, reading and writing files safely."""

import csv
import hashlib
import io
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from crrn_cli.errors import CrrnError, reading, writing
from crrn_cli.limits import MAX_TEXT_BYTES

JUNK = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
PARTIAL = ".partial"
LOCK = ".crrn.lock"


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("CRRN_CACHE") or platformdirs.user_cache_dir("crrn"))


def short_hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def is_wanted(name: str) -> bool:
    """Not hidden, and not something that a file manager left behind."""
    return not name.startswith(".") and name.lower() not in JUNK


def walk(root: Path) -> list[Path]:
    """Every wanted file under `root`, sorted."""

    def fail(error: OSError) -> None:
        raise error

    found: list[Path] = []
    visited: set[str] = set()  # linked folders may form a loop
    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        real = os.path.realpath(folder)
        subfolders[:] = [] if real in visited else sorted(filter(is_wanted, subfolders))
        if real not in visited:
            found += [Path(folder, name) for name in sorted(filter(is_wanted, names))]
        visited.add(real)
    return found


def read_document(path: Path) -> bytes:
    """The bytes of an annotation, list or recipe."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise CrrnError(f"{path}: larger than the limit of {MAX_TEXT_BYTES // 10**9} GB. Split it.")
    return path.read_bytes()


def read_text(path: Path) -> str:
    with reading(path, "text", "Save it again as UTF-8."):
        text = read_document(path).decode("utf-8-sig")
        if "\0" in text:
            raise ValueError("it holds null bytes")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> list[str]:
    """The lines that say something: trimmed, and without blanks and comments."""
    lines = (line.strip() for line in read_text(path).split("\n"))
    return [line for line in lines if line and not line.startswith("#")]


def read_json(path: Path) -> Any:
    with reading(path, "JSON"):
        return json.loads(read_document(path))


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block ends well.

    `durable` also survives a power cut; it is too slow for thousands of files that can be made again.
    """
    scratch = path.with_name(f".{short_hash(path.name)}.{os.getpid()}{PARTIAL}")
    with writing(path):
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            if durable:
                with scratch.open("r+b") as file:
                    os.fsync(file.fileno())
            scratch.replace(path)
        except BaseException:
            scratch.unlink(missing_ok=True)
            raise


def write_bytes(path: Path, content: bytes, durable: bool = True) -> None:
    with atomic_write(path, durable) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, json.dumps(value, indent=1).encode())


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """A table that spreadsheets open as it is: text that looks like a formula stays text."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


@contextmanager
def file_lock(path: Path, wait: bool = False, is_folder: bool = False) -> Iterator[None]:
    """Keep other crrn commands off `path`. The system drops the lock if the process is killed.

    The lock lies beside a file or in a folder, where every command finds it, on other machines too.
    """
    import filelock

    lock_file = path / LOCK if is_folder else path.with_name(f".{short_hash(path.name)}{LOCK}")
    lock = filelock.FileLock(lock_file)
    with writing(path):
        new_folders = list(takewhile(lambda folder: not folder.exists(), lock_file.parents))
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=wait)
        except filelock.Timeout:
            raise CrrnError(f"{path}: another crrn command is writing it. Wait for that one to end.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            lock_file.unlink()  # while it is held: a command that waits then sees that it is gone, and makes a new one
            for folder in new_folders:
                folder.rmdir()  # fails unless nothing was written
        lock.release()


def remove_partials(path: Path) -> None:
    """Delete what killed commands left of `path`. Call it while holding `file_lock`."""
    for scratch in path.parent.glob(f".{short_hash(path.name)}.*{PARTIAL}"):
        scratch.unlink()


def remove_abandoned(folder: Path) -> None:
    """Delete the scratch files in a folder that no command has touched for an hour."""
    for scratch in folder.glob(f".{'?' * 16}.*{PARTIAL}"):
        with suppress(FileNotFoundError):
            if time.time() - scratch.stat().st_mtime > 3600:
                scratch.unlink()


def check_suffix(path: Path | None, *suffixes: str) -> None:
    """So that a slip on the command line cannot replace a model or a photo."""
    if path and path.suffix.lower() not in suffixes:
        raise CrrnError(f"{path}: this file's name must end in {suffixes[0]}.")
