import shutil
from pathlib import Path

import numpy as np
import pytest

from crrn_cli import Labeler
from crrn_cli.data.dataset import Dataset
from crrn_cli.evaluation.evaluate import model_predictor, score
from tests.support import mask_folder, save, scene


def test_the_scores_are_those_of_the_maps_that_label_writes(crrn, trained):
    mask_folder("large", range(100, 108), size=(300, 470))
    crrn("prepare", "large", "--size", "96x64", "--test-share", 0.9)
    direct = crrn("eval", trained, "--data", "large", "--json").json
    crrn("label", "large/images", "--model", trained)
    assert crrn("eval", "--masks", "predictions", "--json").json == direct | {"seen_in_training": None}
    assert direct["pa"] > 0.9


def test_the_worker_count_changes_nothing(trained, dataset):
    store = Dataset(dataset)
    predict = model_predictor(Labeler(trained), store)
    one, five = (score(store, np.arange(24), predict, None, workers=workers).scores for workers in (1, 5))
    assert (one.confusion == five.confusion).all()
    assert one.confusion.sum() == 24 * 64 * 96


def test_classes_are_matched_by_name(crrn, trained):
    crrn("prepare", mask_folder("same", range(100, 104)))
    crrn("prepare", mask_folder("turned", range(100, 104), lambda labels: 2 - labels, ["boat", "Grass", "sky"]))
    same, turned = (crrn("eval", trained, "--data", name, "--split", "train", "--json") for name in ("same", "turned"))
    assert [c["accuracy"] for c in turned.json["classes"]] == [0, *(c["accuracy"] for c in same.json["classes"][1::-1])]
    assert "lacks boat" in turned.err
    crrn("prepare", mask_folder("foreign", names=["a", "b", "c"]))
    assert "shares no class" in crrn("eval", trained, "--data", "foreign", status=1).err


def test_training_images_are_never_scored_in_silence(crrn, trained, dataset):
    assert crrn("eval", trained, "--json").json["seen_in_training"] == 0
    crrn("prepare", shutil.copytree(dataset.with_suffix(""), "again"), "--test-share", 0.99)
    outcome = crrn("eval", trained, "--data", "again", "--json")
    assert outcome.json["seen_in_training"] == len(Dataset(dataset).indices("train")) - 1  # one photo must train
    assert "has trained on" in outcome.err


def test_a_missing_mask_is_named(crrn, dataset):
    shutil.copytree(dataset.with_suffix("") / "masks", "theirs")
    assert crrn("eval", "--data", dataset, "--masks", "theirs", "--json").json["miou"] == 1
    store = Dataset(dataset)
    name = Path(store.names[store.indices("test")[0]]).name
    Path("theirs", name).unlink()
    assert f"{name} has 0" in crrn("eval", "--data", dataset, "--masks", "theirs", status=1).err


def test_odd_class_names_stay_text_everywhere(crrn):
    names = ["<b>x</b>", "[red]", "=1+1"]
    assert "[red]" in crrn("prepare", mask_folder("odd", names=names)).out
    table = crrn("eval", "--masks", "odd/masks", "--split", "train", "--report", "a.html", "--csv", "a.csv").out
    assert all(name in table for name in names)
    page = Path("a.html").read_text("utf-8")
    assert "&lt;b&gt;x" in page
    assert "<b>x" not in page
    assert "\n'=1+1," in Path("a.csv").read_text("utf-8-sig")


def test_the_report_is_self_contained(crrn, trained):
    images = crrn("eval", trained, "--report", "a.html", "--json").json["images"]
    page = Path("a.html").read_text("utf-8")
    assert page.count('src="data:image') == page.count("src=") == 4 * min(images, 10)
    assert "<polyline" in page
    assert "http://" not in page


@pytest.mark.parametrize(
    ("values", "mask"),
    [
        ([0, 0, 255], "masks/{}.png"),
        ([1, 2, 3], "masks/{}_manual1.png"),
        ([0, 128, 255], "masks/mask_{}.png"),
        ([[9, 90, 9], [0, 0, 0], [200, 9, 9]], "masks/{}.png"),
        ([0, 0, 255], "masks/{}.jpg"),
        (None, "masks/{1}/{0}.png"),
    ],
)
def test_a_datasets_own_masks_score_100(crrn, values, mask):
    for seed in range(4):
        rgb, labels = scene(seed)
        save(f"in/images/{seed}.jpg", rgb)
        for id_, name in enumerate(["grass", "car"], 1):
            save(f"in/{mask.format(seed, name)}", np.uint8(values)[labels] if values else labels == id_)
    crrn("prepare", "in")
    scores = crrn("eval", "--masks", "in/masks", "--split", "train", "--json").json
    assert (scores["pa"], scores["miou"]) == (1, 1)


def test_masks_of_ids_are_not_taken_for_the_sources_coding(crrn):
    crrn("prepare", mask_folder("in", encode=lambda labels: labels + 1))
    assert crrn("eval", "--masks", mask_folder("ids") / "masks", "--json").json["miou"] == 1


def test_masks_are_found_by_their_folders(crrn):
    for seed in range(4):
        rgb, labels = scene(seed)
        save(f"in/{'ab'[seed % 2]}/images/cafe\u0301{seed // 2}.jpg", rgb)
        save(f"in/{'ab'[seed % 2]}/masks/cafe\u0301{seed // 2}.png", labels)
        save(f"theirs/{'ab'[seed % 2]}/caf\u00e9{seed // 2}_pred.png", labels)
    crrn("prepare", "in", "--test-share", 0)
    assert crrn("eval", "--masks", "theirs", "--split", "train", "--json").json["miou"] == 1
    Path("theirs/a/caf\u00e90_pred.png").unlink()
    assert "has 0" in crrn("eval", "--masks", "theirs", "--split", "train", status=1).err
