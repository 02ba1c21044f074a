"""Files that earlier releases wrote must keep opening. Each folder of tests/formats holds one version's, made
from generated scenes: a dataset, its recipe, a finished run, and a run stopped at step 20 of 30.
`losses.json` has the losses of the last ten steps, as a release gave them in float32, and `logits.npy` the finished
model's logits for the first scene.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from crrn_cli import Labeler
from crrn_cli.artifacts.run import Run
from crrn_cli.artifacts.stamps import read_stamp
from crrn_cli.data.dataset import Dataset
from tests.support import NAMES, ROOT, mask_folder, scene


@pytest.fixture(autouse=True, params=sorted((ROOT / "tests/formats").iterdir()), ids=lambda path: path.name)
def stored(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def test_the_dataset_is_whole():
    store = Dataset(Path("data/tiny.h5"))
    assert (list(store.classes.names), store.split_sizes()) == (NAMES, {"train": 2})
    for index in range(2):
        rgb, labels = scene(index, (64, 64))
        assert (store.labels(index) == labels).all()
        assert abs(store.photo(index).astype(int) - rgb).mean() < 10


def test_the_recipe_prepares(crrn):
    crrn("prepare", "tiny.toml", "--from", mask_folder("in"), "--out", "again.h5")
    assert crrn("info", "again.h5", "--json").json["classes"] == NAMES


@pytest.mark.parametrize("model", ["finished", "finished/model.onnx", "alone.safetensors"])
def test_the_model_labels_as_it_did(model):
    shutil.copy("finished/model.safetensors", "alone.safetensors")
    rgb, labels = scene(0, (64, 64))
    labeler, stored = Labeler(model), np.load("logits.npy").astype(np.float32)
    assert (labeler.label(rgb) == labels).mean() > 0.9
    assert np.abs(labeler.logits(rgb) - stored).mean() < 0.06 * stored.std()  # CPUs round 8-bit products differently


def test_runs_score_and_resume(crrn):
    assert crrn("eval", "finished", "--split", "train", "--json", "--report", "a.html").json["seen_in_training"] == 2
    assert "step 20" in crrn("train", "--resume", "--out", "stopped").err
    assert crrn("eval", "stopped", "--split", "train", "--json").json["pa"] > 0.9


def test_a_stopped_run_goes_on_as_it_would_have(crrn, at_step, monkeypatch):
    monkeypatch.setattr("crrn_cli.training.loop.has_fast_bfloat16", lambda _: False)
    at_step(4)
    crrn("train", "--resume", "--out", "stopped", status=130)  # what the migration wrote must resume too
    crrn("train", "--resume", "--out", "stopped")
    losses = [row["loss"] for row in Run(Path("stopped")).history()[20:]]
    assert losses == pytest.approx(json.loads(Path("losses.json").read_text()), rel=5e-3)


def test_a_stamp_is_known():
    assert read_stamp(Path("0_mask.png")).kind == "mask"
