"""crrn export"""

from pathlib import Path
from typing import Annotated

import typer

from crrn_cli.cli import options
from crrn_cli.cli.terminal import Terminal, show


def export(
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    model: options.Model = None,
    float32: Annotated[
        bool, typer.Option("--float32", help="No 8-bit convolutions, for runtimes without them.")
    ] = False,
) -> None:
    """Write a model as one ONNX file that carries its classes and preprocessing."""
    from crrn_cli import api

    show(api.export(model, out, float32=float32, reporter=Terminal()))
