"""The convolutions of an exported graph in 8-bit integers, which a CPU runs two to three times faster.

The ranges of their values are measured once, after training, and kept in the card. So the same graph can be
made again from the model file alone.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from crrn_cli.artifacts.card import Ranges
from crrn_cli.model.layers import ConvNorm
from crrn_cli.model.network import FromBytes, Network

MARGIN = 1.25  # for photos unlike those that were measured
LARGEST_WEIGHT = 63  # with one more bit, sums overflow on x86 processors that lack VNNI


@torch.no_grad()
def measure_ranges(network: Network, photos: Iterable[np.ndarray]) -> Ranges:
    """Empty for a network with a backbone, where these convolutions are little of the work, or without any."""
    if network.backbone or network.design.embedding != "conv":
        return {}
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


def _coding(low: float, high: float) -> tuple[np.float32, np.uint8]:
    """The scale and the zero point."""
    scale = max(high - low, 1e-6) / 255
    return np.float32(scale), np.uint8(round(-low / scale))


def _in_integers(conv: onnx.NodeProto, ranges: tuple[float, ...], graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    def take(name: str) -> np.ndarray:
        (tensor,) = (each for each in graph.initializer if each.name == name)
        return numpy_helper.to_array(tensor)

    def put(kind: str, *values: np.ndarray | np.generic) -> list[str]:
        names = [f"{conv.name}/{kind}.{number}" for number in range(len(values))]
        graph.initializer.extend(map(numpy_helper.from_array, map(np.asarray, values), names))
        return names

    weight, bias = map(take, conv.input[1:])
    scales = np.abs(weight).max((1, 2, 3)).clip(1e-4) / np.float32(LARGEST_WEIGHT)
    input_coding = _coding(*ranges[:2])
    before, after = put("input", *input_coding), put("output", *_coding(*ranges[2:]))
    weights = put("weight", np.rint(weight / scales[:, None, None, None]).astype(np.int8), scales, np.int8(0))
    biases = put("bias", np.rint(bias / (input_coding[0] * scales)).clip(-(2**30), 2**30).astype(np.int32))
    x, y = f"{conv.name}/x", f"{conv.name}/y"
    product = helper.make_node("QLinearConv", [x, *before, *weights, *after, *biases], [y], conv.name)
    product.attribute.extend(conv.attribute)
    return [
        helper.make_node("QuantizeLinear", [conv.input[0], *before], [x]),
        product,
        helper.make_node("DequantizeLinear", [y, *after], conv.output),
    ]


def _module_name(node: str) -> str:
    """As from /network/readout/mix/mix.0/Conv to readout.mix: a list's items repeat the list's name."""
    parts = node.split("/")[2:-1]
    return ".".join(part for part, after in pairwise([*parts, ""]) if not after.startswith(f"{part}.")).removesuffix(
        ".0"
    )


def quantise(graph: onnx.GraphProto, ranges: Ranges) -> None:
    """In place. The exporter has folded each norm into its convolution, and named the node by its module's path."""
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        name = _module_name(node.name) if node.op_type == "Conv" else ""
        nodes += _in_integers(node, ranges[name], graph) if name in ranges else [node]
    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
