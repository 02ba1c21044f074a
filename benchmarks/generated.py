"""Generated scenes in each annotation format."""

import json
from pathlib import Path

import cv2
import numpy as np

NAMES = ["sky", "grass", "car", "person"]
COLOURS = np.array([[240, 170, 110], [50, 160, 60], [30, 30, 200], [150, 60, 150]], np.uint8)  # BGR


def _outlines(random: np.random.Generator, height: int, width: int) -> list[tuple[int, np.ndarray]]:
    horizon = random.uniform(0.3, 0.6) * height
    outlines = [
        (0, np.array([[0, 0], [width, 0], [width, height], [0, height]])),
        (1, np.array([[0, horizon], [width, horizon], [width, height], [0, height]])),
    ]
    turn = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    for index in random.integers(2, 4, 6):
        radii = random.uniform(0.07, 0.1, (24, 1)) * np.c_[np.cos(turn), np.sin(turn)]
        outlines.append((int(index), (random.uniform(0.15, 0.85, 2) + radii) * [width, height]))
    return [(index, points.round().astype(np.int32)) for index, points in outlines]


def write_scenes(folder: Path, count: int, size: tuple[int, int], kind: str = "masks") -> Path:
    """`kind` is masks, colour-masks, labelme, labelme-xml or coco."""
    random, (height, width) = np.random.default_rng(0), size
    grain = random.integers(0, 15, (*size, 3), np.uint8)
    for name in ("images", "annotations"):
        (folder / name).mkdir(parents=True)
    coco = {"images": [], "annotations": [], "categories": [{"id": n, "name": name} for n, name in enumerate(NAMES)]}
    for number in range(count):
        outlines, labels = _outlines(random, *size), np.zeros(size, np.uint8)
        for index, points in outlines:
            cv2.fillPoly(labels, [points], index)
        photo, target = f"{number}.jpg", folder / "annotations" / str(number)
        coloured = COLOURS.take(labels, 0)
        cv2.imwrite(str(folder / "images" / photo), coloured + grain)
        if kind.endswith("masks"):
            cv2.imwrite(f"{target}.png", labels if kind == "masks" else coloured)
        elif kind == "labelme":
            shapes = [{"label": NAMES[index], "points": points.tolist()} for index, points in outlines]
            target.with_suffix(".json").write_text(json.dumps({"shapes": shapes, "imagePath": f"../images/{photo}"}))
        elif kind == "labelme-xml":
            objects = "".join(
                f"<object><name>{NAMES[index]}</name><polygon>"
                + "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in points)
                + "</polygon></object>"
                for index, points in outlines
            )
            target.with_suffix(".xml").write_text(f"<annotation><filename>{photo}</filename>{objects}</annotation>")
        else:
            coco["images"].append({"id": number, "file_name": photo, "height": height, "width": width})
            coco["annotations"] += [
                {"image_id": number, "category_id": index, "segmentation": [points.ravel().tolist()]}
                for index, points in outlines
            ]
    if kind == "coco":
        (folder / "annotations" / "instances.json").write_text(json.dumps(coco))
    if kind == "masks":
        (folder / "classes.txt").write_text("\n".join(NAMES))
    return folder
