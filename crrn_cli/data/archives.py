"""Archives, streamed to a scratch folder. Only plain files come out, and only inside that folder."""

import shutil
import tarfile
import zipfile
from pathlib import Path

from crrn_cli.errors import CrrnError, reading
from crrn_cli.limits import MAX_ARCHIVE_MEMBERS, MAX_UNPACKED_BYTES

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


def unpack(path: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    room = min(MAX_UNPACKED_BYTES, shutil.disk_usage(folder).free)

    def check(members: int, size: int) -> None:
        if size > room or members > MAX_ARCHIVE_MEMBERS:
            raise CrrnError(
                f"{path}: unpacks to more than {room / 1e9:.1f} GB (the limit, or the free scratch space) "
                f"or {MAX_ARCHIVE_MEMBERS:,} files. Unpack it yourself and pass the folder."
            )

    with reading(path, "a zip or tar archive", "Download or copy it again."):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                check(len(zipped.infolist()), sum(member.file_size for member in zipped.infolist()))
                for entry in zipped.infolist():
                    entry.filename = entry.filename.replace("\\", "/")  # as some Windows tools write them
                    zipped.extract(entry, folder)  # drops drives and "..", and makes no links
            return
        if not tarfile.is_tarfile(path):
            raise ValueError("it is damaged, or something else")
        with tarfile.open(path) as archive:
            size = 0
            for count, member in enumerate(archive, 1):
                size += member.size
                check(count, size)
                if member.isfile():
                    archive.extract(member, folder, set_attrs=False, filter="data")
