"""A mark near the end of each file that `crrn label` writes.

It says which input the file came from and what the file held, so crrn can tell its own untouched
output from a user's work, even after the file was copied or moved. Each format has a place for it
that viewers pass over.
"""

import hashlib
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO

PATTERN = re.compile(rb"crrn model-labelled 1 (\w+) (\w{16}) (\w{16}) (\w{16})")
TAIL = 128


@dataclass(frozen=True)
class Stamp:
    kind: str  # mask, overlay, confidence or polygons
    source: str  # a hash of the input's path
    job: str  # a hash of the input's size and date, the model and the options


def _png_chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def _ending(suffix: str, text: bytes) -> tuple[int, bytes]:
    """How many bytes close a plain file of that kind, and what closes a stamped one."""
    return {
        ".png": (12, _png_chunk(b"tEXt", b"Comment\0" + text) + _png_chunk(b"IEND", b"")),
        ".jpg": (2, b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text + b"\xff\xd9"),
        ".mp4": (0, struct.pack(">I", len(text) + 8) + b"free" + text),
        ".json": (1, b', "stamp": "' + text + b'"}'),
    }[suffix]


def _digest(file: IO[bytes], length: int) -> str:
    digest = hashlib.sha256()
    file.seek(0)
    for at in range(0, length, 2**20):
        digest.update(file.read(min(2**20, length - at)))
    return digest.hexdigest()[:16]


def add_stamp(file: IO[bytes], suffix: str, stamp: Stamp) -> None:
    length = file.seek(0, 2) - _ending(suffix, b"")[0]
    text = f"crrn model-labelled 1 {stamp.kind} {stamp.source} {stamp.job} {_digest(file, length)}"
    file.seek(length)
    file.write(_ending(suffix, text.encode())[1])


def read_stamp(path: Path) -> Stamp | None:
    """None unless crrn wrote the file and nobody has changed it since."""
    if path.suffix not in (".png", ".jpg", ".mp4", ".json") or not path.is_file():
        return None
    with path.open("rb") as file:
        size = file.seek(0, 2)
        file.seek(max(0, size - TAIL))
        tail = file.read()
        if not (match := PATTERN.search(tail)):
            return None
        kind, source, job, digest = (group.decode() for group in match.groups())
        ending = _ending(path.suffix, match[0])[1]
        return (
            Stamp(kind, source, job) if tail.endswith(ending) and _digest(file, size - len(ending)) == digest else None
        )
