"""The paper's table: its model, `fast`, the two baselines at equal steps, and `accurate`.

    python -m benchmarks.paper data/siftflow.h5 data/camvid.h5 data/stanford.h5

Runs are kept, so the command goes on where it stopped. On Stanford it uses the first fold.
"""

import argparse
import json
import statistics
from pathlib import Path

from benchmarks.measure import WORK, process

PUBLISHED = {"siftflow": "PA 84.0, CA 61.0"}  # Le et al., arXiv 1704.03594


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=4000, help="for fast and the baselines")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", nargs="*", help="only these")
    arguments = parser.parse_args()
    equal = f"--steps {arguments.steps}"
    rows = {
        "paper": ("--preset paper --epochs 35", 1),
        "paper-adamw": ("--preset paper --epochs 35 --optimiser adamw --lr 0.0003", 1),
        "fast": (equal, arguments.seeds),
        "dag-rnn": (f"{equal} --no-residual", arguments.seeds),
        "fcn": (f"{equal} --no-recurrence", arguments.seeds),
        "accurate": ("--preset accurate", 1),
    }
    print("| Dataset | Model | Seeds | PA | CA | mIoU |\n|---|---|---|---|---|---|")
    for data in arguments.data:
        for name in arguments.rows or rows:
            (options, seeds), scores = rows[name], []
            for seed in range(seeds):
                run = WORK / "paper" / f"{data.stem}-{name}-{arguments.steps}-{seed}"
                process("crrn", "train", data.resolve(), *options.split(), "--seed", seed, "--out", run, "--resume")
                scores.append(json.loads(process("crrn", "eval", run, "--json").output))
            columns = ([100 * each[key] for each in scores] for key in ("pa", "ca", "miou"))
            cells = (
                f"{statistics.mean(c):.1f}" + (f" ± {statistics.stdev(c):.1f}" if seeds > 1 else "") for c in columns
            )
            print(f"| {data.stem} | {name} | {seeds} | {' | '.join(cells)} |", flush=True)
        if data.stem in PUBLISHED:
            print(f"| {data.stem} | published: {PUBLISHED[data.stem]} | | | | |")


if __name__ == "__main__":
    main()
