"""Which files are masks, and which photo each belongs to."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from crrn_cli.data.sample import Findings, Sample
from crrn_cli.data.source import Source
from crrn_cli.data.splits import split_named

MASK_WORD = (
    r"masks?|label(?:s|l?ed|ids)?|ann(?:s|os?|ots?|otations?)?|gts?|gtfine|(?:ground)?truths?"
    r"|seg(?:s|maps?|mentations?)?|targets?"
)
IMAGE_WORD = r"images?|imgs?|photos?|pictures?|rgb|frames?|raw|inputs?|originals?|sat|leftimg8bit"
MASK_AFFIX = re.compile(
    rf"(?:[-_. ](?:{MASK_WORD}|l|lab|m))+$|(?<=\d)(?:{MASK_WORD})$|^(?:{MASK_WORD})(?:[-_. ]|(?=\d)|$)"
)
IMAGE_AFFIX = re.compile(rf"[-_. ](?:{IMAGE_WORD}|jpe?g|png|tiff?)$|^(?:{IMAGE_WORD})(?:[-_. ]|(?=\d)|$)")
NOT_CLASS_MASKS = re.compile(r"segmentationobject.*|.*visuali[sz]ation")


@dataclass(frozen=True)
class _File:
    path: Path
    role: int  # by its folders: 1 mask, -1 photo, 0 unknown
    context: tuple[str, ...]  # the folders' other words
    stem: str
    bare_stem: str
    has_mask_affix: bool

    @property
    def rank(self) -> tuple[int, ...]:
        """Of two files that belong together, the mask ranks higher."""
        beside_a_photo = self.role == 0 and self.path.suffix.lower() == ".png"
        return self.role, self.has_mask_affix, beside_a_photo

    @property
    def looks_like_mask(self) -> bool:
        return self.role > 0 or (self.role == 0 and self.has_mask_affix)


@lru_cache(1024)
def _read_folders(folders: tuple[str, ...]) -> tuple[int, tuple[str, ...]]:
    role, context = 0, []
    for folder in folders:  # the deepest telling one decides
        spaced = re.sub(
            r"(?<=[a-z])(?=[A-Z])|(?<=JPEG)|(?=annot$)",
            " ",
            folder.replace("leftImg8bit", "images").replace("gtFine", "gt"),
        )
        words = re.findall(r"[^\W_]+", spaced.lower())
        is_mask, is_image = ([bool(re.fullmatch(kind, word)) for word in words] for kind in (MASK_WORD, IMAGE_WORD))
        role = 1 if any(is_mask) else -1 if any(is_image) else role
        context += [
            w for w, m, i in zip(words, is_mask, is_image, strict=True) if not (m or i or w in ("jpeg", "class"))
        ]
    return role, tuple(context)


def _describe(source: Source) -> list[_File]:
    folders = {path: path.parts[len(source.root.parts) : -1] for path in source.images}
    # Folders that all files share, such as "segmentation_data", tell nothing.
    shared = next((n for n, level in enumerate(zip(*folders.values(), strict=False)) if len(set(level)) > 1), None)
    shared = min(map(len, folders.values()), default=0) if shared is None else shared
    files = []
    for path, parts in folders.items():
        if not any(NOT_CLASS_MASKS.fullmatch(part.lower()) for part in parts):
            stem = path.stem.casefold()
            unmarked = MASK_AFFIX.sub("", stem)
            files.append(
                _File(
                    path,
                    *_read_folders(parts[shared:]),
                    stem,
                    IMAGE_AFFIX.sub("", unmarked),
                    unmarked != stem,
                )
            )
    return files


def pair_files(source: Source, findings: Findings) -> list[tuple[Path, Path]]:
    """(photo, mask) pairs. The strictest match is tried first."""
    keys: list[Callable[[_File], object]] = [
        lambda file: (file.context, file.stem),
        lambda file: (file.context, file.bare_stem),
        lambda file: (split_named(*file.context), file.bare_stem),
        lambda file: file.bare_stem,
    ]
    pairs, unpaired = [], _describe(source)
    for key in keys:
        groups = defaultdict(list)
        for file in unpaired:
            groups[key(file)].append(file)
        unpaired = []
        for group in groups.values():
            low, high = min(group, key=lambda file: file.rank), max(group, key=lambda file: file.rank)
            certain = (
                high.role > 0
                or high.has_mask_affix > low.has_mask_affix
                or (low.path.parent == high.path.parent and not high.has_mask_affix)
            )
            if len(group) == 2 and high.rank > low.rank and certain:
                pairs.append((low.path, high.path))
            elif len(group) > 2 and key is keys[-1] and high.looks_like_mask and not low.looks_like_mask:
                names = ", ".join(str(file.path) for file in group)
                findings.problems.append(f"{names}: it is unclear which mask belongs to which photo.")
            else:
                unpaired += group
    for file in unpaired:
        reason = "mask without an image" if file.looks_like_mask else "image without a mask"
        findings.left_out[reason].append(source.name(file.path))
    return sorted(pairs)


def note_unlabelled(samples: list[Sample], source: Source, findings: Findings) -> None:
    """Name the photos that no annotation file refers to."""
    used = {sample.image for sample in samples} | source.model_masks
    embedded = {sample.annotation.with_suffix("") for sample in samples}
    for path in source.images:
        if path not in used and path.with_suffix("") not in embedded:
            findings.left_out["image without an annotation"].append(source.name(path))
