"""Which file a name means. Masks, annotation files, split lists and `eval --masks` all ask here."""

import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterable

from crrn_cli.data.words import compose, fold, place
from crrn_cli.images import IMAGE_SUFFIXES


class Matcher[T]:
    """Items filed under keys, with traits that tell apart those of one key. Every lookup is by hash."""

    def __init__(self) -> None:
        self._items: list[T] = []
        self._filed: dict[tuple[Hashable, Hashable], set[int]] = defaultdict(set)

    def add(self, item: T, keys: Iterable[Hashable], traits: Iterable[Hashable] = ()) -> None:
        listed = (None, *traits)
        for key in keys:
            for trait in listed:
                self._filed[key, trait].add(len(self._items))
        self._items.append(item)

    def find(self, key: Hashable, required: Iterable[Hashable] = (), preferred: Iterable[Hashable] = ()) -> list[T]:
        """The items with that key and all required traits, narrowed by each preferred trait that some of them have."""
        found, *others = sorted((self._filed.get((key, trait), set()) for trait in (None, *required)), key=len)
        for other in others:
            found = found & other
        for trait in preferred if len(found) > 1 else ():
            found = found & self._filed.get((key, trait), set()) or found
        return [self._items[index] for index in sorted(found)]


def split_path(path: str) -> tuple[list[str], str, str]:
    """The folders, the stem and the suffix, of a path as any system writes it. Only an image's suffix counts."""
    *folders, name = posixpath.normpath(compose(path).strip().replace("\\", "/")).split("/")
    stem, suffix = posixpath.splitext(name)
    return (folders, stem, suffix) if suffix.lower() in IMAGE_SUFFIXES else (folders, name, "")


def _places(folders: Iterable[str]) -> list[str]:
    return [name for name in map(place, folders) if name]


class FileMatcher[T]:
    """Finds files by the names that other files call them, whatever the case, the Unicode form or the suffix."""

    def __init__(self) -> None:
        self._matcher: Matcher[T] = Matcher()
        self._places: set[str] = set()

    def add(self, item: T, path: str, aliases: Iterable[str] = ()) -> None:
        folders, stem, suffix = split_path(path)
        places = _places(folders)
        self._places.update(places)
        traits = [*places, tuple(places), ("in", fold("/".join(folders))), ("stem", fold(stem)), ("exact", stem)]
        self._matcher.add(item, {fold(stem), *map(fold, aliases)}, [*traits, ("suffix", suffix.lower())])

    def find(self, written: str, near: str = "", hint: str = "") -> list[T]:
        """What the file `near` means by `written`: one item, none, or several that fit equally well.

        A file in north/ never means one in south/, unless it says so. `hint` may name the folder.
        """
        folders, stem, suffix = split_path(written)
        home = split_path(near)[0]
        spelling = [("stem", fold(stem)), ("suffix", suffix.lower()), ("exact", stem)]
        for start in (home, []) if folders else (home,):
            folder = "/".join(split_path("/".join([*start, *folders, "_"]))[0])
            found = self._matcher.find(fold(stem), [("in", fold(folder))], spelling)
            if found:
                return found
        required = [name for name in _places(home) if name in self._places]
        required = required or [name for name in _places(folders)[-1:] if name in self._places]
        whole = [tuple(_places([*home, *folders])), tuple(_places(folders))]
        return self._matcher.find(fold(stem), required, [*_places([hint, *reversed(folders)]), *whole, *spelling])
