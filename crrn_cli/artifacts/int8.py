"""The convolutions of an exported graph in 8-bit integers, which a CPU runs two to three times faster.

The ranges of their values are measured once, after training, and kept in the card. So the same graph can be
made again from the model file alone.
"""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor

from crrn_cli.artifacts.card import Ranges
from crrn_cli.model.layers import ConvNorm
from crrn_cli.model.network import FromBytes, Network

MARGIN = 1.25  # for photos unlike those that were measured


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


class _Blank(quantization.CalibrationDataReader):
    """The quantiser wants an input to run, though the card's ranges replace all that it measures."""

    def __init__(self) -> None:
        self._inputs = iter([{"image": np.zeros((1, 64, 64, 3), np.uint8)}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def quantise(model: onnx.ModelProto, ranges: Ranges) -> onnx.ModelProto:
    """A convolution is known by its weight, which has the name of its parameter in `FromBytes`."""
    by_weight = {f"network.{name}.0.weight": values for name, values in ranges.items()}
    convolutions = [node for node in model.graph.node if node.op_type == "Conv" and node.input[1] in by_weight]
    overrides = {}
    for node in convolutions:
        limits = np.array(by_weight[node.input[1]], np.float32).reshape(2, 2)
        for tensor, (low, high) in zip((node.input[0], node.output[0]), limits, strict=True):
            overrides[tensor] = [{"rmin": np.array(low), "rmax": np.array(high)}]
    if not convolutions:
        return model
    quantization.quant_utils.add_pre_process_metadata(model)  # the norms are folded, which is all that it would do
    with tempfile.TemporaryDirectory(prefix="crrn-") as folder:
        onnx.save(model, Path(folder, "float32.onnx"))  # older releases of the quantiser need a file
        quantization.quantize_static(
            Path(folder, "float32.onnx"),
            Path(folder, "int8.onnx"),
            _Blank(),
            quant_format=quantization.QuantFormat.QOperator,
            op_types_to_quantize=["Conv"],
            nodes_to_quantize=[node.name for node in convolutions],
            per_channel=True,
            reduce_range=True,  # with all 8 bits of a weight, sums overflow on x86 processors that lack VNNI
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"TensorQuantOverrides": overrides},
        )
        return onnx.load(Path(folder, "int8.onnx"))
