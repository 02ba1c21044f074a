import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crrn_cli import Labeler
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.formats.shapes import Shape, rasterize
from crrn_cli.inference.upsample import upsample_argmax
from crrn_cli.outputs.polygons import trace
from tests.support import prepared, save, scene, write


def photos(*names):
    for seed, name in enumerate(names):
        save(name, scene(seed)[0])


def files(folder="predictions"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def test_the_mask_is_a_palette_png_of_the_labelers_ids(crrn, trained):
    rgb = scene(0, (350, 525))[0]
    (line,) = crrn("label", save("a.png", rgb), "--model", trained, "--json").lines
    mask, labeler = Image.open(line["mask"]), Labeler(trained)
    assert mask.mode == "P"
    assert (np.asarray(mask) == labeler.label(rgb)).all()
    assert mask.getpalette()[:3] == list(labeler.card.classes.colours[0])
    assert line["classes"]["sky"] == pytest.approx((np.asarray(mask) == 0).mean())
    overlay = np.asarray(Image.open(line["overlay"])).astype(int)
    tinted = (rgb + np.asarray(mask.convert("RGB")).astype(int)) / 2
    assert np.abs(overlay - tinted)[:300].mean() < 5
    assert np.abs(overlay - tinted)[-10:, :100].mean() > 30  # the legend


def test_no_output_replaces_another_or_an_input(crrn):
    photos("in/a.jpg", "in/a.png", "in/sub/a.jpg", "in/a_mask.png", "other/a.jpg")
    before = {path: path.read_bytes() for path in Path("in").rglob("*.*")}
    first = crrn("label", "in", "other/a.jpg", "--out", "in", "--json").lines
    outputs = [line[kind] for line in first for kind in ("mask", "overlay")]
    assert len(set(outputs)) == 10
    assert any(Path(path).parent == Path("in/sub") for path in outputs)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert crrn("label", "in", "other/a.jpg", "--out", "in", "--json").lines == first


def test_an_edited_result_is_kept_and_not_labelled(crrn):
    photos("in/a.jpg")
    (first,) = crrn("label", "in", "--out", "in/results", "--json").lines
    mask = Image.open(first["mask"])
    mask.putpixel((0, 0), 5)
    mask.save(first["mask"])
    edited = Path(first["mask"]).read_bytes()
    (second,) = crrn("label", "in", "--out", "in/results", "--json").lines
    assert second["mask"] != first["mask"]
    assert Path(first["mask"]).read_bytes() == edited


def test_bad_files_are_named_and_the_rest_finished(crrn):
    photos("in/a.jpg", "in/z.jpg")
    write("in/cut.jpg", Path("in/a.jpg").read_bytes()[:900])
    write("in/empty.png", "")
    write("in/._a.jpg", "junk")
    told = crrn("label", "in", "missing.jpg", "--no-overlay", status=1).err
    assert all(name in told for name in ("cut.jpg", "empty.png", "missing.jpg"))
    assert files() == ["a_mask.png", "z_mask.png"]


def test_finished_work_is_passed_over_until_something_changes(crrn):
    photos("in/a.jpg", "in/b.jpg")
    first = crrn("label", "in", "--json").lines
    again = crrn("label", "in", "--json", "--skip-existing")
    assert again.lines == first
    assert "2 were done before" in again.err
    save("in/b.jpg", scene(9)[0])
    assert "1 were done before" in crrn("label", "in", "--skip-existing").err
    assert "done before" not in crrn("label", "in", "--skip-existing", "--flip").err


def test_names_are_printed_as_they_are(crrn):
    name = "[red] é :smile: (1).jpg"
    assert name in crrn("label", save(name, scene(0)[0])).out
    assert "\x1b" not in crrn("label", "\x1b[2Jgone.jpg", status=1).err


def test_confidence_and_class_shares(crrn, trained):
    photos("=a.png")
    write("shares.csv", "mine")
    (line,) = crrn("label", "=a.png", "--model", trained, "--confidence", "--csv", "shares.csv", "--json").lines
    assert np.asarray(Image.open(line["confidence"])).min() >= 255 // 3
    assert Path("shares.csv").read_text() == "mine"
    (row,) = csv.DictReader(Path("shares-2.csv").read_text("utf-8-sig").splitlines())
    assert (row["input"], float(row["sky"])) == ("'=a.png", pytest.approx(line["classes"]["sky"], abs=1e-5))


@given(st.integers(0, 99), st.sampled_from([(96, 128), (256, 256), (1100, 1500)]))
def test_polygons_keep_98_per_cent_of_a_busy_map(seed, size):
    ids = upsample_argmax(np.random.default_rng(seed).normal(size=(5, 8, 8)).astype(np.float32), size)
    shapes = [Shape(str(index), "polygon", points) for index, points in trace(ids)]
    assert (rasterize(shapes, size, {str(n): n for n in range(5)}, "") == ids).mean() >= 0.98


def test_polygons_return_as_training_data_until_they_are_corrected(crrn, trained):
    photos(*(f"new/{seed}.jpg" for seed in range(6)), "new/6.png")
    lines = crrn("label", "new", "--model", trained, "--polygons", "--json").lines
    data = prepared("predictions", test_share=0.99)
    assert set(data.splits.values()) == {"train"}
    assert sorted(data.names) == ["car", "grass", "sky"]
    for line in lines:
        names = np.array(Labeler(trained).classes)[np.asarray(Image.open(line["mask"]))]
        assert (data.named(Path(line["input"]).stem) == names).mean() >= 0.98

    resaved, corrected = (json.loads(Path(line["polygons"]).read_text()) for line in lines[:2])
    assert resaved["flags"] == {"model-labelled": True}
    corrected["shapes"][0]["points"][0][0] += 3
    for line, document in zip(lines, (resaved, corrected), strict=False):
        write(line["polygons"], json.dumps(document, indent=2))
    splits = prepared("predictions", test_share=0.99).splits
    assert (splits["0"], splits["1"]) == ("train", "test")
    crrn("label", "new", "--model", trained, "--polygons")
    assert json.loads(Path(lines[1]["polygons"]).read_text()) == corrected


def test_a_models_own_masks_are_never_held_out(crrn, trained):
    photos(*(f"new/test/{seed}.jpg" for seed in range(3)), "new/train/9.png")
    shutil.copy("new/test/0.jpg", "new/train/8.jpg")
    crrn("label", "new", "--model", trained, "--out", "new")
    prepared("new")
    assert Dataset(Path("made.h5")).split_sizes() == {"train": 5}
    save("new/test/0_mask.png", scene(0)[1], Labeler(trained).card.classes.palette)
    splits = prepared("new").splits
    assert (splits["0"], splits["8"]) == ("test", "unused")
