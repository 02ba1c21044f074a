"""Kill prepare, train and label at random moments, and check that nothing is lost.

python -m benchmarks.soak [KILLS]
"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.generated import write_scenes
from crrn_cli.artifacts.card import read_card
from crrn_cli.artifacts.stamps import read_stamp
from crrn_cli.data.dataset import Dataset

# Checkpoints come five times a second, so that kills land inside their writing too.
EAGER_SAVER = """
import sys
from crrn_cli.cli.app import main
if sys.argv[1] == "train":
    from crrn_cli.training import loop
    loop.CHECKPOINT_SECONDS = 0.2
main()
"""


def _run(folder: Path, command: str, kill_after: float | None = None) -> bool:
    """Whether it was killed before it ended."""
    is_begun = (folder / command.split()[-1] / "settings.json").exists()
    process = subprocess.Popen(
        [sys.executable, "-c", EAGER_SAVER, *command.split(), *["--resume"] * is_begun],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        told = process.communicate(timeout=kill_after)[1]
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()
        return True
    assert process.returncode == 0, f"{command}: {told}"
    return False


def _fingerprint(kind: str, out: Path) -> object:
    """What is there so far. It fails on any file that is not whole."""
    if kind == "prepare":
        return Dataset(out / "a.h5").digest if (out / "a.h5").exists() else None
    if kind == "train":
        return read_card(out / "model.safetensors").digest if (out / "model.safetensors").exists() else None
    files = sorted(out.glob("[!.]*"))
    assert all(map(read_stamp, files))
    return {path.name: path.read_bytes() for path in files}


def soak(folder: Path, kills: int, steps: int = 150) -> int:
    chance = random.Random(0)
    write_scenes(folder / "scenes", 4 * steps, (64, 96))
    commands = {
        "prepare": "prepare scenes --out {}/a.h5",
        "train": f"train whole-prepare/a.h5 --steps {steps} --device cpu --out {{}}",
        "label": "label scenes/images --model builtin --skip-existing --out {}",
    }
    landed = 0
    for share, (kind, command) in enumerate(commands.items(), 1):
        began = time.monotonic()
        _run(folder, command.format(f"whole-{kind}"))
        seconds, expected = time.monotonic() - began, _fingerprint(kind, folder / f"whole-{kind}")
        out = folder / f"broken-{kind}"
        while landed < kills * share // len(commands):
            while landed < kills * share // len(commands) and _run(
                folder, command.format(out.name), chance.uniform(0.2, 0.95) * seconds
            ):
                landed += 1
                _fingerprint(kind, out)
            _run(folder, command.format(out.name))
            assert _fingerprint(kind, out) == expected, f"{kind} ended differently after kills"
            shutil.rmtree(out)
    return landed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(f"{soak(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 50)} kills, and every result was the same.")
