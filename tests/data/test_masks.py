from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from crrn_cli import CrrnError
from tests.support import NAMES, mask_folder, prepared, save, scene, write

COLOURS = np.array([[0, 0, 255], [0, 255, 0], [255, 0, 0]], np.uint8)
LABELMAP = "# label:color_rgb:parts:actions\nsky:0,0,255::\ngrass:0,255,0::\ncar:255,0,0::\n"
TRUTH = scene(0)[1]


def through(*values, dtype=np.uint8):
    return lambda labels: np.array(values, dtype)[labels]


@pytest.mark.parametrize("names", [NAMES, None])
@pytest.mark.parametrize(
    ("encode", "options"),
    [
        (through(0, 1, 2), {}),
        (through(0, 1, 2), {"palette": [[200, 9, 9], [9, 9, 9], [90, 90, 200]]}),
        (through(1, 2, 3), {}),
        (through(0, 7, 100), {}),
        (through(0, 300, 5000, dtype=np.uint16), {}),
        (lambda labels: np.dstack([labels, np.full_like(labels, 255)]), {}),
        (lambda labels: np.dstack([labels] * 3), {}),
    ],
    ids=["plain", "palette", "from 1", "gaps", "16 bit", "grey with alpha", "grey as RGB"],
)
def test_ids_give_three_classes_however_they_are_saved(encode, options, names):
    data = prepared(mask_folder("in", encode=encode, names=names, **options))
    assert (data.labels["0"] == TRUTH).all()
    assert data.names == NAMES if names else len(data.names) == 3


@pytest.mark.parametrize(
    "encode", [through(0, 0, 255), lambda labels: labels == 2, through([0] * 4, [0] * 4, [0, 0, 0, 255])]
)
def test_black_and_white_are_two_classes(encode):
    data = prepared(mask_folder("in", encode=encode, names=None))
    assert data.names == ["background", "foreground"]
    assert (data.labels["0"] == (TRUTH == 2)).all()


def test_255_beside_ids_is_void_even_where_a_mask_has_only_0_and_255():
    mask_folder("in", encode=through(0, 1, 255), names=None)
    mask_folder("in", [9], through(0, 0, 255), names=None)
    data = prepared("in")
    assert len(data.names) == 2
    assert set(data.labels["9"].ravel()) == {0, 255}


def test_one_table_serves_masks_with_different_ids():
    mask_folder("in", [0], through(1, 1, 5), names=None)
    data = prepared(mask_folder("in", [1], through(3, 3, 5), names=None))
    assert [set(data.named(stem).ravel()) for stem in (0, 1)] == [{"class_1", "class_5"}, {"class_3", "class_5"}]


@pytest.mark.parametrize("table", [LABELMAP, None])
def test_colours_are_classes_and_strays_are_void(table):
    def encode(labels):
        colours = COLOURS[labels]
        colours[0, :5] = [[1, 2, 3], [4, 5, 6], [7, 8, 9], [10, 11, 12], [13, 14, 15]]
        return colours

    mask_folder("in", encode=encode, names=None)
    if table:
        write("in/labelmap.txt", table)
    data = prepared("in")
    expected = TRUTH.copy()
    expected[0, :5] = 255
    assert (data.labels["0"] == expected).all()
    assert data.colours == list(map(tuple, COLOURS))
    assert any("20 stray pixels" in note for note in data.findings.notes)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labelmap.txt", "\ufeff" + LABELMAP.replace("\n", "\r\n\r\n")),
        ("label_colors.txt", "0 0 255\tsky\n0 255 0\t\tgrass\n255 0 0 car"),
        ("class_dict.csv", "name,r,g,b\nsky,0,0,255\ngrass, 0, 255, 0\ncar,255,0,0\n"),
        ("class_dict.csv", "My classes,,,\n,,,\nname,r,g,b\nsky,0.0,0.0,255.0\ngrass,0,255,0\ncar,255,0,0\n"),
        ("class_dict.csv", "Name;R;G;B\nsky;0;0;255\ngrass;0;255;0\ncar;255;0;0\n;;;\n"),
    ],
)
def test_colour_tables(name, content):
    mask_folder("in", encode=lambda labels: COLOURS[labels], names=None)
    write(f"in/{name}", content)
    assert (prepared("in").named(0) == np.array(NAMES)[TRUTH]).all()


@pytest.mark.parametrize(
    "content", ["5 sky\n6 grass\n9 car", "car: 9\nsky: 5\ngrass: 6", "Pixel Value, Class\n5, sky\n6, grass\n9, car"]
)
def test_id_tables(content):
    mask_folder("in", encode=through(5, 6, 9), names=[content])
    assert (prepared("in").named(0) == np.array(NAMES)[TRUTH]).all()


@pytest.mark.parametrize("content", ['"sky:0","0","255::"', "name,r,g,b\nsky,0,,255", "id,name", "0 sky\n1 grass\ncar"])
def test_an_unclear_table_is_never_taken_for_names(content):
    with pytest.raises(CrrnError, match="as a class table"):
        prepared(mask_folder("in", names=[content]))


def soft_folder(colours, jpeg):
    for seed in range(3):
        rgb, labels = scene(seed)
        save(f"in/images/{seed}.png", rgb)
        save(f"in/masks/{seed}.jpg", colours[labels]) if jpeg else save(
            f"in/masks/{seed}.png", cv2.GaussianBlur(colours[labels], (5, 5), 0)
        )


@pytest.mark.parametrize("jpeg", [True, False])
def test_soft_colours_are_refused_or_snapped_to_a_table(jpeg):
    soft_folder(COLOURS, jpeg)
    with pytest.raises(CrrnError, match="JPEG" if jpeg else "blurred"):
        prepared("in")
    write("in/labelmap.txt", LABELMAP)
    assert (prepared("in").labels["0"] == TRUTH).mean() > 0.99


@pytest.mark.parametrize("jpeg", [True, False])
def test_soft_black_and_white_is_two_classes(jpeg):
    soft_folder(np.array([0, 0, 255], np.uint8), jpeg)
    data = prepared("in")
    assert len(data.names) == 2
    assert (data.labels["0"] == (TRUTH == 2)).mean() > 0.99


def test_ids_saved_as_jpeg_are_refused():
    soft_folder(np.array([0, 1, 2], np.uint8), jpeg=True)
    with pytest.raises(CrrnError, match="JPEG"):
        prepared("in")


def test_many_thin_classes_are_not_taken_for_blur():
    noise = np.random.default_rng(0).integers(0, 150, (64, 96)).astype(np.uint8)
    assert len(prepared(mask_folder("in", encode=lambda _: noise, names=None)).names) == 150


def test_an_ambiguous_list_asks_for_one_option():
    mask_folder("in", names=["grass", "car"])
    with pytest.raises(CrrnError, match="--first-id"):
        prepared("in")
    assert prepared("in", first_id=1).names == ["background", "grass", "car"]
    assert set(prepared("in", void=2).named(0).ravel()) == {"grass", "car", "void"}


def test_palettes_that_differ_ask_what_marks_a_class():
    mask_folder("in", [0], names=None, palette=COLOURS)
    mask_folder("in", [1], through(2, 1, 0), names=None, palette=COLOURS[::-1])
    with pytest.raises(CrrnError, match="--mask-values"):
        prepared("in")
    assert (prepared("in", mask_values="colours").labels["1"] == scene(1)[1]).all()


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}.jpg", "{}.png"),
        ("{}.png", "{}_mask.png"),
        ("img_{}.jpg", "mask_{}.png"),
        ("segmentation_data/Images/{}.JPG", "segmentation_data/Labels/{}_L.png"),
        ("images/train/{}.jpg", "annotations/train/{}.png"),
        ("train_images/{}.jpg", "train_masks/{}.jpg.png"),
        ("default/{}.png", "defaultannot/{}.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("img_dir/{}.tif", "ann_dir/{}.tif"),
        ("scene {0}/image.png", "scene {0}/label.png"),
        ("leftImg8bit/a/{}_leftImg8bit.png", "gtFine/a/{}_gtFine_labelIds.png"),
    ],
)
def test_usual_layouts(photo, mask):
    for seed in range(3):
        rgb, labels = scene(seed)
        save(Path("in", photo.format(seed)), rgb)
        save(Path("in", mask.format(seed)), labels)
    data = prepared("in")
    assert len(data.names) == 3
    assert not data.findings.left_out_lines()
    assert (list(data.labels.values())[-1] == scene(2)[1]).all()


def test_all_problems_are_named_together_and_nothing_is_written():
    mask_folder("in", range(5))
    for seed in (0, 1):
        save(f"in/masks/{seed}.png", TRUTH[:30])
    write("in/images/2.png", "")
    write("in/masks/3.png", "not a picture")
    with pytest.raises(CrrnError, match="4 problems") as refusal:
        prepared("in")
    assert all(f"{seed}.png" in str(refusal.value) for seed in range(4))
    assert [path.name for path in Path().iterdir()] == ["in"]
    assert list(prepared("in", skip_bad=True).labels) == ["4"]


def test_files_without_a_partner_are_left_out_and_named():
    mask_folder("in")
    Path("in/masks/0.png").unlink()
    Path("in/images/1.png").unlink()
    assert prepared("in").findings.left_out_lines() == [
        "Left out, mask without an image: masks/1.png",
        "Left out, image without labels: images/0.png",
    ]


@pytest.mark.parametrize("mask_is", ["upright", "as stored", "tagged too"])
def test_a_turned_photo_and_its_mask_stay_aligned(mask_is):
    rgb, labels = scene(0)
    exif = Image.Exif()
    exif[0x0112] = 6
    save("in/images/0.jpg", np.rot90(rgb), exif=exif)
    save(
        "in/masks/0.png",
        labels if mask_is == "upright" else np.rot90(labels),
        **({"exif": exif} if mask_is == "tagged too" else {}),
    )
    assert (prepared("in").labels["0"] == labels).all()
