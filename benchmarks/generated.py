"""Generated scenes in each annotation format."""

import json
from pathlib import Path

import cv2
import numpy as np
import tifffile

NAMES = ["sky", "grass", "car", "person"]
COLOURS = np.array([[240, 170, 110], [50, 160, 60], [30, 30, 200], [150, 60, 150]], np.uint8)  # BGR
KINDS = (
    "masks", "colour-masks", "class-masks", "instance-masks", "16-bit-tiff", "tiff-stacks", "nnunet", "cityscapes",
    "labelme", "labelme-folders", "labelme-xml", "coco", "yolo", "cvat", "label-studio", "label-studio-brush",
)  # fmt: skip
STACK = 100  # pages

Outlines = list[tuple[int, np.ndarray]]


def _outlines(random: np.random.Generator, height: int, width: int) -> Outlines:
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


def _painted(outlines: Outlines, size: tuple[int, int]) -> np.ndarray:
    labels = np.zeros(size, np.uint8)
    for index, points in outlines:
        cv2.fillPoly(labels, [points], index)
    return labels


def _brush(mask: np.ndarray) -> list[int]:
    """Label Studio's code for an RGBA picture, in runs only."""
    edges = np.flatnonzero(np.diff(mask.ravel(), prepend=~mask.flat[0], append=~mask.flat[-1]))
    bits = f"{4 * mask.size:032b}{7:05b}{0x237F:016b}"
    for start, length in zip(edges, 4 * np.diff(edges), strict=False):
        parts = [2**16] * (length // 2**16) + [length % 2**16] * bool(length % 2**16)
        bits += "".join(f"111{part - 1:016b}{255 * int(mask.flat[start]):08b}" for part in parts)
    return np.packbits(np.frombuffer(bits.encode(), np.uint8) - ord("0")).tolist()


def _files(kind: str, n: int, photo: np.ndarray, outlines: Outlines, labels: np.ndarray) -> dict[str, object]:
    """One scene's files. Those called `entry` are gathered into one document."""
    (height, width), name = labels.shape, f"{n}.jpg"
    plain, scale = {f"images/{name}": photo}, np.array([width, height])
    shapes = [{"label": NAMES[index], "points": points.tolist()} for index, points in outlines]
    match kind:
        case "masks" | "colour-masks":
            return plain | {f"annotations/{n}.png": labels if kind == "masks" else COLOURS.take(labels, 0)}
        case "class-masks":
            return plain | {f"masks/{NAMES[id_]}/{n}.png": (labels == id_) * np.uint8(255) for id_ in (1, 2, 3)}
        case "instance-masks":
            objects = _painted([(id_, points) for id_, (_, points) in enumerate(outlines[2:], 1)], labels.shape)
            return plain | {f"masks/{n}.png": objects.astype(np.uint16)}
        case "16-bit-tiff" | "tiff-stacks":
            stem = n // STACK if kind == "tiff-stacks" else n
            return {f"images/{stem}.tif": photo[..., 0] * np.uint16(16), f"masks/{stem}.tif": labels}
        case "nnunet":
            return {f"imagesTr/{n}_0000.png": photo, f"labelsTr/{n}.png": labels}
        case "cityscapes":
            ids = np.uint8([23, 22, 26, 24])[labels]
            return {f"leftImg8bit/a/{n}_leftImg8bit.png": photo, f"gtFine/a/{n}_gtFine_labelIds.png": ids}
        case "labelme":
            return plain | {f"annotations/{n}.json": json.dumps({"shapes": shapes, "imagePath": f"../images/{name}"})}
        case "labelme-folders":
            return {
                f"{n}/frame.jpg": photo,
                f"{n}/frame.json": json.dumps({"shapes": shapes, "imagePath": "frame.jpg"}),
            }
        case "labelme-xml":
            outline = ("".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in shape["points"]) for shape in shapes)
            objects = "".join(
                f"<object><name>{s['label']}</name><polygon>{next(outline)}</polygon></object>" for s in shapes
            )
            return plain | {f"annotations/{n}.xml": f"<annotation><filename>{name}</filename>{objects}</annotation>"}
        case "coco":
            drawn = [{"image_id": n, "category_id": id_, "segmentation": [p.ravel().tolist()]} for id_, p in outlines]
            return plain | {"entry": ({"id": n, "file_name": name, "height": height, "width": width}, drawn)}
        case "yolo":
            rows = (" ".join([str(id_), *(f"{v:.6f}" for v in (p / scale).ravel())]) for id_, p in outlines)
            return plain | {f"labels/{n}.txt": "\n".join(rows)}
        case "cvat":
            points = (";".join(f"{x},{y}" for x, y in shape["points"]) for shape in shapes)
            drawn = "".join(f'<polygon label="{shape["label"]}" points="{next(points)}"/>' for shape in shapes)
            return plain | {"entry": f'<image name="{name}" width="{width}" height="{height}">{drawn}</image>'}
        case "label-studio":
            values = [{"points": (100 * p / scale).tolist(), "polygonlabels": [NAMES[id_]]} for id_, p in outlines]
        case _:
            values = [{"rle": _brush(labels == id_), "brushlabels": [NAMES[id_]]} for id_ in (2, 3)]
    results = [{"original_width": width, "original_height": height, "value": value} for value in values]
    return plain | {"entry": {"data": {"image": name}, "annotations": [{"result": results}]}}


def _documents(kind: str, entries: list) -> dict[str, object]:
    if kind == "coco":
        categories = [{"id": id_, "name": name} for id_, name in enumerate(NAMES)]
        drawn = [each for _, some in entries for each in some]
        document = {"images": [image for image, _ in entries], "annotations": drawn, "categories": categories}
        return {"annotations/instances.json": json.dumps(document)}
    if kind == "cvat":
        return {"annotations.xml": f"<annotations>{''.join(entries)}</annotations>"}
    if entries:
        return {"project.json": json.dumps(entries)}
    return {"classes.txt": "\n".join(NAMES)} if kind in ("masks", "yolo") else {}


def _write(folder: Path, files: dict[str, object]) -> None:
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        elif path.suffix == ".tif":
            tifffile.imwrite(path, content, append=True, metadata=None)
        else:
            cv2.imwrite(str(path), content)


def write_scenes(folder: Path, count: int, size: tuple[int, int], kind: str = "masks") -> Path:
    """`kind` is one of KINDS."""
    random, entries = np.random.default_rng(0), []
    for number in range(count):
        outlines = _outlines(random, *size)
        labels = _painted(outlines, size)
        # Each scene has a texture of its own, or they would pass for near-duplicates.
        grain = cv2.resize(random.integers(0, 15, (60, 80, 3), np.uint8), size[::-1])
        files = _files(kind, number, COLOURS.take(labels, 0) + grain, outlines, labels)
        entries += [files.pop("entry")] if "entry" in files else []
        _write(folder, files)
    _write(folder, _documents(kind, entries))
    return folder
