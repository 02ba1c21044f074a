"""The one torch network as an ONNX graph that carries its card."""

import io
import warnings

import onnx
import torch

from crrn_cli.artifacts.card import CARD_KEY, Card
from crrn_cli.artifacts.int8 import quantise
from crrn_cli.model.layers import with_norms_folded
from crrn_cli.model.network import FromBytes, Network


def export_onnx(network: Network, card: Card) -> bytes:
    module = FromBytes(with_norms_folded(network)).cpu()
    example = torch.zeros(1, *card.sizing.size, 3, dtype=torch.uint8)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        module(example)  # caches the wavefront, so it enters the graph as constants
        # The tracing exporter takes 1 s where the dynamo one takes 5, and a time budget pays for it.
        torch.onnx.export(
            module,
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=17,
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={
                "image": {0: "batch", 1: "height", 2: "width"},
                "logits": {0: "batch", 2: "rows", 3: "columns"},
            },
        )
    graph = onnx.load_from_string(file.getvalue())
    if card.ranges:
        quantise(graph.graph, card.ranges)
    onnx.helper.set_model_props(graph, {CARD_KEY: card.to_json()})
    graph.doc_string = (
        "image: uint8 RGB (batch, height, width, 3), sides in multiples of 32, near the size in the metadata. "
        "logits: (batch, classes, rows, columns); resize them bilinearly and take the argmax."
    )
    return bytes(graph.SerializeToString())
