"""crrn export"""

from pathlib import Path
from typing import Annotated

import typer

from crrn_cli.cli import options
from crrn_cli.cli.terminal import say, show
from crrn_cli.errors import CrrnError


def export(out: Annotated[Path, typer.Option(help="The ONNX file to write.")], model: options.Model = None) -> None:
    """Write a model as one ONNX file that carries its classes and preprocessing."""
    from crrn_cli.files import check_suffix, write_bytes
    from crrn_cli.labeling.runtime import open_card, open_graph
    from crrn_cli.model.locate import locate_model, newest_model

    check_suffix(out, ".onnx")
    model = model or newest_model()
    say(f"Model: {model}")
    graph = open_graph(locate_model(model), threads=1).path
    if out.exists():
        try:
            open_card(out)
        except CrrnError:
            raise CrrnError(f"{out}: exists, and is not an export of crrn's. Choose another --out.") from None
    write_bytes(out, graph.read_bytes())
    show(out)
