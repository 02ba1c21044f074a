"""Small datasets, built by the tests themselves, and ways to run crrn on them."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from crrn_cli.data.dataset import Dataset
from crrn_cli.data.prepare import prepare
from crrn_cli.data.recipe import make_recipe
from crrn_cli.images import PLAIN, read_raster

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data is not beside this checkout")

NAMES = ["sky", "grass", "car"]
PAINT = np.array([[110, 170, 240], [60, 160, 50], [200, 30, 30]])


def scene(seed, size=(64, 96)):
    """A photo and its labels: sky over grass, and a car."""
    random = np.random.default_rng(seed)
    height, width = size
    labels = np.zeros(size, np.uint8)
    labels[int(height * random.uniform(0.3, 0.6)) :] = 1
    top, left = (int(side * random.uniform(0.1, 0.6)) for side in size)
    labels[top : top + height // 3, left : left + width // 3] = 2
    return (PAINT[labels] + random.normal(0, 8, (*size, 3))).clip(0, 255).astype(np.uint8), labels


def save(path, pixels, palette=None, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if palette is not None:
        image.putpalette(np.array(palette, np.uint8).tobytes())
    image.save(path, **options)
    return path


def read_photo(source):
    return read_raster(source).to_rgb(PLAIN)


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def mask_folder(root, seeds=range(4), encode=lambda labels: labels, names=NAMES, size=(64, 96), **options):
    root = Path(root)
    for seed in seeds:
        rgb, labels = scene(seed, size)
        save(root / "images" / f"{seed}.png", rgb)
        save(root / "masks" / f"{seed}.png", encode(labels), **options)
    if names:
        write(root / "classes.txt", "\n".join(names))
    return root


@dataclass
class Contents:
    names: list
    colours: list
    # By the image's stem, or by its whole name where stems repeat
    labels: dict
    photos: dict
    splits: dict
    findings: object

    def named(self, stem):
        """The labels as class names."""
        return np.array([*self.names, *["void"] * (256 - len(self.names))])[self.labels[str(stem)]]

    @property
    def told(self):
        return "\n".join([*self.findings.notes, *self.findings.left_out_lines()])


def contents(path, findings=None):
    with closing(Dataset(Path(path))) as dataset:
        keys = [Path(name).stem for name in dataset.names]
        keys = keys if len(set(keys)) == len(keys) else dataset.names
        return Contents(
            list(dataset.classes.names),
            list(dataset.classes.colours),
            {key: dataset.labels(index) for index, key in enumerate(keys)},
            {key: dataset.photo(index) for index, key in enumerate(keys)},
            dict(zip(keys, dataset.splits, strict=True)),
            findings,
        )


def prepared(folder, **keys):
    result = prepare(make_recipe({"name": "made"} | keys), Path(folder), Path("made.h5"), force=True)
    return contents("made.h5", result.findings)


def start(*arguments, env=None, **options):
    """crrn as a process of its own."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen(
        [sys.executable, "-m", "crrn_cli", *map(str, arguments)], env=os.environ | (env or {}), **options
    )


def answers(told):
    """The commands that a question offers, as arguments for the `crrn` fixture."""
    assert len(told.splitlines()) <= 25
    return [shlex.split(line)[1:] for line in told.splitlines() if line.startswith("crrn prepare ")]


def tiff(path, values, **options):
    tifffile.imwrite(write(path, b""), values, **options)
    return Path(path)


def texture(seed, size=(96, 128)):
    """A photo with detail at every scale, as real ones have."""
    random = np.random.default_rng(seed)
    layers = (
        cv2.resize(random.normal(0, 22, (n, n, 3)), size[::-1], interpolation=cv2.INTER_CUBIC) for n in (4, 9, 20, 45)
    )
    return (128 + sum(layers)).clip(0, 255).astype(np.uint8)
