"""A network to and from a safetensors file, which holds data only."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from crrn_cli.artifacts.card import CARD_KEY, MODEL_FILE, TRAINED_ON, Card, read_card
from crrn_cli.classes import VOID
from crrn_cli.errors import reading
from crrn_cli.model.network import Network
from crrn_cli.utils.files import write_bytes

RENAMED = {"backbone.spread": "backbone.std"}  # since version 2


def build_network(card: Card) -> Network:
    return Network(card.architecture, len(card.classes), card.sizing.grid)


def plain_tensors(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}


def with_digest(card: Card, network: Network) -> Card:
    """The card, tied to these weights."""
    digest = hashlib.sha256()
    for tensor in plain_tensors(network.state_dict()).values():
        digest.update(tensor.reshape(-1).numpy().data)
    return replace(card, digest=digest.hexdigest()[:16], parameters=sum(p.numel() for p in network.parameters()))


def save_model(
    path: Path,
    network: Network,
    card: Card,
    trained_on: np.ndarray,
    extra_tensors: dict[str, Tensor] | None = None,
    extra_metadata: dict[str, str] | None = None,
) -> None:
    """The names of extra tensors begin with "extra.", and loading the model passes over them."""
    tensors = plain_tensors(network.state_dict() | (extra_tensors or {}))
    tensors[TRAINED_ON] = torch.from_numpy(trained_on.view(np.int64))
    write_bytes(path, safetensors.torch.save(tensors, {CARD_KEY: card.to_json()} | (extra_metadata or {})))


def load_model(path: Path) -> tuple[Network, Card]:
    card = read_card(path)
    with reading(path, *MODEL_FILE):
        stored = safetensors.torch.load_file(path)
        tensors = {
            RENAMED.get(name, name): stored[name] for name in stored if not name.startswith(("extra.", TRAINED_ON))
        }
        with torch.device("meta"):  # so a small file cannot ask for a huge network
            shapes = {name: tensor.shape for name, tensor in build_network(card).state_dict().items()}
        if shapes != {name: tensor.shape for name, tensor in tensors.items()}:
            raise ValueError("its weights do not fit its architecture")
        network = build_network(card)
        network.load_state_dict(tensors)
        if with_digest(card, network).digest != card.digest:
            raise ValueError("its weights are damaged")
    return network.eval(), card


def shared_parts(new: Tensor, old: Tensor) -> tuple[Tensor, Tensor]:
    """Views of the channels that both have."""
    corner = tuple(slice(min(sides)) for sides in zip(new.shape, old.shape, strict=True))
    return new[corner], old[corner]


def transfer(source: Network, source_card: Card, target: Network, target_card: Card) -> None:
    """Copy all that fits, spoiling the source. In the head, classes are matched by name, and new ones start fresh."""
    is_same_backbone = source_card.architecture.backbone == target_card.architecture.backbone
    if source.backbone and target.backbone and is_same_backbone:
        source.backbone.resize_input(target.backbone.size)
    is_same_head = bool(source_card.architecture.fine) == bool(target_card.architecture.fine)
    old, new = source.state_dict(), target.state_dict()
    matches = target_card.classes.ids_in(source_card.classes)[: len(target_card.classes)]
    for name in new.keys() & old.keys():
        if name.startswith("readout.head."):
            rows, old_rows = new[name].chunk(len(matches)), old[name].chunk(len(source_card.classes))
            for row, match in zip(rows, matches, strict=True):
                if match != VOID and is_same_head:
                    known = old_rows[match]  # a class has one row for each subpixel
                    known = known if len(row) == len(known) else known.mean(0).expand(len(row), *known.shape[1:])
                    Tensor.copy_(*shared_parts(row, known))
        elif name == "readout.context.0.weight":  # its inputs are grouped by sweep
            by_sweep = (
                new[name].unflatten(1, (target.config.sweeps, -1)),
                old[name].unflatten(1, (source.config.sweeps, -1)),
            )
            Tensor.copy_(*shared_parts(*by_sweep))
        elif is_same_backbone or not name.startswith("backbone."):
            Tensor.copy_(*shared_parts(new[name], old[name]))
