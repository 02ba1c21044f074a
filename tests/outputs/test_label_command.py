import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from crrn_cli import Labeler
from crrn_cli.classes import ClassTable
from crrn_cli.drawing import LEGEND_BACKGROUND, class_shares, draw_legend, draw_overlay
from tests.support import save, scene, write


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
    difference = np.abs(overlay - tinted)
    assert difference[20:-20].mean() < 6
    assert max(difference[rows, columns].mean() for rows in (0, -1) for columns in (slice(99), slice(-99, None))) > 30


@pytest.mark.parametrize("flip", [(), (0,), (1,), (0, 1)])
def test_regions_are_outlined_and_the_legend_keeps_clear_of_small_ones(flip):
    ids = np.zeros((600, 1000), np.uint8)
    ids[-20:, :20] = ids[-20:, -20:] = ids[:20, :20] = ids[262:400, 400:600] = 1  # row 262 begins a strip
    ids, classes = np.flip(ids, flip).copy(), ClassTable.from_names(["sky", "sea"])
    drawn = draw_overlay(np.zeros((600, 1000, 3), np.uint8), ids, classes, class_shares(np.bincount(ids.ravel())))
    is_pale = (drawn >= 170).all(2)
    assert is_pale[100:500, 500].sum() == is_pale[300].sum() == 4  # two borders, each two pixels wide
    drawn = np.flip(drawn, flip)
    assert all((drawn[corner] == drawn[300, 500]).all() for corner in ((0, 0), (-1, 0), (-1, -1)))
    assert (drawn[0, -1] == LEGEND_BACKGROUND).all()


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


def test_stale_files_of_another_model_go_and_nothing_else(crrn, trained):
    photos("a.jpg", "a_b.jpg")
    crrn("label", "a.jpg", "a_b.jpg", "--confidence", "--polygons", "--extract", "sky")
    crrn("label", "a_b.jpg", "--no-overlay")
    others = [name for name in files() if "a_b" in name]
    assert len(others) == 7
    Image.open("predictions/a_confidence.png").save("predictions/a_confidence.png")
    crrn("label", "a.jpg", "--model", trained, "--no-overlay")
    assert files() == sorted([*others, "a_confidence.png", "a_mask.png"])


@pytest.mark.parametrize("moved", ["project", "photos", "results"])
def test_a_move_changes_nothing(crrn, moved):
    photos("project/photos/a.jpg", "project/photos/sub/b.jpg")
    places = {"project": "project", "photos": "project/photos", "results": "project/results"}
    crrn("label", places["photos"], "--out", places["results"], "--polygons")
    before = files(places["results"])
    shutil.move(places[moved], "elsewhere")
    places = {name: place.replace(places[moved], "elsewhere") for name, place in places.items()}
    told = crrn("label", places["photos"], "--out", places["results"], "--polygons", "--skip-existing").err
    assert "2 were done before" in told
    assert files(places["results"]) == before


@pytest.mark.parametrize("name", ["café", "Δρόμος", "дорога", "łąka"])
def test_a_legend_has_letters_beyond_ascii(name):
    def legend(text):
        return draw_legend(np.zeros((600, 600, 3), np.uint8), [0], ClassTable.from_names([text])).tobytes()

    for letter in name:
        assert legend(letter) != legend("\u0e01")  # which the font lacks
