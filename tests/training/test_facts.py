"""The rules that fit a run to its data, on generated data of each kind."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

import crrn_cli
from crrn_cli.artifacts.card import read_card
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.resolution import survival
from crrn_cli.training.facts import default_holdout, measure
from tests.support import PAINT, mask_folder, save, write


def lines(random, size, width=1):
    labels = np.zeros(size, np.uint8)
    for ends in random.integers(0, size[::-1], (4, 2, 2)).tolist():
        cv2.line(labels, *ends, 1, width)
    return labels


def disc(random, size):
    middle = (random.uniform(0.2, 0.8, 2) * size[::-1]).astype(int).tolist()
    return cv2.circle(np.zeros(size, np.uint8), middle, min(size) // 4, 1, -1)


def lungs(random, size):
    labels, top = np.zeros(size, np.uint8), random.integers(0, size[0] // 2)
    labels[top : top + size[0] // 2, 8:24], labels[top : top + size[0] // 2, -24:-8] = 1, 2
    return labels


def folder_of(draw, count, size, split="train"):
    for seed in range(count):
        random = np.random.default_rng([seed, split == "test"])
        labels = draw(random, size)
        photo = (PAINT[labels] + random.integers(-9, 9, (*size, 1))).astype(np.uint8)
        save(f"in/{split}/images/{split}{seed}.png", photo, compress_level=0)
        save(f"in/{split}/masks/{split}{seed}.png", labels)
    write("in/classes.txt", "\n".join(["background", "a", "b"][: labels.max() + 1]))
    return "in"


def dataset_of(draw, count, size, /, **options):
    return Dataset(crrn_cli.prepare(folder_of(draw, count, size), test_share=0, **options))


def test_survival_is_the_miou_of_labels_after_a_passage_through_cells():
    labels = np.zeros((64, 64), np.uint8)
    labels[:, 8] = 1
    assert survival([(labels, (1, 4))]) == pytest.approx([1, (63 / 64 + 0) / 2])


@pytest.mark.parametrize(
    ("draw", "mode", "scales"),
    [(disc, "area", (0.25, 0.35)), (lambda *place: lines(*place, 10), "tiles", (0.5, 0.8)), (lines, "tiles", (1, 1))],
)
def test_photos_are_stored_as_small_as_their_labels_allow(draw, mode, scales):
    sizing = dataset_of(draw, 2, (900, 900)).sizing
    assert sizing.mode == mode
    assert scales[0] <= sizing.scale <= scales[1]


def test_options_override_the_planned_size_and_test_labels_do_not_move_it(crrn):
    folder_of(lines, 3, (600, 600), "test")
    assert "Photos are kept at 43%" in crrn("prepare", folder_of(disc, 2, (600, 600))).err
    assert dataset_of(lines, 2, (600, 600), size=96, out="b.h5").sizing.size == (96, 96)


def test_a_saved_recipe_gives_the_same_tiles(crrn):
    crrn("prepare", folder_of(lines, 2, (600, 600)), "--save-recipe", "a.toml", "--out", "a.h5")
    crrn("prepare", "a.toml", "--out", "b.h5")
    assert Dataset(Path("a.h5")).sizing == Dataset(Path("b.h5")).sizing


@pytest.mark.parametrize(
    ("draw", "count", "upright", "sided"), [(disc, 20, False, False), (disc, 5, True, False), (lungs, 20, False, True)]
)
def test_symmetries_are_read_from_the_data(draw, count, upright, sided):
    facts = measure(dataset_of(draw, count, (64, 64)))
    assert (facts.is_upright, facts.is_sided) == (upright, sided)


def test_scenes_have_an_up_and_are_familiar_to_their_own_model(dataset, trained):
    facts = measure(Dataset(dataset), start=trained)
    assert facts.is_upright
    assert facts.familiarity > 0.7
    for seed in range(4):
        save(f"in/masks/{seed}.png", disc(np.random.default_rng(seed), (64, 96))[::-1])
        save(f"in/images/{seed}.png", Dataset(dataset).photo(seed))
    assert measure(Dataset(crrn_cli.prepare("in", classes="a,b")), start=trained).familiarity < 0.3


def test_lines_one_pixel_wide_are_learned(crrn):
    folder_of(lines, 2, (64, 64), "test")
    crrn("prepare", folder_of(lines, 12, (64, 64)))
    assert "stride 1" in crrn("train", "--init", "none", "--steps", 120, "--batch-size", 4).err
    assert crrn("eval", "--json").json["classes"][1]["iou"] > 0.7


def test_a_validation_slice_that_is_too_small_grows_no_more_than_it_must():
    dataset = Dataset(crrn_cli.prepare(mask_folder("in", range(48)), test_share=0))
    fractions = np.r_[0.02, 0.05, 0.08, 0.105, np.linspace(0.115, 0.145, 5), np.linspace(0.3, 0.9, 39)]
    dataset.groups = (fractions * 2**32).astype(np.uint64) << np.uint64(32)
    dataset.resplit(0, default_holdout(dataset))
    assert len(dataset.indices("val")) == 4


def test_enough_images_are_validated_on_and_the_better_model_is_kept(crrn, at_step):
    crrn("prepare", mask_folder("in", range(60)), "--test-share", 0)
    assert default_holdout(Dataset(crrn_cli.prepare(mask_folder("few", range(30)), out="few.h5"))) == 0

    def spoil(step):
        step.student.network.readout.head.bias.data[:4] += 1000

    at_step(38, spoil)
    at_step(35)  # the best weights must outlast a stop
    crrn("train", "in", "--steps", 40, "--batch-size", 4, "--out", "a", status=130)
    told = crrn("train", "--resume", "--out", "a").err
    best = max(json.loads(Path("a/history.json").read_text()), key=lambda record: record.get("miou", 0))
    assert f"The model of step {best['step']} is kept" in told
    assert "The weakest class is car" in told
    assert read_card(Path("a/model.safetensors")).training["steps"] == best["step"] < 40
    scores = crrn("eval", crrn_cli.export("a", "a.onnx", float32=True), "--data", "in", "--json").json
    assert (scores["split"], scores["miou"]) == ("val", pytest.approx(best["miou"], abs=1e-3))
    assert "No image was held out" in crrn("train", "in", "--steps", 1, "--holdout", 0).err
