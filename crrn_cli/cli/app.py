"""The `crrn` program."""

import io
import signal
import sys
from typing import Annotated

import typer

from crrn_cli import __version__
from crrn_cli.cli import evaluate, export, info, label, prepare, train
from crrn_cli.cli.terminal import say, show
from crrn_cli.errors import CrrnError, UsageError, system_errors
from crrn_cli.utils.signals import heeded_signals

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(prepare.prepare)
app.command()(train.train)
app.command("eval")(evaluate.evaluate)
app.command()(label.label)
app.command()(export.export)
app.command()(info.info)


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
