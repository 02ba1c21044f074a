"""The files that a dataset is read from, wherever they came from."""

import copy
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from crrn_cli.artifacts.stamps import read_stamp
from crrn_cli.data.archives import Spool, is_archive
from crrn_cli.data.matching import FileMatcher, split_path
from crrn_cli.data.patterns import Pattern
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.words import compose
from crrn_cli.errors import CrrnError
from crrn_cli.images import is_image
from crrn_cli.utils.files import read_document, walk

SNIFFED, LARGEST_SNIFFED = 200, 20  # documents of one kind, to recognise a format by
BEGINNING = 2000  # bytes
KEYS = re.compile(rb'"[A-Za-z_ ]{3,24}"|<[a-z]{2,12}')


def _selected(names: list[str], patterns: Sequence[str]) -> list[str]:
    chosen = {name for text in patterns for name in Pattern(text).select(names)}
    return [name for name in names if name in chosen] if patterns else names


class Source:
    """Files by their names: paths under the root, with forward slashes, in composed Unicode form.

    Annotations reach other files only through this index, so no path in them leads outside it.
    """

    def __init__(self, root: Path, files: list[Path]) -> None:
        self.root = root
        self.files = {compose("/".join(path.parts[len(root.parts) :])): path for path in files}
        stamps = {name: read_stamp(path) for name, path in self.files.items() if is_image(path)}
        self.images = [name for name, stamp in stamps.items() if not stamp]
        self.model_masks = [name for name, stamp in stamps.items() if stamp and stamp.kind == "mask"]
        self.photos = self.images  # and masks, until a reading tells them apart
        self._documents = [name for name in self.files if name not in stamps]
        self._sniffed: dict[str, dict[str, bytes]] = {}

    def _with(self, images: list[str], photos: list[str], documents: list[str]) -> "Source":
        part = copy.copy(self)
        part.images, part.photos, part._documents, part._sniffed = images, photos, documents, {}
        vars(part).pop("_matcher", None)
        return part

    def narrowed(self, recipe: Recipe) -> "Source":
        """With only the photos and annotation files that the recipe's patterns match, where it has any."""
        return self._with(self.images, _selected(self.photos, recipe.images), _selected(self._documents, recipe.masks))

    def without(self, names: set[str]) -> "Source":
        return self._with(
            *([n for n in each if n not in names] for each in (self.images, self.photos, self._documents))
        )

    def documents(self, *suffixes: str) -> list[str]:
        return [name for name in self._documents if name.lower().endswith(suffixes)]

    def _excerpts(self, suffix: str) -> dict[str, bytes]:
        if suffix not in self._sniffed:
            names = sorted(self.documents(suffix), key=lambda name: -self.files[name].stat().st_size)
            names = [*names[:LARGEST_SNIFFED], *names[LARGEST_SNIFFED :: len(names) // SNIFFED + 1]]
            self._sniffed[suffix] = {name: _excerpt(self.files[name]) for name in names}
        return self._sniffed[suffix]

    def holds(self, suffix: str, *signs: bytes) -> list[str]:
        """Some of the documents of that kind that have all the signs: keys in quotes, or tags such as `<image `."""
        return [name for name, excerpt in self._excerpts(suffix).items() if all(sign in excerpt for sign in signs)]

    def beginnings(self, suffix: str) -> list[bytes]:
        """Of some of the documents of that kind."""
        return [excerpt[:BEGINNING] for excerpt in self._excerpts(suffix).values()]

    @cached_property
    def _matcher(self) -> FileMatcher[str]:
        matcher: FileMatcher[str] = FileMatcher()
        for name in self.photos:
            matcher.add(name, name)
        return matcher

    def find_photo(self, written: str, near: str, hint: str = "") -> str | None:
        """The photo that the file `near` calls `written`. `hint` may name its folder."""
        found = self._matcher.find(written, near, hint)
        if len(found) > 1:
            raise CrrnError(
                f"{self.files[near]}: {written} could be {found[0]} or {found[1]}. Choose the photos with --images."
            )
        return found[0] if found else None

    def find_beside(self, document: str, written: str) -> str | None:
        """The photo of a file that annotates one: beside it under the same stem, else as written, else by the stem."""
        folder, _, stem = document.rpartition(".")[0].rpartition("/")
        suffix = split_path(written)[2]
        beside = [name for name in self._matcher.find(stem + suffix, document) if name.rpartition("/")[0] == folder]
        named = beside[0] if len(beside) == 1 else written.strip() and self.find_photo(written, document)
        return named or self.find_photo(stem + suffix, document)


def _excerpt(path: Path) -> bytes:
    """How a document begins, and then every word that it uses as a key or a tag, with a space after each."""
    content = read_document(path).replace(b"\0", b"")  # without null bytes, UTF-16 reads like UTF-8
    return content[:BEGINNING] + b" ".join([b"", *set(KEYS.findall(content)), b""])


@contextmanager
def open_source(recipe: Recipe, origin: Path | None) -> Iterator[Source]:
    """`origin` is an archive, a folder or a folder of archives. Without one, it is the recipe's download."""
    if origin and not origin.exists():
        raise CrrnError(f"{origin}: no such file or folder. Check the path.")
    if origin is None and not recipe.download:
        raise CrrnError(f"{recipe.name}: the recipe names no folder and no download. Pass the data with --from.")
    if origin is None:
        from crrn_cli.data.download import cached_path

        parts = [cached_path(entry) for entry in recipe.download]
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
