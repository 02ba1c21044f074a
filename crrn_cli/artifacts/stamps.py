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

# Version 1 lacks the content and the uncertainty.
PATTERN = re.compile(rb"crrn model-labelled [12] (\w+) (\w{16}) (\w{16})(?: (\w{16}) (\d\.\d{4}|-))? (\w{16})")
ORIGIN_KEY = "crrn"  # in a LabelMe file, where it outlasts the stamp: LabelMe keeps keys that it does not know
SUFFIXES = (".png", ".jpg", ".tif", ".mp4", ".json")
TAIL, SAMPLE = 192, 8192  # bytes


@dataclass(frozen=True)
class Stamp:
    kind: str  # mask, overlay, confidence, polygons, binary or cutout
    source: str  # a hash of the way from the output to the input; in version 1, of the input's full path
    job: str  # a hash of the input's size and date, the model and the options
    content: str = ""  # the input's `content_id`
    uncertainty: float | None = None


def content_id(path: Path) -> str:
    """Tells a file again after a move, by its size and a few pieces of it. All zeros if it cannot be read."""
    try:
        with path.open("rb", buffering=0) as file:
            size = file.seek(0, 2)
            digest = hashlib.sha256(str(size).encode())
            for start in (0, size // 2, max(0, size - SAMPLE)):
                file.seek(start)
                digest.update(file.read(SAMPLE))
    except OSError:
        return "0" * 16
    return digest.hexdigest()[:16]


def _png_chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def _ending(suffix: str, text: bytes) -> tuple[int, bytes]:
    """How many bytes close a plain file of that kind, and what closes a stamped one."""
    return {
        ".png": (12, _png_chunk(b"tEXt", b"Comment\0" + text) + _png_chunk(b"IEND", b"")),
        ".jpg": (2, b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text + b"\xff\xd9"),
        ".tif": (0, text),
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
    uncertainty = "-" if stamp.uncertainty is None else f"{stamp.uncertainty:.4f}"
    fields = f"{stamp.kind} {stamp.source} {stamp.job} {stamp.content} {uncertainty}"
    text = f"crrn model-labelled 2 {fields} {_digest(file, length)}"
    file.seek(length)
    file.write(_ending(suffix, text.encode())[1])


def read_stamp(path: Path) -> Stamp | None:
    """None unless crrn wrote the file and nobody has changed it since."""
    if path.suffix not in SUFFIXES or not path.is_file():
        return None
    with path.open("rb") as file:
        size = file.seek(0, 2)
        file.seek(max(0, size - TAIL))
        tail = file.read()
        if not (match := PATTERN.search(tail)):
            return None
        kind, source, job, content, uncertainty, digest = (group.decode() for group in match.groups(b""))
        ending = _ending(path.suffix, match[0])[1]
        is_whole = tail.endswith(ending) and _digest(file, size - len(ending)) == digest
        return Stamp(kind, source, job, content, float(uncertainty) if uncertainty[1:] else None) if is_whole else None
