"""Which files `prepare` takes for the photos and the masks, and when it asks."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from crrn_cli import CrrnError
from tests.support import answers, contents, mask_folder, prepared, save, scene, write

SEEDS = range(6)


def lay_out(photo, masks, seeds=SEEDS):
    """`masks` maps a path to the class that it marks, or to None for all ids."""
    for seed in seeds:
        rgb, labels = scene(seed)
        names = {"n": seed, "site": ("north", "south")[seed % 2], "half": seed // 2}
        save(Path("in", photo.format(**names)), rgb)
        for mask, id_ in ({masks: None} if isinstance(masks, str) else masks).items():
            save(Path("in", mask.format(**names)), labels if id_ is None else (labels == id_) * np.uint8(255))


def assert_paired(data, expected=lambda labels: labels, seeds=SEEDS):
    """Each photo has its own labels, and every photo is there."""
    found = []
    for key, photo in data.photos.items():
        seed = min(seeds, key=lambda seed: np.abs(scene(seed)[0].astype(int) - photo).mean())
        assert (data.labels[key] == expected(scene(seed)[1])).all()
        found.append(seed)
    assert sorted(found) == list(seeds)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{n}.jpg", "{n}.png"),
        ("{n}.png", "{n}_mask.png"),
        ("{n}.png", "{n}_L.png"),
        ("a{n}.jpg", "mask_a{n}.png"),
        ("img_{n}.jpg", "mask_{n}.png"),
        ("img{n}.tif", "mask{n}.tif"),
        ("{n}.jpg", "masks/{n}.png"),
        ("photos/{n}.jpg", "{n}.png"),
        ("segmentation_data/Images/{n}.JPG", "segmentation_data/Labels/{n}_L.png"),
        ("images/train/{n}.jpg", "annotations/train/{n}.png"),
        ("train_images/{n}.jpg", "train_masks/{n}.jpg.png"),
        ("default/{n}.png", "defaultannot/{n}.png"),
        ("JPEGImages/{n}.jpg", "SegmentationClass/{n}.png"),
        ("img_dir/{n}.tif", "ann_dir/{n}.tif"),
        ("scene {n}/image.png", "scene {n}/label.png"),
        ("case{n}/IMG_77{n}0.jpg", "case{n}/mask.png"),
        ("leftImg8bit/a/{n}_leftImg8bit.png", "gtFine/a/{n}_gtFine_labelIds.png"),
        ("Bilder/{n}.jpg", "Wahrheit/{n}.png"),
        ("照片/样本{n}.jpg", "标注/样本{n}.png"),
        ("A/{n}_training.tif", "B/{n}_manual1.gif"),
        ("{site}/images/{half}.jpg", "{site}/masks/{half}.png"),
        ("images/{site}/{half}.jpg", "masks/{site}/{half}.png"),
        ("images/{site}/{half}.jpg", "{site}/masks/{half}.png"),
        ("{site}_img/{half}.jpg", "{site}_gt/{half}.png"),
        ("{site}/Imgs/{n}.jpg", "{site}/Imgs/{n}.png"),
        ("images/{site}/{n}.jpg", "masks/{n}.png"),
        ("images/{n}.jpg", "masks/{site}/{n}.png"),
        ("images/{site}_img_{half}.jpg", "masks/{site}_mask_{half}.png"),
        ("{{odd}} [names]/images/{n}*.jpg", "{{odd}} [names]/masks/{n}*.png"),
        ("images/cafe\u0301 {n}.jpg", "masks/CAF\u00c9 {n}.png"),
    ],
)
def test_one_reading_is_followed_and_can_be_repeated(crrn, photo, mask):
    lay_out(photo, mask)
    told = crrn("prepare", "in", "--save-recipe", "in.toml").err
    assert "Left out" not in told
    assert_paired(contents("data/in.h5"))
    (options,) = answers(told.replace("Reading masks:", "crrn prepare in"))
    for again in (options, ["prepare", "in.toml"]):
        crrn(*again, "--out", "again.h5")
        assert_paired(contents("again.h5"))


def test_layouts_that_add_to_each_other_are_all_read():
    lay_out("one/images/{n}.jpg", "one/masks/{n}.png", range(2))
    lay_out("one/images/{n}.png", "one/masks/{n}_mask.tif", [2])
    lay_out("two/deeper/{n}.jpg", "two/deeper/{n}_gt.png", range(3, 6))
    assert_paired(prepared("in"))


def test_a_photo_and_a_mask_from_two_sites_are_not_paired():
    lay_out("{site}/images/{n}.jpg", "{site}/masks/{n}.png")
    save("in/north/images/9.jpg", scene(9)[0])
    save("in/south/masks/9.png", scene(8)[1])
    for keys in ({}, {"images": "*/images/{id}.jpg", "masks": "*/masks/{id}.png"}):
        data = prepared("in", **keys)
        assert_paired(data)
        assert "south/masks/9.png" in data.told
        assert "north/images/9.jpg" in data.told


@pytest.mark.parametrize(
    "other", ["depth/{n}.png", "new/{n}.jpg", "overlays/{n}.jpg", "masks_preview/{n}.jpg", "test/{n}.jpg"]
)
def test_other_pictures_of_the_same_names_raise_no_question(other):
    top = "train/" if other.startswith("test") else ""
    lay_out(top + "images/{n}.jpg", top + "masks/{n}.png")
    for seed in SEEDS:
        save(Path("in", other.format(n=seed)), scene(seed + 50)[0])
    assert_paired(prepared("in"))


@pytest.mark.parametrize(
    ("labels", "other"),
    [
        ("1st_manual/{n}_manual1.gif", "mask/{n}_training_mask.gif"),
        ("vessels/{n}.png", "masks/{n}.png"),
        ("gt/{n}.png", "gt/{n}_fov.png"),
    ],
)
def test_a_field_of_view_is_never_taken_for_the_labels(crrn, labels, other):
    lay_out("images/{n}_training.tif", {labels: 2})
    for seed in SEEDS:
        save(Path("in", other.format(n=seed)), np.pad(np.full((60, 90), 255, np.uint8), [(2, 2), (3, 3)]))
    first, second, *_ = answers(crrn("prepare", "in", status=1).err)
    assert not Path("data/in.h5").exists()
    crrn(*first)
    assert_paired(contents("data/in.h5"), lambda labels: labels == 2)
    crrn(*second)
    assert contents("data/in.h5").labels["0_training"].sum() == 60 * 90


@pytest.mark.parametrize(
    "mask", ["masks/{}/{{n}}.png", "{}/{{n}}.png", "masks/{{n}}_{}.png", "{}_masks/{{n}}.png", "images/{{n}}.{}.png"]
)
def test_a_binary_mask_for_each_class(mask):
    lay_out("images/{n}.jpg", {mask.format("lawn"): 1, mask.format("red_car"): 2})
    data = prepared("in")
    assert data.names == ["background", "lawn", "red_car"]
    assert_paired(data)


def test_many_classes_and_masks_only_where_there_is_something():
    for seed in SEEDS:
        save(f"in/images/{seed}.jpg", scene(seed)[0])
        for band in range(seed % 2, 32, 2):
            save(
                f"in/masks/{chr(97 + band % 26) * (2 + band // 26)}/{seed}.png",
                (np.arange(96) // 3 == band)[None].repeat(64, 0),
            )
    data = prepared("in")
    assert len(data.names) == 33
    assert list(data.named(1)[0, :7:3]) == ["background", "bb", "background"]


@pytest.mark.parametrize("folders", [("alice", "bob"), ("cat", "dog")])
def test_folders_that_may_not_be_classes_are_asked_about(crrn, folders):
    if folders[0] == "alice":  # two opinions
        lay_out("images/{n}.jpg", {f"masks/{name}/{{n}}.png": 2 for name in folders})
    else:  # no photo has both
        for name, seeds in zip(folders, (range(3), range(3, 6)), strict=True):
            lay_out("images/{n}.jpg", {f"masks/{name}/{{n}}.png": 2}, seeds)
    offered = [words[-1] for words in answers(crrn("prepare", "in", status=1).err)]
    assert {"masks/{class}/{id}.png", f"masks/{folders[0]}/{{id}}.png"} <= set(offered)


@pytest.mark.parametrize("second", ["{n}_mask_1.png", "{n}_mask2.png", "{n}_mask (2).png"])
def test_a_second_mask_is_not_dropped(crrn, second):
    lay_out("{n}.png", {"{n}_mask.png": 2})
    lay_out("{n}.png", {second: 1}, [1, 4])
    crrn(*answers(crrn("prepare", "in", status=1).err)[0])
    labels = contents("data/in.h5").labels
    assert len(labels) == 6
    assert (labels["1"] == (scene(1)[1] > 0)).all()
    assert (labels["2"] == (scene(2)[1] == 2)).all()


def test_a_file_for_each_object():
    lay_out("{n}f3a/images/{n}f3a.png", {"{n}f3a/masks/e7{n}b.png": 1, "{n}f3a/masks/09c{n}.png": 2})
    assert_paired(prepared("in"), lambda labels: labels > 0)


def test_a_folder_of_masks_without_photos_is_asked_about(crrn):
    mask_folder("in", SEEDS)
    for seed in range(3):
        save(f"in/round2/labels/x{seed}y.png", scene(seed)[1])
    told = crrn("prepare", "in", status=1).err
    assert "round2/labels/" in told
    crrn(*answers(told)[0])
    assert_paired(contents("data/in.h5"))


def test_masks_whose_names_fit_no_photo_are_not_paired_by_chance():
    for seed in SEEDS:
        save(f"in/images/frame_{seed}.jpg", scene(seed)[0])
        save(f"in/masks/frame_{seed + 10}.png", scene(seed)[1])
    with pytest.raises(CrrnError, match=r"names of the masks in masks/.*--images"):
        prepared("in")


def test_a_question_keeps_the_options_that_were_given(crrn):
    lay_out("images/{n}.jpg", {"masks/{n}.png": None, "labels/{n}.png": None})
    with zipfile.ZipFile("my data.zip", "w") as archive:
        for path in Path("in").rglob("*.*"):
            archive.write(path)
    told = crrn("prepare", "my data.zip", "--classes", "a b,c,d", "--out", "x.h5", status=1).err
    for words in answers(told):
        crrn(*words)
        assert contents("x.h5").names == ["a b", "c", "d"]


def test_either_pattern_alone_settles_a_question(crrn):
    lay_out("images/{n}.jpg", {"masks/{n}.png": 1, "labels/{n}.png": None})
    crrn("prepare", "in", "--masks", "labels/{id}.png")
    assert_paired(contents("data/in.h5"))


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("masks/task-1-annotation-1-by-1-tag-cat-0.png", None, "Export the project as JSON"),
        (
            "panoptic.json",
            {"images": [], "categories": [], "annotations": [{"file_name": "", "segments_info": []}]},
            "stuff",
        ),
        ("labels/0.txt", "0 0.5 0.5 0.2 0.2", "outlines or masks"),
        ("0.xml", "<annotation><object><bndbox><xmin>1</xmin></bndbox></object></annotation>", "outlines or masks"),
        ("a.xml", '<annotations><track label="a"><polygon frame="0"/></track></annotations>', "CVAT for images"),
        ("ann/0.jpg.json", {"objects": [{"classTitle": "a"}]}, "Supervisely"),
        ("via.json", {"0": {"regions": [{"shape_attributes": {}}]}}, "as COCO"),
        ("cells.geojson", "{}", "gdal_rasterize"),
        ("labelsTr/a.nii.gz", "", "TIFF stacks"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_what_to_do(name, content, advice):
    save("in/images/0.jpg", scene(0)[0])
    save(f"in/{name}", scene(0)[1]) if content is None else write(f"in/{name}", content)
    if name == "panoptic.json":
        save("in/panoptic/0.png", scene(0)[1])
    with pytest.raises(CrrnError, match=advice):
        prepared("in")


def test_a_benchmarks_folder_is_given_its_recipe(crrn):
    for seed in range(5):
        save(f"in/images/{seed}.jpg", scene(seed)[0])
        np.savetxt(write(f"in/labels/{seed}.regions.txt", ""), scene(seed)[1], "%d")
    (words,) = answers(crrn("prepare", "in", status=1).err)
    assert words == ["prepare", "stanford", "--from", "in"]
    crrn(*words)


def test_another_sources_dataset_is_never_replaced_unasked(crrn):
    crrn("prepare", mask_folder("p1/dataset"))
    before = Path("data/dataset.h5").read_bytes()
    keep, replace = answers(crrn("prepare", mask_folder("p2/dataset"), status=1).err)
    crrn(*keep)
    assert Path("data/dataset.h5").read_bytes() == before
    crrn("prepare", mask_folder("p1/dataset", range(4, 20)))
    shutil.move("p1", "moved")
    crrn("prepare", "moved/dataset")
    assert len(contents("data/dataset.h5").labels) == 20
    shutil.rmtree("moved")
    assert "--replace" in crrn("prepare", "p2/dataset", status=1).err
    crrn(*replace)
    assert len(contents("data/dataset.h5").labels) == 4
