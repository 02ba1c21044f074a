import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from crrn_cli import Labeler
from crrn_cli.data.dataset import Dataset
from crrn_cli.evaluation.evaluate import model_predictor, score
from tests.support import mask_folder, save, scene, write


def test_the_scores_are_those_of_the_maps_that_label_writes(crrn, trained):
    mask_folder("large", range(100, 108), size=(300, 470))
    crrn("prepare", "large", "--size", "96x64", "--test-share", 0.9)
    direct = crrn("eval", trained, "--data", "large", "--json").json
    crrn("label", "large/images", "--model", trained, "--polygons", "--extract", "car")
    assert crrn("eval", "--masks", "predictions", "--json").json == direct | {
        "seen_in_training": None,
        "model": "predictions",
    }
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


@pytest.mark.parametrize(
    ("size", "options"), [("96x64", ["--scales", "1,2"]), ("160x96", []), ("96x64", ["--tiles"]), ("96x64", ["--flip"])]
)
def test_eval_gives_labels_maps_at_any_size_or_refuses(crrn, trained, size, options):
    mask_folder("large", range(100, 104), size=(150, 230))
    crrn("prepare", shutil.make_archive("large", "zip", "large"), "--size", size, "--test-share", 0.9)
    arguments = ("eval", trained, "--data", "large", "--json", *options)
    crrn("label", "large/images", "--model", trained, *options)
    assert crrn(*arguments).json["classes"] == crrn("eval", "--masks", "predictions", "--json").json["classes"]
    if options != ["--flip"]:
        for seed in range(100, 104):
            save(f"large/images/{seed}.png", scene(0, (150, 230))[0])
        shutil.make_archive("large", "zip", "large")
        assert "has changed" in crrn(*arguments, status=1).err
        Path("large.zip").unlink()
        assert "needs the original photos" in crrn(*arguments, status=1).err


@pytest.mark.parametrize("option", ["--csv", "--report"])
def test_only_crrns_own_untouched_files_are_replaced(crrn, trained, option):
    suffix = ".csv" if option == "--csv" else ".html"
    assert f"mine-2{suffix}" in crrn("eval", trained, option, write(f"mine{suffix}", "my notes")).err
    first = Path(f"mine-2{suffix}").read_bytes()
    crrn("eval", trained, "--split", "train", option, f"mine{suffix}")
    assert Path(f"mine{suffix}").read_text() == "my notes"
    assert Path(f"mine-2{suffix}").read_bytes() != first
    write(f"mine-2{suffix}", first + b" edited")
    assert f"mine-3{suffix}" in crrn("eval", trained, option, f"mine{suffix}").err


def test_warnings_are_in_the_json_and_the_report(crrn, trained, dataset):
    crrn("prepare", mask_folder("scenes", range(30)), "--test-share", 0.9)
    warnings = crrn("eval", trained, "--data", "scenes", "--json", "--report", "a.html").json["warnings"]
    assert len(warnings) == 2
    assert all(warning in Path("a.html").read_text("utf-8") for warning in warnings)


def test_several_models_are_compared_on_the_same_images(crrn, trained):
    ours, theirs = crrn("eval", trained, "builtin", "--json", "--report", "a.html", "--csv", "a.csv").lines
    assert ours == crrn("eval", trained, "--json").json
    assert [image["name"] for image in theirs["per_image"]] == [image["name"] for image in ours["per_image"]]
    low, high = theirs["gain"]["interval"]
    assert low < theirs["gain"]["value"] == theirs["miou"] - ours["miou"] < high < 0
    assert all(
        "builtin" in text for text in (crrn("eval", trained, "builtin").out, *map(Path.read_text, Path().glob("a.*")))
    )


def test_beside_a_wide_background_the_rest_leads_and_misses_rank_worst(crrn):
    for seed in range(12):
        crack = np.zeros((64, 96), np.uint8)
        crack[30, : 4 + 8 * seed] = 255
        save(f"in/images/{seed}.png", scene(seed)[0])
        save(f"in/masks/{seed}.png", crack)
        guess = crack * (seed != 0)  # the smallest crack is missed, and so has the best pixel accuracy
        guess[50, : 8 * seed] = 255
        save(f"theirs/{seed}.png", guess)
    crrn("prepare", "in", "--classes", "background,crack", "--test-share", 0)
    table = crrn("eval", "--masks", "theirs", "--split", "train", "--report", "a.html").out
    assert table.index("crack") < table.index("background")
    assert table.index("crack IoU") < table.index("PA")
    worst = Path("a.html").read_text("utf-8").partition("Worst images")[2]
    assert re.search("<h3>(.*?)<", worst)[1] == "images/0.png"
    errors = [base64.b64decode(data) for data in re.findall(r'alt="errors[^>]*base64,([^"]*)', worst)]
    missed, alarmed = ({colour for _, colour in Image.open(io.BytesIO(each)).getcolors()} for each in errors[:2])
    assert len(missed - alarmed) == 1
    assert len(alarmed - missed) == 2  # the false alarm, and what was found
