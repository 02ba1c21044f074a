"""`crrn label` on many files, beside what the codecs alone and the network alone would take.

python -m benchmarks.many_files SiftFlowDataset.zip runs/accurate --device cuda
"""

import argparse
import io
import multiprocessing
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.measure import WORK, milliseconds, process
from crrn_cli import Labeler
from crrn_cli.images import encode_jpeg, encode_png
from crrn_cli.outputs.batch import PROCESSES
from crrn_cli.utils.files import write_bytes

PHOTOS, MAPS, COPIES = (WORK / "many" / name for name in ("photos", "maps", "copies"))


def codecs(work: tuple[list[Path], np.ndarray, np.ndarray]) -> None:
    """Decodes and encodes a run of photos, which all take the map that is given."""
    cv2.setNumThreads(1)
    paths, ids, palette = work
    for path in paths:
        rgb = np.array(Image.open(io.BytesIO(path.read_bytes())))
        write_bytes(COPIES / f"{path.stem}.png", encode_png(ids, palette), durable=False)
        write_bytes(COPIES / path.name, encode_jpeg(rgb), durable=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--files", type=int, default=10_000)
    arguments = parser.parse_args()
    shutil.rmtree(PHOTOS.parent, ignore_errors=True)
    with zipfile.ZipFile(arguments.archive) as archive:
        photos = [archive.read(name) for name in archive.namelist() if name.endswith(".jpg")]
    paths = [PHOTOS / f"{number}.jpg" for number in range(arguments.files)]
    for number, path in enumerate(paths):
        write_bytes(path, photos[number % len(photos)], durable=False)

    options = ("--model", arguments.model.resolve(), "--device", arguments.device)
    print(f"One file: {process('crrn', 'label', paths[0], '--out', MAPS / 'one', *options)}", flush=True)
    print(f"{len(paths):,} files: {process('crrn', 'label', PHOTOS, '--out', MAPS / 'all', *options)}", flush=True)

    labeler = Labeler(arguments.model, device=arguments.device)
    runs = [paths[at : at + 50] for at in range(0, len(paths), 50)]
    work = [(run, labeler.label(run[0]), labeler.card.classes.palette) for run in runs]
    with multiprocessing.get_context("spawn").Pool(PROCESSES) as pool:
        seconds = milliseconds(lambda: pool.map(codecs, work, 1), 1, warm_up=1) / 1000
    print(f"The codecs alone, in {PROCESSES} processes: {seconds:.2f} s")
    if run_batch := getattr(labeler.runtime, "run_batch", None):
        batch = np.stack([labeler.read(path)[0] for path in paths[:PROCESSES]])
        seconds = milliseconds(lambda: run_batch(batch), 30, warm_up=6) / 1000 * len(paths) / len(batch)
        print(f"The network alone, in batches of {len(batch)}: {seconds:.2f} s")


if __name__ == "__main__":
    main()
