from pathlib import Path

import numpy as np
import pytest

import crrn_cli
from crrn_cli.data.matching import FileMatcher
from crrn_cli.data.patterns import Pattern, pair
from tests.support import contents, mask_folder, save, scene, write


def pairs(names, images, masks):
    return {photo: sorted(found) for photo, found in pair(names, names, [images], [masks]).masks.items()}


@pytest.mark.parametrize(
    ("pattern", "name", "fields"),
    [
        ("{split}/images/{id}_*.tif", "Training/images/21_a_b.TIF", {"{split}": "train", "{id}": "21_a"}),
        ("day{group}/{id}.jpg", "day3/a.b.jpg", {"{group}": "3", "{id}": "a.b"}),
        ("{split}/{id}.png", "val2017/a.png", {"{split}": "val"}),
        ("images{split}/{id}.png", "imagesTs/a.png", {"{split}": "test"}),
        (".\\masks\\{class}\\{id}.png", "masks/Red car/a.png", {"{class}": "Red car"}),
        ("**/{id}.png", "a/b/c.png", {"{id}": "c"}),
        ("{split}/{id}.png", "test_track/a.png", None),
        ("*/{id}.png", "a/b/c.png", None),
        ("[a]/{id}.png", "a/c.png", None),
    ],
)
def test_what_a_pattern_matches(pattern, name, fields):
    match = Pattern(pattern).match(name)
    assert match is None if fields is None else {field: match.get(field) for field in fields} == fields


def test_every_shared_field_must_agree():
    names = ["train/a.jpg", "test/a.jpg", "test/a.png", "val/a.png"]
    assert pairs(names, "{split}/{id}.jpg", "{split}/{id}.png") == {"test/a.jpg": ["test/a.png"]}


def test_an_id_may_hold_the_separator_but_never_cuts_a_number():
    names = ["img_1.jpg", "img_1_traffic_light.png", "img_12_car.png"]
    assert pairs(names, "{id}.jpg", "{id}_{class}.png") == {"img_1.jpg": ["img_1_traffic_light.png"]}
    assert pairs(names, "{id}.jpg", "{id}*.png") == {"img_1.jpg": ["img_1_traffic_light.png"]}


def test_wildcards_for_different_folders_need_not_agree():
    names = ["images/cam1/a.jpg", "masks/alice/a.png", "masks/bob/a.png"]
    assert pairs(names, "images/*/{id}.jpg", "masks/*/{id}.png") == {names[0]: names[1:]}


@pytest.mark.parametrize(
    ("written", "near", "expected"),
    [
        ("a.jpg", "north/ann/a.json", ["north/images/a.jpg"]),
        ("b.jpg", "north/ann/b.json", []),
        ("../../south/images/b.jpg", "north/ann/b.json", ["south/images/b.jpg"]),
        ("C:\\work\\south\\images\\A.PNG", "all.json", ["south/images/a.jpg"]),
        ("north/b", "val.txt", []),
        ("a", "all.json", ["north/images/a.jpg", "south/images/a.jpg"]),
        ("caf\u00e9.jpg", "all.json", ["cafe\u0301.jpg"]),
    ],
)
def test_a_name_means_a_file_in_its_own_folders(written, near, expected):
    matcher = FileMatcher()
    for name in ("north/images/a.jpg", "south/images/a.jpg", "south/images/b.jpg", "cafe\u0301.jpg"):
        matcher.add(name, name)
    assert matcher.find(written, near) == expected


def test_classes_and_groups_from_the_patterns(crrn):
    for seed in range(24):
        rgb, labels = scene(seed)
        save(f"parts/day{seed // 4}/{seed % 4}.jpg", rgb)
        for id_, name in ((1, "lawn"), (2, "car")):
            save(f"parts/day{seed // 4}/masks/{name}/{seed % 4}.png", labels >= id_)
    path = crrn_cli.prepare("parts", images="day{group}/{id}.jpg", masks="day{group}/masks/{class}/{id}.png")
    data = contents(path)
    assert (data.named("day1/1.jpg") == np.array(["background", "lawn", "car"])[scene(5)[1]]).all()
    sides = [{data.splits[f"day{day}/{n}.jpg"] for n in range(4)} for day in range(6)]
    assert {len(side) for side in sides} == {1}
    assert set.union(*sides) == {"train", "test"}


@pytest.mark.parametrize("values", [(0, 1, 2), (1, 2, 3), (0, 128, 255), (3, 40, 41)])
def test_classes_name_the_values_in_rising_order_whatever_a_table_says(crrn, values):
    mask_folder("in", encode=lambda labels: np.uint8(values)[labels], names=["c", "b", "a"])
    crrn("prepare", "in", "--classes", "a, b,c")
    assert (contents("data/in.h5").named(0) == np.array(["a", "b", "c"])[scene(0)[1]]).all()


def test_a_recipe_holds_the_same(crrn):
    mask_folder("in", names=None)
    text = 'folder = "in"\nimages = "images/{id}.png"\nmasks = "masks/{id}.png"\nclasses = ["a", "b", "c"]'
    crrn("prepare", write("mine.toml", text))
    assert (contents("data/mine.h5").named(0) == np.array(["a", "b", "c"])[scene(0)[1]]).all()


@pytest.mark.parametrize(
    ("images", "masks", "status", "cause"),
    [
        ("images/{name}.png", "masks/{id}.png", 2, "no field"),
        ("../{id}.png", "masks/{id}.png", 2, "under"),
        ("{class}/{id}.png", "masks/{id}.png", 2, "belongs"),
        ("images/*.png", "masks/{id}.png", 1, "needs an {id}"),
        ("images/{id}.jpg", "masks/{id}.png", 1, "images/3.png"),
        ("images/{id}.png", "labels/{id}.png", 1, "no file matches --masks"),
    ],
)
def test_a_wrong_pattern_is_named(crrn, images, masks, status, cause):
    told = crrn("prepare", mask_folder("in"), "--images", images, "--masks", masks, status=status).err
    assert cause in told
    assert not list(Path().glob("data/*"))


def test_a_mask_that_fits_two_photos_is_a_problem(crrn):
    save(mask_folder("in") / "images/0.jpg", scene(9)[0])
    assert "images/0.jpg or images/0.png" in crrn("prepare", "in", status=1).err
