import shutil
from collections import Counter
from pathlib import Path

import pytest

from crrn_cli.data.dataset import Dataset
from tests.support import mask_folder, prepared, save, scene, write


def test_adding_or_renaming_photos_moves_none():
    before = prepared(mask_folder("in", range(30))).splits
    for folder in ("images", "masks"):
        Path(f"in/{folder}/3.png").rename(f"in/{folder}/renamed.png")
    after = prepared(mask_folder("in", range(30, 45))).splits
    after["3"] = after["renamed"]
    assert set(before.values()) == {"train", "test"}
    assert before.items() <= after.items()


def test_identical_photos_stay_together_whatever_their_format():
    mask_folder("in", range(30))
    for seed in range(30):
        save(f"in/images/copy{seed}.bmp", scene(seed)[0])
        shutil.copy(f"in/masks/{seed}.png", f"in/masks/copy{seed}.png")
    splits = prepared("in").splits
    assert all(splits[str(seed)] == splits[f"copy{seed}"] for seed in range(30))


def test_split_folders_are_kept():
    for seed, folder in enumerate(["training", "valid", "test"]):
        mask_folder(f"in/test_data/{folder}", [seed], names=None)
    assert prepared("in").splits == {"0": "train", "1": "val", "2": "test"}


@pytest.mark.parametrize(
    "line", ["1", "\ufeff1.png\r\n\r\n", "images\\1.png", "/images/1.png /masks/1.png", "1\tmasks/1.png"]
)
def test_split_lists_are_kept(line):
    mask_folder("in", range(3))
    write("in/ImageSets/Segmentation/val.txt", line)
    write("in/ImageSets/Main/val.txt", "0")
    assert prepared("in").splits == {"0": "train", "1": "val", "2": "train"}


def test_folds_are_even_and_each_is_held_out_once():
    assert Counter(prepared(mask_folder("in", range(10)), folds=5).splits.values()) == {"train": 8, "test": 2}
    store, tested = Dataset(Path("made.h5")), []
    for fold in range(1, 6):
        store.resplit(fold, 0)
        tested += store.indices("test").tolist()
    assert sorted(tested) == list(range(10))


def test_a_holdout_comes_from_the_training_split_only(dataset):
    store = Dataset(dataset)
    train, test = store.indices("train"), store.indices("test")
    store.resplit(0, 0.4)
    assert set(store.indices("val")) | set(store.indices("train")) == set(train)
    assert len(store.indices("val")) > 0
    assert set(store.indices("test")) == set(test)
