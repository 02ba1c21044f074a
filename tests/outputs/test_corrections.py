"""Label, correct in the real LabelMe, and prepare again."""

import io
import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelme import _label_file as labelme
from PIL import Image

from crrn_cli.data.dataset import Dataset
from crrn_cli.data.formats.shapes import Shape, rasterize, uncovered
from crrn_cli.inference.upsample import upsample_argmax
from crrn_cli.outputs.polygons import trace
from tests.support import answers, contents, mask_folder, prepared, save, scene, tiff, write

PATCH = {"label": "car", "points": [[1, 1], [9, 1], [9, 9], [1, 9]], "shape_type": "polygon"}


def review(path, added=(), unticked=False):
    """Open the file and save it, as LabelMe's window does: without the embedded photo."""
    loaded = labelme.read_label_file(filename=str(path))
    shapes = [*loaded.shapes, *(labelme._load_shape_json_obj(shape_json_obj=shape) for shape in added)]
    flags, (width, height) = (
        dict.fromkeys(loaded.flags, not unticked),
        Image.open(io.BytesIO(loaded.image_data)).size,
    )
    size = {"filename": str(path), "image_height": height, "image_width": width}
    if hasattr(labelme, "Annotation"):  # LabelMe 7
        labelme.write_label_file(annotation=replace(loaded, shapes=shapes, flags=flags), save_image_data=False, **size)
    else:
        labelme.write_label_file(
            shapes=shapes, image_path=loaded.image_path, other_data=loaded.other_data, flags=flags, **size
        )


def redrawn(ids, background=None):
    polygons = trace(ids, background)
    shapes = uncovered([Shape(str(id_), "polygon", points) for id_, points in polygons])
    return polygons, rasterize(shapes, ids.shape, {str(id_): id_ for id_ in range(9)}, str(background))


@given(st.integers(0, 99), st.sampled_from([(240, 320), (1100, 1500)]), st.sampled_from([None, 0]))
def test_few_vertices_keep_97_per_cent_of_a_map(seed, size, background):
    ids = upsample_argmax(np.random.default_rng(seed).normal(size=(5, 4, 5)).astype(np.float32), size)
    polygons, painted = redrawn(ids, background)
    assert (painted == ids).mean() >= 0.97
    assert sum(len(points) for _, points in polygons) < 150
    assert background not in [id_ for id_, _ in polygons]


def test_holes_thin_lines_and_small_objects_survive():
    ids = np.zeros((240, 320), np.uint8)
    cv2.circle(ids, (100, 120), 50, 1, 30)
    cv2.circle(ids, (100, 120), 8, 2, -1)
    cv2.polylines(ids, [np.array([[200, 10], [230, 90], [210, 150], [300, 230]])], False, 3, 2)
    painted = redrawn(ids, 0)[1]
    for id_ in range(4):
        assert ((painted == id_) & (ids == id_)).sum() / ((painted == id_) | (ids == id_)).sum() > 0.7
    assert trace(np.zeros((9, 9), np.uint8), 0) == []


def new_photos():
    rgb, exif = scene(103)[0], Image.Exif()
    exif[0x0112] = 6
    save("new/plain.jpg", scene(100)[0])
    save("new/sub/turned.jpg", np.rot90(scene(101)[0]), exif=exif)
    save("new/other.webp", scene(102)[0])
    tiff("new/deep.tif", rgb.astype(np.uint16))
    save("new/untouched.png", scene(104)[0])
    save("new/resaved.png", scene(105)[0])


@pytest.mark.parametrize("others", ["masks", "coco", "labelme", "none"])
def test_prepare_finds_every_correction(crrn, trained, others):
    new_photos()
    if others == "masks":
        mask_folder("mine")
    elif others != "none":
        save("mine/0.png", scene(0)[0])
        coco = {
            "images": [{"id": 1, "file_name": "0.png"}],
            "categories": [{"id": 1, "name": "Car"}],
            "annotations": [],
        }
        write("mine/0.json", coco if others == "coco" else {"shapes": [PATCH]})
    lines = {
        Path(line["input"]).stem: line
        for line in crrn("label", "new", "--model", trained, "--polygons", "--out", "mine/round-2", "--json").lines
    }
    listed = {path.with_suffix(".json") for path in Path("mine/round-2/polygons").rglob("*.*")}
    assert listed == {Path(line["polygons"]) for line in lines.values()}
    assert len(list(Path("mine/round-2/polygons").rglob("*.*"))) == 2 * len(lines)
    for name in ("plain", "turned", "deep"):
        review(lines[name]["polygons"], [PATCH])
    review(lines["other"]["polygons"], unticked=True)
    review(lines["resaved"]["polygons"])
    Path("new").rename("gone")
    data = prepared("mine", keep_unannotated=others != "none")
    assert set(data.labels) - set("0123") == {"plain", "turned", "deep", "other"}
    assert len(data.labels) == 4 + {"masks": 4, "none": 0}.get(others, 1)
    assert len(data.findings.left_out["labelled by a model and not reviewed"]) == 2
    for name in ("plain", "turned", "deep", "other"):
        expected = np.array(["sky", "grass", "car"])[np.asarray(Image.open(lines[name]["mask"]))]
        assert (np.char.lower(data.named(name)) == expected)[10:].mean() > 0.96
        assert (data.named(name)[5, 5].lower() == "car") == (name != "other")


def test_a_model_with_a_background_draws_none_and_it_comes_back(crrn):
    crrn("prepare", mask_folder("mine", range(8), lambda labels: (labels == 2).astype(np.uint8), names=None))
    crrn("train", "--steps", 40)
    (line,) = crrn("label", save("a.png", scene(50)[0]), "--polygons", "--out", "mine/more", "--json").lines
    assert {shape["label"] for shape in json.loads(Path(line["polygons"]).read_text())["shapes"]} == {"class_1"}
    review(line["polygons"], unticked=True)
    data = prepared("mine")
    assert data.names == ["class_0", "class_1"]
    assert (data.labels["a"] == np.asarray(Image.open(line["mask"]))).mean() > 0.97


@pytest.mark.parametrize("photo", ["train/images/0.png", "test/images/9.png"])
def test_a_correction_replaces_a_photos_old_labels_in_its_split(crrn, trained, photo):
    mask_folder("mine/train")
    mask_folder("mine/test", [9])
    for line in crrn(
        "label",
        f"mine/{photo}",
        save("b.png", scene(50)[0]),
        "--model",
        trained,
        "--polygons",
        "--out",
        "mine/more",
        "--json",
    ).lines:
        review(line["polygons"], [PATCH])
    prepared("mine", test_share=0.99)
    splits = dict(zip(Dataset(Path("made.h5")).names, Dataset(Path("made.h5")).splits, strict=True))
    assert (splits[photo], splits[f"more/polygons/{Path(photo).name}"]) == ("unused", photo.split("/")[0])
    assert splits["more/polygons/b.png"] == "train"


def test_labeling_again_keeps_a_correction_and_does_not_label_the_copies(crrn, trained):
    save("in/a.jpg", scene(0)[0])
    arguments = ("label", "in", "--polygons", "--out", "in", "--json")
    (line,) = crrn(*arguments, "--model", trained).lines
    review(line["polygons"], [PATCH])
    corrected = Path(line["polygons"]).read_bytes()
    (again,) = crrn(*arguments).lines
    assert (again["polygons"], again["mask"]) == (line["polygons"], line["mask"])
    crrn("label", "in", "--out", "in", "--flip")
    assert Path(line["polygons"]).read_bytes() == corrected
    assert Path("in/polygons/a.jpg").exists()


def test_labelme_files_of_ones_own_join_masks_on_request(crrn):
    save(mask_folder("mine") / "extra/a.png", scene(50)[0])
    write("mine/extra/a.json", {"shapes": [PATCH]})
    crrn(*answers(crrn("prepare", "mine", status=1).err)[-1])
    data = contents("data/mine.h5")
    assert (data.names, len(data.labels)) == (["sky", "grass", "car"], 5)
    assert set(data.named("a").ravel()) == {"car", "void"}


def test_a_models_own_masks_count_once_they_are_corrected(crrn, trained):
    for seed in range(3):
        save(f"new/{seed}.jpg", scene(seed)[0])
    lines = crrn("label", "new", "--model", trained, "--out", "new", "--json").lines
    assert "once they are corrected" in crrn("prepare", "new", status=1).err
    Image.open(lines[0]["mask"]).copy().save(lines[0]["mask"])
    data = prepared("new")
    assert list(data.labels) == ["0"]
    assert "not reviewed: 1_mask.png, 2_mask.png" in data.told
