"""Patterns such as {split}/images/{id}.jpg, and the pairs of photos and masks that two of them make."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle

from crrn_cli.data.matching import Matcher
from crrn_cli.data.words import SPLIT_WORDS, compose, fold

SPELLINGS = SPLIT_WORDS | {"tr": "train", "ts": "test", "dev": "val", "eval": "val"}
SPLIT = rf"(?:{'|'.join(sorted(SPELLINGS, key=len, reverse=True))})(?:[-_ ]?(?:\d+|set|data))??"
FOLDERS = "**/"
VARIABLES = {"{id}": "[^/]+", "{class}": "[^/]+", "{group}": "[^/]+", "{split}": SPLIT, "*": "[^/]*"}
VARIABLES[FOLDERS] = "(?:[^/]+/)*?"
TOKEN = re.compile(r"(?<![^/])\*\*/|\*+|\{\{|\}\}|\{[^{}/]*\}|[^*{}]+|.")
MOST_IN_A_NAME = 5  # variables; matching takes time to that power


def escape(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


@dataclass(frozen=True)
class Match:
    pattern: "Pattern"
    texts: tuple[str, ...]  # for each of the pattern's variables

    def all(self, variable: str) -> list[str]:
        return [text for each, text in zip(self.pattern.variables, self.texts, strict=True) if each == variable]

    def get(self, variable: str) -> str | None:
        """A field's value. One that stands in several places is all that it matched."""
        if variable == "{split}":
            return next((SPELLINGS[re.split(r"[-_ \d]|set|data", t.lower())[0]] for t in self.all(variable)), None)
        return "/".join(dict.fromkeys(self.all(variable))) or None


class Pattern:
    def __init__(self, text: str) -> None:
        self.text = re.sub(r"^(?:\./)+", "", compose(text).replace("\\", "/"))
        self.tokens = ["*" if not token.strip("*") else token for token in TOKEN.findall(self.text)]
        if self.text.startswith(("/", "../")) or re.match(r"\w:/", self.text) or not self.text:
            raise ValueError(f"the pattern {text} must be a path under the data's folder")
        for token in self.tokens:
            if token not in (*VARIABLES, "{{", "}}") and re.search("[{}]", token):
                raise ValueError(f"{token} in {text} is no field; they are {{id}}, {{split}}, {{class}} and {{group}}")
        names = self.text.replace(FOLDERS, "").split("/")
        if self.tokens.count(FOLDERS) > 3 or max(len(re.findall(r"\*+|\{\w+\}", n)) for n in names) > MOST_IN_A_NAME:
            raise ValueError(f"the pattern {text} has too many wildcards")
        self.variables = [token for token in self.tokens if token in VARIABLES]
        self._parts = [VARIABLES.get(t) or re.escape(t[0] if t in ("{{", "}}") else t) for t in self.tokens]
        parts = (f"({part})" if t in VARIABLES else part for t, part in zip(self.tokens, self._parts, strict=True))
        self._regex = re.compile("".join(parts), re.IGNORECASE | re.DOTALL)

    def match(self, name: str) -> Match | None:
        """`name` is a path in composed Unicode form. Earlier variables take as much as they can."""
        found = self._regex.fullmatch(name)
        return Match(self, found.groups()) if found else None

    @cached_property
    def folder_wildcards(self) -> list[int]:
        """The places in `variables` of the wildcards that stand for folders."""
        last = max((index for index, token in enumerate(self.tokens) if "/" in token), default=-1)
        before = [token for token in self.tokens[: last + 1] if token in VARIABLES]
        return [index for index, token in enumerate(before) if token in ("*", FOLDERS)]

    @cached_property
    def _is_ambiguous(self) -> bool:
        names = self.text.removesuffix(".*").replace(FOLDERS, "").split("/")
        return any(len(re.findall(r"\*|\{(?:id|class|group)\}", name)) > 1 for name in names)

    def matches(self, name: str) -> Iterator[Match]:
        """Each way to read the name: in {id}_{class}, both fields may hold underscores."""
        if first := self.match(name):
            yield first
            if self._is_ambiguous:
                yield from (Match(self, texts) for texts in self._divisions(name, 0, 0))

    def _divisions(self, name: str, index: int, start: int) -> Iterator[tuple[str, ...]]:
        if index == len(self.tokens):
            yield from [()] if start == len(name) else []
            return
        part = re.compile(self._parts[index], self._regex.flags)
        for end in range(len(name), start - 1, -1):
            seam = name[end - 1 : end + 1]
            cuts_a_word = len(seam) == 2 and (seam.isalpha() or seam.isdecimal())  # 12 is not 1 and something more
            if part.fullmatch(name, start, end) and not (self.tokens[index] == "{id}" and cuts_a_word):
                own = (name[start:end],) if self.tokens[index] in VARIABLES else ()
                yield from (own + rest for rest in self._divisions(name, index + 1, end))

    def select(self, names: Sequence[str]) -> dict[str, Match]:
        return {name: match for name in names if (match := self.match(name))}


@dataclass
class Pairing:
    """Files are given by their names in the source."""

    photos: dict[str, Match] = field(default_factory=dict)  # all that match, paired or not
    masks: dict[str, dict[str, Match]] = field(default_factory=dict)  # by photo
    lone_masks: list[str] = field(default_factory=list)
    unclear: dict[str, list[str]] = field(default_factory=dict)  # masks, with the photos that each could belong to

    @property
    def paired_masks(self) -> set[str]:
        return {mask for masks in self.masks.values() for mask in masks}


def _mirrored(photos: Mapping[str, Match], masks: Mapping[str, Match]) -> tuple[list[int], list[int]]:
    """The wildcards of two patterns that stand for the same folders, as in */images and */masks."""

    def folders(matches: Mapping[str, Match]) -> dict[int, set[str]]:
        indices = next(iter(matches.values())).pattern.folder_wildcards if matches else []
        return {index: {fold(match.texts[index]) for match in matches.values()} for index in indices}

    linked: dict[int, int] = {}
    theirs = folders(masks)
    for index, names in folders(photos).items():
        for other in [other for other in theirs if other not in linked.values() and names & theirs[other]][:1]:
            linked[index] = other
    return list(linked), list(linked.values())


def _key(match: Match, fields: Sequence[str], wildcards: Sequence[int]) -> tuple[str, ...]:
    return tuple(fold(text or "") for text in (*map(match.get, fields), *(match.texts[index] for index in wildcards)))


def pair(photo_names: Sequence[str], mask_names: Sequence[str], images: Sequence[str], masks: Sequence[str]) -> Pairing:
    """Patterns go together in their order, and a single one goes with each of the others.

    A file that matches a pattern of either kind is a mask, unless the photos' pattern says more about it.
    """
    pairing, image_patterns, mask_patterns = Pairing(), list(map(Pattern, images)), list(map(Pattern, masks))
    photo_matches = [pattern.select(photo_names) for pattern in image_patterns]
    mask_matches = [pattern.select(mask_names) for pattern in mask_patterns]
    for photos in photo_matches:
        for found in mask_matches:
            for name in photos.keys() & found.keys():
                is_mask = sum(map(len, found[name].texts)) <= sum(map(len, photos[name].texts))
                del (photos if is_mask else found)[name]
    paired: set[str] = set()
    turns = range(max(len(images), len(masks)))
    for _, photos, found in zip(turns, cycle(photo_matches), cycle(mask_matches), strict=False):
        pairing.photos |= photos
        if not photos or not found:
            continue
        theirs, ours = (next(iter(matches.values())).pattern for matches in (photos, found))
        fields = [name for name in ("{id}", "{split}", "{group}") if name in theirs.tokens and name in ours.tokens]
        photo_wildcards, mask_wildcards = _mirrored(photos, found)
        matcher: Matcher[str] = Matcher()
        for name, match in photos.items():
            matcher.add(name, [_key(match, fields, photo_wildcards)], match.texts)
        for name in found:
            for match in ours.matches(name):
                # A suffix says nothing about which photo is meant.
                spelling = match.texts[:-1] if ours.text.endswith(".*") else match.texts
                owners = matcher.find(_key(match, fields, mask_wildcards), preferred=spelling)
                if len(owners) == 1:
                    pairing.masks.setdefault(owners[0], {})[name] = match
                    paired.add(name)
                elif owners:
                    pairing.unclear[name] = owners[:3]
                if owners:
                    break
    pairing.unclear = {name: owners for name, owners in pairing.unclear.items() if name not in paired}
    named = {name for found in mask_matches for name in found}
    pairing.lone_masks = sorted(named - paired - pairing.unclear.keys())
    return pairing
