"""A run's state, as one safetensors file."""

import json
from pathlib import Path

from safetensors import safe_open

from crrn_cli.artifacts.card import read_trained_on
from crrn_cli.artifacts.weights import load_model, save_model, signed
from crrn_cli.errors import check_version, reading
from crrn_cli.training.start import State

VERSION = 1
KEY, PREFIX = "checkpoint", "extra.optimiser."


def save_checkpoint(path: Path, state: State) -> None:
    """A model file with more in it, so it can be scored like any other."""
    position = {
        "version": VERSION,
        "step": state.step,
        "progress": state.progress,
        "seconds": state.seconds,
        "history": state.history,
    }
    tensors = {PREFIX + name: tensor for name, tensor in state.optimiser.items()}
    save_model(
        path,
        state.network,
        signed(state.card, state.network),
        state.trained_on,
        tensors,
        {KEY: json.dumps(position)},
    )


def load_checkpoint(path: Path) -> State:
    with reading(path, "a checkpoint", "Remove it to start the run again."), safe_open(path, "pt") as file:
        position = json.loads(file.metadata()[KEY])
        check_version(path, position.pop("version"), VERSION)
        names = [name for name in file.keys() if name.startswith(PREFIX)]  # noqa: SIM118
        optimiser = {name.removeprefix(PREFIX): file.get_tensor(name) for name in names}
        return State(*load_model(path), read_trained_on(path), optimiser, **position)
