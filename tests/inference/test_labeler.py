import subprocess
import sys
import threading
import time
from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crrn_cli import CrrnError, Labeler
from crrn_cli.artifacts.weights import load_model
from crrn_cli.inference import runtime, upsample
from crrn_cli.inference.labeler import confidence
from crrn_cli.inference.torch_runtime import TorchRuntime
from crrn_cli.inference.upsample import upsample_argmax
from crrn_cli.sizing import Sizing
from crrn_cli.utils.parallel import thread_map
from crrn_cli.utils.progress import Reporter
from tests.model.test_network import NETWORKS, card_of
from tests.support import NAMES, PAINT, save, scene


@given(
    st.tuples(st.integers(1, 12), st.integers(1, 12)),
    st.tuples(st.integers(1, 200), st.integers(1, 200)),
    st.booleans(),
)
def test_the_map_is_the_argmax_of_bilinear_logits(coarse, size, in_strips):
    logits = np.random.default_rng(0).normal(size=(4, *coarse)).astype(np.float32)
    expected = torch.nn.functional.interpolate(torch.from_numpy(logits)[None], size, mode="bilinear")[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(upsample, "STRIP_VALUES", 3000 if in_strips else upsample.STRIP_VALUES)
        ids = upsample_argmax(logits, size)
    chosen = expected.gather(0, torch.from_numpy(ids).long()[None])[0]
    winners = np.unique(logits.argmax(0))  # no other class may appear
    assert np.isin(ids, winners).all()
    assert (expected[winners.tolist()].amax(0) - chosen).max() < 1e-3


@pytest.mark.parametrize("photo", ["rocket", "astronaut", "coffee"])
def test_classes_that_win_no_cell_would_win_hardly_any_pixel(photo):
    rgb = getattr(skimage.data, photo)()
    logits = Labeler("builtin").logits(rgb)
    full = torch.nn.functional.interpolate(torch.from_numpy(logits)[None], rgb.shape[:2], mode="bilinear")
    assert (upsample_argmax(logits, rgb.shape[:2]) == full[0].argmax(0).numpy()).mean() > 0.999


@pytest.mark.parametrize("size", [(1, 1), (525, 350), (3, 9000), (300, 4000), (2000, 3000)])
def test_a_map_has_its_photos_size(size):
    labeler = Labeler("builtin")
    ids = labeler.label(np.full((*size, 3), 120, np.uint8))
    assert (ids.shape, ids.dtype) == (size, np.uint8)
    assert ids.max() < len(labeler.classes)


@pytest.mark.parametrize("options", [{}, {"flip": True}, {"scales": (0.75, 1, 1.5)}, {"tiles": True}])
def test_a_new_scene_is_labelled_right(trained, options):
    rgb, labels = scene(99, (128, 192))
    labeler = Labeler(trained, **options)
    assert labeler.classes == NAMES
    assert (labeler.label(rgb) == labels).mean() > 0.85


@pytest.mark.parametrize("device", ["bogus", "cuda"])
def test_an_onnx_model_refuses_other_devices(trained, device):
    with pytest.raises(CrrnError, match="runs on the CPU"):
        Labeler(trained / "model.onnx", device=device)


def test_tiles_are_counted_and_stop_on_ctrl_c(trained, monkeypatch):
    labeler, totals, predicted = Labeler(trained, tiles=True), [], []
    predict, interrupted = runtime.OnnxRuntime.__call__, threading.Event()

    def slowly(self, image):
        predicted.append(image)
        if len(predicted) > 1:
            interrupted.wait(10)
            time.sleep(0.01)
        return predict(self, image)

    class Impatient(Reporter):
        def advance(self, task, done, total, detail=""):
            totals.append(total)
            interrupted.set()
            raise KeyboardInterrupt

    monkeypatch.setattr(runtime.OnnxRuntime, "__call__", slowly)
    with pytest.raises(KeyboardInterrupt):
        list(thread_map(labeler.label, [scene(0, (1280, 1920))[0]], reporter=Impatient()))
    assert totals == [len(labeler.sizing.windows(labeler.sizing.working_size((1280, 1920))))]
    assert len(predicted) < totals[0] / 2


def test_views_of_arrays_are_accepted(trained):
    labeler, rgb = Labeler(trained), scene(99)[0]
    assert (labeler.label(rgb[..., ::-1].copy()[..., ::-1]) == labeler.label(rgb)).all()


@pytest.mark.parametrize(
    "wrong", [np.zeros((4, 4, 3)), np.zeros((4, 4, 9), np.uint8), np.zeros((0, 4, 3), np.uint8), [[0]]]
)
def test_other_input_is_refused(wrong):
    with pytest.raises(CrrnError, match="uint8 array"):
        Labeler("builtin").label(wrong)


class ByColour:
    """A runtime that answers from colours alone, and wrongly along the edges of what it is shown."""

    card = replace(card_of(NETWORKS["fast"]), sizing=Sizing(128, 128, "tiles"), log_prior=(-0.1, -0.1, -3.0))

    def __call__(self, image):
        cells = cv2.resize(image, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
        logits = -np.abs(cells[None] - PAINT[:, None, None]).mean(3).astype(np.float32) / 20
        logits[2, [0, -1]] = logits[2, :, [0, -1]] = 9
        return logits


def test_tiles_leave_no_seams():
    rgb, labels = scene(0, (700, 900))
    ids = Labeler(ByColour()).label(rgb)
    assert (ids == labels)[16:-16, 16:-16].mean() > 0.995


@pytest.mark.parametrize("size", [(704, 896), (701, 913)])
def test_a_huge_photo_is_labelled_in_regions_that_leave_no_seams(monkeypatch, size):
    rgb, labels = scene(0, size)
    labeler, held = Labeler(ByColour()), []

    def readout(logits, size):
        held.append(logits.size)
        return upsample_argmax(logits, size)

    whole, _ = labeler.maps(rgb, readouts=[readout])
    monkeypatch.setattr("crrn_cli.inference.labeler.REGION_VALUES", 3 * 32 * 32)
    parts, _ = labeler.maps(rgb, readouts=[readout])
    assert max(held[1:]) < held[0] / 3
    assert (parts == whole).mean() > 0.998
    assert (parts == labels)[16:-16, 16:-16].mean() > 0.995


def test_balance_moves_pixels_to_rare_classes():
    rgb = np.linspace(PAINT[1], PAINT[2], 128)[None].repeat(128, 0).astype(np.uint8)
    shares = [(Labeler(ByColour(), balance=balance).label(rgb) == 2).mean() for balance in (-0.5, 0, 0.5)]
    assert shares[0] < shares[1] < shares[2]


@pytest.mark.parametrize("balance", [-2, 2])
def test_balance_never_favours_a_class_that_was_not_seen(balance):
    runtime, rgb = ByColour(), np.linspace(PAINT[0], PAINT[2], 128)[None].repeat(128, 0).astype(np.uint8)
    runtime.card = replace(runtime.card, log_prior=(-0.5, -1.0, 0.0))
    assert (Labeler(runtime, balance=balance).label(rgb) == 2).sum() <= (Labeler(runtime).label(rgb) == 2).sum()


def test_confidence_is_the_winners_probability():
    assert confidence(np.log(np.float32([0.6, 0.3, 0.1])).reshape(3, 1, 1), (2, 2)).tolist() == [[153, 153]] * 2


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_batching_in_torch_changes_no_map(trained, device):
    network, card = load_model(trained / "model.safetensors")
    photos = [scene(seed, (64, 96) if seed % 3 else (96, 64))[0] for seed in range(24)]
    batched = thread_map(Labeler(TorchRuntime(network.to(device), card)).label, photos, workers=8)
    alone = map(Labeler(trained).label, photos)
    assert min((a == b).mean() for a, b in zip(batched, alone, strict=True)) > 0.995


@pytest.mark.parametrize(("images", "parameters", "expected"), [(5000, 1, "auto"), (5, 1, "cpu"), (5000, 10**7, "cpu")])
def test_a_gpu_is_for_many_images_and_a_large_model(trained, monkeypatch, images, parameters, expected):
    monkeypatch.setattr(runtime.shutil, "which", lambda name: name)
    monkeypatch.setattr(runtime, "GPU_PARAMETERS", parameters)
    assert runtime.device_for("auto", trained / "model.safetensors", images) == expected
    assert runtime.device_for("cuda", trained / "model.safetensors", images) == "cuda"


def test_labeling_never_imports_torch():
    save("a.jpg", scene(0)[0])
    program = "import sys; sys.modules['torch'] = None; from crrn_cli.cli.app import main; main()"
    assert subprocess.run([sys.executable, "-c", program, "label", "a.jpg"], capture_output=True).returncode == 0


def test_a_path_a_pil_image_and_grey_or_rgba_arrays_are_labelled_alike(trained):
    labeler, rgb = Labeler(trained), scene(99)[0]
    path, expected = save("a.png", rgb), Labeler(trained).label(rgb)
    for image in (path, "a.png", Image.open(path), Image.open(path).convert("RGBA"), np.dstack([rgb, rgb[..., :1]])):
        assert (labeler.label(image) == expected).all()
    for grey in (rgb[..., 0], rgb[..., :1], Image.fromarray(rgb[..., 0])):
        assert (labeler.label(grey) == labeler.label(rgb[..., :1].repeat(3, 2))).all()
    with pytest.raises(CrrnError, match=r"gone\.jpg"):
        labeler.label("gone.jpg")
