import os
import shutil
import signal
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import crrn_cli
from benchmarks.soak import soak
from crrn_cli.artifacts.card import read_card
from crrn_cli.artifacts.run import Run, new_folder
from crrn_cli.data.dataset import Dataset
from crrn_cli.training import cache, loop, plan
from crrn_cli.utils import devices
from crrn_cli.utils.signals import heeded_signals
from tests.support import mask_folder, save, scene, start, write

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGINT, ["--holdout", 0.3]),
        (signal.SIGTERM, ["--optimiser", "sgd"]),
        (getattr(signal, "SIGHUP", signal.SIGINT), ["--optimiser", "adamw"]),
    ],
)
def test_a_stopped_run_resumes_to_the_same_weights(crrn, dataset, at_step, number, options):
    if number not in heeded_signals():
        pytest.skip("the tests run under nohup")
    crrn("train", dataset, "--steps", 12, *options, "--out", "unbroken")
    at_step(5, lambda _: signal.raise_signal(number))
    assert (
        "crrn train --resume --out broken"
        in crrn("train", dataset, "--steps", 12, *options, "--out", "broken", status=130).err
    )
    assert "not finished" in crrn("eval", "broken", status=1).err
    assert "step 5" in crrn("train", "--resume", "--out", "broken").err
    assert read_card(Path("broken/model.safetensors")).digest == read_card(Path("unbroken/model.safetensors")).digest


def test_a_run_from_builtin_resumes_after_an_upgrade_changed_builtin(crrn, dataset, at_step):
    options = dataset, "--steps", 4, "--init", "builtin", "--out", "a"
    at_step(2)
    crrn("train", *options, status=130)
    run = Run(Path("a"))
    run.save_settings(run.settings() | {"init_digest": "an earlier one"})
    assert "step 2" in crrn("train", *options, "--resume").err


def test_a_changed_dataset_stops_a_resume(crrn, at_step):
    crrn("prepare", mask_folder("in"))
    at_step(2, lambda _: signal.raise_signal(signal.SIGINT))
    crrn("train", "--steps", 5, status=130)
    crrn("prepare", mask_folder("in", [7]))
    assert "has changed" in crrn("train", "--resume", status=1).err
    assert Path("runs/in-fast-1/checkpoint.safetensors").exists()


def poison(step):
    next(step.student.parameters()).data.fill_(float("nan"))


def exhaust(_):
    torch.empty(2**56)


def exhaust_gpu(_):
    raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize(
    ("fault", "advice"), [(poison, "--lr"), (exhaust, "--batch-size"), (exhaust_gpu, "--batch-size")]
)
def test_a_fault_keeps_the_last_good_checkpoint(crrn, dataset, at_step, monkeypatch, fault, advice):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    at_step(3, fault)
    assert advice in crrn("train", dataset, "--steps", 5, "--out", "a", status=1).err
    assert "step 2" in crrn("train", "--resume", "--out", "a").err


def test_a_time_budget_spans_what_is_left_and_keeps_its_reserve(dataset, at_step, monkeypatch):
    clock, run = [0.0], loop.Step.run
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def ten_seconds(*arguments):
        clock[0] += 10
        return run(*arguments)

    monkeypatch.setattr(loop.Step, "run", ten_seconds)
    at_step(3)
    with pytest.raises(KeyboardInterrupt):
        crrn_cli.train(dataset, time=100, out="a", started=-10)
    clock[0] = 1000
    crrn_cli.train(out="a", resume=True, started=990)
    history = Run(Path("a")).history()
    assert [row["seconds"] for row in history] == [20, 30, 40, 60, 70, 80, 90, 100]
    assert all(a["rate"] > b["rate"] for a, b in pairwise(history[3:]))


def test_a_resumed_run_follows_its_stored_plan_whatever_the_planner_says_now(crrn, dataset, at_step, monkeypatch):
    crrn("train", dataset, "--steps", 4, "--out", "whole")
    at_step(2)
    crrn("train", dataset, "--steps", 4, "--out", "a", status=130)
    monkeypatch.setattr(plan, "make_plan", None)
    monkeypatch.setitem(plan.BASE_RATES, "muon", 1)
    crrn("train", "--resume", "--out", "a")
    assert read_card(Path("a/model.safetensors")).digest == read_card(Path("whole/model.safetensors")).digest


def test_a_conflict_with_a_resumed_run_is_refused(crrn, dataset, at_step):
    at_step(1)
    crrn("train", dataset, "--steps", 2, "--seed", 1, "--out", "a", status=130)
    crrn("prepare", mask_folder("other"))
    for conflict in (["--steps", 3], ["--seed", 0], ["--lr", 0.1], ["--init", "none"], ["other"]):
        assert "cannot change" in crrn("train", "--resume", "--out", "a", *conflict, status=1).err
    assert "no run to resume" in crrn("train", dataset, "--steps", 2, "--resume", "--out", "typo", status=1).err
    assert not Path("typo").exists()
    crrn("train", dataset, "--steps", 2, "--preset", "fast", "--resume", "--out", "a")


def test_a_moved_project_with_a_renamed_dataset_resumes(crrn, dataset, trained, at_step, monkeypatch, tmp_path):
    shutil.copytree(trained, "project/runs/teacher")
    monkeypatch.chdir("project")
    write("data/first.h5", dataset.read_bytes())
    save("photos/a.png", scene(50)[0])
    at_step(1)
    options = ["--teacher", "runs/teacher", "--live-teacher", "--unlabelled", "photos", "--steps", 3]
    crrn("train", *options, "--out", "runs/a", status=130)
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(Path("project").rename("moved"))
    Path("data/first.h5").rename("data/second.h5")
    at_step(1)
    assert "second.h5" in crrn("train", "--resume", status=130).err
    Path("data/second.h5").rename("third.h5")
    crrn("train", "third.h5", "--resume", "--out", "runs/a")
    assert "third.h5" in crrn("eval", "runs/a").err


def test_labelled_images_are_cached_first_and_only_once(crrn, dataset, trained, at_step, monkeypatch):
    for seed in range(100, 130):
        save(f"photos/{seed}.png", scene(seed)[0])
    labelled, samplers, sampler = len(Dataset(dataset).indices("train")), [], loop.Sampler
    monkeypatch.setattr(cache, "BATCH", labelled)
    monkeypatch.setattr(loop, "CACHING_SHARE", 0)  # the deadline comes after one batch
    monkeypatch.setattr(loop, "Sampler", lambda *arguments: samplers.append(sampler(*arguments)) or samplers[-1])
    at_step(1)
    crrn("train", dataset, "--teacher", trained, "--unlabelled", "photos", "--time", "1000h", "--out", "a", status=130)
    monkeypatch.setattr(loop, "CACHING_SHARE", 0.6)
    monkeypatch.setattr(cache, "_write_view", None)
    at_step(1)
    crrn("train", "--resume", "--out", "a", status=130)
    assert [each.cache.class_pixels.any(1).tolist() for each in samplers] == [[True] * labelled] * 2


def test_a_failed_export_still_finishes_the_run(crrn, dataset, monkeypatch):
    monkeypatch.setattr(loop, "export_onnx", lambda *_: 1 / 0)
    assert "export to ONNX failed" in crrn("train", dataset, "--steps", 1, "--out", "a").err
    assert not Run(Path("a")).checkpoint.exists()
    assert crrn("eval", "a", "--json").json["pixels"]


def test_a_gpu_without_kernels_gives_way_to_the_cpu(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    gpu = SimpleNamespace(is_available=lambda: True, device_count=lambda: 1, get_device_name=lambda _: "GTX 1080")
    monkeypatch.setattr(torch, "cuda", gpu)
    monkeypatch.setattr(torch, "ones", fail)
    notes = []
    assert devices.choose_device("auto", SimpleNamespace(note=notes.append)).type == "cpu"
    assert "GTX 1080" in notes[0]
    with pytest.raises(crrn_cli.CrrnError, match="GTX 1080"):
        devices.choose_device("cuda")


def test_two_commands_at_once_get_their_own_runs(crrn, dataset, at_step):
    assert new_folder("a") != new_folder("a")
    rivals = []
    at_step(1, lambda _: rivals.append(start("train", "--resume", "--out", "run").communicate()[1]))
    crrn("train", dataset, "--steps", 1, "--out", "run")
    assert "another crrn command" in rivals[0]
    assert Run(Path("run")).weights.exists()


@posix
@pytest.mark.parametrize(
    "command",
    [
        "prepare in --out out/a.h5",
        "label in/images --out out",
        "export --out out/a.onnx",
        "train DATA --steps 1 --out out",
    ],
)
def test_a_full_disk_gives_a_message_and_no_half_file(dataset, command):
    import resource

    mask_folder("in")
    process = start(
        *command.replace("DATA", str(dataset)).split(),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900)),
    )
    told = process.communicate()[1]
    assert process.returncode == 1, told
    assert "cannot be written" in told
    assert "Traceback" not in told
    assert not list(Path().glob("out/*"))


@pytest.mark.parametrize(
    "command", ["prepare in --out out/a.h5", "label in/images --out out/a", "train DATA --out out/a"]
)
def test_a_place_that_cannot_be_written_is_named(crrn, dataset, command):
    mask_folder("in")
    if hasattr(os, "geteuid") and os.geteuid():
        Path("out").mkdir(0o555)
    else:  # root, and Windows, write to read-only folders
        write("out", "a file")
    assert "cannot be written" in crrn(*command.replace("DATA", str(dataset)).split(), status=1).err


def test_a_closed_pipe_ends_quietly():
    process = start("label", *(save(f"{seed}.jpg", scene(seed)[0]) for seed in range(3)), "--json")
    process.stdout.close()
    assert process.stderr.read().strip() == "Model: builtin"
    process.wait()


@posix
def test_kills_at_random_moments_lose_nothing(tmp_path):
    assert soak(tmp_path, kills=3, steps=30) == 3
