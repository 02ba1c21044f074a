"""Formats that crrn recognises but does not read, each with what to do in its place."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from crrn_cli.data.formats.yolo import BOX_ROW
from crrn_cli.data.source import Source

BOXES_ONLY = "crrn needs outlines or masks: draw those, and export them as COCO."


@dataclass(frozen=True)
class Unread:
    title: str
    advice: str
    find: Callable[[Source], list[str]]
    has_pictures: bool = False  # which would pass for masks


def _holding(suffix: str, *signs: str) -> Callable[[Source], list[str]]:
    return lambda source: source.holds(suffix, *(sign.encode() for sign in signs))


def _named(pattern: str) -> Callable[[Source], list[str]]:
    return lambda source: [name for name in source.files if re.search(pattern, name, re.IGNORECASE)]


UNREAD = [
    Unread(
        "Label Studio's brush PNG or NumPy export, whose names do not say which photo they belong to",
        "Export the project as JSON instead.",
        _named(r"(^|/)task-\d+-annotation-\d+-by-.*\.(png|npy)$"),
        has_pictures=True,
    ),
    Unread(
        "COCO panoptic annotations",
        "Use the instances or stuff file, or make class masks with panopticapi's panoptic2semantic_segmentation.py.",
        _holding(".json", '"segments_info"'),
        has_pictures=True,
    ),
    Unread("CVAT for video", "Export the task as CVAT for images 1.1 instead.", _holding(".xml", "<track ")),
    Unread("CVAT annotations without polygons or masks", BOXES_ONLY, _holding(".xml", "<annotations ", "<image ")),
    Unread(
        "Label Studio annotations without polygons or brush strokes", BOXES_ONLY, _holding(".json", '"original_width"')
    ),
    Unread("Pascal VOC boxes", BOXES_ONLY, _holding(".xml", "<bndbox ")),
    Unread("YOLO boxes", BOXES_ONLY, lambda source: ["labels"] * any(map(BOX_ROW.search, source.beginnings(".txt")))),
    Unread("a Supervisely project", "Export it as masks or as COCO instead.", _holding(".json", '"classTitle"')),
    Unread("VGG Image Annotator regions", "Export them as COCO instead.", _holding(".json", '"shape_attributes"')),
    Unread("V7 Darwin JSON", "Export as COCO or as semantic masks instead.", _holding(".json", '"schema_ref"')),
    Unread(
        "Datumaro JSON", "Export as COCO or as Segmentation mask instead.", _holding(".json", '"items"', '"label_id"')
    ),
    Unread("a Labelbox export", "Download its masks as PNG, or convert it to COCO.", _named(r"\.ndjson$")),
    Unread(
        "GeoJSON or a shapefile",
        "Draw it into masks on the images' grid, with gdal_rasterize or QuPath's labelled image export.",
        lambda source: _named(r"\.(geojson|shp|gpkg|qpproj)$")(source) or source.holds(".json", b'"FeatureCollection"'),
    ),
    Unread("ImageJ regions", "Save masks with Edit > Selection > Create Mask instead.", _named(r"\.roi$|RoiSet\.zip$")),
    Unread(
        "NIfTI, NRRD or DICOM volumes",
        "Save the images and the labels as TIFF stacks instead, as Fiji and 3D Slicer can.",
        _named(r"\.(nii|nii\.gz|nrrd|mha|mhd|dcm)$"),
    ),
]
