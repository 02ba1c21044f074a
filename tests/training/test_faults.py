import os
import signal
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.soak import soak
from crrn_cli.artifacts.card import read_card
from crrn_cli.training import budget, loop
from crrn_cli.training.run import Run, new_folder
from crrn_cli.training.settings import Settings
from crrn_cli.training.step import Step
from tests.support import mask_folder, save, scene, start, write

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture
def at_step(monkeypatch):
    """Make something happen once, in the given training step."""

    def arrange(number, action):
        calls, plain = iter(range(1, 10**6)), Step.run

        def run(self, *arguments):
            if next(calls) == number:
                action(self)
            return plain(self, *arguments)

        monkeypatch.setattr(Step, "run", run)

    return arrange


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGINT, ["--holdout", 0.3]),
        (signal.SIGTERM, ["--optimiser", "sgd"]),
        (signal.SIGINT, ["--optimiser", "adamw"]),
    ],
)
def test_a_stopped_run_resumes_to_the_same_weights(crrn, dataset, at_step, number, options):
    crrn("train", dataset, "--steps", 12, *options, "--out", "unbroken")
    at_step(5, lambda _: signal.raise_signal(number))
    assert (
        "crrn train --resume --out broken"
        in crrn("train", dataset, "--steps", 12, *options, "--out", "broken", status=130).err
    )
    assert "not finished" in crrn("eval", "broken", status=1).err
    assert "step 5" in crrn("train", "--resume", "--out", "broken").err
    assert read_card(Path("broken/model.safetensors")).digest == read_card(Path("unbroken/model.safetensors")).digest


def test_a_changed_dataset_stops_a_resume(crrn, at_step):
    crrn("prepare", mask_folder("in"))
    at_step(2, lambda _: signal.raise_signal(signal.SIGINT))
    crrn("train", "--steps", 5, status=130)
    crrn("prepare", mask_folder("in", [7]))
    assert "has changed" in crrn("train", "--resume", status=1).err
    assert Path("runs/in-fast-1/checkpoint.safetensors").exists()


def poison(step):
    next(step.network.parameters()).data.fill_(float("nan"))


def exhaust(_):
    raise torch.OutOfMemoryError


@pytest.mark.parametrize(("fault", "advice"), [(poison, "--lr"), (exhaust, "--batch-size")])
def test_a_fault_keeps_the_last_good_checkpoint(crrn, dataset, at_step, monkeypatch, fault, advice):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    at_step(3, fault)
    assert advice in crrn("train", dataset, "--steps", 5, "--out", "a", status=1).err
    assert "step 2" in crrn("train", "--resume", "--out", "a").err


def test_a_time_budget_spans_what_is_left_and_keeps_its_reserve(monkeypatch):
    clock = [110.0]
    monkeypatch.setattr(budget.time, "monotonic", lambda: clock[0])
    resumed = budget.Budget(Settings("", seconds=100), started=100, spent_before=30)
    resumed.reserve, readings = 10, []
    for clock[0] in (110, 135, 160):
        readings.append(resumed.progress(0, 0.4))
    assert readings == pytest.approx([0.4, 0.7, 1])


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
