"""The network that a run begins with."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from crrn_cli.artifacts.card import Card, read_trained_on
from crrn_cli.artifacts.locate import locate_model
from crrn_cli.artifacts.weights import build_network, load_model, transfer
from crrn_cli.data.dataset import Dataset
from crrn_cli.errors import CrrnError
from crrn_cli.model.config import PRESETS, Architecture
from crrn_cli.model.network import Network
from crrn_cli.sizing import Sizing
from crrn_cli.training.settings import Settings
from crrn_cli.utils.progress import Reporter

PAPER_SIZING = Sizing(256, 256, "stretch")
FEW_CLASSES = 16  # up to here, logits at stride 4 cost little


@dataclass
class State:
    """All that a checkpoint holds."""

    network: Network
    card: Card
    trained_on: np.ndarray
    optimiser: dict[str, torch.Tensor] = field(default_factory=dict)
    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


def _architecture(settings: Settings, classes: int, source: Card | None) -> Architecture:
    """The preset's, unless `fast` continues a model: then that model's. Options change either."""
    design = source.architecture if source and settings.preset == "fast" else PRESETS[settings.preset]
    if settings.width != 1:
        design = design.widened(settings.width)
    changes = {"backbone": settings.backbone} if settings.backbone else {}
    return replace(
        design,
        subpixels=2 if classes <= FEW_CLASSES and design.embedding == "conv" else 1,
        residual=design.residual if settings.residual else "none",
        recurrent=design.recurrent and settings.recurrence,
        sweeps=min(design.sweeps, settings.sweeps),
        neighbours=min(design.neighbours, settings.neighbours),
        **changes,  # type: ignore[arg-type]
    )


def first_state(settings: Settings, dataset: Dataset, reporter: Reporter) -> State:
    torch.manual_seed(settings.seed)
    trained_on = [dataset.digests[dataset.indices("train")]]
    source, source_card = None, None
    if settings.init and settings.init != "none":
        source, source_card = load_model(locate_model(settings.init))
        trained_on.append(read_trained_on(locate_model(settings.init)))
    if settings.teacher:
        trained_on.append(read_trained_on(locate_model(settings.teacher)))
    design = _architecture(settings, len(dataset.classes), source_card)
    if (settings.backbone_file or settings.finetune) and not design.backbone:
        raise CrrnError("--backbone-file and --finetune need a backbone. Add --preset accurate.")
    sizing = replace(PAPER_SIZING, scale=dataset.sizing.scale) if design.embedding == "blocks" else dataset.sizing
    card = Card(
        design, dataset.classes, sizing, (0.0,) * len(dataset.classes), dataset.name, intensity=dataset.intensity
    )
    network = build_network(card)
    has_backbone = source_card and source_card.architecture.backbone == design.backbone
    if network.backbone and not has_backbone:
        reporter.note(f"Loading the pretrained backbone {design.backbone}")
        network.backbone.load_pretrained(Path(settings.backbone_file) if settings.backbone_file else None)
    if source and source_card:
        if source_card.architecture.embedding != design.embedding:
            raise CrrnError(
                f"--init {settings.init}: nothing in it fits the {settings.preset} preset. Leave out --preset."
            )
        transfer(source, source_card, network, card)
        reporter.note(f"Starting from what {settings.init} has learned; --init none starts from scratch.")
    elif not network.backbone:
        reporter.note("Starting from scratch.")
    return State(network, card, np.unique(np.concatenate(trained_on)))
