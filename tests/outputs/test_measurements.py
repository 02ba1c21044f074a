"""Counts, areas, cut-outs and GeoTIFFs."""

import csv
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.control import GroundControlPoint
from scipy import ndimage

from crrn_cli import Labeler
from crrn_cli.inference.uncertainty import Uncertainty
from tests.support import NAMES, PAINT, save, scene, tiff, write

RGB = scene(0)[0].clip(1)
GRID = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)


def geotiff(name="a.tif", pixels=RGB, **profile):
    profile = {"crs": "EPSG:32632", "transform": GRID} | profile
    with rasterio.open(name, "w", "GTiff", 96, 64, pixels.shape[2], dtype=pixels.dtype, **profile) as file:
        file.write(pixels.transpose(2, 0, 1))
    return name


def test_pixels_objects_and_areas_are_those_of_the_mask(crrn, trained):
    rgb = RGB.copy()
    rgb[2:18, 70:92] = PAINT[2]
    (line,) = crrn(
        "label", save("a.png", rgb), "--model", trained, "--json", "--csv", "a.csv", "--pixel-size", "2mm"
    ).lines
    (row,), ids = (
        csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()),
        np.asarray(Image.open(line["mask"])),
    )
    for id_, name in enumerate(NAMES):
        assert line["pixels"][name] == int(row[f"{name} pixels"]) == (ids == id_).sum()
        assert line["objects"][name] == int(row[f"{name} objects"]) == ndimage.label(ids == id_, np.ones((3, 3)))[1]
        assert line["areas"][name] == float(row[f"{name} area"]) == 4 * (ids == id_).sum()
    assert line["objects"]["car"] > 1
    assert line["area_unit"] == row["area unit"] == "mm²"
    assert "unit" in crrn("label", "a.png", "--pixel-size", "2", status=2).err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"imagej": True, "resolution": (4, 2), "metadata": {"unit": "micron"}}, (1 / 8, "µm²")),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 3}}, (1.5, "µm²")),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
    ],
)
def test_a_microscopes_calibration_gives_areas_and_dots_per_inch_do_not(crrn, options, expected):
    (line,) = crrn("label", tiff("a.tif", RGB, **options), "--json").lines
    assert line["mask"].endswith(".png")
    assert ((sum(line["areas"].values()) / (64 * 96), line["area_unit"]) if "areas" in line else None) == expected


def test_a_class_is_extracted_as_a_mask_and_a_cut_out(crrn, trained):
    arguments = ("label", ".", "--model", trained, "--extract", "Car", "--extract", "sky", "--out", ".", "--json")
    save("a.png", RGB)
    (line,), inside = crrn(*arguments).lines, Labeler(trained).label(RGB) == 2
    binary, cutout = (np.asarray(Image.open(line["extracted"]["car"][kind])) for kind in ("mask", "cutout"))
    assert (binary == inside * 255).all()
    assert (cutout == np.dstack([RGB, np.full_like(binary, 255)]) * inside[..., None]).all()
    assert crrn(*arguments).lines == [line]
    assert "sky, grass, car" in crrn("label", "a.png", "--model", trained, "--extract", "bus", status=1).err


@pytest.mark.parametrize("absence", ["nodata", "alpha", "mask band"])
def test_a_geotiff_keeps_its_place_and_its_nodata(crrn, trained, absence):
    valid = np.broadcast_to(np.arange(96) >= 20, (64, 96))
    grid, pixels = rasterio.Affine(0.4, 0.3, 500_000, 0.3, -0.4, 5_000_000), RGB * valid[..., None]
    if absence == "alpha":
        geotiff(pixels=np.dstack([pixels, valid * np.uint8(255)]), transform=grid, photometric="rgb", alpha="yes")
    else:
        geotiff(pixels=pixels, transform=grid, nodata=0 if absence == "nodata" else None)
    if absence == "mask band":
        with rasterio.open("a.tif", "r+") as file:
            file.write_mask(valid)
    arguments = ("label", "a.tif", "--model", trained, "--extract", "car", "--json")
    (line,) = crrn(*arguments).lines
    for path in (line["mask"], *line["extracted"]["car"].values()):
        with rasterio.open(path) as file:
            assert (file.crs, file.transform, file.shape) == ("EPSG:32632", grid, (64, 96))
    with rasterio.open(line["mask"]) as file:
        assert (file.read(1, masked=True).mask == ~valid).all()
        assert (file.read(1) == Labeler(trained).label(pixels))[valid].all()
        assert file.colormap(1)[0][:3] == Labeler(trained).card.classes.colours[0]
    assert sum(line["areas"].values()) == pytest.approx(valid.sum() / 4)
    assert crrn(*arguments, "--skip-existing").lines == crrn(*arguments).lines == [line]


@pytest.mark.parametrize(
    ("crs", "grid", "square_metres"),
    [
        ("EPSG:2263", (10, 0, 1e6, 0, -10, 2e5), 9.2903),  # in feet
        ("EPSG:4326", (1e-5, 0, 10, 0, -1e-5, 60), 1.11412 * 0.55800),  # a degree's lengths at 60° north, in 100 km
        ("EPSG:3857", (2, 0, 0, 0, -2, 8_399_738), 1.0034),  # Web Mercator doubles lengths there
    ],
)
def test_areas_are_those_on_the_ground(crrn, crs, grid, square_metres):
    (line,) = crrn("label", geotiff(crs=crs, transform=rasterio.Affine(*grid)), "--json").lines
    assert sum(line["areas"].values()) / (64 * 96) == pytest.approx(square_metres, rel=1e-3)


def test_a_world_file_or_control_points_place_the_mask_too(crrn):
    save("a.jpg", RGB)
    write("a.jgw", "0.5\n0\n0\n-0.5\n500000.25\n4999999.75\n")
    points = [GroundControlPoint(row, column, 10 + column, 50 - row) for row, column in ((0, 0), (0, 9), (9, 0))]
    world, controlled = crrn("label", "a.jpg", geotiff("b.tif", transform=None, gcps=points), "--json").lines
    with rasterio.open(world["mask"]) as one, rasterio.open(controlled["mask"]) as other:
        assert one.transform == GRID
        assert [point.x for point in other.gcps[0]] == [10, 19, 10]


def test_uncertainty_is_the_expected_error_of_the_classes():
    def of(object_logit):
        logits, uncertainty = np.zeros((2, 64, 64), np.float32), Uncertainty()
        logits[0], logits[1, :8] = 20, object_logit
        uncertainty.add(logits)
        return uncertainty.value

    assert of(0) == of(40) == 0
    assert 0.2 < of(20.01) < 0.3  # half the object's IoU is lost, and little of the background's
