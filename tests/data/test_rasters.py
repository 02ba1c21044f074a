"""Photos of more than 8 bits or three bands, and stacks: through prepare, train, label and export."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image

from crrn_cli import CrrnError, Labeler
from crrn_cli.images import list_pages
from tests.support import contents, prepared, read_photo, save, scene, tiff, write

NODATA = 42113


def raster_folder(encode, seeds=range(4), suffix="tif", **options):
    for seed in seeds:
        rgb, labels = scene(seed)
        path = write(f"in/images/{seed}.{suffix}", b"")
        tiff(path, encode(rgb), **options) if suffix == "tif" else cv2.imwrite(path, encode(rgb)[..., ::-1])
        save(f"in/masks/{seed}.png", labels)
    return "in"


@pytest.mark.parametrize(
    ("encode", "options"),
    [
        (lambda rgb: rgb.astype(np.uint16), {}),
        (lambda rgb: rgb.astype(np.uint16) * 257, {"compression": "lzw", "predictor": True, "tile": (32, 32)}),
        (lambda rgb: rgb.astype(">u2") * np.uint16(257), {"byteorder": ">", "bigtiff": True}),
        (lambda rgb: rgb / 255, {"photometric": "rgb"}),
        (lambda rgb: rgb.astype(np.int64), {"photometric": "rgb"}),
        (lambda rgb: rgb.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX", "mode": "composite"}}),
        (lambda rgb: rgb.transpose(2, 0, 1), {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}),
        (lambda rgb: rgb.transpose(2, 0, 1), {"photometric": "minisblack", "planarconfig": "separate"}),
        (lambda rgb: np.dstack([rgb, rgb]), {"photometric": "minisblack", "planarconfig": "contig"}),
        (lambda rgb: np.dstack([rgb, rgb]), {"photometric": "minisblack"}),
        (lambda rgb: rgb.astype(np.uint16), {"suffix": "png"}),
    ],
)
def test_the_8_bit_picture_comes_back(encode, options):
    assert (prepared(raster_folder(encode, **options)).photos["0"] == scene(0)[0]).all()


@pytest.mark.parametrize(
    ("encode", "suffix"),
    [
        (lambda rgb: rgb[..., 0].astype(np.uint16) * 16, "tif"),
        (lambda rgb: rgb.astype(np.uint16) * 4, "png"),
        (lambda rgb: rgb[..., 0].astype(np.int16) * 5 - 1000, "tif"),
        (lambda rgb: rgb[..., 0].astype(np.uint16) + 30_000, "tif"),
        (lambda rgb: rgb[..., 0].astype(np.float32) * 1e-6, "tif"),
    ],
    ids=["12 bits", "10 bits in colour", "signed", "thermal", "tiny"],
)
def test_values_use_most_of_the_bytes(encode, suffix):
    photo = prepared(raster_folder(encode, suffix=suffix)).photos["0"]
    assert np.ptp(photo) > 200
    assert np.corrcoef(photo[..., 0].ravel(), scene(0)[0][..., 0].ravel())[0, 1] > 0.999


def test_a_value_is_one_grey_in_all_images_despite_hot_pixels():
    for seed in range(4):
        values = scene(0)[0][..., 0] * np.float32(4 if seed < 3 else 2)
        values[0, :2] = 60_000 * (seed % 2), 300
        tiff(f"in/images/{seed}.tif", values)
        save(f"in/masks/{seed}.png", scene(0)[1])
    photos = prepared("in").photos
    assert len({int(photo[0, 1, 0]) for photo in photos.values()}) == 1
    assert np.ptp(photos["0"][1:]) > 150


def test_bands_are_named_and_can_be_chosen():
    raster_folder(lambda rgb: np.dstack([rgb, 255 - rgb[..., :1]]), photometric="minisblack", planarconfig="contig")
    assert "Of the 4 bands, the model will see 1, 2, 3" in prepared("in").told
    assert (prepared("in", bands=[4, 1, 2]).photos["0"][..., 0] == 255 - scene(0)[0][..., 0]).all()
    with pytest.raises(CrrnError, match="band 5 is needed"):
        prepared("in", bands=[5])


@pytest.mark.parametrize(("nodata", "dtype"), [(-9999, np.int16), (np.nan, np.float32), (0, np.uint8)])
def test_nodata_is_void_and_outside_the_range(nodata, dtype):
    def encode(rgb):
        values = rgb.clip(1).astype(dtype)
        values[:20] = nodata
        return values

    data = prepared(raster_folder(encode, photometric="rgb", extratags=[(NODATA, "s", 0, str(nodata))]))
    assert (data.labels["0"][:20] == 255).all()
    assert (data.labels["0"][20:] == scene(0)[1][20:]).all()
    assert (data.photos["0"][20:] == scene(0)[0][20:].clip(1)).all()


def stacks(**options):
    for stack in range(3):
        rgbs, labels = zip(*map(scene, range(4 * stack, 4 * stack + 4)), strict=True)
        tiff(f"in/images/s{stack}.tif", np.stack(rgbs)[..., 0], photometric="minisblack", **options)
        tiff(f"in/masks/s{stack}.tif", np.stack(labels), photometric="minisblack", **options)


@pytest.mark.parametrize(
    "options", [{}, {"compression": "zlib"}, {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}]
)
def test_a_stacks_pages_are_images_on_one_side(crrn, options):
    stacks(**options)
    crrn("prepare", shutil.make_archive("in", "zip", "in"))
    data = contents("data/in.h5")
    assert (data.labels["images/s1.tif#2"] == scene(5)[1]).all()
    assert (data.photos["images/s1.tif#2"] == scene(5)[0][..., :1]).all()
    sides = [{data.splits[f"images/s{stack}.tif#{page}"] for page in range(1, 5)} for stack in range(3)]
    assert [len(side) for side in sides] == [1] * 3
    assert set.union(*sides) == {"train", "test"}
    assert crrn("eval", "--masks", "in/masks", "--json").json["miou"] == 1


@pytest.mark.parametrize("names", [("images", "labels"), ("train-volume", "train-labels"), ("raw", "ground_truth")])
def test_a_single_stack_is_read_and_nothing_is_held_out(names):
    for name, pages in zip(names, zip(*map(scene, range(4)), strict=True), strict=True):
        tiff(f"in/{name}.tif", np.stack(pages), photometric="rgb" if name == names[0] else "minisblack")
    data = prepared("in")
    assert (data.labels[f"{names[0]}.tif#3"] == scene(2)[1]).all()
    assert "all one stack" in data.told


def test_a_hyperstack_has_channels_within_its_pages():
    values = np.stack([scene(seed)[0] for seed in range(4)]).reshape(2, 2, 64, 96, 3).transpose(0, 1, 4, 2, 3)
    pages = list_pages(tiff("a.tif", values, imagej=True, metadata={"axes": "TZCYX"}))
    assert [(read_photo(page) == scene(seed)[0]).all() for seed, page in enumerate(pages)] == [True] * 4


def test_a_preview_is_no_page():
    tiff("a.tif", scene(0)[0])
    tifffile.imwrite("a.tif", scene(0)[0][::3, ::5], append=True, subfiletype=1, metadata=None)
    assert list_pages(Path("a.tif")) == [Path("a.tif")]


def test_stacks_of_different_lengths_are_named():
    stacks()
    save("in/masks/s1.tif", scene(0)[1])
    with pytest.raises(CrrnError, match=r"s1\.tif: has 1 pages, but its photo has 4"):
        prepared("in")


def test_label_writes_each_page_and_eval_finds_them(crrn, trained):
    stacks()
    lines = crrn("label", "in/images", "--model", trained, "--json").lines
    assert [line["page"] for line in lines] == [1, 2, 3, 4] * 3
    assert (np.asarray(Image.open(lines[5]["mask"])) == Labeler(trained).label(scene(5)[0][..., 0])).all()
    crrn("prepare", "in", "--classes", "sky,grass,car")
    direct = crrn("eval", trained, "--data", "in", "--json").json
    assert crrn("eval", "--masks", "predictions", "--json").json["pa"] == direct["pa"]


def test_the_model_and_its_export_carry_the_range_and_the_bands(crrn):
    def encode(rgb):
        return np.dstack([np.zeros_like(rgb[..., 0]), rgb]).astype(np.int16) * 9 - 500

    options = {"photometric": "minisblack", "planarconfig": "contig", "extratags": [(NODATA, "s", 0, "-9999")]}
    crrn("prepare", raster_folder(encode, range(8), **options), "--bands", "2,3,4")
    crrn("train", "--steps", 2)
    crrn("export", "--out", "a.onnx")
    card = json.loads(onnxruntime.InferenceSession("a.onnx").get_modelmeta().custom_metadata_map["crrn"])
    low, high = card["intensity"]["range"]
    assert card["intensity"]["bands"] == [2, 3, 4]
    dark = encode(scene(20)[0] // 3)  # on a range of its own, it would look like the others
    dark[:5] = -9999
    path, labeler = tiff("dark.tif", dark, **options), Labeler("a.onnx")
    expected = np.rint((dark[5:, :, 1:].clip(low, high) - low) * 255 / (high - low))
    assert np.abs(labeler.read(path)[0][5:] - expected).max() <= 1
    (line,) = crrn("label", path, "--json").lines
    ids = np.asarray(Image.open(line["mask"]))
    assert (ids[:5] == 255).all()
    assert (ids == labeler.label(path)).all()
    assert (ids[5:] == labeler.label(dark)[5:]).all()
    assert "band 4 is needed" in crrn("label", save("plain.jpg", scene(0)[0]), status=1).err


def test_a_new_range_moves_no_photo():
    before = prepared(raster_folder(lambda rgb: rgb.astype(np.uint16) * 16, range(20))).splits
    assert (
        before.items() <= prepared(raster_folder(lambda rgb: rgb.astype(np.uint16) * 90, range(20, 30))).splits.items()
    )


@pytest.mark.parametrize("kept", [0.001, 0.6])
def test_a_cut_tiff_is_named(kept):
    whole = tiff("a.tif", scene(0)[0].astype(np.float32), photometric="rgb").read_bytes()
    with pytest.raises(CrrnError, match=r"a\.tif"):
        read_photo(write("a.tif", whole[: int(kept * len(whole))]))


@pytest.mark.parametrize(
    "exif", [b"Exif\0\0", b"Exif\0\0junk here", b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0MM\0*\0\0\0\x08\xff\xff"]
)
def test_a_broken_exif_block_is_passed_over(exif):
    plain = read_photo(save("a.jpg", scene(0)[0]))
    content = Path("a.jpg").read_bytes()
    write("a.jpg", content[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif + content[2:])
    assert (read_photo(Path("a.jpg")) == plain).all()
