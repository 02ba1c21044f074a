"""What each of `label`'s outputs costs, and how simple its polygons are.

    python -m benchmarks.outputs iccv09Data.tar.gz

It labels 1,000 of Stanford's photos, some of them twice, and a GeoTIFF of 100 megapixels, with `builtin`.
"""

import json
import shutil
import sys
import tarfile
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import rasterio
from PIL import Image

from benchmarks.measure import WORK, process
from crrn_cli import Labeler
from crrn_cli.data.formats.shapes import Shape, rasterize

HOME = WORK / "outputs"
OPTIONS = ("", "--csv outputs/table.csv", "--extract sky", "--polygons")


def lay_out(archive: Path) -> dict[str, Path]:
    (HOME / "photos").mkdir(parents=True)
    with tarfile.open(archive) as source:
        photos = [source.extractfile(member).read() for member in source if member.name.endswith(".jpg")]
    for number, content in enumerate(islice(cycle(photos), 1000)):
        (HOME / "photos" / f"{number}.jpg").write_bytes(content)
    large = cv2.resize(np.asarray(Image.open(HOME / "photos/0.jpg")), (11_550, 8_660), interpolation=cv2.INTER_CUBIC)
    Image.fromarray(large).save(HOME / "large.jpg")
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 5_000_000)}
    with rasterio.open(HOME / "large.tif", "w", "GTiff", *large.shape[1::-1], 3, dtype="uint8", **place) as file:
        file.write(large.transpose(2, 0, 1))
    return {"1,000 photos": HOME / "photos", "JPEG": HOME / "large.jpg", "GeoTIFF": HOME / "large.tif"}


def polygon_figures(results: Path) -> str:
    ids, rows = {name: id_ for id_, name in enumerate(Labeler().classes)}, []
    for path in results.glob("polygons/*.json"):
        shapes = [Shape(s["label"], "polygon", np.array(s["points"])) for s in json.loads(path.read_text())["shapes"]]
        mask = np.asarray(Image.open(results / f"{path.stem}_mask.png"))
        rows.append(
            (sum(len(shape.points) for shape in shapes), (rasterize(shapes, mask.shape, ids, "") == mask).mean())
        )
    vertices, kept = np.transpose(rows)
    return (
        f"{vertices.mean():.0f} vertices on average, and under 150 in {(vertices < 150).mean():.1%} of the photos; "
        f"{kept.mean():.1%} of the pixels kept on average, and at least {kept.min():.1%}"
    )


if __name__ == "__main__":
    shutil.rmtree(HOME, ignore_errors=True)
    for name, source in lay_out(Path(sys.argv[1])).items():
        for options in OPTIONS:
            shutil.rmtree(HOME / "results", ignore_errors=True)
            ran = process("crrn", "label", source, "--model", "builtin", "--out", HOME / "results", *options.split())
            print(f"{name} {options}: {ran}", flush=True)
        if source.is_dir():
            print(polygon_figures(HOME / "results"), flush=True)
    shutil.rmtree(HOME)
