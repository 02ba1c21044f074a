"""Whether the photos that a model is least sure of are worth more than random ones.

    python -m benchmarks.annotating data/deepcrack.h5

A model learns from 20 random training images. Then 20 more are added in each of the two ways, and a model learns from
all 40. All are scored on the test split.
"""

import argparse
import shutil
import statistics
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np

import crrn_cli
from benchmarks.measure import WORK
from crrn_cli.data.dataset import Dataset
from crrn_cli.inference.uncertainty import Uncertainty

HOME = WORK / "annotating"
FIRST, MORE = 20, 20


def learn(data: Path, train: np.ndarray, chosen: np.ndarray, name: str, **options: object) -> tuple[Path, float]:
    with h5py.File(data, "r+") as file:
        for index in train:
            file["images/split"][index] = "train" if index in chosen else "unused"
    run = crrn_cli.train(data, out=HOME / name, holdout=0, **options)
    return run, 100 * crrn_cli.evaluate(run, data)["miou"]


def least_sure(run: Path, dataset: Dataset, pool: np.ndarray) -> np.ndarray:
    labeler, values = crrn_cli.Labeler(run, threads=1), []
    for index in pool:
        uncertainty = Uncertainty()
        uncertainty.add(labeler.logits(dataset.photo(index), tuple(dataset.sizes[index])))
        values.append(uncertainty.value)
    return pool[np.argsort(values)[::-1][:MORE]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=8)
    arguments = parser.parse_args()
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir()
    data, gains = Path(shutil.copy(arguments.data, HOME)), []
    with closing(Dataset(arguments.data)) as dataset:
        train = dataset.indices("train")
        for seed in range(3):
            options = {"steps": arguments.steps, "batch_size": arguments.batch_size, "seed": seed}
            first, pool = np.split(np.random.default_rng(seed).permutation(train), [FIRST])
            run, start = learn(data, train, first, f"first-{seed}", **options)
            ways = {"random": pool[:MORE], "uncertain": least_sure(run, dataset, pool)}
            random, uncertain = (
                learn(data, train, np.r_[first, more], f"{way}-{seed}", **options)[1] for way, more in ways.items()
            )
            print(
                f"Seed {seed}: mIoU {start:.1f}; with random photos {random:.1f}, uncertain ones {uncertain:.1f}",
                flush=True,
            )
            gains.append(uncertain - random)
    print(f"Gain: {statistics.mean(gains):+.1f} mIoU, with a standard deviation of {statistics.stdev(gains):.1f}")


if __name__ == "__main__":
    main()
