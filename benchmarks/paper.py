"""The paper's table: its model, its authors' network, `fast`, the two baselines at equal steps, and `accurate`.

    python -m benchmarks.paper data/siftflow.h5 data/camvid.h5 data/stanford.h5

Runs are kept, so the command goes on where it stopped. On Stanford it uses the first fold.
"""

import argparse
import json
import statistics
from pathlib import Path

from benchmarks.measure import WORK, score, train_or_resume
from crrn_cli.utils.parallel import thread_map

PUBLISHED = {
    "siftflow": [
        "CRRN, Le et al. 2017 | | 84.0 | 61.0 | ",
        "DAG-RNN, pretrained, Shuai et al. 2016 | | 85.3 | 55.7 | ",
    ],
    "camvid": ["ENet, Paszke et al. 2016 | | | | 51.3", "FC-DenseNet103, Jégou et al. 2017 | | 91.5 | | 66.9"],
}


def scores_of(data: Path, name: str, options: str, seed: int) -> dict:
    run = WORK / "paper" / f"{data.stem}-{name}-{seed}"
    if not (kept := run / "scores.json").exists():
        train_or_resume(run, data.resolve(), *options.split(), "--seed", seed)
        kept.write_text(json.dumps(score(run)))
    return json.loads(kept.read_text())


def cell(values: list[float]) -> str:
    return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=3, help="for fast and the baselines")
    parser.add_argument("--rows", nargs="*", help="only these")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    arguments = parser.parse_args()
    equal = "--steps 3000 --batch-size 16"
    best = "--preset authors --optimiser muon --augment --class-balance 0.45"
    rows = {
        "paper": ("--preset paper --epochs 35", 1),
        "paper-adamw": ("--preset paper --epochs 35 --optimiser adamw --lr 0.0003", 1),
        "authors": ("--preset authors", 1),
        "authors-muon": (best, 1),
        "authors-dag-rnn": (f"{best} --no-residual", 1),
        "authors-fcn": (f"{best} --no-recurrence", 1),
        "fast": (equal, arguments.seeds),
        "dag-rnn": (f"{equal} --no-residual", arguments.seeds),
        "fcn": (f"{equal} --no-recurrence", arguments.seeds),
        "accurate": ("--preset accurate --finetune --batch-size 16", 1),
    }
    rows = {name: rows[name] for name in arguments.rows or rows}
    runs = [
        (data, name, options, seed)
        for data in arguments.data
        for name, (options, seeds) in rows.items()
        for seed in range(seeds)
    ]
    results = thread_map(lambda run: scores_of(*run), runs, arguments.jobs)
    print("| Dataset | Model | Seeds | PA | CA | mIoU |\n|---|---|---|---|---|---|")
    for data in arguments.data:
        for name, (_, seeds) in rows.items():
            scores = [next(results) for _ in range(seeds)]
            cells = (cell([100 * each[key] for each in scores]) for key in ("pa", "ca", "miou"))
            print(f"| {data.stem} | {name} | {seeds} | {' | '.join(cells)} |", flush=True)
        for line in PUBLISHED.get(data.stem, []):
            print(f"| {data.stem} | published: {line} |")


if __name__ == "__main__":
    main()
