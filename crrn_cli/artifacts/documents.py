"""Tables and reports, which have no place for a stamp. The cache remembers the digest of each one that crrn wrote."""

import hashlib
from contextlib import suppress
from itertools import count
from pathlib import Path

from crrn_cli.utils.files import cache_folder, write_bytes


def _mark(digest: str) -> Path:
    return cache_folder() / "written" / digest


def _is_replaceable(path: Path, digest: str) -> bool:
    if not path.is_file():
        return not path.exists() and not path.is_symlink()
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    return found == digest or _mark(found).exists()


def write_document(path: Path, content: bytes) -> Path:
    """Replace only crrn's own untouched file. Beside any other, the new one gets a number. Returns its path."""
    digest = hashlib.sha256(content).hexdigest()
    candidates = (path if number == 1 else path.with_stem(f"{path.stem}-{number}") for number in count(1))
    target = next(each for each in candidates if _is_replaceable(each, digest))
    write_bytes(target, content)
    with suppress(OSError):  # without its mark, the file is only kept once more
        _mark(digest).parent.mkdir(parents=True, exist_ok=True)
        _mark(digest).touch()
    return target
