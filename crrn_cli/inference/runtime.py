"""What runs a network for the labeler. On a CPU that is ONNX Runtime, and torch is never imported."""

import os
import re
import shutil
from pathlib import Path
from typing import Protocol

import numpy as np

from crrn_cli.artifacts.card import MODEL_FILE, Card, read_card
from crrn_cli.errors import CrrnError, reading
from crrn_cli.utils.files import cache_folder, write_bytes
from crrn_cli.utils.parallel import WORKERS

# isort: split
import onnxruntime  # after `artifacts`, which switches its telemetry off

onnxruntime.disable_telemetry_events()

# With fewer images or parameters, a CPU is done before torch and CUDA have started, or keeps up with the codecs.
GPU_IMAGES, GPU_PARAMETERS = 500, 10_000_000


class Runtime(Protocol):
    card: Card

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """uint8 (H, W, 3) to float32 logits (classes, rows, columns). Threads may call it at once."""


class OnnxRuntime:
    def __init__(self, path: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors arrive as exceptions
        options.add_free_dimension_override_by_name("batch", 1)
        # A graph may name other files that hold its weights. Under the null device there are none.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        self.path = path
        with reading(path, *MODEL_FILE):
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
        self.card = Card.from_metadata(self._session.get_modelmeta().custom_metadata_map, path)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        with reading(self.path, *MODEL_FILE):
            return self._session.run(None, {"image": np.ascontiguousarray(image[None])})[0][0]


def open_graph(weights: Path, threads: int) -> OnnxRuntime:
    """The graph beside the weights if it was made from them, else one that is exported once and cached."""
    if weights.suffix == ".onnx":
        return OnnxRuntime(weights, threads)
    card = read_card(weights)
    cached = cache_folder() / "graphs" / f"{re.sub(r'[^0-9a-f]', '', card.digest)}.onnx"
    for path in (weights.with_suffix(".onnx"), cached):
        try:
            runtime = OnnxRuntime(path, threads)
        except CrrnError:
            continue
        if runtime.card == card:
            return runtime
    from crrn_cli.artifacts.export import export_onnx
    from crrn_cli.artifacts.weights import load_model

    write_bytes(cached, export_onnx(*load_model(weights)))
    return OnnxRuntime(cached, threads)


def open_runtime(path: Path, device: str, threads: int | None) -> Runtime:
    if path.suffix == ".onnx" and device not in ("cpu", "auto"):
        raise CrrnError(f"--device {device}: an ONNX model runs on the CPU. Pass --device cpu, or the run's folder.")
    if device == "cpu" or path.suffix == ".onnx":
        return open_graph(path, threads or WORKERS)
    from crrn_cli.artifacts.weights import load_model
    from crrn_cli.inference.torch_runtime import TorchRuntime
    from crrn_cli.utils.devices import choose_device

    chosen = choose_device(device)
    if chosen.type == "cpu":
        return open_graph(path, threads or WORKERS)
    network, card = load_model(path)
    return TorchRuntime(network.to(chosen), card)


def device_for(device: str, model: Path, images: int) -> str:
    """Settle "auto" without importing torch, unless a GPU is there and the job is worth it."""
    if device != "auto":
        return device
    is_worth = images >= GPU_IMAGES and shutil.which("nvidia-smi") and open_card(model).parameters >= GPU_PARAMETERS
    return "auto" if is_worth else "cpu"


def open_card(path: Path) -> Card:
    """The card of a model file of either kind."""
    return OnnxRuntime(path, 1).card if path.suffix == ".onnx" else read_card(path)
