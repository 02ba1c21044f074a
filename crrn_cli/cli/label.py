"""crrn label"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crrn_cli.cli import options
from crrn_cli.cli.terminal import Terminal, say, show, show_json

if TYPE_CHECKING:
    from crrn_cli.outputs.batch import Result

FILES = "Files"
FEW_CLASSES = 4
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
    extract: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS", help="A black-and-white mask and a cut-out of this class.", rich_help_panel=FILES
        ),
    ] = None,
    pixel_size: Annotated[
        str | None,
        typer.Option(metavar="LENGTH", help="A pixel's side, as in 0.5mm, for areas.", rich_help_panel=FILES),
    ] = None,
    csv: Annotated[
        Path | None,
        typer.Option(help="A table of each photo's shares, pixels, objects and areas.", rich_help_panel=FILES),
    ] = None,
    skip_existing: Annotated[
        bool,
        typer.Option("--skip-existing", help="Pass over inputs whose results are up to date.", rich_help_panel=FILES),
    ] = False,
    device: options.Device = "auto",
    balance: options.Balance = 0.0,
    flip: options.Flip = False,
    scales: options.Scales = "1",
    tiles: options.Tiles = False,
) -> None:
    """Write a coloured map and an overlay for each photo, or an overlay video."""
    from crrn_cli.artifacts.documents import write_document
    from crrn_cli.artifacts.locate import locate_model, newest_model
    from crrn_cli.inference.labeler import Labeler
    from crrn_cli.inference.runtime import device_for
    from crrn_cli.outputs.batch import Request, extract_kinds, label_files
    from crrn_cli.outputs.inputs import POLYGONS, find_inputs, is_video
    from crrn_cli.outputs.measurements import measurements_csv, parse_pixel_size
    from crrn_cli.utils.files import check_suffix

    check_suffix(csv, ".csv")
    pixel_area = parse_pixel_size(pixel_size) if pixel_size else None
    found = find_inputs(inputs, out)
    model = model or newest_model()
    say(f"Model: {model}")
    is_single = len(found) == 1 and not is_video(found[0].path)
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
    kinds = [*(kind for kind in wanted if wanted[kind]), *extract_kinds(extract or [], labeler.card.classes)]
    request = Request(kinds, skip_existing, bool(as_json or csv or pixel_area), pixel_area)
    results = []
    with Terminal() as terminal:
        for result in label_files(labeler, found, out, request, terminal):
            results.append(result)
            if result.error:
                terminal.note(f"Error: {result.error}")
            elif as_json or len(found) <= LISTED:
                terminal.clear()
                show_json(_describe(result, labeler.classes)) if as_json else _show(result, labeler.classes)
    good = [result for result in results if not result.error]
    photos = {str(result.job.image): result.measurements for result in good if result.measurements}
    if csv:
        say(f"Wrote {write_document(csv, measurements_csv(photos, labeler.classes))}")
    if len(results) != 1:
        skipped = sum(result.was_skipped for result in good)
        say(
            f"Labelled {len(good):,} of {len(results):,} into {out}"
            + (f"; {skipped:,} were done before." if skipped else ".")
        )
    if polygons and photos:
        kept = sum(result.job.is_reviewed for result in good)
        say(
            f"To correct the polygons, open {out / POLYGONS} in LabelMe."
            + f" Its {kept:,} reviewed files were kept." * bool(kept)
        )
    if len(good) < len(results):
        raise typer.Exit(1)


def _describe(result: "Result", names: list[str]) -> dict[str, Any]:
    from crrn_cli.drawing import class_shares
    from crrn_cli.images import Page

    job, measured = result.job, result.measurements
    files = {kind: str(path) for kind, path in job.targets.items()}
    line: dict[str, Any] = {"input": str(job.input)} | (
        {"page": job.image.number} if isinstance(job.image, Page) else {}
    )
    line |= {kind: path for kind, path in files.items() if ":" not in kind} | {"overlay": files.get("overlay")}
    if not measured:
        return line | {"frames": result.frames}
    if extracted := [name for name in names if f"binary:{name}" in files]:
        line["extracted"] = {n: {"mask": files[f"binary:{n}"], "cutout": files[f"cutout:{n}"]} for n in extracted}
    shares = class_shares(measured.pixels)
    columns = {
        "classes": shares,
        "pixels": measured.pixels.tolist(),
        "objects": measured.objects,
        "areas": measured.areas(),
    }
    line |= {
        key: {names[id_]: values[id_] for id_ in shares} for key, values in columns.items() if key != "areas" or values
    }
    return (
        line
        | ({"area_unit": measured.pixel_area[1]} if measured.pixel_area else {})
        | {"uncertainty": measured.uncertainty}
    )


def _show(result: "Result", names: list[str]) -> None:
    from crrn_cli.drawing import class_shares

    found = [f"{result.frames} frames"]
    if measured := result.measurements:
        areas, shares = measured.areas(), class_shares(measured.pixels)
        # Among many classes the smallest are noise. Among few, they are what the user is looking for.
        shown = [id_ for id_, share in shares.items() if share >= 0.005 or len(names) <= FEW_CLASSES]
        found = [
            f"{names[id_]} {shares[id_]:.{2 if len(names) <= FEW_CLASSES else 0}%}"
            + (f" ({areas[id_]:,.6g} {measured.pixel_area[1]})" if measured.pixel_area else "")
            for id_ in shown
        ]
    show(
        f"{result.job.image}: {', '.join(found) or 'no data'}\n  " + "\n  ".join(map(str, result.job.targets.values()))
    )
