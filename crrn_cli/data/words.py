"""What the words in the names of files and folders say."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

MASK_WORD = re.compile(
    r"masks?|label(?:s|l?ed|ids|maps?)?|lab|lbls?|ann(?:s|os?|ots?|otations?)?|gts?|gtfine|(?:ground)?truths?"
    r"|seg(?:s|maps?|mentations?)?|targets?"
)
IMAGE_WORD = re.compile(r"images?|imgs?|photos?|pictures?|rgb|frames?|raw|inputs?|originals?|sat|leftimg8bit")
FILLERS = {"jpg", "jpeg", "png", "tif", "tiff", "class", "ground", "dir", "data", "dataset", "set", "split", "full"}
SPLIT_WORDS = {
    "train": "train", "training": "train", "trainval": "train", "test": "test", "testing": "test",
    "val": "val", "valid": "val", "validate": "val", "validation": "val",
}  # fmt: skip
# Separators, changes of case, and the seams between letters and digits
BOUNDARY = re.compile(
    r"((?i:leftimg8bit|gtfine)|[\W_]+)|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\d)(?=[^\W\d_])"
    r"|(?<=[^\W\d_])(?=\d)|(?=annot$)|(?<=^train)(?=set$)|(?<=^test)(?=set$)|(?<=^val)(?=set$)"
)


def compose(text: str) -> str:
    """macOS stores é as two characters, and people type it as one."""
    return unicodedata.normalize("NFC", text)


def fold(text: str) -> str:
    """What is left of a name when case and Unicode form do not count."""
    return compose(text).casefold()


def pieces(name: str) -> list[str]:
    """Words and the separators between them. Joined, they give the name again."""
    return [piece for piece in BOUNDARY.split(name) if piece]


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    return tuple(piece.casefold() for piece in pieces(compose(name)) if piece[0].isalnum())


def is_role_word(word: str) -> bool:
    """Whether it only says what kind of file this is, and not which one."""
    return word in FILLERS or bool(MASK_WORD.fullmatch(word) or IMAGE_WORD.fullmatch(word))


@lru_cache(4096)
def place(folder: str) -> str:
    """What a folder of photos and its folder of labels have in common: `train` for train_img and TrainingMasks."""
    return " ".join(SPLIT_WORDS.get(word, word) for word in words(folder) if not is_role_word(word))


def natural_order(name: str) -> list[str]:
    """A key that sorts frame9 before frame10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", fold(name))]


def split_names(names: Iterable[str], fillers: Iterable[str] = ()) -> dict[str, str]:
    """The split of each of these names that names one.

    `val2017` and `test_images` do. `test_track` does not, unless there is a `train_track` too.
    """
    by_rest: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        if len(splits := {SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS}) == 1:
            others = (word for word in words(name) if word not in SPLIT_WORDS and word not in fillers)
            by_rest[tuple(word for word in others if not is_role_word(word) and not word.isdecimal())][name] = (
                splits.pop()
            )
    return {
        name: split
        for rest, found in by_rest.items()
        if not rest or len(set(found.values())) > 1
        for name, split in found.items()
    }
