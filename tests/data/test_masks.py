from pathlib import Path

import cv2
import numpy as np
import pytest
import scipy.io
from PIL import Image

from crrn_cli import CrrnError
from tests.support import NAMES, answers, contents, mask_folder, prepared, save, scene, tiff, write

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


@pytest.mark.parametrize(
    "content",
    ['"sky:0","0","255::"', "name,r,g,b\nsky,0,,255", "id,name", "id\n0\n1", "```\nsky\n```", "0 sky\n1 grass\ncar"],
)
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


@pytest.mark.parametrize("values", [(0, 128, 255), (0, 127, 255)])
def test_greys_that_are_spread_evenly_are_all_classes(values):
    assert (prepared(mask_folder("in", encode=through(*values), names=None)).labels["0"] == TRUTH).all()


def test_other_greys_beside_255_are_asked_about(crrn):
    void, class_ = answers(crrn("prepare", mask_folder("in", encode=through(0, 76, 255), names=None), status=1).err)
    for words, expected in ((void, through(0, 1, 255)(TRUTH)), (class_, TRUTH)):
        crrn(*words)
        assert (contents("data/in.h5").labels["0"] == expected).all()


@pytest.mark.parametrize("numbering", ["from 1", "with gaps", "colours"])
def test_numbered_objects_are_one_class_on_request(crrn, numbering):
    cells = np.kron(np.arange(1, 25).reshape(4, 6), np.pad(np.ones((10, 10), int), 3))
    for seed in range(4):
        objects = cells * (cells <= 18 + 2 * seed)
        numbers = np.uint16(objects * (7 + seed if numbering == "with gaps" else 1))
        palette = np.random.default_rng(seed).integers(1, 256, (25, 3), np.uint8) * (np.arange(25) > 0)[:, None]
        save(f"in/{seed}_img.tif", scene(seed)[0])
        save(f"in/{seed}_masks.png", palette[objects] if numbering == "colours" else numbers)
    crrn(*answers(crrn("prepare", "in", status=1).err)[0], "--classes", "cell")
    data = contents("data/in.h5")
    assert data.names == ["background", "cell"]
    assert (data.labels["3_img"] == (cells > 0)).all()


@pytest.mark.parametrize("table", [None, "ink:0,0,0\nrust:255,0,0"])
@pytest.mark.parametrize("under", [0, 255])
def test_black_paint_on_a_transparent_layer_is_a_class(table, under):
    mask_folder("in", encode=through([under] * 3 + [0], [0, 0, 0, 255], [255, 0, 0, 200]), names=None)
    mask_folder("in", [9], through([under] * 3 + [0], [0, 0, 0, 255], [0, 0, 0, 255]), names=None)
    if table:
        write("in/labelmap.txt", table)
    data = prepared("in")
    names = np.array(["background", "ink", "rust"] if table else ["background", "colour_000000", "colour_ff0000"])
    assert (data.named(0) == names[TRUTH]).all()
    assert (data.named(9) == names[scene(9)[1].clip(max=1)]).all()


def test_a_cut_out_is_two_classes():
    data = prepared(
        mask_folder("in", encode=lambda labels: np.dstack([scene(0)[0], (labels == 2) * np.uint8(255)]), names=None)
    )
    assert (data.labels["0"] == (TRUTH == 2)).all()


@pytest.mark.parametrize("width", [1, 2])
def test_a_thin_rare_colour_is_a_class(width):
    mask_folder("in", encode=lambda labels: COLOURS[labels], names=None)
    cracked = COLOURS[TRUTH]
    cracked[1 : 1 + width, 10:30] = 255, 255, 0
    save("in/masks/0.png", cracked)
    assert (prepared("in").named(0) == "colour_ffff00").sum() == 20 * width


@pytest.mark.parametrize(("values", "way"), [((0, 3, 6), "BICUBIC"), ((0, 2, 4), "BILINEAR"), ((0, 0, 2), "BILINEAR")])
def test_ids_that_were_resized_smoothly_are_refused(values, way):
    def encode(labels):
        return Image.fromarray(through(*values)(labels[::4, ::4])).resize((96, 64), Image.Resampling[way])

    with pytest.raises(CrrnError, match="blurred"):
        prepared(mask_folder("in", encode=encode, names=["background", *"abcdef"]))


def test_a_list_without_the_background_is_asked_about(crrn):
    def encode(labels):
        return np.pad(labels[8:-8, 8:-8].clip(1), 8)

    crrn(*answers(crrn("prepare", mask_folder("in", encode=encode, names=["grass", "car", "bird"]), status=1).err)[0])
    data = contents("data/in.h5")
    assert data.names == ["background", "grass", "car", "bird"]
    assert (data.labels["0"] == encode(TRUTH)).all()


@pytest.mark.parametrize(
    "table", ["255 car\n0 road", "car: 255\nroad: 0", "1 car\n0 road", "car:255,255,255\nroad:0,0,0"]
)
def test_a_table_says_which_of_black_and_white_is_which(table):
    data = prepared(mask_folder("in", encode=through(0, 0, 255), names=[table]))
    assert (data.named(0) == np.where(TRUTH == 2, "car", "road")).all()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("classes.csv", "name\nsky\ngrass\ncar\n", NAMES),
        ("classes.csv", '"Class Name"\n"sky"\n"grass"\n"car"\n', NAMES),
        ("classes.csv", "class,note\nsky,blue\ngrass,\ncar,any\n", NAMES),
        ("classes.csv", "0,sky,blue\n1,grass,green\n2,car,red\n", NAMES),
        ("classes.txt", "# my classes\nsky\ngrass\ncar", NAMES),
        ("classes.txt", "#classes\nsky\n#tree\ngrass\ncar", NAMES),
        ("classes.csv", 'name\nsky\n"grass, 2 cm"\ncar', ["sky", "grass, 2 cm", "car"]),
        ("data.yaml", "nc: 3\rnames: [sky, grass, car]\r", NAMES),
        ("classes.txt", "0 sky 1\n1 grass 12\n2 car 10", NAMES),
        ("classes.txt", "id name\n0 sky\n1 grass\n2 car", NAMES),
        ("classes.txt", "0 sky #6fb7f2\n1 grass #00ff00\n2 car #ff0000", NAMES),
        ("classes.txt", "0 lane 1\n1 lane 2\n2 lane 3", ["lane 1", "lane 2", "lane 3"]),
        ("classes.txt", "background\n#1 bolt\n#bolt", ["background", "#1 bolt", "#bolt"]),
        ("classes.txt", "background\n2 wheeler\n4 wheeler", ["background", "2 wheeler", "4 wheeler"]),
        ("classes.txt", "road\n2 wheeler\n4 wheeler", ["road", "2 wheeler", "4 wheeler"]),
        ("data.yaml", "train: images\nnames: [no, 1.10, car]", ["no", "1.10", "car"]),
    ],
)
def test_lists_as_people_write_them(name, content, expected):
    write(mask_folder("in", names=None) / name, content)
    assert (prepared("in").named(0) == np.array(expected)[TRUTH]).all()


def test_256_names_are_refused():
    with pytest.raises(CrrnError, match="limit of 255"):
        prepared(mask_folder("in", encode=through(0, 1, 255), names=["background", *(f"n{n}x" for n in range(255))]))


def test_names_that_differ_in_case_are_one_class():
    data = prepared(mask_folder("in", names=["Sky", "sky", "car"]))
    assert data.names == ["sky", "car"]
    assert "Sky and sky" in data.told


def test_a_class_that_no_training_image_has_gets_a_warning():
    mask_folder("in/train", encode=through(0, 1, 1))
    assert "no training image has car" in prepared(mask_folder("in/val", [9]).parent).told


def test_each_folder_may_have_its_own_table():
    for seed in range(4):
        save(f"in/{seed}_json/img.png", scene(seed)[0])
        save(f"in/{seed}_json/label.png", (scene(seed)[1] == 2).astype(np.uint8))
        save(f"in/{seed}_json/label_viz.png", scene(seed)[0] // 2)
        write(f"in/{seed}_json/label_names.txt", "_background_\n" + ("car", "bus")[seed % 2])
    data = prepared("in")
    assert [set(data.named(f"{seed}_json/img.png").ravel()) - {"_background_"} for seed in (0, 1)] == [{"car"}, {"bus"}]


def test_what_skip_bad_names_is_left_out():
    mask_folder("in", encode=through(0, 1, 1), names=["0 sky", "1 grass"])
    data = prepared(mask_folder("in", [7], names=None), skip_bad=True)
    assert list(data.labels) == ["0", "1", "2", "3"]
    assert "7.png" in data.findings.problems[0]


def test_one_cause_in_many_files_is_one_line(crrn):
    mask_folder("in", range(40), encode=lambda labels: labels[:30])
    told = crrn("prepare", "in", status=1).err
    (line,) = (line for line in told.splitlines() if "96×30" in line)
    assert "40 like this" in line
    assert line.count("masks/") == 3
    assert "--skip-bad" not in told
    assert Path(told.splitlines()[-1].split()[0]).read_text().count("96×30") == 40


def test_photos_without_a_mask_can_be_kept_as_background(crrn):
    save(mask_folder("in", encode=through(0, 0, 255), names=None) / "images/9.png", scene(9)[0])
    crrn(*answers(crrn("prepare", "in").err)[0])
    assert (contents("data/in.h5").named(9) == "background").all()


@pytest.mark.parametrize("suffix", ["mat", "npy", "txt"])
def test_label_matrices(suffix):
    for seed in range(3):
        rgb, labels = scene(seed)
        save(f"in/photos/{seed}.jpg", rgb)
        path = write(f"in/annotations/pixel-level/{seed}.{suffix}", "")
        writers = {"mat": lambda p, v: scipy.io.savemat(p, {"groundtruth": v, "scale": 2}), "npy": np.save}
        writers.get(suffix, lambda p, v: np.savetxt(p, v, "%d"))(path, labels.astype(float))
    assert (prepared("in").labels["0"] == TRUTH).all()


@pytest.mark.parametrize(
    ("encode", "options"),
    [
        (through(0, 1, 2, dtype=np.int64), {}),
        (through(0, 1, 2, dtype=np.float32), {"compression": "lzw"}),
        (through(0, 1, 2), {"photometric": "miniswhite"}),
        (lambda labels: np.uint8([labels == 1, labels == 2]) * 255, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (lambda labels: np.uint8([labels == 1, labels == 2]), {"photometric": "minisblack"}),
        (lambda labels: np.uint8([labels == n for n in range(3)]) * 255, {"imagej": True, "metadata": {"axes": "CYX"}}),
    ],
    ids=["int64", "float", "inverting LUT", "a channel for each class", "a page for each class", "one-hot"],
)
def test_scientific_masks(encode, options):
    for seed in range(3):
        save(f"in/images/{seed}.jpg", scene(seed)[0])
        tiff(f"in/masks/{seed}.tif", encode(scene(seed)[1]), **options)
    write("in/classes.txt", "\n".join(NAMES))
    assert (prepared("in").named(0) == np.array(NAMES)[TRUTH]).all()


@pytest.mark.parametrize(
    ("nodata", "dtype"), [(9, np.uint8), (-9999, np.int16), (np.nan, np.float32), (-3.4e38, np.float32)]
)
def test_nodata_in_a_mask_is_void(nodata, dtype):
    save("in/images/0.jpg", scene(0)[0])
    tiff("in/masks/0.tif", through(0, 1, nodata, dtype=dtype)(TRUTH), extratags=[(42113, "s", 0, str(nodata))])
    assert (prepared("in").labels["0"] == through(0, 1, 255)(TRUTH)).all()


def test_a_background_that_is_marked_as_nodata_is_asked_about(crrn):
    save("in/images/0.jpg", scene(0)[0])
    tiff("in/masks/0.tif", through(0, 0, 1)(TRUTH), extratags=[(42113, "s", 0, "0")])
    crrn(*answers(crrn("prepare", "in", status=1).err)[0])
    assert (contents("data/in.h5").labels["0"] == (TRUTH == 2)).all()
