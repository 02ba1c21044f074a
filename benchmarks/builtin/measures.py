"""How a model does on everyday photos, and how well it follows the sky's edge."""

import json
from pathlib import Path

import cv2
import numpy as np

from crrn_cli import Labeler
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.originals import original_photos

KNOWN = ("car", "bus", "boat", "bird", "cow")
UNDECIDED = ("truck", "stop sign", "traffic light", "potted plant")  # neither one of the classes nor clearly none
BAND = 6  # pixels


def coco_photos(folder: Path, split: str) -> list[tuple[Path, np.ndarray]]:
    """Each photo, with the name that each outlined pixel should get. Smaller objects lie on top."""
    document = json.loads((folder / f"annotations/instances_{split}.json").read_text())
    names = {each["id"]: each["name"] for each in document["categories"]}
    truths = {each["id"]: np.full((each["height"], each["width"]), "", "U6") for each in document["images"]}
    for thing in sorted((each for each in document["annotations"] if not each["iscrowd"]), key=lambda a: -a["area"]):
        truth, name = truths[thing["image_id"]], names[thing["category_id"]]
        mask = np.zeros(truth.shape, np.uint8)
        for outline in thing["segmentation"]:
            cv2.fillPoly(mask, [np.rint(outline).astype(np.int32).reshape(-1, 2)], 1)
        truth[mask > 0] = name if name in ("person", *KNOWN) else "" if name in UNDECIDED else "other"
    return [(folder / split / each["file_name"], truths[each["id"]]) for each in document["images"]]


def coco_recalls(labeler: Labeler, photos: list[tuple[Path, np.ndarray]]) -> dict[str, float]:
    """In per cent. The last figure is the precision of person, without which a recall says little."""
    groups = {"person": ("person",), "known things": KNOWN, "unknown things": ("other",)}
    right, total = np.zeros((2, len(groups) + 1))
    for path, truth in photos:
        found = np.array(labeler.classes, "U6")[labeler.label(path)]
        parts = [*(np.isin(truth, names) for names in groups.values()), found == "person"]
        right += [np.sum(found[part] == truth[part]) for part in parts]
        total += [part.sum() for part in parts]
    return dict(zip([*groups, "precision of person"], (100 * right / total).round(1).tolist(), strict=True))


def sky_boundary_iou(labeler: Labeler, camvid: Dataset) -> float:
    """In per cent, by Cheng et al. (2021): the IoU of the bands just inside the two masks' borders."""

    def band(mask: np.ndarray) -> np.ndarray:
        return mask & ~cv2.erode(mask.view(np.uint8), np.ones((2 * BAND + 1,) * 2, np.uint8)).view(bool)

    shared = union = 0
    with original_photos(camvid, "The measure is at full size") as original:
        for index in range(len(camvid)):
            found = band(labeler.label(original(index).values) == labeler.classes.index("sky"))
            truth = band(camvid.labels(index) == camvid.classes.names.index("sky"))
            shared, union = shared + (found & truth).sum(), union + (found | truth).sum()
    return round(100 * shared / union, 1)
