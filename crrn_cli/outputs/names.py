"""Where each input's results go, so that nothing of the user's is replaced."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from crrn_cli.artifacts.stamps import Stamp, add_stamp, read_stamp
from crrn_cli.errors import CrrnError
from crrn_cli.images import ImageSource, Page, channel_files, images_in, is_image, page_stem
from crrn_cli.utils.files import csv_bytes, short_hash, walk, write_bytes

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv"}
ENDINGS = {
    "mask": "_mask.png",
    "overlay": "_overlay.jpg",
    "confidence": "_confidence.png",
    "polygons": ".json",
}
VIDEO_ENDINGS = {"overlay": "_overlay.mp4"}
LONGEST_STEM = 220  # bytes: file systems allow 255 for a name


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


@dataclass(frozen=True)
class Job:
    input: Path
    image: ImageSource
    targets: dict[str, Path]  # by kind
    source: str
    fingerprint: str
    is_done: bool

    def stamp(self, kind: str) -> Stamp:
        return Stamp(kind, self.source, self.fingerprint)

    def write(self, kind: str, content: bytes) -> None:
        file = io.BytesIO(content)
        add_stamp(file, self.targets[kind].suffix, self.stamp(kind))
        write_bytes(self.targets[kind], file.getvalue(), durable=False)


def find_inputs(paths: Iterable[Path], out: Path) -> list[tuple[Path, Path]]:
    """Each photo or video once, with the folder under `out` that mirrors its place."""
    paths = list(paths)
    found: dict[Path, tuple[Path, Path]] = {}
    for path in paths:
        if not path.is_dir():
            found.setdefault(path.resolve(), (path, out))
            continue
        top = out / path.resolve().name if sum(each.is_dir() for each in paths) > 1 else out
        inner_out = (
            out.resolve() if out.resolve() != path.resolve() and out.resolve().is_relative_to(path.resolve()) else None
        )
        files = [file for file in walk(path) if is_image(file) or is_video(file)]
        for file in files:
            real = file.resolve()
            is_named_like_output = any(file.name.endswith(end) for end in (*ENDINGS.values(), *VIDEO_ENDINGS.values()))
            # In the output folder, an edited result is still a result.
            if not (is_named_like_output and ((inner_out and real.is_relative_to(inner_out)) or read_stamp(file))):
                found.setdefault(real, (file, top / file.parent.relative_to(path)))
        if not files:
            raise CrrnError(f"{path}: no photos or videos in this folder. Check the path.")
    return list(found.values())


def _images(path: Path, files: int) -> list[ImageSource]:
    """None for a file that holds a later channel of an image."""
    first = re.sub(r"_\d{4}(?=\.\w+$)", "_0000", path.name)
    if is_video(path) or path.name in channel_files(first, files)[1:]:
        return [path] * is_video(path)
    try:
        return images_in(path, files)
    except CrrnError:  # it is named when it is read
        return [path]


def plan_jobs(inputs: Iterable[tuple[Path, Path]], kinds: list[str], settings: object, files: int = 1) -> Iterator[Job]:
    """Give each image the first name that is free, or that holds its own untouched results."""
    taken: set[str] = set()
    next_number: dict[str, int] = {}
    images = ((path, folder, image) for path, folder in inputs for image in _images(path, files))
    for path, folder, image in images:
        source = short_hash(str(path.resolve()))
        status = path.stat() if path.exists() else None
        fingerprint = short_hash(status and (status.st_size, status.st_mtime_ns), settings)
        endings = VIDEO_ENDINGS if is_video(path) else {kind: ENDINGS[kind] for kind in kinds}
        stem = path.stem.lstrip(".")
        while len(stem.encode(errors="replace")) > LONGEST_STEM:
            stem = stem[:-1]
        stem = page_stem(stem, image.number) if isinstance(image, Page) else stem
        key = str(folder / stem).casefold()  # some file systems ignore case
        for number in count(next_number.get(key, 1)):
            name = stem if number == 1 else f"{stem}-{number}"
            targets = {kind: folder / f"{name}{ending}" for kind, ending in endings.items()}
            stamps = [read_stamp(target) for target in targets.values() if target.exists() or target.is_symlink()]
            if str(folder / name).casefold() not in taken and all(s and s.source == source for s in stamps):
                break
        taken.add(str(folder / name).casefold())
        next_number[key] = number + 1
        is_done = len(stamps) == len(targets) and all(s and s.job == fingerprint for s in stamps)
        yield Job(path, image, targets, source, fingerprint, is_done)


def write_shares(path: Path, shares: dict[str, dict[int, float]], names: list[str]) -> Path:
    """A CSV has no place for a stamp, so one that exists and differs is kept, and this one gets a number."""
    rows = [
        (str(photo), *(round(found.get(index, 0), 6) for index in range(len(names)))) for photo, found in shares.items()
    ]
    content = csv_bytes([("input", *names), *rows])
    candidates = (path if number == 1 else path.with_stem(f"{path.stem}-{number}") for number in count(1))
    target = next(each for each in candidates if not each.exists() or each.read_bytes() == content)
    write_bytes(target, content)
    return target
