"""The files that a dataset is read from, wherever they came from."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath

from crrn_cli.artifacts.stamps import read_stamp
from crrn_cli.data.archives import Spool, is_archive
from crrn_cli.data.recipe import Recipe
from crrn_cli.errors import CrrnError
from crrn_cli.images import IMAGE_SUFFIXES, is_image
from crrn_cli.utils.files import walk
from crrn_cli.utils.progress import Reporter


class Source:
    """Annotations reach other files only through this index, so no path in them leads outside it."""

    def __init__(self, root: Path, files: list[Path]) -> None:
        self.root, self.files = root, files
        stamps = {path: read_stamp(path) for path in self.files if is_image(path)}
        self.images = [path for path, stamp in stamps.items() if not stamp or stamp.kind == "mask"]
        self.model_masks = {path for path in self.images if stamps[path]}
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in self.images:
            self._by_stem[path.stem.casefold()].append(path)

    def with_suffix(self, suffix: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() == suffix]

    def name(self, path: Path) -> str:
        return "/".join(path.parts[len(self.root.parts) :])

    def find_image(self, written: str, near: Path, hint: str = "") -> Path | None:
        """The image that the file `near` calls `written`. `hint` may name its folder."""
        wanted = PurePosixPath(written.strip().replace("\\", "/"))
        stem = wanted.stem if wanted.suffix.lower() in IMAGE_SUFFIXES else wanted.name
        candidates = self._by_stem.get(stem.casefold(), [])
        if len(candidates) < 2:
            return next(iter(candidates), None)
        exact = os.path.normpath(near.parent / wanted)
        words = {*wanted.parts, *near.parts, hint}

        def likeness(path: Path) -> tuple[int, ...]:
            shared_start = len(os.path.commonpath([path, near]))
            return (
                os.path.normpath(path) == exact,
                path.name == wanted.name,
                len(words & set(path.parts)),
                shared_start,
            )

        second, best = sorted(candidates, key=likeness)[-2:]
        if likeness(second) == likeness(best):
            raise CrrnError(f"{near}: {written} could be {second} or {best}. Rename or remove one.")
        return best


@contextmanager
def open_source(recipe: Recipe, origin: Path | None, reporter: Reporter) -> Iterator[Source]:
    """`origin` is an archive, a folder or a folder of archives. Without one, the recipe downloads."""
    if origin and not origin.exists():
        raise CrrnError(f"{origin}: no such file or folder. Check the path.")
    if origin is None and not recipe.download:
        raise CrrnError(f"{recipe.name}: the recipe names no folder and no download. Pass the data with --from.")
    if origin is None:
        from crrn_cli.data.download import download

        parts = download(recipe, reporter)
    elif origin.is_dir():
        parts = walk(origin)
        if not any(map(is_archive, parts)) or any(map(is_image, parts)):
            yield Source(origin, parts)
            return
        # A folder of downloads may hold other datasets too.
        parts = [path for path in parts if path.parent == origin] or parts
        expected = {url.rpartition("/")[2] for entry in recipe.download for url in entry["urls"]}
        if any(is_archive(path) and path.name in expected for path in parts):
            parts = [path for path in parts if path.name in expected]
    else:
        parts = [origin]
    with closing(Spool()) as spool:
        files = [file for part in parts for file in (spool.add(part) if part == origin or is_archive(part) else [part])]
        yield Source(origin or Path(os.path.commonpath(parts)), files)
