"""Archives, read without unpacking them into files.

Members are streamed into one nameless scratch file. No name in an archive ever reaches the file
system, and nothing is left behind if the process is killed.
"""

import io
import os
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from crrn_cli.errors import CrrnError, WriteError, reading
from crrn_cli.limits import MAX_ARCHIVE_MEMBERS, MAX_TEXT_BYTES, MAX_UNPACKED_BYTES
from crrn_cli.utils.files import is_wanted

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def archive_stem(path: Path) -> str:
    return next((path.name[: -len(end)] for end in SUFFIXES if path.name.lower().endswith(end)), path.name)


def check_archive(path: Path) -> None:
    """Raise ValueError unless `path` is a whole archive."""
    if zipfile.is_zipfile(path):
        return
    try:
        with tarfile.open(path) as archive:
            archive.getmembers()
    except (tarfile.TarError, EOFError, OSError):
        raise ValueError("not a whole zip or tar archive") from None


class _Window(io.RawIOBase):
    """A member as a file, so that a header or one page of a stack is read without the rest."""

    def __init__(self, member: "Member") -> None:
        self._member, self._position = member, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._member.size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self._member.read_at(self._position, min(len(buffer), max(0, self._member.size - self._position)))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


class Member(type(Path())):  # type: ignore[misc]
    """A path such as data.zip/images/a.jpg, which readers open like any other."""

    read_at: Callable[[int, int], bytes]  # from an offset, a number of bytes
    size: int

    def read_bytes(self) -> bytes:
        return self.read_at(0, self.size)

    def open(self, *_: Any) -> IO[bytes]:
        return io.BytesIO(self.read_bytes()) if self.size < 2**18 else io.BufferedReader(_Window(self))

    def is_file(self) -> bool:
        return True

    def stat(self) -> os.stat_result:
        return os.stat_result((0,) * 6 + (self.size, 0, 0, 0))


def _plain_files(path: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    def check(members: int, size: int, largest: int) -> None:
        if size > MAX_UNPACKED_BYTES or members > MAX_ARCHIVE_MEMBERS or largest > MAX_TEXT_BYTES:
            raise CrrnError(
                f"{path}: unpacks to more than {MAX_UNPACKED_BYTES // 10**9} GB, {MAX_ARCHIVE_MEMBERS:,} files or "
                f"{MAX_TEXT_BYTES // 10**9} GB in one file. Unpack it yourself and pass the folder."
            )

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            sizes = [entry.file_size for entry in zipped.infolist()]
            check(len(sizes), sum(sizes), max(sizes, default=0))
            yield from ((entry.filename, zipped.open(entry)) for entry in zipped.infolist() if not entry.is_dir())
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as archive:
            size = 0
            for count, member in enumerate(archive, 1):
                size += member.size
                check(count, size, member.size)
                # A hard link is a second name for a member, as tar stores identical files.
                yield member.name, archive.extractfile(member) if member.isfile() or member.islnk() else None
    else:
        raise ValueError("it is damaged, or something else")


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()

    def add(self, path: Path) -> list[Path]:
        """The archive's files, as paths under its own."""
        members: dict[Path, Path] = {}
        with reading(path, "a zip or tar archive", "Download or copy it again."):
            for name, content in _plain_files(path):
                parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
                if content and parts and all(map(is_wanted, parts)):
                    member, start = Member(path, *parts), self._file.seek(0, 2)
                    self._append(content)
                    member.size = self._file.tell() - start
                    member.read_at = partial(self._read, start)
                    members[member] = member
        return sorted(members.values())

    def _append(self, content: IO[bytes]) -> None:
        while chunk := content.read(2**20):
            try:
                self._file.write(chunk)
            except OSError as error:
                raise WriteError(
                    f"{tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a roomier place."
                ) from error

    def _read(self, start: int, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start + offset)
            return self._file.read(size)

    def close(self) -> None:
        self._file.close()
