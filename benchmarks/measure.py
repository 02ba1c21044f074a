"""Clocks, memory, and the folder where benchmarks work."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

WORK = Path(os.environ.get("CRRN_BENCHMARK_FOLDER", Path(__file__).parent / "work")).resolve()
WORK.mkdir(parents=True, exist_ok=True)

# Peers run offline, with their analytics off. OpenVINO's telemetry takes CI as a no.
os.environ.update(
    YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(WORK), ORT_DISABLE_TELEMETRY="1", CI="true"
)

# A child's peak memory starts from its parent's, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class Process:
    seconds: float
    megabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def process(program: str, *arguments: object, repeats: int = 1) -> Process:
    """The median of whole runs of a program, beside this Python or on the path."""
    runs, found = [], shutil.which(program, path=Path(sys.executable).parent) or program
    for _ in range(repeats):
        command = [sys.executable, "-c", LAUNCHER, found, *map(str, arguments)]
        ended = subprocess.run(command, cwd=WORK, capture_output=True, text=True)
        if ended.returncode:
            raise RuntimeError(ended.stderr)
        output, _, last = ended.stdout.rstrip().rpartition("\n")
        seconds, kilobytes = map(float, last.split())
        runs.append(Process(seconds, kilobytes / 1024, output))
    return sorted(runs, key=lambda run: run.seconds)[repeats // 2]


def train_or_resume(run: Path, *arguments: object) -> Process:
    return process("crrn", "train", *arguments, "--out", run, *["--resume"] * (run / "settings.json").exists())


def score(run: Path, *options: object) -> dict:
    """What `crrn eval` says."""
    return json.loads(process("crrn", "eval", run, *options, "--json").output)


def milliseconds(function: Callable[[], object], repeats: int, warm_up: int = 3) -> float:
    """The median time of a call."""
    times = []
    for _ in range(warm_up + repeats):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times[warm_up:])


def figures(scores: dict) -> str:
    return ", ".join(f"{name} {100 * scores[name.lower()]:.1f}" for name in ("PA", "CA", "mIoU"))
