"""A run's state: where it begins, how it is saved, and how one from an earlier release goes on."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from safetensors import safe_open

from crrn_cli.artifacts.card import Card, read_trained_on
from crrn_cli.artifacts.weights import build_network, load_model, save_model, transfer, with_digest
from crrn_cli.data.dataset import Dataset
from crrn_cli.errors import check_version, reading
from crrn_cli.model.network import Network
from crrn_cli.training.distillation import Student
from crrn_cli.training.facts import Facts
from crrn_cli.training.optimiser import Optimiser, group_of, takes_muon
from crrn_cli.training.plan import Augmentation, LossConfig, OptimiserConfig, Plan, Schedule, Validation

VERSION = 2
KEY, EXTRA = "checkpoint", "extra."


@dataclass
class Position:
    version: int = VERSION
    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    history: list[dict[str, int | float | None]] = field(default_factory=list)


@dataclass
class State:
    """All that a checkpoint holds."""

    network: Network
    card: Card
    trained_on: np.ndarray
    at: Position = field(default_factory=Position)
    extras: dict[str, torch.Tensor] = field(default_factory=dict)  # under "optimiser.", "projector." and "best."

    def extra(self, owner: str) -> dict[str, torch.Tensor]:
        return {name.partition(".")[2]: each for name, each in self.extras.items() if name.startswith(f"{owner}.")}

    def set_extra(self, owner: str, tensors: dict[str, torch.Tensor]) -> None:
        self.extras |= {f"{owner}.{name}": tensor for name, tensor in tensors.items()}

    def keep_training(self, student: Student, optimiser: Optimiser) -> None:
        """Take in what a run needs to go on, beside its network."""
        self.set_extra("optimiser", optimiser.state_dict())
        self.set_extra("projector", student.projector.state_dict() if student.projector else {})

    def restore_training(self, student: Student, optimiser: Optimiser) -> None:
        optimiser.load_state_dict(self.extra("optimiser"))
        if student.projector and self.at.step:
            student.projector.load_state_dict(self.extra("projector"))


def initial_state(plan: Plan, dataset: Dataset, inputs: dict[str, Path]) -> State:
    torch.manual_seed(plan.seed)
    start = load_model(inputs["init"]) if "init" in inputs else None
    # The card names no path: model files get shared.
    origin = {key: getattr(plan, key) for key in ("init", "preset", "seed", "fold", "holdout")}
    origin |= {"distilled": plan.teacher != "none", "data_digest": dataset.digest}
    card = Card(plan.network, dataset.classes, plan.sizing, (0.0,) * len(dataset.classes), dataset.name)
    card = replace(card, training=origin, intensity=dataset.intensity)
    network = build_network(card)
    if network.backbone and not (start and start[1].architecture.backbone == plan.network.backbone):
        network.backbone.load_pretrained(inputs.get("backbone_file"))
    if start:
        transfer(*start, network, card)
    inherited = [read_trained_on(inputs[key]) for key in ("init", "teacher") if key in inputs]
    return State(network, card, np.unique(np.concatenate([dataset.digests[dataset.indices("train")], *inherited])))


def save_checkpoint(path: Path, state: State) -> None:
    """A model file with more in it, so it can be scored like any other."""
    extras = {EXTRA + name: tensor for name, tensor in state.extras.items()}
    position = {KEY: msgspec.json.encode(state.at).decode()}
    save_model(path, state.network, with_digest(state.card, state.network), state.trained_on, extras, position)


def load_checkpoint(path: Path) -> State:
    with reading(path, "a checkpoint", "Remove it to start the run again."), safe_open(path, "pt") as file:
        position = msgspec.json.decode((file.metadata() or {})[KEY], type=Position)
        check_version(path, position.version, VERSION)
        extras = {name.removeprefix(EXTRA): file.get_tensor(name) for name in file.keys() if name.startswith(EXTRA)}  # noqa: SIM118
        return State(*load_model(path), read_trained_on(path), position, extras)


def migrate(path: Path, settings: dict[str, Any], facts: Facts, bfloat16: bool) -> Plan:
    """Upgrade the checkpoint of a run of version 1 or 2, and return the plan that its release left implicit.

    The numbers are that release's, so they stay as they are whatever the planner does now.
    """
    state, kind, finetune = load_checkpoint(path), settings["optimiser"], bool(settings["finetune"])
    config, init, is_live = state.card.architecture, settings["init"], bool(settings.get("live_teacher"))
    is_warm = init != "none" and settings["width"] == 1 and not (config.backbone and init == "builtin")
    base = {"muon": 0.015, "adamw": 0.002, "sgd": 0.001}[kind]
    rate = settings["learning_rate"] or base
    rates = {"copied": rate, "fresh": rate, "head": base if is_warm else rate, "backbone": 0.015 * 0.006 * rate / base}
    rates = dict.fromkeys(rates, rate) if kind == "sgd" else rates
    optimiser = OptimiserConfig(kind, rates, (), 0.3 if kind == "muon" else 1, 0.9, 0.1, 0.01)
    resolutions = ((0.0, 1.0),) if is_warm or is_live or config.backbone else ((0.0, 0.5), (0.3, 0.67), (0.6, 1.0))
    crop = 2048 if finetune or is_live else 256
    cutmix_epoch = 0 if not finetune and (is_live or config.backbone) else 150
    augmentation = Augmentation(crop, resolutions, True, 0.4, 0.4, 0.4, 50, 0.5, cutmix_epoch, 0.15, False, 0)
    if state.at.version == 1:
        _name_extras(state, optimiser)
        save_checkpoint(path, replace(state, at=replace(state.at, version=VERSION)))
    return Plan(
        **{
            key: settings[key]
            for key in ("preset", "seed", "fold", "holdout", "batch_size", "processes", "tensorboard")
        },
        network=config,
        sizing=state.card.sizing,
        init=init if init in ("none", "builtin") else "a model",
        copied_share=float(is_warm),
        finetune=finetune,
        teacher="live" if is_live else "cached" if settings["teacher"] else "none",
        budget=settings["seconds"] or settings["steps"],
        unit="seconds" if settings["seconds"] else "steps",
        epoch_steps=facts.views / (settings["batch_size"] * settings["processes"]),
        augmentation=augmentation
        if settings["augment"]
        else Augmentation(2048, ((0, 1),), False, 0, 0, 1, 1, 0, 0, 0, False, 0),
        loss=LossConfig(settings["class_balance"], 0, 10, float(settings["class_balance"] > 0), 0.7, 2),
        validation=Validation(4, 200, 0, False),
        schedule=Schedule(0, 0, 0.95, 29) if kind == "sgd" else Schedule(0.03, 0.7, 1, 0),
        optimiser=optimiser,
        bfloat16=bfloat16 and not settings["float32"],
        int8=config.embedding == "conv" and not config.backbone and not settings["float32"],
    )


def _name_extras(state: State, config: OptimiserConfig) -> None:
    """A checkpoint of version 1 names a parameter's state by its optimiser's number and its place in that."""
    stored = state.extra("optimiser")
    state.extras = {
        f"projector.{key}": stored.pop(f"helper.guess.{key}")
        for key in ("weight", "bias")
        if f"helper.guess.{key}" in stored
    }
    named = dict(state.network.named_parameters()) | state.extras
    matrices = [name for name in named if takes_muon(name, named[name], config)]
    shapes, rest = [named[name].shape for name in matrices], [name for name in named if name not in matrices]
    matrices.sort(key=lambda name: shapes.index(named[name].shape))
    if config.kind != "sgd":
        rest.sort(key=lambda name: ("fresh", "head", "backbone").index(group_of(name, config)))
    for path, tensor in stored.items():
        part, place, key = path.split(".")
        state.extras[f"optimiser.{([matrices, rest] if matrices else [rest])[int(part)][int(place)]}.{key}"] = tensor
