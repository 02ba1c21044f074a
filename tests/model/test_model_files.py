import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from safetensors import safe_open

from crrn_cli import CrrnError, Labeler
from crrn_cli.artifacts.locate import BUILTIN
from crrn_cli.artifacts.weights import load_model
from tests.support import scene, write


def with_card(source, change):
    with safe_open(source, "np") as file:
        card = json.loads(file.metadata()["crrn"])
    change(card)
    safetensors.numpy.save_file(safetensors.numpy.load_file(source), "changed.safetensors", {"crrn": json.dumps(card)})
    return Path("changed.safetensors")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors", "model.onnx"])
def test_a_pickle_is_refused_and_never_run(name):
    with pytest.raises(CrrnError, match=name):
        Labeler(write(name, pickle.dumps(Trap())))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda card: card.update(version=99), "newer crrn"),
        (lambda card: card["architecture"].update(widths=[4096] * 3, depths=[32] * 3), "do not fit"),
        (lambda card: card["architecture"].update(depths=[10**9] * 3), "unknown architecture"),
        (lambda card: card["architecture"].update(backbone="hf-hub:some/model"), "not a timm model"),
        (lambda card: card["sizing"].update(height=10**6), "working size"),
        (lambda card: card.pop("classes"), "classes"),
    ],
)
def test_a_strange_card_is_refused(change, message):
    with pytest.raises(CrrnError, match=message):
        load_model(with_card(BUILTIN, change))


def test_a_flipped_bit_is_noticed():
    content = bytearray(BUILTIN.read_bytes())
    content[-1000] ^= 1
    with pytest.raises(CrrnError, match="damaged"):
        load_model(write("a.safetensors", bytes(content)))


def test_a_graph_cannot_read_other_files():
    graph = onnx.load(BUILTIN.with_suffix(".onnx"))
    onnx.save(graph, "a.onnx", save_as_external_data=True, location="other.bin")
    with pytest.raises(CrrnError, match=r"a\.onnx"):
        Labeler("a.onnx")


def test_a_model_without_its_own_graph_is_exported_once(trained, tmp_path):
    shutil.copy(trained / "model.safetensors", "mine.safetensors")
    shutil.copy(BUILTIN.with_suffix(".onnx"), "mine.onnx")  # of other weights, so it must not be used
    photo = scene(50)[0]
    np.testing.assert_array_equal(Labeler("mine.safetensors").label(photo), Labeler(trained).label(photo))
    (cached,) = (tmp_path / ".cache").rglob("*.onnx")
    written = cached.stat().st_mtime_ns
    Labeler("mine.safetensors")
    assert cached.stat().st_mtime_ns == written


def test_builtin_is_small_and_its_two_files_belong_together(tmp_path):
    assert sum(path.stat().st_size for path in BUILTIN.parent.iterdir()) < 15e6
    assert Labeler("builtin").card == load_model(BUILTIN)[1]
    assert not (tmp_path / ".cache").exists()
