"""TIFF files as microscopes, scanners and GIS programs write them, read by tifffile."""

import html
import logging
import math
import re
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from crrn_cli.limits import MAX_IMAGES, MAX_PIXELS, MAX_RASTER_BYTES

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # real faults arrive as exceptions

NODATA_TAG, ORIENTATION_TAG = 42113, 274
PLACE_TAGS = (33922, 34264, 50844)  # tie points, a transformation, or rational polynomials
JPEG_CODES = (6, 7, 33007, 34892)
MOST_BANDS = 16  # in an array that was saved without naming its axes


class TooLargeError(Exception):
    pass


@dataclass(frozen=True)
class Layout:
    """Where one image of a file lies, so that it can be read without walking through the others."""

    directory: int  # the offset of the tags that describe it
    parts: tuple[int, ...]  # for each channel, the offset of its tags, or of its data if `is_raw`
    is_raw: bool
    parts_are_rows: bool
    size: tuple[int, int]
    bands: int  # without alpha
    is_deep: bool
    orientation: int
    needs_pillow: bool  # for a colour space such as CMYK
    is_georeferenced: bool


@dataclass(frozen=True)
class Content:
    values: np.ndarray  # (H, W, bands) as stored, without alpha
    alpha: np.ndarray | None
    palette: np.ndarray | None  # uint8 (entries, 3)
    nodata: float | None
    bits: int
    is_inverted: bool  # viewers show 0 as white
    is_lossy: bool
    is_rgb: bool


def _open(file: IO[bytes]) -> Any:
    return tifffile.TiffFile(file, _multifile=False)  # an OME file may not lead to other files


def _has_alpha(page: Any) -> bool:
    return bool(page.extrasamples) and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED


def _series_layouts(series: Any) -> list[Layout]:
    page = series.keyframe
    if page.imagedepth > 1 or page.dtype is None or page.dtype.kind == "c":
        raise ValueError("crrn does not read volumes in tiles, or complex numbers")
    count = series.size // page.size
    if count > MAX_IMAGES:
        raise TooLargeError
    is_raw = count > 1 and series.dataoffset is not None  # ImageJ writes no tags for the later pages of a large stack
    offsets = series.dataoffset + page.nbytes * np.arange(count) if is_raw else [each.offset for each in series.pages]
    outer = next(n for n in range(series.ndim + 1) if math.prod(series.shape[:n]) == count)
    axes, places = series.axes[:outer], np.reshape(offsets, series.shape[:outer])
    size, samples = (page.imagelength, page.imagewidth), page.samplesperpixel - _has_alpha(page)
    # tifffile saves a plain (H, W, bands) array as H pages.
    parts_are_rows = series.axes == "QYX" and page.imagewidth <= MOST_BANDS < count
    if parts_are_rows:
        places, size, bands = places[None], (count, page.imagelength), page.imagewidth
    else:
        places = np.moveaxis(places, axes.index("C"), -1) if "C" in axes else places[..., None]
        bands = samples * places.shape[-1]
    if math.prod(size) > MAX_PIXELS or page.nbytes * places.shape[-1] > MAX_RASTER_BYTES:
        raise TooLargeError
    known = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
    needs_pillow = page.photometric not in known and not (page.photometric == PHOTOMETRIC.YCBCR and count > 1)
    is_deep = page.dtype not in (np.uint8, np.bool_) and not needs_pillow
    orientation = page.tags.valueof(ORIENTATION_TAG, 1)
    is_placed = any(tag in page.tags for tag in PLACE_TAGS)
    first = Layout(page.offset, (), is_raw, parts_are_rows, size, bands, is_deep, orientation, needs_pillow, is_placed)
    images = places.reshape(-1, places.shape[-1]).tolist()
    return [replace(first, parts=tuple(parts)) for parts in images[: 1 if needs_pillow else None]]


def read_layouts(file: IO[bytes]) -> list[Layout]:
    """The file's images: each slice and time point, with its channels as bands. Previews are passed over."""
    with _open(file) as tiff:
        first, *others = tiff.series
        others = [series for series in others if not series.keyframe.is_reduced and not series.keyframe.is_mask]
        return [layout for series in (first, *others) for layout in _series_layouts(series)]


def read_calibration(file: IO[bytes]) -> tuple[float, str] | None:
    """A pixel's area, and the unit of its sides, from ImageJ or OME. Dots per inch say nothing about the subject."""
    with _open(file) as tiff:
        if tiff.ome_metadata:
            pixels = dict(re.findall(r'(PhysicalSize[XY](?:Unit)?)="([^"]*)"', tiff.ome_metadata)[::-1])
            units = {html.unescape(pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "XY"}
            if len(units) == 1 and {"PhysicalSizeX", "PhysicalSizeY"} <= pixels.keys():
                return float(pixels["PhysicalSizeX"]) * float(pixels["PhysicalSizeY"]), units.pop()
        unit = str((tiff.imagej_metadata or {}).get("unit", "pixel"))
        if unit in ("pixel", "pixels", "inch"):
            return None
        return 1 / math.prod(tiff.pages.first.resolution), re.sub(r"^(micron|um|\\u00B5m)s?$", "µm", unit)


def read_content(file: IO[bytes], layout: Layout) -> Content:
    with _open(file) as tiff:

        def page_at(offset: int) -> Any:
            tiff.filehandle.seek(offset)
            return tifffile.TiffPage(tiff, 0)

        page, parts = page_at(layout.directory), []
        for offset in layout.parts:
            if layout.is_raw:
                part = tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size, offset)
            else:
                part = page_at(offset).asarray(maxworkers=1)
            planes, _, rows, columns, samples = page.shaped
            parts.append(np.moveaxis(part.reshape(planes, rows, columns, samples), 0, 2).reshape(rows, columns, -1))
        alpha = parts[0][..., -1] if _has_alpha(page) else None
        parts = parts if alpha is None else [part[..., :-1] for part in parts]
        values = np.stack(parts)[..., 0] if layout.parts_are_rows else np.dstack(parts) if parts[1:] else parts[0]
        palette = page.colormap.T if page.photometric == PHOTOMETRIC.PALETTE and not parts[1:] else None
        nodata = page.tags.valueof(NODATA_TAG)
        return Content(
            values.view(np.uint8) if values.dtype == bool else values,
            alpha,
            None if palette is None else (palette >> 8 * (palette.max() > 255)).astype(np.uint8),
            float(nodata.replace(",", ".")) if nodata else None,
            page.bitspersample if isinstance(page.bitspersample, int) else 8,
            page.photometric == PHOTOMETRIC.MINISWHITE,
            page.compression in JPEG_CODES,
            page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR),
        )
