"""crrn label"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crrn_cli.cli import options
from crrn_cli.cli.terminal import Terminal, say, show, show_json

if TYPE_CHECKING:
    from crrn_cli.outputs.batch import Result

FILES = "Files"
LISTED = 20  # inputs; with more, a bar replaces the line for each


def label(
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Photos, folders of them, or videos.")],
    model: Annotated[
        str | None,
        typer.Option(help="A run's folder, a model file or builtin.", show_default="the newest run, or builtin"),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("predictions"),
    as_json: options.AsJson = False,
    overlay: Annotated[bool, typer.Option(help="The map over the photo, with a legend.", rich_help_panel=FILES)] = True,
    confidence: Annotated[
        bool,
        typer.Option("--confidence", help="The winning class's probability, as a grey PNG.", rich_help_panel=FILES),
    ] = False,
    polygons: Annotated[
        bool,
        typer.Option("--polygons", help="A LabelMe file, to correct and train on.", rich_help_panel=FILES),
    ] = False,
    csv: Annotated[
        Path | None, typer.Option(help="A new file for each photo's class shares.", rich_help_panel=FILES)
    ] = None,
    skip_existing: Annotated[
        bool,
        typer.Option("--skip-existing", help="Pass over inputs whose results are up to date.", rich_help_panel=FILES),
    ] = False,
    device: options.Device = "auto",
    balance: options.Balance = 0.0,
    flip: options.Flip = False,
    scales: options.Scales = "1",
    tiles: Annotated[
        bool,
        typer.Option(
            "--tiles",
            help="Work in tiles, at the training images' scale.",
            rich_help_panel=options.PREDICTION,
        ),
    ] = False,
) -> None:
    """Write a coloured map and an overlay for each photo, or an overlay video."""
    from crrn_cli.artifacts.locate import locate_model, newest_model
    from crrn_cli.inference.labeler import Labeler
    from crrn_cli.inference.runtime import device_for
    from crrn_cli.outputs.batch import label_files
    from crrn_cli.outputs.names import find_inputs, is_video, write_shares
    from crrn_cli.utils.files import check_suffix

    check_suffix(csv, ".csv")
    found = find_inputs(inputs, out)
    model = model or newest_model()
    say(f"Model: {model}")
    is_single = len(found) == 1 and not is_video(found[0][0])
    path = locate_model(model)
    labeler = Labeler(
        path,
        device=device_for(device, path, len(found)),
        balance=balance,
        flip=flip,
        scales=options.parse_scales(scales),
        tiles=tiles,
        threads=None if is_single else 1,
    )
    wanted = {"mask": True, "overlay": overlay, "confidence": confidence, "polygons": polygons}
    results = []
    with Terminal() as terminal:
        for result in label_files(
            labeler, found, out, [kind for kind in wanted if wanted[kind]], skip_existing, terminal
        ):
            results.append(result)
            if result.error:
                terminal.note(f"Error: {result.error}")
            elif as_json or len(found) <= LISTED:
                terminal.clear()
                _show_result(result, labeler.classes, as_json)
    good = [result for result in results if not result.error]
    if csv:
        shares = {str(result.job.image): result.shares for result in good if result.frames is None}
        say(f"Wrote {write_shares(csv, shares, labeler.classes)}")
    if len(results) != 1:
        skipped = sum(result.was_skipped for result in good)
        say(
            f"Labelled {len(good):,} of {len(results):,} into {out}"
            + (f"; {skipped:,} were done before." if skipped else ".")
        )
    if len(good) < len(results):
        raise typer.Exit(1)


def _show_result(result: "Result", names: list[str], as_json: bool) -> None:
    from crrn_cli.images import Page

    files = {kind: str(path) for kind, path in result.job.targets.items()}
    shares = {names[index]: share for index, share in result.shares.items()}
    if as_json:
        details = {"classes": shares} if result.frames is None else {"frames": result.frames}
        page = {"page": result.job.image.number} if isinstance(result.job.image, Page) else {}
        show_json({"input": str(result.job.input)} | page | files | {"overlay": files.get("overlay")} | details)
    else:
        found = ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.005)
        show(f"{result.job.image}: {found or f'{result.frames} frames'}\n  " + "\n  ".join(files.values()))
