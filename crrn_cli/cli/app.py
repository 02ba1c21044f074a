"""The `crrn` program."""

import io
import signal
import sys
from typing import Annotated, Any

import typer
import typer.core

from crrn_cli import __version__
from crrn_cli.cli import evaluate, export, info, label, prepare, train
from crrn_cli.cli.terminal import say, show
from crrn_cli.errors import CrrnError, UsageError, system_errors
from crrn_cli.limits import MAX_PIXELS
from crrn_cli.utils.signals import heeded_signals


class BareFlags:
    """In the help, typer would write <bool> beside a flag, as if it took a value."""

    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        for param in self.get_params(ctx):
            if getattr(param, "is_flag", False):
                param.metavar = ""
        super().format_help(ctx, formatter)  # type: ignore[misc]


class Command(BareFlags, typer.core.TyperCommand):
    pass


class Program(BareFlags, typer.core.TyperGroup):
    pass


app = typer.Typer(
    cls=Program,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=Command)(prepare.prepare)
app.command(cls=Command)(train.train)
app.command("eval", cls=Command)(evaluate.evaluate)
app.command(cls=Command)(label.label)
app.command(cls=Command)(export.export)
app.command(cls=Command)(info.info)


def _show_version(asked: bool) -> None:
    if asked:
        show(f"crrn {__version__}")
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Give every pixel of a photo a class. Try: crrn label photo.jpg"""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # some of Pillow's decoders check it themselves


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell is no reason to fail
    for number in heeded_signals():
        signal.signal(number, signal.default_int_handler)  # so that scratch files are cleared as on Ctrl-C
    try:
        with system_errors():
            app(prog_name="crrn")
    except CrrnError as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
