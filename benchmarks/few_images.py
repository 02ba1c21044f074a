"""A user with 50 annotated photos: three ways to train on them, scored on the dataset's test split.

python -m benchmarks.few_images data/stanford.h5
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import WORK, figures, process, score
from crrn_cli.data.dataset import Dataset

WAYS = {"accurate": "--preset accurate", "the default": "", "from scratch": "--init none"}


def write_folder(dataset: Dataset, count: int, folder: Path) -> Path:
    """A fixed choice of training images, as photos and masks."""
    train = dataset.indices("train")
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    for index in train[np.argsort(dataset.digests[train])][:count]:
        Image.fromarray(dataset.photo(index)).save(folder / "images" / f"{index}.png")
        Image.fromarray(dataset.working_image(index)[..., 3]).save(folder / "masks" / f"{index}.png")
    (folder / "classes.txt").write_text("\n".join(f"{id_} {name}" for id_, name in enumerate(dataset.classes.names)))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=50)
    parser.add_argument("--time", default="3m")
    arguments = parser.parse_args()
    home = WORK / "few"
    shutil.rmtree(home, ignore_errors=True)
    folder = write_folder(Dataset(arguments.data), arguments.images, home / "photos")
    process("crrn", "prepare", folder, "--test-share", 0, "--out", home / "few.h5")
    for name, options in WAYS.items():
        process("crrn", "train", home / "few.h5", *options.split(), "--time", arguments.time, "--out", home / name)
        scores = score(home / name, "--data", arguments.data.resolve())
        print(f"{name}: {figures(scores)}", flush=True)


if __name__ == "__main__":
    main()
