"""The convolutions of an exported graph in 8-bit integers, which a CPU runs two to three times faster.

The ranges of their values are measured once, after training, and kept in the card. So the same graph can be
made again from the model file alone.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

import numpy as np
import onnx
import torch
from onnx.helper import get_attribute_value, make_node
from onnx.numpy_helper import from_array, to_array
from torch import Tensor

from crrn_cli.artifacts.card import Ranges
from crrn_cli.model.embedding import PATCH, PIXEL_MEAN
from crrn_cli.model.layers import ConvNorm
from crrn_cli.model.network import FromBytes, Network

MARGIN = 1.25  # for photos unlike those that were measured
LARGEST_WEIGHT = 63  # with all 8 bits, sums overflow on x86 processors that lack VNNI
LARGEST_BIAS = 2**30
STEM_WEIGHT = "network.embedding.stages.0.entry.0.weight"


@torch.no_grad()
def calibrate(network: Network, photos: Iterable[np.ndarray]) -> Ranges:
    seen: dict[str, list[Tensor]] = {}

    def note(name: str, _: object, inputs: tuple[Tensor], output: Tensor) -> None:
        seen.setdefault(name, []).append(torch.stack([*inputs[0].aminmax(), *output.aminmax()]))

    with ExitStack() as hooks:
        for name, module in network.eval().named_modules():
            if isinstance(module, ConvNorm):
                hooks.enter_context(module.register_forward_hook(partial(note, name)))
        for photo in photos:
            FromBytes(network)(torch.tensor(photo[None], device=network.scan.U.device))
    # The lows can only be below 0 and the highs above it, as 0 must have an exact code.
    signs = torch.tensor([-1, 1, -1, 1])
    return {
        name: tuple((MARGIN * signs * (signs * torch.stack(each).cpu()).amax(0).clamp(min=0)).tolist())
        for name, each in seen.items()
    }


def _rounded(weight: np.ndarray) -> np.ndarray:
    """Each tap makes up for the last one's error. Neighbouring inputs are alike, so the errors then cancel."""
    totals = weight.reshape(*weight.shape[:2], -1).cumsum(2, np.float64).round()
    return np.diff(totals, prepend=0).reshape(weight.shape).astype(np.int8)


class _Graph:
    """A graph in the making, where each tensor with a known range has a twin of 8-bit codes."""

    def __init__(self, constants: Iterable[onnx.TensorProto], limits: dict[str, tuple[float, ...]]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants = {each.name: each for each in constants}
        for name, (low, high) in limits.items():
            scale = (high - low) / 255 or 1
            self._keep(name, scale=np.array(scale, np.float32), zero=np.array(round(-low / scale), np.uint8))

    def _keep(self, owner: str, **arrays: np.ndarray) -> list[str]:
        named = {f"{owner}.{key}": from_array(array, f"{owner}.{key}") for key, array in arrays.items()}
        self.constants |= named
        return list(named)

    @staticmethod
    def _coded(name: str) -> list[str]:
        return [f"{name}.codes", f"{name}.scale", f"{name}.zero"]

    def add_convolution(self, node: onnx.NodeProto) -> None:
        source, (codes, *coding) = self._coded(node.input[0]), self._coded(node.output[0])
        source_scale, weight, bias = (to_array(self.constants[name]) for name in (source[1], *node.input[1:]))
        scale = np.maximum(abs(weight).max((1, 2, 3)) / LARGEST_WEIGHT, abs(bias) / source_scale / LARGEST_BIAS)
        scale = scale.clip(1e-20).astype(np.float32)
        exact = weight / scale[:, None, None, None]
        weight, bias = _rounded(exact), bias / source_scale / scale
        attributes = {each.name: get_attribute_value(each) for each in node.attribute}
        if node.input[1] == STEM_WEIGHT:
            bias = bias + PIXEL_MEAN * (exact - weight).sum((1, 2, 3))  # bright pixels would magnify the rounding
            source[0], weight = self._pixel_runs(), weight.transpose(0, 3, 1, 2).reshape(len(weight), -1, PATCH, 1)
            attributes = {"strides": (PATCH, 1)}
        *kernel, offsets = self._keep(
            node.input[1],
            codes=weight,
            scale=scale,
            zero=np.zeros(len(scale), np.int8),
            bias=bias.round().astype(np.int32),
        )
        self.nodes.append(make_node("QLinearConv", [*source, *kernel, *coding, offsets], [codes], **attributes))

    def _pixel_runs(self) -> str:
        """The photo's own bytes, with a patch's row as the channels: fast kernels need a multiple of four."""
        (shape,) = self._keep("runs", shape=np.array([0, 0, -1, 3 * PATCH], np.int64))
        self.nodes.append(make_node("Reshape", ["image", shape], ["runs.channels_last"]))
        self.nodes.append(make_node("Transpose", ["runs.channels_last"], ["runs"], perm=(0, 3, 1, 2)))
        return "runs"

    def add_coded(self, node: onnx.NodeProto) -> None:
        codes, *coding = self._coded(node.output[0])
        node.output[0] += ".exact"
        self.nodes += [node, make_node("QuantizeLinear", [node.output[0], *coding], [codes])]

    def add_decoding(self, name: str) -> None:
        self.nodes.append(make_node("DequantizeLinear", self._coded(name), [name]))

    def replace(self, graph: onnx.GraphProto) -> None:
        """Make this the content of `graph`, without what its outputs do not need."""
        needed, nodes = {each.name for each in graph.output}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        del graph.node[:], graph.initializer[:]
        graph.node.extend(reversed(nodes))
        graph.initializer.extend(each for name, each in self.constants.items() if name in needed)


def quantise(graph: onnx.GraphProto, ranges: Ranges) -> None:
    """Every reader of a coded tensor gets its decoded values, so a runtime can do the residual sums in 8 bits too."""
    # A convolution is known by its weight, which has the name of its parameter in `FromBytes`.
    by_weight = {f"network.{name}.0.weight": values for name, values in ranges.items()}
    by_weight[STEM_WEIGHT] = (0, 255)  # its output is the input of the next
    convolutions = [node for node in graph.node if node.op_type == "Conv" and node.input[1] in by_weight]
    limits = {node.output[0]: by_weight[node.input[1]][2:] for node in convolutions if node.input[1] != STEM_WEIGHT}
    limits |= {node.input[0]: by_weight[node.input[1]][:2] for node in convolutions}
    # The network's ReLUs work in place, so no other node reads their inputs.
    relus = {node.input[0]: node.output[0] for node in graph.node if node.op_type == "Relu"}
    relus = {before: after for before, after in relus.items() if after in limits}  # codes that start at 0 do their work
    new = _Graph(graph.initializer, limits)
    for node in (node for node in graph.node if node.op_type != "Relu" or node.input[0] not in relus):
        name = node.output[0] = relus.get(node.output[0], node.output[0])
        if name in limits:
            is_known = node.op_type == "Conv" and node.input[1] in by_weight
            (new.add_convolution if is_known else new.add_coded)(node)
            new.add_decoding(name)
        else:
            new.nodes.append(node)
    new.replace(graph)
