import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from crrn_cli import CrrnError
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.digests import content_digests
from crrn_cli.data.recipe import load_recipe, shipped_recipes
from tests.support import SHARED, answers, needs_shared, prepared

pytestmark = needs_shared
DATA, SAMPLES = SHARED / "data", SHARED / "samples"


def assert_published(name):
    with closing(Dataset(Path(f"data/{name}.h5"))) as dataset:
        assert content_digests(dataset) == load_recipe(shipped_recipes()[name]).digests


def test_siftflow_and_the_scores_of_builtin(crrn, tmp_path):
    crrn("prepare", "siftflow", "--from", DATA / "SiftFlowDataset.zip")
    assert crrn("info", "siftflow", "--json").json["splits"] == {"train": 2488, "test": 200}
    scores = crrn("eval", "--json").json
    assert scores["pixels"] == 12_231_593
    assert [entry["name"] for entry in scores["classes"] if entry["iou"] is None] == ["cow", "desert", "moon"]
    assert scores["pa"] > 0.82
    assert_published("siftflow")
    (tmp_path / "data/siftflow.h5").unlink()


def test_stanford(crrn):
    crrn("prepare", "stanford", "--from", DATA / "iccv09Data.tar.gz")
    info = crrn("info", "stanford", "--json").json
    assert (info["splits"], info["folds"], len(info["classes"])) == ({"train": 572, "test": 143}, 5, 8)
    assert_published("stanford")


def test_both_layouts_of_camvid_give_the_same_labels(crrn, tmp_path):
    crrn("prepare", "camvid", "--from", DATA / "camvid-360x480.zip", "--out", "segnet.h5")
    crrn("prepare", "camvid", "--from", DATA / "camvid-original-sample")
    segnet, official = Dataset(tmp_path / "segnet.h5"), Dataset(tmp_path / "data/camvid.h5")
    assert segnet.split_sizes() == {"train": 468, "test": 233}
    assert segnet.classes == official.classes
    twin = next(index for index, name in enumerate(segnet.names) if "0016E5_07959" in name)
    assert (official.labels(0)[1::2, 1::2] == segnet.labels(twin)).mean() > 0.97
    crrn("prepare", "camvid", "--from", DATA / "camvid-original-sample", "--all-classes")
    assert len(crrn("info", "camvid-all", "--json").json["classes"]) == 31  # the 32nd is Void


def agreement(data, masks, names_file):
    names = np.array([*(name.strip("_") for name in names_file.read_text().splitlines()), *["void"] * 256])
    shares = [
        (np.char.strip(data.named(stem), "_") == names[np.asarray(Image.open(path))]).mean()
        for stem, path in masks.items()
    ]
    return min(shares)


@pytest.mark.parametrize(
    ("task", "folder", "least"),
    [
        ("semantic_segmentation", "data_annotated", 0.995),
        ("semantic_segmentation", "data_dataset_voc", 1),
        ("instance_segmentation", "data_dataset_coco", 0.93),
    ],
)
def test_labelme_examples_match_their_masks(task, folder, least):
    answers = SAMPLES / "labelme" / task / "data_dataset_voc"
    masks = {path.stem: path for path in answers.glob("SegmentationClass/*.png")}
    assert agreement(prepared(answers.parent / folder), masks, answers / "class_names.txt") >= least


def test_labelme_tutorial_and_primitives():
    answer = SAMPLES / "labelme/tutorial/apc2016_obj3"
    assert agreement(prepared(answer.parent), {answer.name: answer / "label.png"}, answer / "label_names.txt") > 0.995
    primitives = prepared(SAMPLES / "labelme/primitives")
    assert len(np.unique(primitives.labels["primitives"])) == len(primitives.names) == 8


def test_labelme_xml():
    data = prepared(SAMPLES / "labelme-xml/annotation-tool")
    assert data.names == ["background", "license plate", "window"]
    assert (data.named("img1") == "license plate").sum() == 3414
    assert "car" in prepared(SAMPLES / "labelme-xml/shuffler").names


def test_cvat_exports():
    camvid = prepared(SAMPLES / "datumaro/camvid_dataset")
    assert sorted(camvid.splits.values()) == ["test", "test", "train", "val"]
    voc = prepared(SAMPLES / "datumaro/voc_dataset/voc_dataset1")
    assert list(voc.labels) == ["2007_000001"]
    assert "2007_000002" in str(voc.findings.left_out["image without labels"])
    for name in ("coco_instances", "coco_stuff"):
        coco = prepared(SAMPLES / "datumaro/coco_dataset" / name)
        assert coco.splits == {"a": "train", "b": "val"}
        assert (coco.named("b")[2:, :2] == "b").all()
    with pytest.raises(CrrnError, match="no photos"):
        prepared(SAMPLES / "datumaro/voc_dataset/voc_dataset2")


def test_ade20k():
    data = prepared(SAMPLES / "ade20k")
    written = np.asarray(Image.open(SAMPLES / "ade20k/sampleData/annotations/ADE_val_00000001.png"))
    assert (len(data.names), data.names[0]) == (150, "wall")
    assert (data.labels["ADE_val_00000001"] == written - np.uint8(1)).all()


def test_every_misread_case_is_read_right_or_asked_about(crrn):
    subprocess.run([sys.executable, SHARED / "cases/make_cases.py", "cases"], check=True)
    refused = {"label_studio_brush": "as JSON", "bicubic_masks_with_names": "blurred"}
    asked = {
        "drive_layout",
        "instance_masks",
        "labelme_numbered_instances",
        "names_without_background",
        "second_mask_file",
    }
    options = {"negatives_without_files": ["--keep-unannotated"], "skip_bad_keeps_file": ["--skip-bad"]}
    for right in sorted(Path("cases").glob("*.right.json")):
        name = right.name.partition(".")[0]
        told = crrn("prepare", f"cases/{name}", *options.get(name, []), status=int(name in {*refused, *asked})).err
        if name in refused:
            assert refused[name] in told
            continue
        if name in asked:
            crrn(*answers(told)[0])
        found = crrn("info", name, "--json").json["pixels"]
        assert sorted(filter(None, found.values())) == sorted(filter(None, json.loads(right.read_text()).values())), (
            name
        )
