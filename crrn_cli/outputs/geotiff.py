"""An image's place on the map, read and written by rasterio, which is imported only for images that have one."""

import os
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from crrn_cli.errors import CrrnError
from crrn_cli.images import has_place_tags, read_header

# Only these drivers are tried: some of GDAL's others follow a file's links to other files and addresses.
DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
GEOCENTRIC = "EPSG:4978"
TRUE_TO_SCALE = 0.01  # a projection that distorts areas by less is taken at its word, as GIS programs take it


@dataclass(frozen=True)
class Georeference:
    profile: dict[str, Any]  # rasterio's keywords for it
    size: tuple[int, int]
    has_mask_band: bool
    path: Path

    def pixel_area(self) -> float | None:
        """In square metres on the ground, at the image's centre."""
        from rasterio.transform import xy
        from rasterio.warp import transform

        crs, affine = self.profile.get("crs"), self.profile.get("transform")
        if not crs or not affine or not (crs.is_projected or crs.is_geographic):
            return None
        row, column = self.size[0] / 2, self.size[1] / 2
        x, y = xy(affine, [row, row, row + 1], [column, column + 1, column], offset="ul")
        origin, *ends = np.transpose(transform(crs, GEOCENTRIC, x, y, [0] * 3))
        ground = float(np.linalg.norm(np.cross(*(ends - origin))))
        nominal = abs(affine.determinant) * crs.linear_units_factor[1] ** 2 if crs.is_projected else 0
        return nominal if abs(nominal - ground) <= TRUE_TO_SCALE * ground else ground

    def masked(self) -> np.ndarray:
        """bool (H, W): where the file's own mask band says that there is no data."""
        with _open(self.path) as source:
            return source.read_masks(1) == 0

    def encode(self, pixels: np.ndarray, palette: np.ndarray | None = None, nodata: int | None = None) -> bytes:
        """uint8 (H, W) or RGBA (H, W, 4) as a GeoTIFF in this place."""
        from rasterio.io import MemoryFile

        bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
        options = {"photometric": "rgb", "alpha": "yes", "predictor": 2} if len(bands) == 4 else {}
        options |= {"photometric": "palette"} if palette is not None else {}
        options |= {"compress": "deflate", "zlevel": 1, "tiled": True, "bigtiff": "if_safer", "nodata": nodata}
        with MemoryFile() as file:
            with file.open(
                "GTiff", *pixels.shape[1::-1], len(bands), dtype="uint8", **options, **self.profile
            ) as target:
                if palette is not None:
                    target.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
                target.write(bands)
            return bytes(file.read())


def _open(path: Path) -> Any:
    import rasterio

    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(path.resolve(), driver=DRIVERS[path.suffix.lower()])


def _may_have_place(path: Path) -> bool:
    """It lies in a TIFF's tags, in a world file such as a.jgw, or in GDAL's a.jpg.aux.xml."""
    stem, suffix = os.path.splitext(path)
    endings = (f".{suffix[1]}{suffix[-1]}w", f".{suffix[1]}{suffix[-1]}W", f"{suffix}w", ".wld", f"{suffix}.aux.xml")
    has_sidecar = any(os.path.exists(stem + ending) for ending in endings)
    return has_sidecar or (suffix.lower().startswith(".tif") and has_place_tags(path))


def read_georeference(path: Path) -> Georeference | None:
    with suppress(CrrnError, OSError):  # a damaged image is named when its pixels are read
        # GDAL takes no account of EXIF, so its grid would not be the map's.
        if path.suffix.lower() in DRIVERS and _may_have_place(path) and read_header(path).orientation == 1:
            with _open(path) as source:
                points, points_crs = source.gcps
                profile = {"gcps": points, "crs": points_crs} if points else {}
                profile |= {} if source.transform.is_identity else {"transform": source.transform, "crs": source.crs}
                profile |= {"rpcs": source.rpcs} if source.rpcs else {}
                has_mask_band = [flag.name for flag in source.mask_flag_enums[0]] == ["per_dataset"]
                return Georeference(profile, source.shape, has_mask_band, path) if profile else None
    return None
