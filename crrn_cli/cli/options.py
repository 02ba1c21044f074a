"""Options that several commands share."""

from typing import Annotated

import typer

PREDICTION = "Prediction"

Model = Annotated[
    str | None,
    typer.Argument(
        metavar="[MODEL]",
        help="A run's folder, a model file or builtin.",
        show_default="the newest run, or builtin",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
Device = Annotated[str, typer.Option(metavar="DEVICE", help="auto, cpu, cuda, cuda:N or mps.")]
Balance = Annotated[
    float,
    typer.Option(
        min=-2,
        max=2,
        help="Above 0 favours rare classes (CA), below 0 common ones (PA).",
        rich_help_panel=PREDICTION,
    ),
]
Flip = Annotated[bool, typer.Option("--flip", help="Average with the mirrored photo.", rich_help_panel=PREDICTION)]
Tiles = Annotated[
    bool, typer.Option("--tiles", help="Work in tiles, at the training images' scale.", rich_help_panel=PREDICTION)
]
Scales = Annotated[
    str,
    typer.Option(
        help="Average over these multiples of the working size, as in 0.75,1,1.25.",
        rich_help_panel=PREDICTION,
    ),
]


def parse_scales(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise typer.BadParameter("give numbers with commas between, as in 0.75,1,1.25", param_hint="--scales") from None
