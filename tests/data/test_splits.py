import shutil
from collections import Counter, defaultdict
from pathlib import Path
from string import ascii_lowercase

import cv2
import numpy as np
import pytest

from crrn_cli import CrrnError
from crrn_cli.data.dataset import Dataset
from tests.support import contents, mask_folder, prepared, save, scene, texture, write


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


def photo_folder(photos):
    for name, photo in photos.items():
        save(f"in/{name}.jpg", np.ascontiguousarray(photo), quality=85)
        save(f"in/{name}_mask.png", scene(0, photo.shape[:2])[1])
    return "in"


def sides(splits, group):
    """The splits that each group's images are in."""
    found = defaultdict(set)
    for name, split in splits.items():
        found[group(name)].add(split)
    return found


CHANGES = {
    "darker": lambda photo: (photo * 0.7).astype(np.uint8),
    "mirrored": lambda photo: photo[:, ::-1],
    "turned": np.rot90,
    "cropped": lambda photo: photo[4:, 5:],
    "smaller": lambda photo: cv2.resize(photo, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA),
}


def test_changed_copies_stay_together_whatever_their_names():
    photos = {f"{kind}{seed}": change(texture(seed)) for seed in range(12) for kind, change in CHANGES.items()}
    found = sides(prepared(photo_folder(photos), test_share=0.4).splits, lambda name: name.lstrip(ascii_lowercase))
    assert [len(each) for each in found.values()] == [1] * 12
    assert len(set(Dataset(Path("made.h5")).groups)) == 12


@pytest.mark.parametrize("name", ["a{0}_jpg.rf.{1:032x}", "a{0}_aug_{1}", "a{0}_rot{1}"])
def test_copies_that_are_named_as_such_stay_together(name):
    photos = {name.format(seed // 3, seed): texture(seed) for seed in range(30)}
    found = sides(prepared(photo_folder(photos), test_share=0.4).splits, lambda name: name.split("_")[0])
    assert [len(each) for each in found.values()] == [1] * 10


def pan(clip, frames):
    wide = texture(clip, (96, 200))
    return {f"frame{100 * clip + n}": wide[:, 3 * n : 3 * n + 128] for n in frames}


def test_video_frames_stay_together_in_folds_and_holdouts_too():
    splits = prepared(photo_folder({k: v for clip in range(1, 9) for k, v in pan(clip, range(12)).items()})).splits
    assert set(splits.values()) == {"train", "test"}
    dataset = Dataset(Path("made.h5"))
    for fold in range(6):
        dataset.resplit(fold, 0.4)
        assert {
            len(each) for each in sides(dict(zip(dataset.names, dataset.splits, strict=True)), lambda n: n[5]).values()
        } == {1}


def test_a_group_that_grows_stays_where_it_is(crrn):
    crrn(
        "prepare",
        photo_folder({k: v for clip in range(1, 9) for k, v in pan(clip, range(3, 6)).items()}),
        "--test-share",
        0.5,
    )
    before = contents("data/in.h5").splits
    crrn(
        "prepare",
        photo_folder({k: v for clip in range(1, 9) for k, v in pan(clip, range(3)).items()}),
        "--test-share",
        0.5,
    )
    assert before.items() <= contents("data/in.h5").splits.items()


def test_a_single_video_holds_out_its_end_with_a_warning():
    data = prepared(photo_folder(pan(1, range(20))))
    assert [name for name, split in data.splits.items() if split == "test"] == ["frame117", "frame118", "frame119"]
    assert "score too high" in data.told


@pytest.mark.parametrize("count", [1, 2, 3, 10])
def test_something_trains_and_from_two_photos_on_something_is_held_out(count):
    for start in range(0, 80, 10):
        shutil.rmtree("in", ignore_errors=True)
        splits = prepared(mask_folder("in", range(start, start + count))).splits
        assert set(splits.values()) == ({"train", "test"} if count > 1 else {"train"})


def test_a_photo_that_had_to_be_held_out_stays_so_as_the_folder_grows(crrn):
    before = {}
    for count in (2, 3, 12, 30):
        crrn("prepare", mask_folder("in", range(count)))
        after = contents("data/in.h5").splits
        assert before.items() <= after.items()
        before = after


@pytest.mark.parametrize("benchmark", [False, True])
def test_the_training_copy_of_a_test_photo_is_left_out(benchmark):
    photos = {f"train/{seed}": texture(seed) for seed in range(6)} | {
        "test/a": texture(0),
        "test/b": texture(1)[:, ::-1],
    }
    data = prepared(photo_folder(photos), benchmark=benchmark)
    assert [data.splits[name] for name in "012ab"] == ["train" if benchmark else "unused"] * 2 + [
        "train",
        "test",
        "test",
    ]
    assert ("train/0.jpg" in data.told) != benchmark


@pytest.mark.parametrize(
    ("folders", "is_split"),
    [
        (("harbour", "test_track"), False),
        (("train_station", "test_track"), False),
        (("train2017", "val2017"), True),
        (("TrainDataset", "TestDataset"), True),
        (("ISIC_Training_Input", "ISIC_Test_Input"), True),
        (("other", "test"), True),
    ],
)
def test_which_folders_are_splits(folders, is_split):
    for number, folder in enumerate(folders):
        mask_folder(f"in/{folder}", [2 * number, 2 * number + 1], names=None)
    data = prepared("in", test_share=0)
    assert [data.splits[name] != "train" for name in "0123"] == [False, False, is_split, is_split]
    assert ("hash" in data.told) != is_split


def test_a_list_may_leave_out_what_all_names_end_in():
    for seed in range(4):
        save(f"in/imgs/{seed:04}_img.jpg", scene(seed)[0])
        save(f"in/gts/{seed:04}_gt.png", scene(seed)[1])
    write("in/splits/train.txt", "0000\n0001\n0002")
    write("in/splits/val.txt", "0003")
    data = prepared("in")
    assert list(data.splits.values()) == ["train"] * 3 + ["val"]
    assert "splits/val.txt" in data.told


@pytest.mark.parametrize("pattern", ["Tile 2/*", "Tile 2\\images\\?.png", "2..3", "[23]"])
def test_test_names_match_paths_and_must_match_something(pattern):
    for tile in (1, 2):
        mask_folder(f"in/Tile {tile}", [2 * tile - 2, 2 * tile - 1], names=None)
    assert list(prepared("in", test_names=[pattern]).splits.values()) == ["train", "train", "test", "test"]
    with pytest.raises(CrrnError, match="Tile 3/\\*, which matches no image"):
        prepared("in", test_names=[pattern, "Tile 3/*"])


def test_any_folder_has_folds_and_a_given_test_split_stays_out_of_them(dataset):
    assert sorted(Counter(Dataset(dataset).folds.tolist()).items()) == [(1, 5), (2, 5), (3, 5), (4, 5), (5, 4)]
    mask_folder("in/train", range(5))
    prepared(mask_folder("in/test", [9]).parent)
    given = Dataset(Path("made.h5"))
    given.resplit(2, 0)
    assert Counter(given.splits) == {"train": 4, "test": 1, "unused": 1}
    assert given.splits[given.names.index("test/images/9.png")] == "unused"
