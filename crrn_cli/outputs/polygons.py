"""A map as LabelMe polygons, to be corrected there and prepared again."""

import base64
import json
import os
from pathlib import Path

import cv2
import numpy as np
from skimage import measure

from crrn_cli.classes import ClassTable, name_key
from crrn_cli.data.formats.labelme import ORIGIN_KEY, shapes_digest
from crrn_cli.images import encode_png, read_header, resize_labels

TRACED_SIDE = 1024  # the map has no finer detail than this
SMALLEST_SHARE = 0.0001  # specks are not worth a polygon
TOLERANCE = 0.7  # pixels that a simplified outline may stray
OVERLAP = 2  # pixels by which a polygon reaches under those drawn after it, so that no gaps open


def trace(ids: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """(class id, (n, 2) points as x and y), back to front. Polygons have no holes: later ones cover them."""
    shrink = min(1, TRACED_SIDE / max(ids.shape))
    small = resize_labels(ids, (max(1, round(ids.shape[0] * shrink)), max(1, round(ids.shape[1] * shrink))))
    components = measure.label(small + np.uint8(1), connectivity=1)
    regions = [region for region in measure.regionprops(components) if region.area >= SMALLEST_SHARE * small.size]
    drawn = np.zeros(small.shape, bool)
    polygons = []
    for region in sorted(regions, key=lambda region: -region.area_filled):
        box = tuple(slice(max(0, span.start - OVERLAP), span.stop + OVERLAP) for span in region.slice)
        own = components[box] == region.label
        grown = cv2.dilate(own.view(np.uint8), np.ones((3, 3), np.uint8), iterations=OVERLAP).view(bool) & ~drawn[box]
        drawn[box] |= own
        # Traced through the centres of the outermost pixels, which LabelMe then fills.
        contours = measure.find_contours(np.pad(grown, 1), 0.99, fully_connected="high")
        outline = max(contours, key=lambda contour: cv2.contourArea(contour.astype(np.float32)))
        simple = measure.approximate_polygon(outline, TOLERANCE)[:-1]
        points = (simple if len(simple) >= 3 else outline) + np.array([box[0].start, box[1].start]) - 0.5
        points = points * ids.shape / small.shape
        # An outline along the edge of a shrunken map runs along the edge of the photo.
        margin = 0.6 * np.divide(ids.shape, small.shape)
        points = np.where(
            points < margin, 0, np.where(points > ids.shape - margin, np.subtract(ids.shape, 0.5), points)
        )
        polygons.append((int(small[box][own][0]), points[:, ::-1].round(2)))
    return polygons


def labelme_document(ids: np.ndarray, classes: ClassTable, rgb: np.ndarray, photo: Path, target: Path) -> bytes:
    """The photo is embedded, so a folder of these files is a whole dataset."""
    shapes = [
        {
            "label": classes.names[index],
            "points": points.tolist(),
            "group_id": None,
            "shape_type": "polygon",
            "flags": {},
        }
        for index, points in trace(ids)
    ]
    # Pixels must come back unchanged, or the photo would not be known again in another split.
    as_it_is = photo.suffix.lower() in (".jpg", ".jpeg") and read_header(photo).orientation == 1
    same_drive = photo.resolve().anchor == target.resolve().anchor
    document = {
        "version": "5.0.0",
        "flags": {"model-labelled": True},
        "shapes": shapes,
        "imagePath": Path(os.path.relpath(photo, target.parent)).as_posix() if same_drive else photo.name,
        "imageData": base64.b64encode(photo.read_bytes() if as_it_is else encode_png(rgb)).decode(),
        "imageHeight": ids.shape[0],
        "imageWidth": ids.shape[1],
        ORIGIN_KEY: {
            "shapes": shapes_digest(shapes),
            "covers_all": "background" not in map(name_key, classes.names),
        },
    }
    return json.dumps(document).encode()
