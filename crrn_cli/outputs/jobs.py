"""Where each image's results go. Only crrn's own untouched files for the same image are replaced or removed."""

import io
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from pathlib import Path

from crrn_cli.artifacts.stamps import ORIGIN_KEY, Stamp, add_stamp, content_id, read_stamp
from crrn_cli.errors import CrrnError
from crrn_cli.images import ImageSource, Page, is_image, page_stem
from crrn_cli.outputs.geotiff import Georeference, read_georeference
from crrn_cli.outputs.inputs import POLYGONS, Input, is_video
from crrn_cli.utils.files import read_json, short_hash, write_bytes

ENDINGS = {"mask": "_mask.{}", "overlay": "_overlay.jpg", "confidence": "_confidence.png"}
EXTRACTS = ("binary", "cutout")  # each is asked for as in "binary:sky"
LONGEST_STEM, LONGEST_CLASS = 190, 40  # bytes: file systems allow 255 for a name


@dataclass(frozen=True)
class Job:
    input: Path
    image: ImageSource
    targets: dict[str, Path]  # by kind
    identity: Stamp  # of all its files, but for the kind
    georeference: Georeference | None = None
    done: Stamp | None = None  # of its mask or video, if all its files are up to date
    stale: list[Path] = field(default_factory=list)  # its files from another model, or another version of the input
    is_reviewed: bool = False  # its polygons, which are then kept

    def stamp(self, kind: str, uncertainty: float | None = None) -> Stamp:
        return replace(self.identity, kind=kind.partition(":")[0], uncertainty=uncertainty)

    def write(self, kind: str, content: bytes, uncertainty: float | None = None) -> None:
        file = io.BytesIO(content)
        add_stamp(file, self.targets[kind].suffix, self.stamp(kind, uncertainty))
        write_bytes(self.targets[kind], file.getvalue(), durable=False)


def _shortened(text: str, most: int) -> str:
    while len(text.encode(errors="replace")) > most:
        text = text[:-1]
    return text


def _endings(kinds: Sequence[str], suffix: str) -> dict[str, str]:
    endings: dict[str, str] = {}
    for kind in kinds:
        what, _, name = kind.partition(":")
        if what in EXTRACTS:
            word = _shortened(re.sub(r"[\W_]+", "-", name).strip("-").lower(), LONGEST_CLASS)
            endings[kind] = f"_{word}_{what}.{suffix}"
            if not word or list(endings.values()).count(endings[kind]) > 1:
                endings[kind] = f"_{word}{short_hash(name)[:6]}_{what}.{suffix}"
        elif kind in ENDINGS:
            endings[kind] = ENDINGS[kind].format(suffix)
    return endings


class _Listing:
    """A folder's names, read once."""

    def __init__(self, folder: Path) -> None:
        self.folder, names = folder, os.listdir(folder) if folder.is_dir() else []
        self._names = {name.casefold(): name for name in names}  # some file systems ignore case
        self._extracts = sorted(name for name in names if name.rpartition(".")[0].endswith(EXTRACTS))
        self.photos = {Path(name).stem.casefold(): folder / name for name in names if is_image(Path(name))}

    def find(self, name: str) -> Path | None:
        return self.folder / found if (found := self._names.get(name.casefold())) else None

    def results(self, stem: str) -> list[Path]:
        """The files that are named like results of any kind for that stem."""
        if not self._names:
            return []
        names = {stem + ending.format(suffix) for ending in ENDINGS.values() for suffix in ("png", "tif")}
        first, last = (bisect_left(self._extracts, stem + end) for end in ("_", "`"))
        names.update(name for name in self._extracts[first:last] if name[len(stem) :].count("_") == 2)
        return list(filter(None, map(self.find, sorted(names))))


def _is_review_of(document: Path, content: str) -> bool:
    with suppress(CrrnError, AttributeError):
        return bool(read_json(document).get(ORIGIN_KEY, {}).get("photo") == content)
    return False


class Planner:
    """Gives each image the first name that is free, or that holds its own untouched results."""

    def __init__(self, out: Path, kinds: Sequence[str], settings: object) -> None:
        self._real_out, self._kinds, self._settings = out.resolve(), kinds, settings
        self._taken: set[str] = set()
        self._next_number: dict[str, int] = {}
        self._listings = cache(lambda folder: (_Listing(out / folder), _Listing(out / POLYGONS / folder)))
        self._way_to = cache(self._relative)
        self._endings = cache(lambda suffix: _endings(kinds, suffix))

    def _relative(self, folder: Path) -> str:
        return os.path.relpath(folder, self._real_out) if folder.anchor == self._real_out.anchor else str(folder)

    def jobs(self, inputs: Iterable[Input], files: int = 1) -> Iterator[Job]:
        for each in inputs:
            status = each.path.stat() if each.path.exists() else None
            fingerprint = short_hash(status and (status.st_size, status.st_mtime_ns), self._settings)
            # Either of these tells the input again: a project may move whole, or its photos alone.
            way, content = short_hash(self._way_to(each.real.parent), each.real.name), content_id(each.path)
            identity = Stamp("", way, fingerprint, content)
            place = None if is_video(each.path) else read_georeference(each.path)
            for image in [each.path] if is_video(each.path) else each.images(files):
                stem = _shortened(each.path.stem.lstrip("."), LONGEST_STEM)
                stem = page_stem(stem, image.number) if isinstance(image, Page) else stem
                key, blank = str(each.folder / stem).casefold(), Job(each.path, image, {}, identity, place)
                for number in count(self._next_number.get(key, 1)):
                    if job := self._claim(blank, each, stem if number == 1 else f"{stem}-{number}"):
                        self._next_number[key] = number + 1
                        yield job
                        break

    def _claim(self, job: Job, source: Input, stem: str) -> Job | None:
        identity, (results, polygons) = job.identity, self._listings(source.folder)

        def own_stamp(path: Path) -> Stamp | None:
            stamp = read_stamp(path)
            sources = (identity.source, short_hash(str(source.real))) if stamp else ()
            return stamp if stamp and (stamp.source in sources or stamp.content == identity.content) else None

        endings = (
            {"overlay": "_overlay.mp4"} if is_video(job.input) else self._endings("tif" if job.georeference else "png")
        )
        targets = {kind: results.folder / f"{stem}{ending}" for kind, ending in endings.items()}
        names = {str(path).casefold() for path in (results.folder / stem, *targets.values())}
        found = {path: own_stamp(path) for target in targets.values() if (path := results.find(target.name))}
        if names & self._taken or not all(found.values()):
            return None
        others = [] if is_video(job.input) else [path for path in results.results(stem) if path not in found]
        stale = [path for path in others if (stamp := own_stamp(path)) and stamp.job != identity.job]
        document, photo = polygons.find(f"{stem}.json"), polygons.photos.get(stem.casefold())
        stamp, is_reviewed = own_stamp(document) if document else None, False
        if "polygons" in self._kinds and not is_video(job.input):
            targets["polygons"] = polygons.folder / f"{stem}.json"
            is_reviewed = bool(document and not stamp and _is_review_of(document, identity.content))
            if not (stamp or is_reviewed) and (document or (photo and content_id(photo) != identity.content)):
                return None
            found |= {document: stamp or identity} if document and photo else {}
        elif document and stamp and stamp.job != identity.job and not is_video(job.input):
            stale += [document, *([photo] if photo and photo.resolve() != source.real else [])]
        self._taken |= names
        is_done = len(found) == len(targets) and all(s and s.job == identity.job and s.content for s in found.values())
        done = next(iter(found.values())) if is_done else None
        return replace(job, targets=targets, done=done, stale=stale, is_reviewed=is_reviewed)
