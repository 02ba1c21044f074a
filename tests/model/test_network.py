import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from crrn_cli import Labeler
from crrn_cli.artifacts.card import Card
from crrn_cli.artifacts.export import export_onnx
from crrn_cli.artifacts.weights import build_network, transfer
from crrn_cli.classes import ClassTable
from crrn_cli.inference.runtime import OnnxRuntime
from crrn_cli.inference.torch_runtime import TorchRuntime
from crrn_cli.model.config import Architecture
from crrn_cli.model.embedding import Stem
from crrn_cli.model.layers import ConvNorm
from crrn_cli.model.network import Network
from crrn_cli.sizing import Sizing
from crrn_cli.training.presets import PRESETS
from crrn_cli.utils.files import write_bytes
from tests.support import NAMES, scene

NETWORKS = {name: preset.network for name, preset in PRESETS.items()}
CONFIGS = NETWORKS | {
    "no recurrence": replace(NETWORKS["fast"], recurrent=False),
    "subpixels": replace(NETWORKS["fast"], subpixels=2),
    "fine": replace(NETWORKS["fast"], fine=16),
    "convolutional backbone": replace(NETWORKS["accurate"], backbone="resnet18", backbone_cells=1.5),
}


def card_of(config, names=NAMES, size=(64, 96)):
    return Card(config, ClassTable.from_names(names), Sizing(*size), (0.0,) * len(names), "scenes")


@pytest.mark.parametrize("name", CONFIGS)
def test_every_parameter_learns(name):
    network = build_network(card_of(CONFIGS[name]))
    for parameter in network.parameters():
        parameter.data += 0.01 * (parameter == 0)  # ResNets start their branches switched off
    logits = network(torch.rand(2, 3, 64, 96) * 255)
    stride = {"paper": 1, "authors": 1, "fine": 1, "subpixels": 4}.get(name, 8)
    assert logits.shape == (2, 3, *(side // stride for side in (64, 96)))
    assert logits.isfinite().all()
    logits.square().sum().backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.any()] == []


@pytest.mark.parametrize("name", CONFIGS)
def test_the_exported_graph_agrees_at_several_sizes(name, tmp_path):
    card = card_of(CONFIGS[name])
    network = build_network(card)
    for _ in range(20 if name == "fast" else 1):
        network(torch.rand(2, 3, 64, 96) * 255)  # batch statistics that differ from their start
    write_bytes(tmp_path / "a.onnx", export_onnx(network.eval(), card))
    graph, eager = OnnxRuntime(tmp_path / "a.onnx", 1), TorchRuntime(network, card)
    assert graph.card == card
    for size in [(64, 96), (32, 32), (160, 64), (256, 320)]:
        image = scene(0, size)[0]
        np.testing.assert_allclose(graph(image), eager(image), atol=2e-3)


def test_eight_bits_change_few_pixels(trained, crrn):
    crrn("export", trained, "--out", "int8.onnx")
    crrn("export", trained, "--float32", "--out", "float32.onnx")
    assert "exported already" in crrn("export", "int8.onnx", "--float32", "--out", "a.onnx", status=1).err
    counts = [
        sum(node.op_type == "QLinearConv" for node in onnx.load(name).graph.node)
        for name in ("int8.onnx", "float32.onnx")
    ]
    modules = build_network(card_of(NETWORKS["fast"])).modules()
    assert counts == [sum(isinstance(each, ConvNorm | Stem) for each in modules), 0]
    onnx.checker.check_model("int8.onnx", full_check=True)
    assert {node.domain for node in onnx.load("int8.onnx").graph.node} == {""}  # so that any runtime knows them
    shutil.copy(trained / "model.safetensors", "alone.safetensors")
    rgb = scene(300)[0]
    int8, float32, again = (Labeler(name).label(rgb) for name in ("int8.onnx", "float32.onnx", "alone.safetensors"))
    assert (int8 == float32).mean() > 0.995
    assert (int8 == again).all()


@pytest.mark.parametrize(("recurrent", "solves"), [(True, True), (False, False)])
def test_only_recurrence_carries_far_context(recurrent, solves):
    """The right end's class is the brightness of the left end, 200 pixels away."""
    torch.manual_seed(0)
    network = Network(
        Architecture(widths=(8, 8, 16), depths=(0, 0, 0), decoder=16, hidden=16, recurrent=recurrent), 2, (1, 8)
    )
    optimiser = torch.optim.Adam(network.parameters(), 0.01)

    def attempt(count):
        answers = torch.randint(2, (count,))
        pixels = torch.full((count, 3, 32, 256), 128.0)
        pixels[..., :32] = 255.0 * answers.view(-1, 1, 1, 1)
        return network(pixels)[:, :, 2, -1], answers

    for _ in range(150):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(*attempt(16)).backward()
        optimiser.step()
    logits, answers = attempt(200)
    accuracy = (logits.argmax(1) == answers).float().mean()
    assert accuracy > 0.99 if solves else accuracy < 0.62


@pytest.mark.parametrize(("name", "step"), [("fast", 1), ("subpixels", 2)])
def test_a_head_is_carried_over_by_class_name(name, step):
    old_card, new_card = card_of(NETWORKS["fast"]), card_of(CONFIGS[name], ["boat", "Car", "sky"])
    old, new = build_network(old_card).eval(), build_network(new_card).eval()
    transfer(old, old_card, new, new_card)
    pixels = torch.rand(1, 3, 64, 96) * 255
    torch.testing.assert_close(new(pixels)[:, 1:, step - 1 :: step, ::step], old(pixels)[:, [2, 0]])


def test_a_narrower_network_reads_each_sweep_with_that_sweeps_weights():
    old_card, new_card = card_of(NETWORKS["fast"]), card_of(NETWORKS["fast"].widened(0.5))
    old, new = build_network(old_card), build_network(new_card)
    transfer(old, old_card, new, new_card)
    wide, narrow = (each.readout.context[0].weight[0].flatten() for each in (old, new))
    assert narrow.tolist() == [weight for sweep in wide.chunk(4) for weight in sweep[:32].tolist()]


def test_a_backbone_is_carried_over_to_another_size():
    old_card, new_card = card_of(NETWORKS["accurate"]), card_of(NETWORKS["accurate"], size=(128, 64))
    old, new = build_network(old_card), build_network(new_card)
    old.backbone.model.model.pos_embed.data.fill_(3)
    transfer(old, old_card, new, new_card)
    positions = new.backbone.model.model.pos_embed
    torch.testing.assert_close(positions, torch.full((1, 8 * 4 + 1, 384), 3.0))
