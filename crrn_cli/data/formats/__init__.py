"""The annotation formats. Each can tell whether a source is in it, and can read one by a recipe."""

from collections.abc import Callable
from dataclasses import dataclass

from crrn_cli.data.findings import Findings
from crrn_cli.data.formats.cityscapes import detect_cityscapes, read_cityscapes
from crrn_cli.data.formats.coco import detect_coco, read_coco
from crrn_cli.data.formats.cvat import detect_cvat, read_cvat
from crrn_cli.data.formats.label_studio import detect_label_studio, read_label_studio
from crrn_cli.data.formats.labelme import detect_labelme, read_labelme
from crrn_cli.data.formats.labelme_xml import detect_labelme_xml, read_labelme_xml
from crrn_cli.data.formats.masks import read_masks
from crrn_cli.data.formats.matrices import read_matrices
from crrn_cli.data.formats.nnunet import detect_nnunet, read_nnunet
from crrn_cli.data.formats.yolo import detect_yolo, read_yolo
from crrn_cli.data.question import Options
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations
from crrn_cli.data.source import Source


@dataclass(frozen=True)
class Format:
    title: str
    read: Callable[[Source, Recipe, Findings], Annotations]
    # The ways in which a source may be read in this format, each as the options that it needs besides --format
    detect: Callable[[Source], list[Options]] = lambda _: []
    has_masks: bool = False  # which --images and --masks pair with the photos


FORMATS = {
    "masks": Format("masks", read_masks, has_masks=True),  # data/layouts.py finds their patterns
    "cityscapes": Format("Cityscapes' 19 classes", read_cityscapes, detect_cityscapes, has_masks=True),
    "nnunet": Format("nnU-Net's layout", read_nnunet, detect_nnunet, has_masks=True),
    "labelme": Format("LabelMe's JSON files", read_labelme, detect_labelme),
    "labelme-xml": Format("LabelMe's XML files", read_labelme_xml, detect_labelme_xml),
    "coco": Format("COCO annotations", read_coco, detect_coco),
    "yolo": Format("YOLO polygons", read_yolo, detect_yolo),
    "cvat": Format("CVAT's XML", read_cvat, detect_cvat),
    "label-studio": Format("Label Studio's JSON", read_label_studio, detect_label_studio),
    "matrices": Format("label matrices", read_matrices),
}
