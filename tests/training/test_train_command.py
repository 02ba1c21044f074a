import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import crrn_cli
from crrn_cli import Labeler
from crrn_cli.artifacts.card import read_card, read_trained_on
from crrn_cli.artifacts.run import Run
from crrn_cli.artifacts.weights import load_model
from crrn_cli.data.dataset import Dataset
from tests.support import ROOT, mask_folder, save, scene, start, write


def card(run):
    return read_card(Path(run, "model.safetensors"))


def in_float32(run, dataset):
    """The run's validation scores in the arithmetic of validation during training: its own graph has 8 bits."""
    return crrn_cli.evaluate(crrn_cli.export(run, "float32.onnx", float32=True), dataset, split="val")


def test_bare_commands_chain(crrn):
    assert "crrn train" in crrn("prepare", mask_folder("mine", range(12))).err
    told = crrn("train", "--steps", 60).err
    assert all(words in told for words in ("mine.h5", "builtin", "crrn eval"))
    scored = crrn("eval", "--json")
    assert scored.json["pa"] > 0.85  # on one image, in which no class has half of the pixels
    assert "mine-fast-1" in scored.err
    assert "mine-fast-1" in crrn("label", "mine/images/0.png").err
    crrn("export", "--out", "a.onnx")
    assert crrn("info", "a.onnx", "--json").json == crrn("info", "--json").json
    assert sorted(path.name for path in Path("runs/mine-fast-1").iterdir()) == [
        "history.json",
        "model.onnx",
        "model.safetensors",
        "plan.json",
        "settings.json",
    ]


def test_a_seed_fixes_the_weights(crrn, dataset):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        crrn("train", dataset, "--epochs", 2, "--seed", seed, "--out", out)
    assert card("a").digest == card("b").digest != card("c").digest


def test_test_images_never_reach_the_weights(crrn, dataset):
    store = Dataset(dataset)
    folder = Path(shutil.copytree(dataset.with_suffix(""), "scenes"))
    for index in store.indices("test"):
        save(folder / store.names[index].replace("images", "masks"), np.full((64, 96), 2, np.uint8))
    crrn("prepare", folder, "--test-share", 0.25)
    crrn("train", "--steps", 3, "--out", "changed")
    assert "Validation" not in crrn("train", dataset, "--steps", 3, "--out", "plain").err
    assert card("changed").digest == card("plain").digest


def test_a_holdout_is_validated_on_and_not_trained_on(crrn, dataset):
    crrn("train", dataset, "--steps", 8, "--holdout", 0.4, "--out", "a", "--tensorboard")
    assert crrn("eval", "a", "--split", "val", "--json").json["seen_in_training"] == 0
    scores = in_float32("a", dataset)
    assert Run(Path("a")).history()[-1]["pa"] == pytest.approx(scores["pa"], abs=1e-3)
    assert b"miou" in next(Path("a/tensorboard").iterdir()).read_bytes()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--preset", "paper"], {"embedding": "blocks", "residual": "conv"}),
        (["--preset", "authors", "--batch-size", 2], {"embedding": "pooled", "batch_norm": True, "output": "state"}),
        (
            ["--no-residual", "--sweeps", 1, "--neighbours", 4, "--optimiser", "adamw"],
            {"residual": "none", "sweeps": 1, "neighbours": 4},
        ),
        (["--no-recurrence", "--float32", "--width", 0.5, "--init", "none"], {"recurrent": False, "hidden": 32}),
    ],
)
def test_presets_and_baselines_train_and_score(crrn, dataset, options, expected):
    crrn("train", dataset, "--steps", 2, *options)
    assert expected.items() <= crrn("info", "--json").json["architecture"].items()
    assert crrn("eval", "--json").json["pixels"] > 0


def random_backbone():
    """The options that train on a small backbone without a download."""
    safetensors.torch.save_file(timm.create_model("resnet10t").state_dict(), "backbone.safetensors")
    return ["--backbone", "resnet10t", "--backbone-file", "backbone.safetensors"]


@pytest.mark.parametrize("mode", ["--frozen", "--finetune"])
def test_a_backbone_from_a_file_is_kept_inside_the_model(crrn, dataset, mode):
    options = ["--preset", "accurate", *random_backbone(), mode]
    crrn("train", dataset, *options, "--steps", 30, "--batch-size", 4, "--out", "a")
    weights = safetensors.torch.load_file("backbone.safetensors")
    Path("backbone.safetensors").unlink()
    kept = load_model(Path("a/model.safetensors"))[0].backbone.model.state_dict()
    assert torch.equal(kept["conv1.0.weight"], weights["conv1.0.weight"])
    assert torch.equal(kept["layer4.0.conv2.weight"], weights["layer4.0.conv2.weight"]) == (mode == "--frozen")
    assert crrn("eval", "a", "--json").json["pa"] > 0.7
    assert Labeler("a").card.training["init"] == "builtin"


def test_a_live_teachers_run_resumes_to_the_same_weights(crrn, dataset, at_step):
    options = ["--batch-size", 4, "--init", "none", "--steps", 6]
    crrn("train", dataset, "--preset", "accurate", *random_backbone(), *options, "--out", "teacher")
    options += ["--teacher", "teacher", "--live-teacher"]
    crrn("train", dataset, *options, "--out", "whole")
    at_step(3)
    crrn("train", dataset, *options, "--out", "broken", status=130)
    assert "extra.projector.weight" in safetensors.torch.load_file("broken/checkpoint.safetensors")
    crrn("train", "--resume", "--out", "broken")
    assert Labeler("broken").card.digest == Labeler("whole").card.digest


def test_without_the_extra_the_message_gives_the_command(crrn, dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert "pip install '.[pretrained]'" in crrn("train", dataset, "--preset", "accurate", "--out", "a", status=1).err
    assert not Path("a").exists()


@pytest.mark.parametrize("mode", ["--cached-teacher", "--live-teacher"])
def test_a_teacher_teaches_a_class_that_the_labels_lack(crrn, trained, mode):
    mask_folder(
        "few",
        [100, 101],
        lambda labels: np.where(labels == 2, 255, labels).astype(np.uint8),
        ["0 sky", "1 grass", "2 car"],
    )
    for seed in range(101, 108):
        save(f"photos/{seed}.png", scene(seed)[0])
    crrn("prepare", "few", "--test-share", 0)
    told = crrn(
        "train",
        "--teacher",
        trained,
        mode,
        "--unlabelled",
        "photos",
        "--init",
        "none",
        "--steps",
        80,
        "--batch-size",
        8,
        "--out",
        "a",
    ).err
    assert "6 of 7 unlabelled" in told
    rgb, labels = scene(200)
    assert (Labeler("a").label(rgb)[labels == 2] == 2).mean() > 0.5
    assert len(read_trained_on(Path("a/model.safetensors"))) == len(read_trained_on(trained / "model.safetensors")) + 8


def test_a_teacher_that_reads_other_values_is_refused(crrn, trained):
    for path in mask_folder("deep").glob("images/*.png"):
        save(path, scene(int(path.stem))[0][..., 0].astype(np.uint16) * 9)
    crrn("prepare", "deep")
    assert "other bands or values" in crrn("train", "--teacher", trained, "--live-teacher", status=1).err


def test_one_tiny_image_with_many_classes_trains_and_scores(crrn):
    noise = np.arange(150, dtype=np.uint8).reshape(10, 15)
    crrn("prepare", mask_folder("in", [0], lambda _: noise, None, (10, 15)), "--test-share", 0)
    crrn("train", "--steps", 3)
    assert "--split train" in crrn("eval", status=1).err
    outcome = crrn("eval", "--split", "train", "--json")
    assert (outcome.json["split"], len(outcome.json["classes"])) == ("train", 150)
    assert "has trained on 1" in outcome.err


def test_full_resolution_trains_and_labels_in_tiles(crrn):
    crrn(
        "prepare", mask_folder("in", range(6), size=(200, 300)), "--full-resolution", "--size", 64, "--test-share", 0.4
    )
    crrn("train", "--steps", 60)
    assert crrn("info", "--json").json["sizing"]["mode"] == "tiles"
    assert crrn("eval", "--json").json["pa"] > 0.9


def test_all_folds_are_trained_and_scored(crrn):
    mask_folder("in", range(6))
    crrn("prepare", write("a.toml", 'folder = "in"\nfolds = 2'))
    crrn("train", "--all-folds", "--steps", 2, "--out", "cv")
    results, second = json.loads(Path("cv/folds.json").read_text()), crrn("eval", "cv/fold-2", "--json").json
    assert (second["pa"], second["seen_in_training"]) == (results["fold 2"]["pa"], 0)
    assert results["mean"]["pa"] == pytest.approx((results["fold 1"]["pa"] + second["pa"]) / 2)


def test_folds_that_the_start_has_seen_are_flagged(crrn, at_step):
    mask_folder("in", range(6))
    crrn("prepare", write("a.toml", 'folder = "in"\nfolds = 2'))
    crrn("train", "--fold", 1, "--steps", 1, "--out", "start")
    at_step(3)
    stopped = crrn("train", "--all-folds", "--init", "start", "--steps", 2, "--out", "cv", status=130).err
    assert "has trained on" not in stopped
    assert "has trained on 3 of these 3" in crrn(*stopped.split("Go on with: crrn ")[1].split()).err
    results = json.loads(Path("cv/folds.json").read_text())
    assert [results[f"fold {fold}"]["seen_in_training"] for fold in (1, 2)] == [0, 3]


def test_the_library_does_what_the_commands_do(crrn, dataset):
    options = ["--steps", 3, "--lr", 0.01, "--optimizer", "adamw", "--neighbors", 4, "--no-augment"]
    crrn("train", dataset, *options, "--out", "a")
    run = crrn_cli.train(dataset, steps=3, lr=0.01, optimiser="adamw", neighbors=4, augment=False)
    assert card(run).digest == card("a").digest
    assert crrn_cli.evaluate(run, dataset) == crrn("eval", run, "--json").json
    assert Labeler(crrn_cli.export(run, "a.onnx")).card == card(run)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"stepz": 1}, "stepz"),
        ({"steps": "many"}, "steps"),
        ({"time": "5"}, "unit"),
        ({"backbone_file": "gone"}, "gone"),
    ],
)
def test_the_library_raises_its_own_error(dataset, wrong, message):
    with pytest.raises(crrn_cli.CrrnError, match=message):
        crrn_cli.train(dataset, **wrong)


def test_a_run_is_never_overwritten(crrn, dataset, trained):
    assert "exists already" in crrn("train", dataset, "--out", trained, status=1).err
    assert "finished already" in crrn("train", "--resume", "--out", trained).err


@pytest.mark.parametrize(
    "wrong",
    [["--time", "5"], ["--time", "1m", "--steps", 5], ["--steps", 0], ["--preset", "best"], ["--width", 0]],
)
def test_wrong_usage_exits_with_2_and_starts_nothing(crrn, dataset, wrong):
    crrn("train", dataset, *wrong, status=2)
    assert not Path("runs").exists()


@pytest.mark.cuda
@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_training_and_distilling_on_cuda(crrn, dataset, preset):
    options = ["--preset", preset, *(random_backbone() if preset == "accurate" else [])]
    crrn("train", dataset, *options, "--steps", 200, "--device", "cuda", "--out", "teacher")
    crrn("train", dataset, "--teacher", "teacher", "--steps", 200, "--device", "cuda")
    assert crrn("eval", "--device", "cuda", "--json").json["pa"] > 0.9


WATCHED = """
import os, pathlib
from crrn_cli.cli.app import main
from crrn_cli.training import loop

run, save = loop.Step.run, loop.save_model

def watched_run(self, *arguments):
    loss = run(self, *arguments)
    with open("rank" + os.environ["RANK"], "a") as file:
        print([float(p.detach().double().sum()) for p in self.student.parameters()], file=file)
    return loss

def watched_save(*arguments):
    with open("writers", "a") as file:
        file.write("x")
    save(*arguments)

loop.Step.run, loop.save_model = watched_run, watched_save
main()
"""
TORCHRUN = (
    "torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
)


def under_torchrun(*arguments):
    """Train in two processes, and check that they hold the same weights after every step."""
    command = [sys.executable, "-m", *TORCHRUN.split(), write("watched.py", WATCHED), "train", *arguments]
    ended = subprocess.run([*map(str, command), "--device", "cpu"], capture_output=True, text=True, timeout=200)
    assert ended.returncode == 0, ended.stderr
    assert Path("rank0").read_text() == Path("rank1").read_text()
    assert Path("writers").read_text() == "x"


def test_two_processes_on_the_clock_stay_in_step_and_validate_each_image_once(dataset):
    under_torchrun(dataset, "--holdout", 0.4, "--time", "14s", "--out", "a")
    scores, last = in_float32("a", dataset), Run(Path("a")).history()[-1]
    assert (last["pixels"], last["pa"]) == (scores["pixels"], pytest.approx(scores["pa"], abs=1e-3))


def test_one_option_does_what_torchrun_does_with_a_live_teacher(crrn, dataset):
    crrn("train", dataset, "--preset", "accurate", *random_backbone(), "--steps", 1, "--out", "teacher")
    options = [dataset, "--teacher", "teacher", "--live-teacher", "--steps", 3, "--batch-size", 2]
    under_torchrun(*options, "--out", "a")
    Path("a space").mkdir()
    environment = {"TMPDIR": str(Path("a space").resolve())}
    two_threads = "import cv2; cv2.getNumberOfCPUs = lambda: 2"  # one thread for each process, as under torchrun
    environment["PYTHONPATH"] = os.pathsep.join(
        [str(write("site/sitecustomize.py", two_threads).parent.resolve()), str(ROOT)]
    )
    process = start("train", *options, "--processes", 2, "--device", "cpu", "--out", "b", env=environment)
    told = process.communicate(timeout=200)[1]
    assert process.returncode == 0, told
    assert card("a").digest == card("b").digest
