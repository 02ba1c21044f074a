"""The patterns that fit a folder of photos and masks.

A few files are paired with those whose names are most like theirs. Each such pair suggests two patterns, which are
then tried on the whole folder. The names and the pictures' content say which side holds the masks.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from itertools import groupby, takewhile

import numpy as np

from crrn_cli.data.mask_files import Mask, read_mask
from crrn_cli.data.patterns import FOLDERS, SPLIT, VARIABLES, Pattern, escape, pair
from crrn_cli.data.source import Source
from crrn_cli.data.words import IMAGE_WORD, MASK_WORD, SPLIT_WORDS, fold, is_role_word, pieces, split_names, words
from crrn_cli.errors import CrrnError

ROUNDS, SEEDS, PARTNERS = 4, 12, 8  # bound the number of patterns that are tried
NOT_LABELS = re.compile(r"segmentationobject|visuali[sz]ation|overlay|(?<![a-z])(viz|flows)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Side:
    """One file of a pair, made general."""

    pattern: str  # without the suffix
    own: tuple[str, ...]  # the words that the other file lacks

    @property
    def role(self) -> int:
        """1 if it is named like a mask, and -1 like a photo."""
        return 1 if any(map(MASK_WORD.fullmatch, self.own)) else -any(map(IMAGE_WORD.fullmatch, self.own))

    @property
    def oddness(self) -> int:
        return sum(not is_role_word(word) and word not in ("l", "m") for word in self.own)


@dataclass(frozen=True, eq=False)
class Layout:
    images: str
    masks: str
    pairs: dict[str, list[str]]  # each photo's masks
    oddness: tuple[int, int]  # the number of words that crrn does not know, in each of the two patterns
    has_labels: bool  # its masks look like labels, and not only their names do
    general: tuple[Pattern, Pattern]  # with a wildcard for every folder that the two have in common

    @property
    def mask_names(self) -> list[str]:
        return [mask for masks in self.pairs.values() for mask in masks]


def _parts(name: str) -> tuple[list[str], str, str]:
    *folders, last = name.split("/")
    stem, _, suffix = last.rpartition(".")
    return folders, stem, suffix


def _shared_stems(first: str, second: str) -> tuple[Side, Side] | None:
    """The stems with {id} for what they have in common."""
    marked: list[list[str | None]]  # None stands for the id
    short, long = sorted((first, second), key=len)
    inside = re.search(rf"(?<!\d(?=\d)){re.escape(short)}(?!(?<=\d)\d)", long, re.IGNORECASE)
    if inside and (len(short) > 3 or fold(short) in words(long) or len(short) == len(long)):
        before, after = long[: inside.start()], long[inside.end() :]
        marked = [[None], [*pieces(before), None, *pieces(after)]]
        marked = marked if short == first else marked[::-1]
    else:
        marked = [[*pieces(first)], [*pieces(second)]]
        folded = [[fold(piece or "") for piece in each] for each in marked]
        for *starts, size in SequenceMatcher(None, folded[0], folded[1], autojunk=False).get_matching_blocks()[-2::-1]:
            telling = [at for at in range(size) if folded[0][starts[0] + at].isalnum()]
            for each, start in zip(marked, starts, strict=True) if telling else ():
                each[start + telling[0] : start + telling[-1] + 1] = [None]
    if not 0 < marked[0].count(None) <= 2 or all(any(p and p.isdecimal() for p in each) for each in marked):
        return None  # they share nothing, or have different numbers

    def side(each: list[str | None]) -> Side:
        text = "".join("{id}" if p is None else "*" if fold(p) in SPLIT_WORDS else escape(p) for p in each)
        return Side(text, tuple(fold(p) for p in each if p and p.isalnum() and fold(p) not in SPLIT_WORDS))

    return side(marked[0]), side(marked[1])


def _own_folders(folders: list[str], others: list[str]) -> Side:
    """The folders that two paths do not share, with a wildcard for the words that they do."""
    shared = {word for folder in others for word in words(folder) if not is_role_word(word)}
    text, own = "", []
    for folder in folders:
        is_split = bool(split_names([folder]))
        for piece in pieces(folder):
            word = fold(piece)
            if word in SPLIT_WORDS and (is_split or word in shared):
                text += "{split}"
            elif word in shared:
                text = re.sub(r"\*[^\w/]*$", "", text) + "*"
            else:
                text += escape(piece)
                own += [word] if word.isalnum() else []
        text += "/"
    return Side(text, tuple(own))


def generalise(first: str, second: str, stem_counts: Counter[str]) -> tuple[Side, Side] | None:
    """The patterns under which two files would belong together."""
    (a, stem_a, _), (b, stem_b, _) = _parts(first), _parts(second)

    def shared(left: Iterable[str], right: Iterable[str]) -> int:
        return len(list(takewhile(lambda both: fold(both[0]) == fold(both[1]), zip(left, right, strict=False))))

    above = shared(a, b)
    below = shared(a[above:][::-1], b[above:][::-1])
    own_a, own_b = a[above : len(a) - below], b[above : len(b) - below]
    splits = [{SPLIT_WORDS[w] for folder in own for w in words(folder) if w in SPLIT_WORDS} for own in (own_a, own_b)]
    if all(splits) and splits[0] != splits[1]:
        return None
    top, bottom = FOLDERS, FOLDERS if own_a and own_b else "*/" * below
    stems = _shared_stems(stem_a, stem_b)
    if stems is None and (above or below):  # a folder for each photo
        id_ = a[-1] if below else a[above - 1]
        top, bottom = (top, "*/" * (below - 1) + "{id}/") if below else (top + "{id}/", "")

        def side(stem: str) -> Side:
            if id_ in stem:
                return Side(escape(stem).replace(escape(id_), "{id}", 1), words(stem.replace(id_, " ", 1)))
            is_fixed = stem_counts[stem] > 1 or all(map(is_role_word, words(stem)))
            return Side(escape(stem), words(stem)) if is_fixed else Side("*", ())

        stems = side(stem_a), side(stem_b)
        is_named = ["{id}" in each.pattern or (each.role and not each.oddness) for each in stems]
        is_fixed = all(each.pattern != "*" and not any(map(str.isdecimal, each.own)) for each in stems)
        stems = stems if any(is_named) or is_fixed else None
    if stems is None and all(map(is_role_word, words(stem_a) + words(stem_b))):  # one pair, such as two stacks
        stems = Side(escape(stem_a), words(stem_a)), Side(escape(stem_b), words(stem_b))
    if stems is None:
        return None
    folders = _own_folders(own_a, own_b), _own_folders(own_b, own_a)
    one, other = (
        Side(top + f.pattern + bottom + s.pattern, f.own + s.own) for f, s in zip(folders, stems, strict=True)
    )
    return one, other


def narrowed(pattern: Pattern, names: Iterable[str]) -> str:
    """The pattern, with what all these files have in common written out."""
    columns = iter(zip(*(match.texts for match in pattern.select(list(names)).values()), strict=True))

    def written(values: Iterable[str], is_folder: bool) -> str:
        first, *others = set(values)
        is_split = is_folder and all(re.fullmatch(SPLIT, value, re.IGNORECASE) for value in (first, *others))
        return escape(first) if not others else "{split}" if is_split else "*"

    text, number = "", 0
    for token in pattern.tokens:
        values = set(next(columns)) if token in VARIABLES else set()
        if token == FOLDERS and len({value.count("/") for value in values}) == 1:
            token = "".join(
                written(level, True) + "/" for level in zip(*(v.split("/")[:-1] for v in values), strict=True)
            )
        elif token in ("*", "{split}"):
            token = written(values, token == "{split}" or number in pattern.folder_wildcards)
        text, number = text + token, number + bool(values)
    return text


def is_label_like(mask: Mask) -> bool:
    """Flat areas, or few values, or a JPEG of black and white."""
    values = mask.values[:: len(mask.values) // 256 + 1]
    distinct, counts = np.unique(values, return_counts=True)
    if mask.is_lossy and len(distinct) > 1:
        grey = distinct & 255
        if (
            counts[grey > 230].sum() / values.size > 0.001
            and counts[(grey < 25) | (grey > 230)].sum() > 0.97 * values.size
        ):
            return True
    # The commonest value does not count, as a photo's background may be flat too.
    others = values[:, 1:-1] != distinct[counts.argmax()]
    flat = (values[:, 1:-1] == values[:, :-2]) & (values[:, 1:-1] == values[:, 2:])
    return len(distinct) <= 24 or bool(np.count_nonzero(flat & others) > 0.75 * np.count_nonzero(others))


class LayoutFinder:
    """`labels` are files that are known to hold labels, such as matrices."""

    def __init__(self, source: Source, names: Sequence[str], labels: Sequence[str] = ()) -> None:
        self.source, self._labels = source, set(labels)
        self.names = [name for name in (*names, *labels) if not NOT_LABELS.search(name)] or list(names)
        self._photos = [name for name in self.names if name not in self._labels]
        self._words = {
            name: {w for part in name.rpartition(".")[0].split("/") for w in words(part)} for name in self.names
        }
        self._files_with: dict[str, list[str]] = defaultdict(list)
        for name, found in self._words.items():
            for word in found:
                self._files_with[word].append(name)
        self._stem_counts = Counter(_parts(name)[1] for name in self.names)
        self.looks_like_labels = cache(self._looks_like_labels)
        self._kind = cache(self._kind_of)

    def _looks_like_labels(self, name: str) -> bool:
        try:
            return is_label_like(read_mask(self.source.files[name]))
        except CrrnError:
            return False

    def _kind_of(self, name: str) -> tuple[str, ...]:
        """The same for files that play one part."""
        folders, stem, suffix = _parts(name)
        folder, named = words(folders[-1]) if folders else (), words(stem)
        ends = [word if word.isalpha() and len(self._files_with[word]) > 1 else "" for word in named[:1] + named[-1:]]
        marks = [word for word in self._words[name] if MASK_WORD.fullmatch(word)]
        is_code = len(named) > 12  # such as a hash, whose ends say nothing
        return min(marks, default=""), *(folder if len(folder) <= 4 else ()), *(() if is_code else ends), suffix

    def _by_kind(self, names: Iterable[str]) -> list[list[str]]:
        return [list(members) for _, members in groupby(sorted(names, key=self._kind), self._kind)]

    def _some_of_each(self, names: Sequence[str], count: int) -> list[str]:
        """The first that are named like masks and the first that are not, so that many of one sort hide no other."""
        sorts = ([name for name in names if bool(self._kind(name)[0]) == is_named] for is_named in (True, False))
        return [name for sort in sorts for name in sort[:count]]

    def _partners(self, seed: str) -> list[str]:
        rare = sorted(
            (w for w in self._words[seed] if len(self._files_with[w]) > 1), key=lambda w: (len(self._files_with[w]), w)
        )
        weights = {word: math.log1p(len(self.names) / len(self._files_with[word])) for word in rare}

        def unlikeness(name: str) -> tuple[float, int, str]:
            return -sum(weights.get(word, 0) for word in self._words[name]), len(name), name

        near = (
            {name for word in rare[:2] for name in self._files_with[word][:5000]}
            if rare
            else set(self.names[:PARTNERS])
        )
        kinds = self._by_kind(sorted(near - {seed}, key=unlikeness)[:2000])
        return self._some_of_each(sorted((name for kind in kinds for name in kind[:2]), key=unlikeness), PARTNERS)

    def _try(self, files: tuple[str, str], sides: tuple[Side, Side]) -> Layout | None:
        def maskness(index: int) -> float:
            name, role = files[index], sides[index].role
            is_beside = sides[0].pattern == sides[1].pattern and name.lower().endswith(".png")
            return role + 1.5 * self.looks_like_labels(name) + 0.25 * is_beside + 9 * (name in self._labels)

        ranks = [maskness(0), maskness(1)]
        if max(ranks) < 0.5 or ranks[0] == ranks[1]:
            return None
        which = int(ranks[1] > ranks[0])
        mask, mask_side, photo_side = files[which], sides[which], sides[1 - which]
        try:
            general = Pattern(f"{photo_side.pattern}.*"), Pattern(f"{mask_side.pattern}.{escape(_parts(mask)[2])}")
        except ValueError:
            return None
        pairing = pair(self._photos, self.names, [general[0].text], [general[1].text])
        pairs = {photo: list(masks) for photo, masks in pairing.masks.items()}
        pairs |= {photo: [mask] for mask, photos in pairing.unclear.items() for photo in photos}  # named when read
        masks = [name for found in pairs.values() for name in found]
        # Names that differ in ways unknown may match by chance, so most of them must.
        if not pairs or (photo_side.oddness and mask_side.oddness and len(masks) < len(pairing.lone_masks)):
            return None
        folders = [{name.rpartition("/")[0] for name in names} for names in (pairs, masks)]
        beside = [
            [n for n in names if n.rpartition("/")[0] in near]
            for names, near in zip((pairing.photos, pairing.lone_masks), folders, strict=True)
        ]
        texts = narrowed(general[0], [*pairs, *beside[0]]), narrowed(general[1], [*masks, *beside[1]])
        return Layout(*texts, pairs, (photo_side.oddness, mask_side.oddness), self.looks_like_labels(mask), general)

    def _candidates(self, seeds: Iterable[str], tried: set[frozenset[str]]) -> Iterator[Layout]:
        for seed in seeds:
            for partner in self._partners(seed):
                if not (sides := generalise(seed, partner, self._stem_counts)):
                    continue
                suffixes = [_parts(name)[2].lower() for name in (seed, partner)]
                key = frozenset(f"{side.pattern}.{suffix}" for side, suffix in zip(sides, suffixes, strict=True))
                is_numbered = all(word.isdecimal() for side in sides for word in side.own) and len(set(suffixes)) == 1
                # Words that few files have tell photos apart, as in `red car` and `blue car`.
                is_chance = all(
                    any(20 * len(self._files_with[w]) < len(self.names) and not is_role_word(w) for w in side.own)
                    for side in sides
                )
                if key not in tried and not is_numbered and not is_chance:
                    if layout := self._try((seed, partner), sides):
                        yield layout
                    if layout or self._kind(seed) == self._kind(partner) or len(tried) > 2 * PARTNERS:
                        tried.add(key)  # else the two files may have been damaged, and others get a turn

    def find(self) -> list[Layout]:
        """Every layout that is not part of a larger one. They may add to each other, or be rivals."""
        candidates: list[Layout] = []
        layouts: list[Layout] = []
        tried: set[frozenset[str]] = set()
        seen: set[str] = set()
        for _ in range(ROUNDS):
            seen |= {name for layout in layouts for name in (*layout.pairs, *layout.mask_names)}
            kinds = self._by_kind(name for name in self.names if name not in seen)
            kinds.sort(key=len, reverse=True)
            seeds = self._some_of_each(
                list({name: 0 for each in kinds for name in (each[0], each[len(each) // 2])}), SEEDS
            )
            seen |= set(seeds)
            candidates += self._candidates(seeds, tried)
            layouts = _largest(candidates)
        return layouts


def _largest(candidates: list[Layout]) -> list[Layout]:
    masks = {name for layout in candidates if layout.has_labels for name in layout.mask_names}
    kept: list[Layout] = []
    for layout in sorted(candidates, key=lambda each: (-len(each.mask_names), each.oddness, each.masks)):
        if 2 * len(masks & layout.pairs.keys()) <= len(layout.pairs) and not _is_part(layout, kept):
            kept.append(layout)
    return kept


def _is_part(layout: Layout, larger: list[Layout]) -> bool:
    """Whether it only pairs, perhaps across sites, files that other layouts have a place for."""

    def covered(patterns: list[tuple[Pattern, Pattern]]) -> bool:
        sides = (list(layout.pairs), layout.mask_names)
        return all(all(any(each[at].match(name) for each in patterns) for name in sides[at]) for at in (0, 1))

    used = {name for each in larger for name in (*each.pairs, *each.mask_names)}
    adds_masks = not used.intersection(layout.mask_names)
    # As a_mask.png does among b.png, or a_mask_1.png beside a_mask.png.
    if (
        adds_masks
        and not layout.oddness[0]
        and any(each.images.rpartition("/")[0] == layout.images.rpartition("/")[0] for each in larger)
    ):
        return False
    if covered([(Pattern(each.images), Pattern(each.masks)) for each in larger]):
        return True
    return all(layout.oddness) and covered([each.general for each in larger])
