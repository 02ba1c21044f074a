from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, strategies
from PIL import Image, ImageOps

from crrn_cli import CrrnError, images
from crrn_cli.images import count_ids, read_header, resize_labels, resize_photo, turn_upright
from tests.support import SHARED, needs_shared, read_photo, save, scene, write


def difference(a, b):
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_read_as_a_viewer_shows_it(orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = scene(0)[0]
    path = save(f"a.{suffix}", stored, exif=exif, quality=98) if suffix != "tif" else save("a.tif", stored, exif=exif)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(save("reference.png", stored, exif=exif))))
    assert difference(read_photo(path), shown) < 8
    assert read_header(path).size == shown.shape[:2]
    assert (turn_upright(stored, orientation) == shown).all()


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.png", "RGBA", {}),
        ("a.png", "P", {"transparency": 0}),
        ("a.jpg", "CMYK", {}),
        ("a.JPG", "RGB", {"progressive": True}),
        ("really a png [1] é.jpg", "RGB", {"format": "PNG"}),
        *((f"a.{suffix}", "RGB", {}) for suffix in ("webp", "avif", "heic", "tiff", "bmp")),
    ],
)
def test_every_kind_of_file_gives_the_plain_picture(name, mode, options):
    rgb = cv2.blur(scene(0)[0], (5, 5))
    image = Image.fromarray(rgb).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert difference(read_photo(save(name, image, **options)), rgb) < 4


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_grey_and_16_bit_pictures_keep_their_tones(name):
    rgb = scene(0)[0]
    grey = rgb[..., 1]
    for pixels in (grey, np.dstack([grey, grey]), grey.astype(np.uint16) * 257):
        assert (read_photo(save(name, pixels)) == grey[..., None]).all()
    cv2.imwrite(name, rgb[..., ::-1].astype(np.uint16) * 257)
    assert (read_photo(Path(name)) == rgb).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_cut_file_is_named(name, kept):
    whole = save(name, scene(0)[0]).read_bytes()
    with pytest.raises(CrrnError, match=name):
        read_photo(write(name, whole[: int(kept * len(whole))]))


def test_too_many_pixels_are_refused(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(CrrnError, match="megapixels"):
        read_photo(save("a.png", scene(0)[0]))


@given(strategies.integers(8, 300), strategies.integers(8, 300))
def test_resized_labels_gain_no_id_and_stay_on_the_photo(old, new):
    ramp = np.tile(np.arange(old), (2, 1))
    picked = resize_labels(ramp, (2, new))[0]
    centres = (np.arange(new) + 0.5) * old / new
    assert ((picked <= centres + 1e-9) & (centres <= picked + 1 + 1e-9)).all()


@pytest.mark.parametrize("size", [(32, 32), (200, 260), (900, 900)])
def test_resized_photos_and_labels_agree(size):
    labels = scene(1, (600, 700))[1]
    photo = resize_photo(np.eye(3, dtype=np.uint8)[labels] * 255, size)
    assert (photo.argmax(2) == resize_labels(labels, size)).mean() > 0.985


def test_counts_are_exact_past_float32():
    assert count_ids(np.ones(2**24 + 3, np.uint8))[1] == 2**24 + 3


@needs_shared
def test_real_files():
    samples = SHARED / "samples"
    upright = [read_photo(path) for path in sorted(samples.glob("exif/*.jpg"))]
    assert len(upright) == 8
    assert all(photo.shape == (1200, 1800, 3) and difference(photo, upright[0]) < 5 for photo in upright)
    for path in samples.glob("pngsuite/png/basi*.png"):
        assert (read_photo(path) == read_photo(path.with_name(path.name.replace("basi", "basn")))).all()
    hopper = read_photo(samples / "pillow/hopper.png")
    for name in ("hopper.webp", "avif/hopper.avif", "avif/hopper.heif"):
        assert difference(read_photo(samples / "pillow" / name), hopper) < 8
    deep, target = (
        read_photo(samples / "pillow" / name) for name in ("tiff_16bit_RGB.tiff", "tiff_16bit_RGB_target.png")
    )
    assert difference(deep, target) < 1
    assert all(read_photo(path).ndim == 3 for path in (samples / "pillow").rglob("*.*"))
