"""Small datasets, built by the tests themselves, and ways to run crrn on them."""

import json
import os
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from crrn_cli.data.dataset import Dataset
from crrn_cli.data.prepare import prepare
from crrn_cli.data.recipe import make_recipe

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
    labels: dict  # by the image's stem
    splits: dict
    findings: object

    def named(self, stem):
        """The labels as class names."""
        return np.array([*self.names, *["void"] * (256 - len(self.names))])[self.labels[str(stem)]]


def prepared(folder, **keys):
    result = prepare(make_recipe({"name": "made"} | keys), Path(folder), Path("made.h5"), force=True)
    with closing(Dataset(Path("made.h5"))) as store:
        stems = [Path(name).stem for name in store.names]
        return Contents(
            list(store.classes.names),
            list(store.classes.colours),
            {stem: store.labels(index) for index, stem in enumerate(stems)},
            dict(zip(stems, store.splits, strict=True)),
            result.findings,
        )


def start(*arguments, env=None, **options):
    """crrn as a process of its own."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen(
        [sys.executable, "-m", "crrn_cli", *map(str, arguments)], env=os.environ | (env or {}), **options
    )
