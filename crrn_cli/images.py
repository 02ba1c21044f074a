"""The one place where files become pixels, and pixels become files."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from crrn_cli.errors import CrrnError, reading
from crrn_cli.limits import MAX_PIXELS, MAX_RASTER_BYTES
from crrn_cli.rasters import Intensity, Raster

if TYPE_CHECKING:
    from crrn_cli.tiff import Content, Layout

Size = tuple[int, int]  # height, width

IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif",
    ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm",
}  # fmt: skip
# Only these decoders are tried: some of Pillow's others start outside programs.
FORMATS = ("JPEG", "PNG", "HEIF", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
JPEG_QUALITY = 90
PLAIN = Intensity()
# By EXIF orientation: the steps along rows and columns. From 5 on, the picture is transposed first.
STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 5: (1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # about broken EXIF blocks, which viewers pass over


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
class Page:
    """One image of a TIFF stack."""

    file: Path
    number: int  # from 1
    layout: "Layout"

    def open(self, mode: str) -> IO[bytes]:
        return self.file.open("rb")

    def __str__(self) -> str:
        return f"{self.file}#{self.number}"


@dataclass(frozen=True)
class Channels:
    """One image whose bands lie in several files."""

    files: tuple[Path, ...]

    def __str__(self) -> str:
        return str(self.files[0])


ImageFile = Path | Embedded | Page
ImageSource = ImageFile | Channels


@dataclass(frozen=True)
class Header:
    size: Size  # upright
    orientation: int
    bands: int = 3
    is_deep: bool = False  # its values are not bytes


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def channel_files(name: str, count: int) -> list[str]:
    """a_0000.png, a_0001.png and so on, as nnU-Net names an image's channels. Empty unless `name` is the first."""
    match = re.fullmatch(r"(.*_)0000(\.\w+)", name, re.DOTALL)
    return [f"{match[1]}{number:04}{match[2]}" for number in range(count)] if match else []


def _too_large(source: object) -> CrrnError:
    return CrrnError(
        f"{source}: more than {MAX_PIXELS // 10**6} megapixels or {MAX_RASTER_BYTES // 10**9} GB. Cut it up."
    )


def _tiff_layouts(source: ImageFile, file: IO[bytes]) -> list["Layout"]:
    """Empty for a file that Pillow should read."""
    if isinstance(source, Page):
        return [source.layout]
    if file.read(4) not in TIFF_SIGNATURES:
        return []
    from crrn_cli import tiff

    file.seek(0)
    try:
        return [layout for layout in tiff.read_layouts(file) if not layout.needs_pillow]
    except tiff.TooLargeError:
        raise _too_large(source) from None


def _open_with_pillow(source: ImageFile, file: IO[bytes]) -> Image.Image:
    """As `Image.open`, but without its limit on pixels, which is a global and so belongs to the host program."""
    file.seek(0)
    beginning = file.read(32)
    Image.preinit()
    for name in FORMATS:
        if name not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN[name]
        if accepts and accepts(beginning):
            file.seek(0)
            try:
                return factory(file, "")
            except SyntaxError:  # Pillow's word for another format
                continue
            except Image.DecompressionBombError:  # some decoders check the limit themselves
                if (Image.MAX_IMAGE_PIXELS or 0) >= MAX_PIXELS:
                    raise _too_large(source) from None
                raise CrrnError(
                    f"{source}: has more pixels than Pillow allows in this program. "
                    f"Set PIL.Image.MAX_IMAGE_PIXELS = {MAX_PIXELS:_} first."
                ) from None
    raise ValueError("empty, damaged or in an unknown format")


@contextmanager
def open_image(source: ImageFile) -> Iterator["Image.Image | tuple[Layout, Callable[[], Content]]"]:
    """Pillow's image or, for a TIFF, its first image's layout and a function that reads it."""
    with reading(source, "an image"), source.open("rb") as file:
        if layouts := _tiff_layouts(source, file):
            from crrn_cli.tiff import read_content

            file.seek(0)
            yield layouts[0], lambda: read_content(file, layouts[0])
            return
        with _open_with_pillow(source, file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise _too_large(source)
            yield image


def list_pages(path: Path) -> list[Path | Page]:
    """A stack's pages, or else the file itself."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return [path]
    with reading(path, "an image"), path.open("rb") as file:
        layouts = _tiff_layouts(path, file)
    return [Page(path, number, layout) for number, layout in enumerate(layouts, 1)] if layouts[1:] else [path]


def page_stem(stem: str, number: int) -> str:
    """What the files that are made from a stack's page are called."""
    return f"{stem}_page{number:03}"


def images_in(path: Path, files: int = 1) -> list[ImageSource]:
    """The images that a file holds or begins, for a model that reads each from that many files."""
    if files > 1 and (names := channel_files(path.name, files)):
        return [Channels(tuple(path.with_name(name) for name in names))]
    return list(list_pages(path))


def exif_orientation(image: Image.Image) -> int:
    with suppress(Exception):  # a broken EXIF block fails in many ways, and says nothing
        return int(image.getexif().get(ExifTags.Base.Orientation) or 1)
    return 1


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to (H, W, ...)."""
    if orientation not in STEPS:
        return pixels
    down, right = STEPS[orientation]
    if pixels.dtype == np.uint8 and pixels.shape[2:] in ((), (3,)):  # OpenCV is five times faster on photos
        pixels = cv2.transpose(pixels) if orientation > 4 else pixels
        return pixels if orientation == 5 else cv2.flip(pixels, -1 if down == right else int(right < 0))
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if orientation > 4 else pixels)[::down, ::right])


def is_deep_colour(image: Image.Image) -> bool:
    """Pillow keeps only the high bytes of such a PNG."""
    tiles = getattr(image, "tile", None)
    return image.format == "PNG" and image.mode in ("RGB", "RGBA") and bool(tiles) and ";16" in str(tiles)


def read_header(source: ImageSource) -> Header:
    if isinstance(source, Channels):
        first, *others = map(read_header, source.files)
        return Header(first.size, first.orientation, len(source.files), any(h.is_deep for h in (first, *others)))
    with open_image(source) as image:
        if isinstance(image, tuple):
            layout = image[0]
            size = layout.size[::-1] if layout.orientation in (5, 6, 7, 8) else layout.size
            return Header(size, layout.orientation, layout.bands, layout.is_deep)
        # Pillow finds a PNG's late EXIF chunk only by decoding it all; `exif` in `info` is the usual case.
        orientation = 1 if image.format == "PNG" and "exif" not in image.info else exif_orientation(image)
        # Pillow reports a TIFF's size upright already.
        sideways = orientation in (5, 6, 7, 8) and image.format != "TIFF"
        is_deep = image.mode.startswith(("I", "F")) or is_deep_colour(image)
        return Header(image.size if sideways else image.size[::-1], orientation, is_deep=is_deep)


def has_place_tags(path: Path) -> bool:
    """Whether it is a GeoTIFF."""
    with reading(path, "an image"), path.open("rb") as file:
        if file.read(4) not in TIFF_SIGNATURES:
            return False
        from crrn_cli.tiff import read_layouts

        file.seek(0)
        return read_layouts(file)[0].is_georeferenced


def _as_shown(content: "Content") -> np.ndarray:
    values = content.values
    if content.palette is not None and values.dtype == np.uint8:
        return content.palette[values[..., 0]]
    if values.dtype == np.uint8 and content.bits < 8:
        values = values * np.uint8(255 // (2**content.bits - 1))
    return ~values if content.is_inverted and values.dtype == np.uint8 else values


def raster_of(image: Image.Image, source: object = "The image") -> Raster:
    """Upright, and without alpha."""
    image.load()
    orientation = exif_orientation(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)[..., None]
    else:
        image = image.convert("RGBA") if image.mode == "P" else image
        values = _as_array(image if image.mode == "RGB" else image.convert("RGB"))
    return Raster(turn_upright(values, orientation), source=source)


def read_raster(source: ImageSource) -> Raster:
    """A picture's own values, upright, and without alpha."""
    if isinstance(source, Channels):
        bands = [read_raster(file).values[..., 0] for file in source.files]
        if len({band.shape for band in bands}) > 1:
            raise CrrnError(f"{source}: its channels' files differ in size. Save them at one size.")
        return Raster(np.dstack(bands), source=source)
    with open_image(source) as image:
        if isinstance(image, tuple):
            layout, content = image[0], image[1]()
            has_outside = layout.is_georeferenced and content.alpha is not None and not content.alpha.all()
            outside = turn_upright(np.asarray(content.alpha == 0), layout.orientation) if has_outside else None
            return Raster(turn_upright(_as_shown(content), layout.orientation), content.nodata, source, outside)
        if not is_deep_colour(image):
            return raster_of(image, source)
        import imagecodecs

        with source.open("rb") as file:
            values = imagecodecs.png_decode(file.read())
        return Raster(
            turn_upright(values[..., : 3 if values.shape[2] > 2 else 1], exif_orientation(image)), None, source
        )


def _as_array(image: Image.Image) -> np.ndarray:
    # In strips that fit the cache: `np.asarray` on the whole makes two more full copies.
    rows = max(1, 2**18 // image.width)
    if rows >= image.height:
        return np.array(image)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, rows):
        pixels[top : top + rows] = np.asarray(image.crop((0, top, image.width, min(top + rows, image.height))))
    return pixels


def pack_colours(rgb: np.ndarray) -> np.ndarray:
    """(..., 3) bytes as 0xRRGGBB."""
    return (rgb[..., 0].astype(np.uint32) << 8 | rgb[..., 1].astype(np.uint8)) << 8 | rgb[..., 2].astype(np.uint8)


def unpack_colours(packed: np.ndarray) -> np.ndarray:
    return (np.asarray(packed, np.uint32)[..., None] >> np.array([16, 8, 0], np.uint32) & 255).astype(np.uint8)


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


def encode_cutout(rgb: np.ndarray, binary: np.ndarray) -> bytes:
    """A PNG that is transparent where `binary` is 0. Nothing of the photo stays hidden there."""
    return cv2.imencode(".png", cutout(rgb, binary, cv2.COLOR_RGB2BGRA))[1].tobytes()


def cutout(rgb: np.ndarray, binary: np.ndarray, order: int = cv2.COLOR_RGB2RGBA) -> np.ndarray:
    pixels = cv2.cvtColor(rgb, order)
    pixels.view(np.uint32)[..., 0] *= binary > 0
    return pixels


def encode_jpeg(rgb: np.ndarray) -> bytes:
    """Uses `rgb` as scratch space, which saves a copy of a large photo."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR, dst=rgb)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
