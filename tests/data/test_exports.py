"""The exports of YOLO, CVAT, Label Studio, nnU-Net and Cityscapes."""

import base64
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from crrn_cli import CrrnError
from crrn_cli.data.formats.label_studio import decode_brush
from crrn_cli.images import encode_png
from tests.support import answers, contents, prepared, save, scene, write

SIZE = np.array([96, 64])
LARGE, SMALL = (np.array([[a, b], [c, b], [c, d], [a, d]]) for a, b, c, d in ((8, 4, 60, 50), (20, 10, 31, 23)))
EXPECTED = np.full((64, 96), "background", object)
EXPECTED[4:50, 8:60], EXPECTED[10:23, 20:31] = "lawn", "car"
CAR = scene(0)[1] == 2


def yolo_line(id_, points):
    return " ".join([str(id_), *(f"{value:.6f}" for value in (points / SIZE).ravel())])


YOLO = f"{yolo_line(1, SMALL)}\n{yolo_line(0, LARGE)}\n"


@pytest.mark.parametrize(
    ("folders", "description"),
    [
        (("images/train", "images/val"), "train: images/train\nval: images/val\nnames:\n  0: lawn\n  1: car"),
        (
            ("train/images", "valid/images"),
            "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: ['lawn', 'car']",
        ),
        (
            ("images/a", "images/b"),
            "path: /home/x\ntrain: [C:\\x\\images\\a]\nval: /home/x/images/b/\nnames: [lawn, car]",
        ),
        (("images/a", "images/b"), "train: one.txt\nval: ./two.txt\nnames: [lawn, car]"),
    ],
)
def test_yolo(folders, description):
    for seed, folder in enumerate(folders):
        save(f"in/{folder}/{seed}.jpg", scene(seed)[0])
        write(f"in/{folder.replace('images', 'labels')}/{seed}.txt", YOLO)
        write(f"in/{('one', 'two')[seed]}.txt", f"./{folder}/{seed}.jpg")
    write("in/data.yaml", description)
    data = prepared("in")
    assert data.splits == {"0": "train", "1": "val"}
    assert (data.named(0) == EXPECTED).all()


def yolo_folder(*texts):
    for seed, text in enumerate(texts):
        save(f"in/images/{seed}.jpg", scene(seed)[0])
        write(f"in/labels/{seed}.txt", text)
    write("in/classes.txt", "lawn\ncar")
    return "in"


def test_yolo_with_empty_files_boxes_and_confidences():
    data = prepared(yolo_folder("\ufeff" + YOLO.replace("\n", " 0.87\r\n"), "", "1 0.5 0.5 0.25 0.5"))
    assert (data.named(0) == EXPECTED).all()
    assert (data.named(1) == "background").all()
    assert (data.named(2) == "void").sum() == 24 * 32
    assert "labels/2.txt" in data.told


@pytest.mark.parametrize(
    ("text", "cause"),
    [("0 8 4 60 4 60 50", "not understood"), (yolo_line(5, SMALL), "class 5"), ("0 0,1 0,1 0,5 0,1 0,5 0,5", "YOLO")],
)
def test_wrong_yolo_lines_are_named(text, cause):
    with pytest.raises(CrrnError, match=f"1\\.txt.*{cause}"):
        prepared(yolo_folder(YOLO, text))


def cvat(*shapes, name="a.jpg", attributes=""):
    labels = "".join(f"<label><name>{n}</name><color>#10203{i}</color></label>" for i, n in enumerate(["lawn", "car"]))
    image = f'<image name="{name}" width="96" height="64" {attributes}>{"".join(shapes)}</image>'
    return (
        f"<annotations><version>1.1</version><meta><task><labels>{labels}</labels></task></meta>{image}</annotations>"
    )


def cvat_polygon(label, points, z=0):
    return f'<polygon label="{label}" points="{";".join(f"{x},{y}" for x, y in points)}" z_order="{z}"/>'


@pytest.mark.parametrize("z", [0, 1])
def test_cvat_polygons_go_by_z_order_and_then_by_size(z):
    save("in/images/a.jpg", scene(0)[0])
    write("in/annotations.xml", cvat(cvat_polygon("car", SMALL), cvat_polygon("lawn", LARGE, z), '<tag label="day"/>'))
    data = prepared("in")
    assert (data.named("a") == np.where((EXPECTED == "car") & bool(z), "lawn", EXPECTED)).all()
    assert data.colours[1] == (16, 32, 48)


def test_cvat_masks_ellipses_and_boxes():
    save("in/images/a.jpg", scene(0)[0])
    shapes = (
        '<mask label="car" rle="0, 2, 1, 1, 2" left="5" top="7" width="3" height="2"/>',
        '<ellipse label="lawn" cx="50" cy="30" rx="20" ry="4" rotation="45"/>',
        '<box label="sign" xtl="80" ytl="10" xbr="90" ybr="14" rotation="90"/>',
    )
    write("in/annotations.xml", cvat(*shapes))
    data = prepared("in")
    named = data.named("a")
    assert data.names == ["background", "lawn", "car"]
    assert np.argwhere(named == "car").tolist() == [[7, 5], [7, 6], [8, 5]]
    assert (named[40, 60], named[20, 60]) == ("lawn", "background")
    assert (named[7:17, 83:87] == "void").all()


def test_a_cvat_projects_subsets_are_its_splits_and_two_exports_a_question(crrn):
    for subset in ("Train", "Validation"):
        save(f"in/images/{subset}/a.jpg", scene(len(subset))[0])
        write(f"in/{subset[0]}.xml", cvat(cvat_polygon("car", SMALL), attributes=f'subset="{subset}"'))
    assert prepared("in").splits == {"images/Train/a.jpg": "train", "images/Validation/a.jpg": "val"}
    write("in/old.xml", cvat(cvat_polygon("lawn", LARGE), attributes='subset="Train"'))
    crrn(*answers(crrn("prepare", "in", status=1).err)[1])
    assert set(contents("data/in.h5").named("a").ravel()) == {"background", "lawn"}


def brush_code(alpha):
    """Repeats as runs and everything else as literal values, as Label Studio's editor writes them."""
    values = np.dstack([alpha // 2] * 3 + [alpha]).ravel().tolist()
    bits, literal = f"{len(values):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16)), []
    for value, length in (*((value, len(list(run))) for value, run in groupby(values)), (0, 0)):
        if 0 < length < 5:
            literal += [value] * length
            continue
        bits += f"011{len(literal) - 1:016b}" + "".join(f"{each:08b}" for each in literal) if literal else ""
        bits += (
            (f"110{length - 1:08b}" if length <= 256 else f"111{length - 1:016b}") + f"{value:08b}" if length else ""
        )
        literal = []
    return np.packbits(np.array(list(bits), np.uint8)).tolist()


def test_brush_codes_give_their_alpha():
    alpha = np.random.default_rng(0).integers(0, 256, (64, 96), np.uint8) * CAR
    assert (decode_brush(brush_code(alpha), (64, 96)) == alpha).all()


def region(**value):
    return {"original_width": 96, "original_height": 64, "value": value}


def percent(points):
    return (100 * points / SIZE).tolist()


POLYGONS = [region(points=percent(SMALL), polygonlabels=["car"]), region(points=percent(LARGE), polygonlabels=["lawn"])]


@pytest.mark.parametrize(
    ("address", "file"),
    [
        ("/data/upload/1/0a1b2c3d-my_a.jpg", "0a1b2c3d-my_a.jpg"),
        ("/data/upload/1/0a1b2c3d-my_a.jpg", "photos/my a.jpg"),
        ("/data/local-files/?d=home/photos/my%20a.jpg", "photos/my a.jpg"),
        ("s3://bucket/photos/my a.jpg", "photos/my a.jpg"),
        ("https://example.org/my%20a.jpg?signature=1", "my a.jpg"),
    ],
)
def test_label_studio_finds_its_photos(address, file):
    save(f"in/{file}", scene(0)[0])
    write("in/project.json", [{"data": {"picture": address}, "annotations": [{"result": POLYGONS}]}])
    assert (prepared("in").named(Path(file).stem) == EXPECTED).all()


@pytest.mark.parametrize("form", ["brush", "bitmask", "pair", "minimal"])
def test_label_studios_other_forms(form):
    code, layer = brush_code(CAR * np.uint8(255)), np.uint8([[0] * 4, [0, 0, 0, 255]])[CAR.astype(int)]
    results = {
        "bitmask": [
            region(
                imageDataURL="data:image/png;base64," + base64.b64encode(encode_png(layer)).decode(),
                bitmasklabels=["car"],
            )
        ],
        "pair": [region(rle=code) | {"id": "x"}, region(rle=code, labels=["car"]) | {"id": "x"}],
    }.get(form, [region(rle=code, brushlabels=["car"])])
    task = {"data": {"image": "a.jpg"}, "annotations": [{"result": results}]}
    if form == "minimal":
        task = {
            "image": "a.jpg",
            "id": 1,
            "tag": [{"rle": code, "brushlabels": ["car"], "original_width": 96, "original_height": 64}],
        }
    save("in/a.jpg", scene(0)[0])
    write("in/project.json", [task])
    assert (prepared("in").labels["a"] == CAR).all()


def test_label_studio_reads_the_newest_submitted_annotation():
    versions = [
        {"result": POLYGONS, "updated_at": "2026-02"},
        {"result": POLYGONS[:1], "updated_at": "2026-01"},
        {"result": [], "updated_at": "2026-03", "was_cancelled": True},
    ]
    tasks = [{"data": {"image": "a.jpg"}, "annotations": versions}]
    tasks += [{"data": {"image": "b.jpg"}, "annotations": [], "predictions": [{"result": POLYGONS}]}]
    for seed, name in enumerate("ab"):
        save(f"in/{name}.jpg", scene(seed)[0])
    write("in/project.json", tasks)
    data = prepared("in")
    assert (data.named("a") == EXPECTED).all()
    assert data.findings.left_out["image without labels"] == ["b.jpg"]


@pytest.mark.parametrize("files", [1, 3])
@pytest.mark.parametrize(
    "description",
    [
        {"labels": {"background": 0, "car": 2, "lawn": 1, "ignore": 3}},
        {"labels": {"background": 0, "lawn": [1, 2], "car": [2]}, "regions_class_order": [1, 2]},
        {"labels": {"0": "background", "1": "lawn", "2": "car"}},
    ],
)
def test_nnunet(files, description):
    write("in/Dataset001/dataset.json", description)
    for seed, part in enumerate(["Tr", "Tr", "Ts"]):
        rgb, labels = scene(seed)
        for channel in range(files):
            save(f"in/Dataset001/images{part}/c_{seed}_{channel:04}.png", rgb if files == 1 else rgb[..., channel])
        save(f"in/Dataset001/labels{part}/c_{seed}.png", labels)
    data = prepared("in")
    assert (data.names, list(data.splits.values())) == (["background", "lawn", "car"], ["train", "train", "test"])
    assert (data.labels["c_1_0000"] == scene(1)[1]).all()
    assert (data.photos["c_1_0000"] == scene(1)[0]).all()
    assert not data.findings.left_out_lines()


def test_a_model_from_channel_files_labels_such_files(crrn):
    for seed in range(3):
        for channel in range(2):
            save(f"in/imagesTr/{seed}_{channel:04}.png", scene(seed)[0][..., channel])
        save(f"in/labelsTr/{seed}.png", scene(seed)[1])
    crrn("prepare", "in")
    crrn("train", "--steps", 1)
    assert len(crrn("label", "in/imagesTr", "--json").lines) == 3
    assert crrn("eval", "--masks", "predictions", "--json").json["pa"] == crrn("eval", "--json").json["pa"]


@pytest.mark.parametrize("kinds", [("labelIds", "labelTrainIds", "instanceIds", "color"), ("labelTrainIds",)])
def test_cityscapes(kinds):
    values = {
        "labelIds": [23, 9, 26],
        "labelTrainIds": [10, 255, 13],
        "instanceIds": [23, 9, 26],
        "color": np.eye(3) * 90,
    }
    for seed, split in enumerate(["train", "train", "val", "test"]):
        rgb, labels = scene(seed)
        save(f"in/leftImg8bit/{split}/ulm/ulm_{seed}_leftImg8bit.png", rgb)
        for kind in kinds:
            known = labels if split != "test" else np.ones_like(labels)
            save(f"in/gtFine/{split}/ulm/ulm_{seed}_gtFine_{kind}.png", np.uint8(values[kind])[known])
    data = prepared("in")
    assert (len(data.names), list(data.splits.values())) == (19, ["train", "train", "val"])
    assert (data.named("ulm_0_leftImg8bit") == np.array(["sky", "void", "car"])[scene(0)[1]]).all()
