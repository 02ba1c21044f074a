"""A mask file's values, before anyone has decided what they mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
from PIL import Image

from crrn_cli.errors import CrrnError, reading
from crrn_cli.images import ImageFile, exif_orientation, open_image, pack_colours, turn_upright
from crrn_cli.limits import MAX_CLASSES, MAX_PIXELS
from crrn_cli.utils.files import read_lines

if TYPE_CHECKING:
    from crrn_cli.tiff import Content

MATRIX_SUFFIXES = {".mat", ".npy", ".txt"}
BLACK, WHITE = 0x000000, 0xFFFFFF
PAINTED_BLACK = 1 << 24  # black paint on a transparent layer, which is not the same as no paint
NO_VALUE = -1  # stands for NaN, and for NoData that is no whole number


@dataclass(frozen=True)
class Mask:
    values: np.ndarray  # (H, W): palette indices, grey levels, or colours as 0xRRGGBB
    is_colour: bool = False
    palette: np.ndarray | None = None  # (256,) of 0xRRGGBB
    is_lossy: bool = False
    nodata: int | None = None
    is_layer: bool = False  # 0 is where it is transparent

    def as_colours(self, values: np.ndarray) -> np.ndarray:
        """Values from this mask, as the colours that a viewer shows."""
        if self.is_colour:
            return values
        if self.palette is not None:
            return self.palette[values]
        return pack_colours(values.clip(0, 255)[..., None].repeat(3, -1))

    def marked(self) -> np.ndarray:
        """bool (H, W): the object of a binary mask. Soft edges are cut halfway."""
        values = self.values
        if self.is_colour:
            values = np.maximum.reduce([values >> 16 & 255, values >> 8 & 255, values & 255, (values >> 24) * 255])
        if self.is_lossy:
            return values > max(32, values.max() / 2)
        return values > (values.max() / 2 if len(np.unique(runs(values)[0])) > 8 and values.max() > 128 else 0)


def runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each run's value and length. Masks are mostly long runs, so this makes all later work small."""
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([[flat.size > 0], flat[1:] != flat[:-1]]))
    return flat[starts], np.diff(starts, append=flat.size)


def stack_binary(layers: Sequence[np.ndarray], ids: Sequence[int], background: int) -> np.ndarray:
    """uint8 (H, W) from a bool (H, W) for each id. Where they overlap, the smaller is on top."""
    labels = np.full(layers[0].shape, background, np.uint8)
    for layer, id_ in sorted(zip(layers, ids, strict=True), key=lambda pair: -np.count_nonzero(pair[0])):
        labels[layer] = id_
    return labels


def _with_alpha(values: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Paint programs save strokes on a transparent layer, and cut-outs keep the photo inside the shape."""
    painted = alpha > alpha.max() / 2
    if painted.all() or not painted.any():
        return values
    paint, lengths = runs(values[painted])
    colours = np.unique(paint)
    if len(colours) > 16 and np.median(lengths) < 3:
        return painted * np.uint32(WHITE)
    if len(colours) > 1 and not (colours % 0x010101).any() and colours[1] < 0x202020:  # ids, saved as greys
        return values
    return np.where(painted, np.where(values == BLACK, PAINTED_BLACK, values), BLACK).astype(np.uint32)


def _from_rgb(rgb: np.ndarray, alpha: np.ndarray | None, is_lossy: bool) -> Mask:
    """Grey saved as RGB counts as grey."""
    if alpha is not None and alpha.min() < alpha.max():
        packed = _with_alpha(pack_colours(rgb), alpha)
        return Mask(packed, True, is_layer=True) if (packed % 0x010101).any() else Mask(packed.astype(np.uint8))
    if (rgb[..., 0] == rgb[..., 1]).all() and (rgb[..., 0] == rgb[..., 2]).all():
        return Mask(np.ascontiguousarray(rgb[..., 0]), is_lossy=is_lossy)
    return Mask(pack_colours(rgb), True, is_lossy=is_lossy)


def _from_numbers(values: np.ndarray, nodata: float | None, source: object, is_lossy: bool = False) -> Mask:
    if values.dtype == np.uint8:
        is_byte = nodata is not None and nodata in range(256)
        return Mask(np.ascontiguousarray(values), is_lossy=is_lossy, nodata=int(nodata or 0) if is_byte else None)
    if nodata is not None and not (abs(nodata) < 2**31 and nodata.is_integer()):
        with np.errstate(over="ignore"):
            values, nodata = np.where(values == nodata, np.int8(NO_VALUE), values), None
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values), values, NO_VALUE)
        if (values != np.rint(values)).any():
            raise CrrnError(f"{source}: holds fractions, not class ids. Save the mask with whole numbers.")
    if not -(2**31) <= values.min() <= values.max() < 2**31:
        raise CrrnError(f"{source}: holds numbers too large to be class ids. Number the classes from 0.")
    return Mask(values.astype(np.int32, order="C"), nodata=None if nodata is None else int(nodata))


def _padded_palette(entries: np.ndarray) -> np.ndarray:
    packed = pack_colours(entries[:256])
    return np.pad(packed, (0, 256 - len(packed)))


def _from_bands(bands: np.ndarray, source: object) -> Mask:
    """(H, W, n), each band a binary mask of one class. The ids count the bands from 1."""
    layers = list(np.moveaxis(bands, 2, 0))
    if len(layers) > MAX_CLASSES or any(len(np.unique(runs(layer)[0])) > 2 for layer in layers):
        raise CrrnError(
            f"{source}: has {len(layers)} bands or pages for one photo, and they are not binary masks. "
            "Save one band of class ids."
        )
    return Mask(stack_binary([layer > 0 for layer in layers], range(1, len(layers) + 1), 0))


def _from_tiff(content: "Content", orientation: int, source: object) -> Mask:
    """The stored values count, even where a viewer would show them inverted."""
    values = turn_upright(content.values, orientation)
    alpha = None if content.alpha is None else turn_upright(content.alpha, orientation)
    if content.palette is not None and values.dtype == np.uint8:
        mask = _from_numbers(values[..., 0], content.nodata, source)
        return Mask(mask.values, palette=_padded_palette(content.palette), nodata=mask.nodata)
    values = values * np.uint8(255) if content.bits == 1 else values
    bands = values.shape[2]
    # Three channels are colours too, unless they are binary masks that leave each other room.
    is_colour = content.is_rgb or (bands == 3 and (np.count_nonzero(values, axis=2) > 1).any() and values.max() > 1)
    if values.dtype == np.uint8 and (is_colour or alpha is not None):
        return _from_rgb(values[..., :3] if bands > 2 else values[..., :1].repeat(3, 2), alpha, content.is_lossy)
    if bands == 1 or (content.is_rgb and (values == values[..., :1]).all()):
        return _from_numbers(values[..., 0], content.nodata, source, content.is_lossy)
    return _from_bands(values, source)


def _from_pillow(image: Image.Image, source: object) -> Mask:
    image.load()
    is_lossy, orientation = image.format in ("JPEG", "MPO"), exif_orientation(image)

    def upright(picture: Image.Image) -> np.ndarray:
        return turn_upright(np.asarray(picture), orientation)

    if image.mode in ("P", "PA"):
        entries = np.reshape(image.getpalette("RGB") or [], (-1, 3))
        return Mask(upright(image.getchannel(0)), palette=_padded_palette(entries))
    if image.mode in ("1", "L") or image.mode.startswith(("I", "F")):
        return _from_numbers(upright(image.convert("L") if image.mode == "1" else image), None, source, is_lossy)
    alpha = upright(image.getchannel("A")) if image.mode in ("LA", "RGBA") else None
    return _from_rgb(upright(image if image.mode == "RGB" else image.convert("RGB")), alpha, is_lossy)


def _matlab_matrix(file: IO[bytes]) -> np.ndarray:
    from scipy.io import loadmat, whosmat

    others = ("cell", "struct", "char", "object", "sparse")
    shapes = {name: shape for name, shape, kind in whosmat(file) if len(shape) == 2 and kind not in others}
    names = ["S"] if "S" in shapes else [name for name, shape in shapes.items() if min(shape) > 1]
    if len(names) != 1:
        raise ValueError(f"it has {len(names)} matrices, and the labels must be the only one or be called S")
    if np.prod(shapes[names[0]], dtype=float) > MAX_PIXELS:
        raise ValueError("it is too large")
    return loadmat(file, variable_names=names)[names[0]]


def read_matrix(path: Path) -> Mask:
    binary: dict[str, Callable[[IO[bytes]], np.ndarray]] = {".mat": _matlab_matrix, ".npy": np.load}
    with reading(path, "a label matrix", "Save it as one table of whole numbers, or as a PNG."):
        if path.suffix.lower() in binary:
            with path.open("rb") as file:
                values = binary[path.suffix.lower()](file)
        else:
            values = np.loadtxt(read_lines(path), np.int32, ndmin=2)
        if values.ndim != 2 or values.dtype.kind not in "biuf" or not values.size:
            raise ValueError(f"it holds {values.dtype} {values.shape}")
        return _from_numbers(values * np.uint8(255) if values.dtype == bool else values, None, path)


def read_mask(source: ImageFile) -> Mask:
    """A mask's values, upright. One bit counts as 0 and 255."""
    if isinstance(source, Path) and source.suffix.lower() in MATRIX_SUFFIXES:
        return read_matrix(source)
    with open_image(source) as image:
        if isinstance(image, tuple):
            return _from_tiff(image[1](), image[0].orientation, source)
        return _from_pillow(image, source)


def read_masks_of(pages: Sequence[ImageFile]) -> Mask:
    """One image's mask: a file, a page of a stack, or a binary page for each class."""
    masks = [read_mask(page) for page in pages]
    if len({mask.values.shape for mask in masks}) > 1:
        raise CrrnError(f"{pages[0]}: its pages differ in size. Save one page of class ids.")
    return masks[0] if len(masks) == 1 else _from_bands(np.dstack([mask.values for mask in masks]), pages[0])
