"""From the word MODEL to a file."""

from pathlib import Path

from crrn_cli.errors import CrrnError

RUNS = Path("runs")
WEIGHTS_NAME = "model.safetensors"
SETTINGS_NAME = "settings.json"
BUILTIN = Path(__file__).parent / "builtin" / WEIGHTS_NAME


def newest_model() -> str:
    """The newest finished run under runs/, or else builtin."""
    finished = sorted(RUNS.glob(f"*/{WEIGHTS_NAME}"), key=lambda path: path.stat().st_mtime_ns)
    return str(finished[-1].parent) if finished else "builtin"


def locate_model(model: str | Path) -> Path:
    if str(model) == "builtin":
        return BUILTIN
    for path in (Path(model), RUNS / model):
        if path.is_file():
            return path
        if (path / WEIGHTS_NAME).is_file():
            return path / WEIGHTS_NAME
        if (path / SETTINGS_NAME).is_file():
            raise CrrnError(f"{path}: this run has not finished. Go on with: crrn train --resume --out {path}")
    raise CrrnError(f"{model}: no model there. Pass a run's folder, a model file or builtin.")
