"""The one place where files become pixels, and pixels become files."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from crrn_cli.errors import CrrnError, reading
from crrn_cli.limits import MAX_PIXELS

Size = tuple[int, int]  # height, width

IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif",
    ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm",
}  # fmt: skip
# Only these decoders are tried: some of Pillow's others start outside programs.
FORMATS = ("JPEG", "PNG", "HEIF", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
JPEG_QUALITY = 90
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT, 3: Image.Transpose.ROTATE_180, 4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE, 6: Image.Transpose.ROTATE_270, 7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}  # fmt: skip

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `_opened` refuses instead


@dataclass(frozen=True)
class Embedded:
    """An image held inside another file, fetched only when it is needed."""

    container: Path
    read: Callable[[], bytes]

    def open(self, mode: str) -> io.BytesIO:
        return io.BytesIO(self.read())

    def __str__(self) -> str:
        return f"the image in {self.container}"


@dataclass(frozen=True)
class Mask:
    """A mask file's content, before anyone has decided what its values mean."""

    values: np.ndarray  # (H, W): palette indices, grey levels, or colours as 0xRRGGBB
    is_colour: bool
    palette: np.ndarray | None  # (256,) of 0xRRGGBB
    is_lossy: bool


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


@contextmanager
def _opened(source: Path | Embedded) -> Iterator[Image.Image]:
    with reading(source, "an image"), source.open("rb") as file:
        try:
            with Image.open(file, formats=FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield image
        except Image.DecompressionBombError:
            raise CrrnError(f"{source}: more than {MAX_PIXELS // 10**6} megapixels. Cut it up.") from None
        except Image.UnidentifiedImageError:
            raise ValueError("empty, damaged or in an unknown format") from None


def _orientation(image: Image.Image) -> int:
    return int(image.getexif().get(ExifTags.Base.Orientation) or 1)


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(TURNS[orientation]) if orientation in TURNS else image


def turn_upright(labels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to uint8 (H, W)."""
    return np.asarray(_turned(Image.fromarray(labels), orientation))


def read_size(source: Path | Embedded) -> tuple[Size, int]:
    """The upright size and the EXIF orientation, from the header."""
    with _opened(source) as image:
        # Pillow finds a PNG's late EXIF chunk only by decoding it all; `exif` in `info` is the usual case.
        orientation = 1 if image.format == "PNG" and "exif" not in image.info else _orientation(image)
        # Pillow reports a TIFF's size upright already.
        sideways = orientation in (5, 6, 7, 8) and image.format != "TIFF"
        return (image.size if sideways else image.size[::-1]), orientation


def read_photo(source: Path | Embedded) -> np.ndarray:
    """uint8 (H, W, 3) RGB, upright. Alpha is dropped."""
    with _opened(source) as image:
        image.load()
        orientation = _orientation(image)
        if image.mode.startswith(("I", "F")):
            deep = np.asarray(image)
            top = 65535 if image.mode.startswith("I;16") else max(float(np.nanmax(deep)), 1)
            image = Image.fromarray(cv2.convertScaleAbs(deep.clip(0).astype(np.float32), alpha=255 / top))
        elif image.mode == "P":
            image = image.convert("RGBA")
        if image.mode != "RGB":
            image = image.convert("RGB")
        return _as_array(_turned(image, orientation))


def _as_array(image: Image.Image) -> np.ndarray:
    # In strips that fit the cache: `np.asarray` on the whole makes two more full copies.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = max(1, 2**18 // image.width)
    for top in range(0, image.height, rows):
        pixels[top : top + rows] = np.asarray(image.crop((0, top, image.width, min(top + rows, image.height))))
    return pixels


def pack_colours(rgb: np.ndarray) -> np.ndarray:
    """(..., 3) bytes as 0xRRGGBB."""
    return (rgb[..., 0].astype(np.uint32) << 8 | rgb[..., 1].astype(np.uint8)) << 8 | rgb[..., 2].astype(np.uint8)


def unpack_colours(packed: np.ndarray) -> np.ndarray:
    return (np.asarray(packed, np.uint32)[..., None] >> np.array([16, 8, 0], np.uint32) & 255).astype(np.uint8)


def _with_alpha(values: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Paint programs may save one flat colour, with the shape in its alpha alone."""
    if alpha.all() or (values != values[0, 0]).any():
        return values
    painted = np.zeros_like(values)
    painted[alpha > 127] = values[0, 0] if values[0, 0].any() else 255
    return painted


def read_mask(source: Path | Embedded) -> Mask:
    """A mask's values, upright. Grey saved as RGB counts as grey, and one bit as 0 and 255."""
    with _opened(source) as image:
        image.load()
        is_lossy = image.format in ("JPEG", "MPO")
        image = _turned(image, _orientation(image))
        palette = None
        if image.mode in ("P", "PA"):
            entries = pack_colours(np.reshape(image.getpalette("RGB") or [], (-1, 3)))
            palette = np.pad(entries, (0, 256 - len(entries)))
        if image.mode in ("LA", "PA"):
            values = np.asarray(image.getchannel(0))
        elif image.mode in ("P", "L") or image.mode.startswith(("I", "F")):
            values = np.asarray(image)
        else:
            values = np.asarray(image.convert("L" if image.mode == "1" else "RGB"))
        if image.mode in ("LA", "RGBA"):
            values = _with_alpha(values, np.asarray(image.getchannel("A")))
    if values.ndim == 3 and (values[..., 0] == values[..., 1]).all() and (values[..., 0] == values[..., 2]).all():
        values = values[..., 0]
    is_colour = values.ndim == 3
    if is_colour:
        values = pack_colours(values)
    elif values.dtype.kind == "f" and not (np.isfinite(values).all() and (values == np.rint(values)).all()):
        raise CrrnError(f"{source}: holds fractions, not class ids. Save the mask with whole numbers.")
    elif values.dtype != np.uint8:
        values = values.astype(np.int32)
    return Mask(np.ascontiguousarray(values), is_colour, palette, is_lossy)


def resize_photo(rgb: np.ndarray, size: Size) -> np.ndarray:
    height, width = size
    if rgb.shape[:2] == size:
        return rgb
    if rgb.shape[0] > 4 * height and rgb.shape[1] > 4 * width:
        # 64 samples for each pixel look the same as averaging them all, at a tenth of the time.
        rgb = cv2.resize(rgb, (4 * width, 4 * height), interpolation=cv2.INTER_LINEAR)
    shrinks = rgb.shape[0] * rgb.shape[1] > height * width
    return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def resize_labels(labels: np.ndarray, size: Size) -> np.ndarray:
    """The label under each new pixel's centre: no new ids, and no shift against the photo."""
    if labels.shape == size:
        return labels
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(labels.shape, size, strict=True))
    return labels[rows][:, columns]


def count_ids(ids: np.ndarray) -> np.ndarray:
    """int64 (256,): how often each byte occurs."""
    flat = ids.reshape(-1)
    # OpenCV counts in float32, which is exact up to 2**24.
    parts = (cv2.calcHist([flat[at : at + 2**24]], [0], None, [256], [0, 256]) for at in range(0, flat.size, 2**24))
    return np.sum([part.reshape(-1).astype(np.int64) for part in parts], axis=0)


def encode_png(values: np.ndarray, palette: np.ndarray | None = None) -> bytes:
    """uint8 (H, W) as a grey PNG, or as a palette PNG if given a (256, 3) palette."""
    image = Image.fromarray(values)
    if palette is not None:
        image.putpalette(palette.tobytes())
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=2)
    return file.getvalue()


def encode_jpeg(rgb: np.ndarray) -> bytes:
    """Uses `rgb` as scratch space, which saves a copy of a large photo."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR, dst=rgb)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
