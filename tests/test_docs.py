"""Every crrn command and Python example in the docs runs, on small generated data."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import scipy.io
import timm

from crrn_cli import Labeler
from tests.outputs.test_video import make_video
from tests.support import ROOT, mask_folder, save, scene, tiff, write

PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def lay_out_files():
    """What the examples take for granted."""
    save("photo.jpg", scene(0, (240, 320))[0])
    make_video("clip.mp4")
    mask_folder("aerial", [0])
    save("parts/day1/a.jpg", scene(0)[0])
    save("parts/day1/masks/car/a.png", scene(0)[1] == 2)
    for seed in range(10):
        tiff(f"satellite/images/{seed}.tif", np.tile(scene(seed)[0], 2) * np.uint16(9), planarconfig="contig")
        save(f"satellite/masks/{seed}.png", scene(seed)[1])
    write("SiftFlow/TestSet1.txt", "0.jpg")
    for seed in range(24):
        rgb, labels = scene(seed)
        for name in ("my-folder/{}.png", "SiftFlow/{}.jpg", "Stanford/{}.jpg", "downloads/train/{}.jpg"):
            save(name.format(seed), rgb)
        outlines = {"sky": [[0, 0], [96, 30]], "grass": [[0, 30], [96, 64]], "car": [[9, 9], [30, 40]]}
        shapes = [{"label": name, "points": points, "shape_type": "rectangle"} for name, points in outlines.items()]
        write(f"my-folder/{seed}.json", {"shapes": shapes})
        save(f"new-photos/{seed}.jpg", scene(seed + 30)[0])
        for name in ("downloads/trainannot/{}.png", "their-masks/{}.png"):
            save(name.format(seed), labels)
        scipy.io.savemat(write(f"SiftFlow/SemanticLabels/{seed}.mat", ""), {"S": labels + 1})
        np.savetxt(f"Stanford/{seed}.regions.txt", labels, "%d")


def made_small(words):
    if words[:2] in (["prepare", "siftflow"], ["prepare", "stanford"]):
        return [*words[:2], "--from", {"siftflow": "SiftFlow", "stanford": "Stanford"}[words[1]], "--size", "64"]
    if words[0] != "train":
        return words
    text = re.sub(r"--(time|steps|epochs) \S+", "", shlex.join(words)) + " --steps 1 --batch-size 2"
    if "accurate" in words:
        safetensors.torch.save_file(timm.create_model("resnet10t").state_dict(), "backbone.safetensors")
        text += " --backbone resnet10t --backbone-file backbone.safetensors"
    return shlex.split(text)


@pytest.mark.parametrize(
    "page",
    [
        name
        for name, page in PAGES.items()
        if "\ncrrn " in page.read_text("utf-8") and "```sh" in page.read_text("utf-8")
    ],
)
def test_the_examples_run(crrn, page):
    lay_out_files()
    for language, block in re.findall(r"```(\w*)\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL):
        if language == "python":
            example = {}
            exec(block, example)
            if "session" in example:
                assert (Labeler("builtin").label(example["rgb"]) == example["ids"]).mean() > 0.99
        elif language == "toml":
            crrn("prepare", write("example.toml", block), "--from", "my-folder")
        elif language == "sh":
            for line in re.findall(r"^crrn (.*)", block, re.MULTILINE):
                crrn(*made_small(shlex.split(line, comments=True)))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", PAGES[page].read_text("utf-8")):
        name, _, anchor = target.partition("#")
        file = PAGES[page].parent / name if name else PAGES[page]
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", Path(file).read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
