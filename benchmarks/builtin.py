"""Rebuild the builtin model: a teacher on DINOv2, then a student that learns from it. It wants a GPU.

    python -m benchmarks.builtin [SiftFlowDataset.zip]

Runs are kept, so the command goes on where it stopped.
"""

import shutil
import sys
from pathlib import Path

from benchmarks.measure import WORK, figures, process, score, train_or_resume

HOME = WORK / "rebuild"
RUNS = {
    "teacher": "--preset accurate --finetune --batch-size 16",
    "student": "--teacher rebuild/teacher --live-teacher --width 1.4 --steps 16000 --batch-size 64 --lr 0.01",
}


def main() -> None:
    source = ("--from", Path(sys.argv[1]).resolve()) if sys.argv[1:] else ()
    process("crrn", "prepare", "siftflow", *source, "--out", HOME / "siftflow.h5")
    for name, options in RUNS.items():
        train_or_resume(HOME / name, HOME / "siftflow.h5", *options.split())
        print(f"{name}: {figures(score(HOME / name))}", flush=True)
    for name in ("model.safetensors", "model.onnx"):
        shutil.copy(HOME / "student" / name, Path(__file__).parents[1] / "crrn_cli/artifacts/builtin")


if __name__ == "__main__":
    main()
