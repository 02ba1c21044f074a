"""A map as a LabelMe file beside its photo, to be corrected there and prepared again."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from crrn_cli.artifacts.stamps import ORIGIN_KEY
from crrn_cli.classes import ClassTable
from crrn_cli.data.formats.labelme import FLAG, shapes_digest
from crrn_cli.images import encode_png, is_deep_colour, open_image, read_raster
from crrn_cli.outputs.jobs import Job
from crrn_cli.outputs.polygons import trace
from crrn_cli.rasters import Intensity
from crrn_cli.utils.files import write_bytes


def _is_shown_as_it_is(job: Job) -> bool:
    """Whether LabelMe shows the input file as crrn sees it."""
    if not isinstance(job.image, Path) or job.input.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        return False
    with open_image(job.image) as image:
        return isinstance(image, Image.Image) and image.mode in ("L", "RGB") and not is_deep_colour(image)


def _photo(job: Job, rgb: np.ndarray, intensity: Intensity) -> tuple[str, bytes, bytes | None]:
    """The copy's suffix and content, and a picture for LabelMe to show if it could not show the copy well.

    The copy has the input's own values, so that `prepare` knows the photo again and gives it the dataset's range.
    """
    if _is_shown_as_it_is(job):
        return job.input.suffix, job.input.read_bytes(), None
    raster = read_raster(job.image)
    if (
        raster.values.dtype == np.uint8
        and raster.values.shape[2] in (1, 3)
        and raster.nodata is None
        and not intensity.bands
    ):
        return ".png", encode_png(rgb), None
    import tifffile

    from crrn_cli.tiff import NODATA_TAG

    tags = [] if raster.nodata is None else [(NODATA_TAG, "s", 0, str(raster.nodata))]
    layout = {"planarconfig": "contig"} if raster.values.shape[2] > 1 else {}
    file, values = io.BytesIO(), raster.values if layout else raster.values[..., 0]
    tifffile.imwrite(file, values, photometric="minisblack", compression="zlib", extratags=tags, **layout)
    return ".tif", file.getvalue(), encode_png(rgb)


def labelme_document(job: Job, ids: np.ndarray, rgb: np.ndarray, classes: ClassTable, intensity: Intensity) -> bytes:
    """Also writes the photo's copy."""
    suffix, copy, shown = _photo(job, rgb, intensity)
    photo = job.targets["polygons"].with_suffix(suffix)
    if photo.resolve() != job.input.resolve():
        write_bytes(photo, copy, durable=False)
    shapes: list[dict[str, Any]] = [
        {"label": classes.names[id_], "points": points.tolist(), "group_id": None, "shape_type": "polygon", "flags": {}}
        for id_, points in trace(ids, classes.background)
    ]
    origin = {"shapes": shapes_digest(shapes), "photo": job.identity.content}
    document = {
        "version": "6.0.0",
        "flags": {FLAG: True},
        "shapes": shapes,
        "imagePath": photo.name,
        "imageData": base64.b64encode(shown).decode() if shown else None,
        "imageHeight": ids.shape[0],
        "imageWidth": ids.shape[1],
        ORIGIN_KEY: origin
        | ({"covers_all": True} if classes.background is None else {"background": classes.names[classes.background]}),
    }
    return json.dumps(document).encode()
