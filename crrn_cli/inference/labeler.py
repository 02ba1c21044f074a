"""Pixels in, class ids out. `crrn label`, `crrn eval` and validation all predict through this class."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from crrn_cli.artifacts.locate import locate_model
from crrn_cli.classes import VOID
from crrn_cli.errors import CrrnError
from crrn_cli.images import (
    PLAIN,
    Channels,
    Embedded,
    ImageSource,
    Page,
    Size,
    images_in,
    raster_of,
    read_raster,
    resize_photo,
)
from crrn_cli.inference.edges import follow_edges, has_finer_edges
from crrn_cli.inference.runtime import Runtime, open_runtime
from crrn_cli.inference.tiles import blend_tiles, extent_of, regions, rescaled
from crrn_cli.inference.upsample import upsample_argmax
from crrn_cli.limits import MAX_PIXELS
from crrn_cli.rasters import Raster
from crrn_cli.sizing import whole_blocks
from crrn_cli.utils.parallel import count_step, expect_steps

Picture = str | Path | Image.Image | np.ndarray
Readout = Callable[[np.ndarray, Size], np.ndarray]  # from logits to a uint8 map of that size

REGION_VALUES = 2**25  # logits that are held at once


class Labeler:
    """Labels photos with one model. Threads may share it.

    model:   a run's folder, a model file or "builtin".
    device:  "cpu" (ONNX Runtime, without torch), "cuda", "mps" or "auto".
    balance: above 0 favours rare classes (more CA), below 0 common ones (more PA).
    flip:    average with the mirrored photo's prediction.
    scales:  average over these multiples of the working size.
    tiles:   cut photos into tiles at the scale of the training images, in place of shrinking them.
    threads: for one photo on a CPU; by default all cores, up to 8.
    """

    def __init__(
        self,
        model: str | Path | Runtime = "builtin",
        *,
        device: str = "cpu",
        balance: float = 0.0,
        flip: bool = False,
        scales: Sequence[float] = (1.0,),
        tiles: bool = False,
        threads: int | None = None,
    ) -> None:
        if not scales or not all(0.25 <= scale <= 4 for scale in scales) or not -2 <= balance <= 2:
            raise CrrnError("Scales must lie between 0.25 and 4, and the balance between -2 and 2.")
        self.runtime = open_runtime(locate_model(model), device, threads) if isinstance(model, str | Path) else model
        self.card = self.runtime.card
        self.classes = list(self.card.classes.names)
        self.sizing = replace(self.card.sizing, mode="tiles") if tiles else self.card.sizing
        self.options = (balance, flip, tuple(scales), tiles)
        self._flip, self.scales = flip, sorted(scales, reverse=True)
        shift = -balance * np.array(self.card.log_prior, np.float32)
        shift[shift == 0] = shift.min()  # a prior of 0 marks a class that was never seen, which must never gain
        self._shift = shift[:, None, None] if balance else None

    def label(self, image: Picture) -> np.ndarray:
        """uint8 (H, W) of ids into `classes`, with 255 where a raster has NoData.

        image: a path, a PIL image, or a uint8 array that is grey, RGB or RGBA. A model that was trained on deeper
        values or on more bands also takes arrays like those.
        """
        rgb, missing = self.read(image)
        return without_missing(self.maps(rgb)[0], missing)

    def read(self, image: Picture | ImageSource) -> tuple[np.ndarray, np.ndarray | None]:
        """The RGB bytes that the model should see, and where there is NoData."""
        intensity = self.card.intensity
        if isinstance(image, Image.Image):
            raster = raster_of(image)
        elif isinstance(image, str | Path):
            first, *others = images_in(Path(image), intensity.files)
            if others:
                raise CrrnError(f"{image}: is a stack of {len(others) + 1} images. Pass each of them as an array.")
            raster = read_raster(first)
        elif isinstance(image, Embedded | Page | Channels):
            raster = read_raster(image)
        else:
            raster = self._as_raster(image)
        return raster.to_rgb(intensity), raster.missing(intensity.bands)

    def _as_raster(self, array: np.ndarray) -> Raster:
        intensity, is_array = self.card.intensity, isinstance(array, np.ndarray)
        is_number = is_array and (array.dtype == np.uint8 or (intensity.range and array.dtype.kind in "iuf"))
        if (
            not is_number
            or array.ndim not in (2, 3)
            or not array.size
            or (np.atleast_3d(array).shape[2] > 4 and intensity == PLAIN)
        ):
            found = f"{array.dtype} {array.shape}" if is_array else type(array).__name__
            raise CrrnError(f"A photo must be a path, a PIL image, or a grey, RGB or RGBA uint8 array, not {found}.")
        values = np.atleast_3d(array)
        return Raster(values[..., :1] if values.shape[2] == 2 and intensity == PLAIN else values)

    def follows_edges(self, size: Size) -> bool:
        return self.card.edges and has_finer_edges(size, self.sizing)

    def speck_pixels(self, size: Size) -> float:
        """Following edges leaves specks. They are smaller than the network can draw: half a cell of its logits."""
        cells = math.prod(self.sizing.working_size(size)) / self.card.architecture.stride**2
        return math.prod(size) / cells / 2 if self.follows_edges(size) else 0

    def maps(
        self,
        rgb: np.ndarray,
        original: Size | None = None,
        readouts: Sequence[Readout] = (),
        observe: Callable[[np.ndarray], None] | None = None,
    ) -> list[np.ndarray]:
        """The ids, and what each readout makes of the logits. Those are held for one region at a time."""
        size = original or (rgb.shape[0], rgb.shape[1])
        is_guided = self.follows_edges(size) and rgb.shape[:2] == size

        def read(logits: np.ndarray, extent: Size) -> list[np.ndarray]:
            if observe:
                observe(logits)
            ids = follow_edges(logits, rgb) if is_guided else upsample_argmax(logits, extent)
            return [ids, *(readout(logits, extent) for readout in readouts)]

        working = self.sizing.working_size(size)
        side = whole_blocks(
            self.card.architecture.stride * math.sqrt(REGION_VALUES / len(self.classes)) / self.scales[0]
        )
        if self.sizing.mode != "tiles" or math.prod(working) <= side**2:
            expect_steps("Tiles", self._count_tiles(size))
            return read(self.logits(rgb, original), size)
        self._check_size(working)
        maps = [np.empty(size, np.uint8) for _ in range(1 + len(readouts))]
        parts = [[rescaled(window, working, size) for window in region] for region in regions(working, side)]
        expect_steps("Tiles", sum(self._count_tiles(extent_of(seen)) for seen, _ in parts))
        for seen, kept in parts:
            photo, extent = rgb[rescaled(seen, size, rgb.shape[:2])], extent_of(seen)
            within = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(kept, seen, strict=True))
            for whole, part in zip(maps, read(self.logits(photo, extent), extent), strict=True):
                whole[kept] = part[within]
        return maps

    def _sizes(self, original: Size) -> list[Size]:
        """What a photo is resized to, for each scale."""
        height, width = self.sizing.working_size(original)
        self._check_size((height, width))
        return [(whole_blocks(height * scale), whole_blocks(width * scale)) for scale in self.scales]

    def _count_tiles(self, original: Size) -> int:
        return sum(len(self.sizing.windows(size)) for size in self._sizes(original))

    def _check_size(self, working: Size) -> None:
        if math.prod(working) * self.scales[0] ** 2 > 1.1 * MAX_PIXELS:
            raise CrrnError("At the model's scale the photo is too large for tiles. Label it without --tiles.")

    def logits(self, rgb: np.ndarray, original: Size | None = None) -> np.ndarray:
        """float32 (classes, rows, columns), at the stride of the model. Give `original` if `rgb` is a resized copy."""
        largest, *smaller = self._sizes(original or (rgb.shape[0], rgb.shape[1]))
        logits = self._at_size(rgb, largest)
        for size in smaller:
            coarser = self._at_size(rgb, size)
            for plane, other in zip(logits, coarser, strict=True):
                plane += cv2.resize(other, plane.shape[::-1])
        if len(self.scales) > 1:
            logits /= len(self.scales)
        if self._shift is not None:
            logits += self._shift
        return logits

    def _at_size(self, rgb: np.ndarray, size: Size) -> np.ndarray:
        return blend_tiles(resize_photo(rgb, size), self.sizing.windows(size), self._predict)

    def _predict(self, image: np.ndarray) -> np.ndarray:
        count_step()
        logits = self.runtime(image)
        if len(logits) != len(self.classes) or not math.isfinite(logits[0, 0, 0]):
            raise CrrnError("The model's output does not fit its classes. Train or export it again.")
        return (logits + self.runtime(cv2.flip(image, 1))[:, :, ::-1]) / 2 if self._flip else logits


def without_missing(ids: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
    if missing is not None:
        ids[missing] = VOID
    return ids


def confidence(logits: np.ndarray, size: Size) -> np.ndarray:
    """uint8 `size`: the winning class's probability, from 0 to 255."""
    best = logits.max(0)
    total = sum((np.exp(plane - best) for plane in logits), np.zeros_like(best))
    return cv2.resize(np.rint(255 / total).astype(np.uint8), size[::-1])
