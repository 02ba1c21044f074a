"""crrn export"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from crrn_cli.cli import options
from crrn_cli.cli.terminal import say, show
from crrn_cli.errors import CrrnError


def export(
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    model: options.Model = None,
    float32: Annotated[
        bool, typer.Option("--float32", help="No 8-bit convolutions, for runtimes without them.")
    ] = False,
) -> None:
    """Write a model as one ONNX file that carries its classes and preprocessing."""
    from crrn_cli.artifacts.locate import locate_model, newest_model
    from crrn_cli.inference.runtime import open_card, open_graph
    from crrn_cli.utils.files import check_suffix, write_bytes

    check_suffix(out, ".onnx")
    model = model or newest_model()
    say(f"Model: {model}")
    path = locate_model(model)
    if float32 and path.suffix == ".onnx":
        raise CrrnError(f"{path}: is exported already. For --float32, pass its run or its model.safetensors.")
    if float32:
        from crrn_cli.artifacts.export import export_onnx
        from crrn_cli.artifacts.weights import load_model

        network, card = load_model(path)
        graph = export_onnx(network, replace(card, ranges={}))
    else:
        graph = open_graph(path, threads=1).path.read_bytes()
    if out.exists():
        try:
            open_card(out)
        except CrrnError:
            raise CrrnError(f"{out}: exists, and is not an export of crrn's. Choose another --out.") from None
    write_bytes(out, graph)
    show(out)
