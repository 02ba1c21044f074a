"""Pictures of any depth and any number of bands, and how they become the RGB bytes that a network sees."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from crrn_cli.errors import CrrnError

SAMPLED_VALUES = 50_000  # from each image, for a range
OUTLIERS = 0.1  # per cent at each end of a range, such as hot pixels
STRIP_VALUES = 2**20


@dataclass(frozen=True)
class Intensity:
    """How a dataset's files become RGB bytes. Its models carry this, so that a value always means the same."""

    range: tuple[float, float] | None = None  # the values that become 0 and 255, in files of more than 8 bits
    bands: tuple[int, ...] = ()  # counted from 1; by default the first three
    files: int = 1  # that hold one image's bands, as in nnU-Net's NAME_0000, NAME_0001

    def __post_init__(self) -> None:
        if self.range and not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise ValueError("a range is two numbers, the lower one first")
        if len(self.bands) > 3 or min(self.bands, default=1) < 1 or not 1 <= self.files <= 10_000:
            raise ValueError("bands are one to three numbers, counted from 1")


@dataclass(frozen=True)
class Raster:
    values: np.ndarray  # (H, W, bands), upright
    nodata: float | None = None
    source: object = "The array"
    outside: np.ndarray | None = None  # bool (H, W): where a map's alpha says that there is no data

    def select(self, bands: tuple[int, ...]) -> np.ndarray:
        count = self.values.shape[2]
        if max(bands, default=0) > count:
            raise CrrnError(f"{self.source}: has {count} bands, but band {max(bands)} is needed. Pass all its bands.")
        return self.values[..., [band - 1 for band in bands]] if bands else self.values[..., :3]

    def missing(self, bands: tuple[int, ...] = ()) -> np.ndarray | None:
        """bool (H, W): where there is NoData, if anywhere."""
        if self.nodata is None and self.values.dtype.kind != "f":
            return self.outside
        values = self.select(bands)
        missing = ~np.isfinite(values).all(2) if values.dtype.kind == "f" else np.zeros(values.shape[:2], bool)
        if self.outside is not None:
            missing |= self.outside
        if self.nodata is not None:
            with np.errstate(over="ignore"):
                missing |= np.logical_and.reduce([band == self.nodata for band in np.moveaxis(values, 2, 0)])
        return missing if missing.any() else None

    def sample(self, bands: tuple[int, ...]) -> np.ndarray:
        """Values from all over the picture, without NoData."""
        step = math.ceil(math.sqrt(math.prod(self.values.shape[:2]) / SAMPLED_VALUES))
        outside = None if self.outside is None else self.outside[::step, ::step]
        thinned = Raster(self.values[::step, ::step], self.nodata, self.source, outside)
        values, missing = thinned.select(bands), thinned.missing(bands)
        return (values if missing is None else values[~missing]).ravel()

    def to_rgb(self, intensity: Intensity) -> np.ndarray:
        """uint8 (H, W, 3). Bytes stay as they are. Without a range, deeper values get one of their own."""
        values = self.select(intensity.bands)
        if values.dtype != np.uint8:
            values = _stretch(values, *(intensity.range or robust_range([self.sample(intensity.bands)])))
            if (missing := self.missing(intensity.bands)) is not None:
                values[missing] = 0
        if values.shape[2] == 2:
            return np.dstack([values, np.zeros_like(values[..., 0])])
        return values.repeat(3, 2) if values.shape[2] == 1 else np.ascontiguousarray(values)


def _stretch(values: np.ndarray, low: float, high: float) -> np.ndarray:
    result = np.empty(values.shape, np.uint8)
    rows = max(1, STRIP_VALUES // values[0].size)
    for top in range(0, len(values), rows):
        strip = values[top : top + rows].astype(np.result_type(values, np.float32))
        strip = np.fmin(np.fmax(strip, low, out=strip), high, out=strip)  # unlike clip, these replace NaN
        result[top : top + rows] = (strip - low) * (255 / (high - low)) + 0.5
    return result


def robust_range(samples: Iterable[np.ndarray]) -> tuple[float, float]:
    """The values that should become 0 and 255."""
    values = np.concatenate([np.empty(0), *samples])
    if not values.size:
        return 0.0, 255.0
    least, low, high, most = np.percentile(values, [0, OUTLIERS, 100 - OUTLIERS, 100]).tolist()
    # Values that fill a usual scale keep it, so that they give the same picture as in 8 bits.
    for top, filled in ((1, 1 / 4), (255, 1 / 16), (65535, 1 / 4)):
        if least >= 0 and most <= top and high - low >= filled * top:
            return 0.0, float(top)
    reach = (high - low) / 2 or math.inf  # extremes within reach are no outliers
    low, high = least if low - least <= reach else low, most if most - high <= reach else high
    return low, high if high > low else low + max(1, abs(low))
