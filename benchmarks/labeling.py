"""Labeling speed beside YOLO26n-sem. Run benchmarks.training on the same data first, for the weights.

python -m benchmarks.labeling data/siftflow.h5 [--video CLIP]
"""

import argparse
import io
import shutil
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image
from skimage import data as sample_photos

from benchmarks.measure import WORK, Process, figures, milliseconds, process
from benchmarks.peers import Yolo, yolo_checkpoint
from benchmarks.training import card_for
from crrn_cli import Labeler
from crrn_cli.artifacts.export import export_onnx
from crrn_cli.data.dataset import Dataset
from crrn_cli.evaluation.evaluate import score
from crrn_cli.images import JPEG_QUALITY
from crrn_cli.inference.upsample import upsample_argmax
from crrn_cli.outputs.batch import Request, label_photo
from crrn_cli.outputs.inputs import find_inputs
from crrn_cli.outputs.jobs import Planner


def fresh(name: str) -> Path:
    shutil.rmtree(WORK / name, ignore_errors=True)
    return WORK / name


def label(source: Path, model: Path, repeats: int) -> Process:
    return process("crrn", "label", source, "--model", model, "--out", fresh("ours"), repeats=repeats)


def bare_peer(weights: Path, dataset: Dataset) -> Callable[[np.ndarray], np.ndarray]:
    """The peer's network alone on OpenVINO, with crrn's upsampling in place of its own."""
    import openvino
    import torch

    network = Yolo(len(dataset.classes))
    network.body = torch.load(weights, weights_only=False)["model"]
    core = openvino.Core()
    graph = core.read_model(export_onnx(network.eval(), card_for(dataset)))
    graph.reshape([1, *dataset.sizing.size, 3])
    compiled = core.compile_model(graph, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
    return lambda rgb: upsample_argmax(compiled(rgb[None])[0][0], rgb.shape[:2])


def in_memory(model: Path, dataset: Dataset) -> dict[str, str]:
    """Returns the peer's file for each of its runtimes."""
    from ultralytics import YOLO

    weights = yolo_checkpoint(dataset.name)
    peers = {"torch": str(weights)}
    peers |= {
        kind: YOLO(weights).export(format=kind, imgsz=dataset.sizing.size, verbose=False)
        for kind in ("onnx", "openvino")
    }
    test = dataset.indices("test")
    rgb = {index: dataset.photo(index) for index in test.tolist()}
    bgr = {index: np.ascontiguousarray(photo[..., ::-1]) for index, photo in rgb.items()}

    def report(name: str, predict) -> None:
        order = cycle(rgb)
        took = milliseconds(lambda: predict(next(order)), 600, warm_up=50)
        scores = score(dataset, test, predict, None, workers=1).scores
        print(f"{name}: {took:.2f} ms; {figures(scores.summary())}", flush=True)

    labeler = Labeler(model)
    report("Labeler.label", lambda index: labeler.label(rgb[index]))
    bare = bare_peer(weights, dataset)
    report("YOLO's network, openvino", lambda index: bare(rgb[index]))
    for kind, file in peers.items():
        peer = YOLO(file, task="semantic")
        report(
            f"YOLO predict, {kind}",
            lambda index, peer=peer: (
                peer.predict(bgr[index], imgsz=256, verbose=False)[0].semantic_mask.data.numpy().astype(np.uint8)
            ),
        )
    return peers


def from_the_shell(model: Path, peers: dict[str, str], dataset: Dataset) -> None:
    folder = fresh("photos")
    folder.mkdir()
    for index in range(1000):
        Image.fromarray(dataset.photo(index % len(dataset))).save(folder / f"{index}.jpg", quality=90)
    print(f"import torch: {process('python', '-c', 'import torch', repeats=5)}")
    print(f"crrn --help: {process('crrn', '--help', repeats=5)}")
    for name, source, repeats in (("one photo", folder / "0.jpg", 5), ("1,000 photos", folder, 1)):
        print(f"crrn label, {name}: {label(source, model, repeats)}")
        for kind, file in peers.items():
            options = (f"model={file}", f"source={source}", "imgsz=256", f"project={fresh('theirs')}", "verbose=False")
            print(
                f"yolo, {kind}, {name}: {process('yolo', 'semantic', 'predict', *options, repeats=min(repeats, 3))}",
                flush=True,
            )


def large_photo(model: Path) -> None:
    """A real photo enlarged to 12 megapixels, with a sensor's grain."""
    rgb = cv2.resize(sample_photos.rocket(), (4000, 3000), interpolation=cv2.INTER_CUBIC)
    path = WORK / "large.jpg"
    Image.fromarray(cv2.add(rgb, np.random.default_rng(0).integers(0, 8, rgb.shape, np.uint8))).save(path, quality=92)
    labeler = Labeler(model)
    out, request = fresh("ours"), Request(["mask", "overlay"])
    (job,) = Planner(out, request.kinds, "").jobs(find_inputs([path], out))
    ours = milliseconds(lambda: label_photo(labeler, job, request), 9)
    mask, overlay = Image.open(job.targets["mask"]).copy(), cv2.imread(str(job.targets["overlay"]))

    def codecs() -> None:
        cv2.imread(str(path))
        mask.save(io.BytesIO(), "PNG", compress_level=2)
        cv2.imencode(".jpg", overlay, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])

    print(f"12 megapixels: {ours:.0f} ms; decoding and encoding alone: {milliseconds(codecs, 9):.0f} ms")
    print(f"12 megapixels, whole process: {label(path, model, 3)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, help="by default, the five-minute run of benchmarks.training")
    parser.add_argument("--video", type=Path)
    arguments = parser.parse_args()
    dataset = Dataset(arguments.data)
    model = (arguments.model or WORK / f"{dataset.name}-300s-0").resolve()
    large_photo(model)
    from_the_shell(model, in_memory(model, dataset), dataset)
    if arguments.video:
        with av.open(str(arguments.video)) as clip:
            length = clip.duration / av.time_base
        ran = label(arguments.video.resolve(), model, 3)
        print(f"Video of {length:.1f} s: {ran}; {length / ran.seconds:.1f} times real time")


if __name__ == "__main__":
    main()
