"""Images that must stay on one side of every split."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from crrn_cli.data.duplicates import Link, near_duplicates, still_frames
from crrn_cli.data.sample import Sample
from crrn_cli.data.words import fold, natural_order
from crrn_cli.utils.files import short_hash

CHANGE = (
    r"aug(?:mented)?|[hv]?flip(?:ped)?(?:[hv]|lr|ud)?|mirror(?:ed)?|rot(?:ated?)?|copy|blur(?:red)?|nois[ey]|bright"
)
COPY_MARKS = re.compile(rf"(?:[-_ ]+(?:{CHANGE})[-_ ]*\d*)+$|^(?:{CHANGE})[-_ ]+")
ROBOFLOW = re.compile(r"([^/]*)\.rf\.[0-9a-f]{32}$")


@dataclass(frozen=True)
class Groups:
    keys: np.ndarray  # uint64 for each image; the same within a group
    known: np.ndarray  # a number for each image; the same for identical photos, and for those that their names join
    near: list[Link]  # near-duplicates


def _components(count: int, links: Iterable[Link]) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    ends = np.reshape(list(links), (-1, 2)).T.astype(np.int64)
    return csgraph.connected_components(coo_array((np.ones(ends.shape[1]), ends), (count, count)), directed=False)[1]


def _equal(values: Iterable[object]) -> list[Link]:
    first: dict[object, int] = {}
    return [(first.setdefault(value, at), at) for at, value in enumerate(values) if value is not None]


def _named_group(sample: Sample) -> str | None:
    copy = ROBOFLOW.search(fold(sample.name).rpartition(".")[0])
    return f"group {fold(sample.group)}" if sample.group else copy and f"copy {copy[1]}"


def _originals(samples: Sequence[Sample]) -> list[str]:
    """What a stack's pages share, and a photo with the copies that are named after it."""
    stems = [fold(sample.name).rpartition(".")[0].rpartition("/")[::2] for sample in samples]
    plain, present = [(folder, COPY_MARKS.sub("", stem)) for folder, stem in stems], set(stems)
    # `leaf_rot_1` is no turned copy unless there is a `leaf`.
    return [
        "/".join(new if new in present or re.search(r"\d", new[1]) else old)
        for old, new in zip(stems, plain, strict=True)
    ]


def find_groups(
    samples: Sequence[Sample], digests: Sequence[int], thumbnails: Sequence[np.ndarray], earlier: Mapping[int, int]
) -> Groups:
    """`earlier` has the keys that photos had, by their digests, so that a group keeps its key as it grows."""
    count, named = len(samples), list(map(_named_group, samples))
    order = sorted(range(count), key=lambda at: (natural_order(samples[at].name), samples[at].page))
    ordered = [thumbnails[at] for at in order]
    near, still = ([(order[a], order[b]) for a, b in find(ordered)] for find in (near_duplicates, still_frames))
    known = [*_equal(digests), *_equal(s.group and fold(s.group) for s in samples), *_equal(_originals(samples))]
    likely = [*known, *_equal(named), *near]
    labels = _components(count, [*likely, *still])
    if 2 * np.bincount(labels).max() > count:  # the photos are all much alike
        labels = _components(count, likely)
    ranked = sorted(order, key=lambda at: (digests[at] not in earlier, not named[at]))
    keys: dict[int, int] = {}
    for at in ranked:
        key = earlier.get(digests[at], int(short_hash(named[at]), 16) if named[at] else digests[at])
        # Where a new photo joins two groups, the one that is likelier to have been trained on decides.
        if labels[at] not in keys or (digests[at] in earlier and key % 2**32 > keys[labels[at]] % 2**32):
            keys[labels[at]] = key
    return Groups(np.array([keys[label] for label in labels], np.uint64), _components(count, known), near)
