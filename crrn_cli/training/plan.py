"""Every decision about a run, made once by `make_plan`. The trainer reads the plan and decides nothing.

No field here has a default, so a stored plan means the same to a later release.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from crrn_cli.artifacts.card import Card
from crrn_cli.artifacts.weights import shared_parts
from crrn_cli.data.dataset import Dataset
from crrn_cli.errors import CrrnError
from crrn_cli.limits import MAX_WORKING_SIDE
from crrn_cli.model.config import Architecture
from crrn_cli.model.network import Network
from crrn_cli.sizing import Sizing
from crrn_cli.training.presets import BASE_RATES, Options, Preset
from crrn_cli.utils.devices import Hardware

T = TypeVar("T")


@dataclass(frozen=True)
class Facts:
    """What the planner knows about a dataset's training split."""

    classes: int
    sizing: Sizing
    images: int
    views: float  # in an epoch: the images, or the tiles that cover them

    @classmethod
    def of(cls, dataset: Dataset) -> "Facts":
        train = dataset.indices("train")
        return cls(len(dataset.classes), dataset.sizing, len(train), dataset.sizing.views(dataset.working_sizes[train]))


@dataclass(frozen=True)
class Augmentation:
    crop: int  # the longest side that a crop sees, in working pixels
    resolutions: tuple[tuple[float, float], ...]  # (progress, resolution): small pictures make early steps cheap
    flip: bool
    zoom: float  # the scale varies by up to this, in logarithms
    colour: float
    first_strength: float  # zoom and colour grow as images repeat: a short run has no time to learn from them
    full_strength_epoch: float
    cutmix: float  # the share of crops that get a box of another crop
    cutmix_epoch: float
    rare_share: float  # images with a class in under this share of the images are drawn more often


@dataclass(frozen=True)
class LossConfig:
    class_balance: float
    largest_weight: float
    dice: float  # its weight beside cross-entropy
    soft_targets: float  # a teacher's share of the loss
    features: float  # the weight of the loss on a live teacher's features


@dataclass(frozen=True)
class Schedule:
    warm_up: float  # shares of the run
    cool_down: float
    decay: float  # the factor for each epoch after `decay_epoch`
    decay_epoch: int


@dataclass(frozen=True)
class OptimiserConfig:
    kind: Literal["muon", "adamw", "sgd"]
    rates: dict[str, float]  # for the groups "copied", "fresh", "head" and "backbone"
    copied: tuple[str, ...]  # the parameters in that group
    adam_share: float  # of a group's rate, for its parameters that AdamW trains beside Muon
    momentum: float
    muon_decay: float
    adam_decay: float


@dataclass(frozen=True)
class Plan:
    preset: str
    seed: int
    fold: int
    holdout: float
    network: Architecture
    sizing: Sizing
    init: Literal["none", "builtin", "a model"]
    copied_share: float  # of the weights outside the backbone
    finetune: bool
    teacher: Literal["none", "cached", "live"]
    budget: float
    unit: Literal["steps", "seconds"]
    epoch_steps: float
    batch_size: int
    processes: int
    augmentation: Augmentation
    loss: LossConfig
    schedule: Schedule
    optimiser: OptimiserConfig
    bfloat16: bool
    int8: bool  # for labeling
    tensorboard: bool


WHOLE = ((0.0, 1.0),)
AUGMENTATION = Augmentation(256, ((0.0, 0.5), (0.3, 0.67), (0.6, 1.0)), True, 0.4, 0.4, 0.4, 50, 0.5, 150, 0.15)
NO_AUGMENTATION = Augmentation(MAX_WORKING_SIDE, WHOLE, False, 0, 0, 1, 1, 0, 0, 0)
TRAPEZOID, PAPER_SCHEDULE = Schedule(0.03, 0.7, 1, 0), Schedule(0, 0, 0.95, 29)

FEW_CLASSES = 16  # up to here, logits at stride 4 cost little
FEWEST_STEPS, MOST_STEPS = 1000, 20_000  # of a default budget
# Shares of the base rate. With a start, the fewer the images, the more of it should be kept.
INIT_IMAGES, INIT_RATES = (50, 500), (0.06, 0.25)
BESIDE_BACKBONE_RATE = 0.5
BACKBONE_RATE = 0.006 * BASE_RATES["muon"]  # so that fine-tuning keeps what was learned
# Cached features make steps several times cheaper, and fine-tuning overtakes them only with this much training.
FINETUNING_EPOCHS, FINETUNING_IMAGES = 24, 8000
FINETUNING_COST = 2.2  # of an image in a step, in passes through the backbone


def _chosen(option: T | None, default: T) -> T:
    return default if option is None else option


def _network(preset: Preset, options: Options, facts: Facts, start: Card | None) -> Architecture:
    """The starting model's, unless the preset needs a backbone that it lacks. Options change either."""
    config = preset.network
    if start and start.architecture.embedding != config.embedding:
        raise CrrnError(f"--init {options.init}: nothing in it fits the {options.preset} preset. Leave out --preset.")
    if start and (start.architecture.backbone or not config.backbone):
        config = start.architecture
    if config.embedding != "conv" and (options.backbone or options.width != 1):
        raise CrrnError(f"The {options.preset} preset has no --backbone or --width.")
    if (options.backbone_file or options.finetune) and not (options.backbone or config.backbone):
        raise CrrnError("--backbone-file and --finetune need a backbone. Add --preset accurate.")
    return replace(
        config.widened(options.width),
        backbone=options.backbone or config.backbone,
        subpixels=2 if facts.classes <= FEW_CLASSES and config.embedding == "conv" else 1,
        residual=config.residual if options.residual else "none",
        recurrent=config.recurrent and options.recurrence,
        sweeps=min(config.sweeps, options.sweeps),
        neighbours=min(config.neighbours, options.neighbours),
    )


def _copied(config: Architecture, start: Card | None) -> tuple[tuple[str, ...], float, float]:
    """The parameters that the start fills whole, their share of the weights, and the share that it fills at all."""
    if not start:
        return (), 0, 0
    with torch.device("meta"):
        new, old = (
            dict(Network(each, 1, start.sizing.grid).named_parameters()) for each in (config, start.architecture)
        )
    sizes = {name: p.numel() for name, p in new.items() if not name.startswith(("backbone.", "readout.head."))}
    filled = {name: shared_parts(new[name], old[name])[0].numel() for name in sizes if name in old}
    whole, total = tuple(name for name in filled if new[name].shape == old[name].shape), sum(sizes.values())
    return whole, sum(sizes[name] for name in whole) / total, sum(filled.values()) / total


def _pays_to_finetune(config: Architecture, options: Options, facts: Facts, hardware: Hardware) -> bool:
    if not config.backbone or hardware.device != "cpu" or not options.seconds:
        return bool(config.backbone) and hardware.device == "cuda"
    with torch.device("meta"):
        backbone, pixels = Network(config, 1, facts.sizing.grid).backbone, torch.empty(1, 3, *facts.sizing.size)
    with FlopCounterMode(display=False) as counter:
        assert backbone
        backbone.eval()(pixels)
    images = options.seconds * hardware.flops / (FINETUNING_COST * counter.get_total_flops())
    return images >= max(FINETUNING_IMAGES, FINETUNING_EPOCHS * facts.images)


def _teacher(options: Options, hardware: Hardware) -> Literal["none", "cached", "live"]:
    if not options.teacher and (options.unlabelled or options.live_teacher):
        raise CrrnError("--unlabelled and --live-teacher need a --teacher.")
    if options.teacher and _chosen(options.live_teacher, hardware.device == "cuda"):
        return "live"
    # About images that have labels, answers cached once say too little to pay for their time.
    return "cached" if options.teacher and (options.unlabelled or options.live_teacher is False) else "none"


def make_plan(preset: Preset, options: Options, facts: Facts, start: Card | None, hardware: Hardware) -> Plan:
    """A pure function: it reads no file and no clock."""
    network = _network(preset, options, facts, start)
    copied, whole_share, copied_share = _copied(network, start)
    is_warm = whole_share > 0.5
    finetune = _chosen(options.finetune, _pays_to_finetune(network, options, facts, hardware))
    teacher = _teacher(options, hardware)

    augmentation = replace(
        AUGMENTATION,
        # A backbone that runs sees whole images only.
        crop=MAX_WORKING_SIDE if finetune or teacher == "live" else AUGMENTATION.crop,
        # A network that has learned gains nothing from small pictures.
        resolutions=WHOLE if is_warm or network.backbone or teacher == "live" else AUGMENTATION.resolutions,
        cutmix_epoch=0 if not finetune and (network.backbone or teacher == "live") else AUGMENTATION.cutmix_epoch,
    )

    # Fine-tuning on a CPU has time for few images, and they should make many steps.
    batch_size = preset.gpu_batch_size if hardware.device == "cuda" else 4 if finetune else preset.batch_size
    batch_size = options.batch_size or batch_size
    epoch_steps = facts.views / (batch_size * hardware.processes)
    steps = math.ceil((options.epochs or preset.epochs) * epoch_steps)
    steps = options.steps or (steps if options.epochs else min(max(steps, FEWEST_STEPS), MOST_STEPS))

    kind = options.optimiser or preset.optimiser
    base = BASE_RATES[kind]
    share = (
        np.interp(facts.views, INIT_IMAGES, INIT_RATES) if is_warm else BESIDE_BACKBONE_RATE if network.backbone else 1
    )
    rate = options.learning_rate or float(share) * base
    fresh = max(base, rate) if is_warm else rate
    rates = {"copied": rate, "fresh": fresh, "head": fresh, "backbone": BACKBONE_RATE * rate / base}

    return Plan(
        preset=str(options.preset),
        seed=options.seed,
        fold=options.fold,
        holdout=options.holdout,
        network=network,
        sizing=replace(preset.sizing, scale=facts.sizing.scale) if preset.sizing else facts.sizing,
        init="none" if not start else "builtin" if options.init == "builtin" else "a model",
        copied_share=copied_share,
        finetune=finetune,
        teacher=teacher,
        budget=options.seconds or steps,
        unit="seconds" if options.seconds else "steps",
        epoch_steps=epoch_steps,
        batch_size=batch_size,
        processes=hardware.processes,
        augmentation=augmentation if _chosen(options.augment, preset.augment) else NO_AUGMENTATION,
        loss=LossConfig(_chosen(options.class_balance, preset.class_balance), 10, preset.dice, 0.7, 2),
        schedule=PAPER_SCHEDULE if kind == "sgd" else TRAPEZOID,
        optimiser=OptimiserConfig(kind, rates, copied, 0.3 if kind == "muon" else 1, 0.9, 0.1, 0.01),  # type: ignore[arg-type]
        bfloat16=hardware.bfloat16 and not options.float32,
        # Beside a backbone, the convolutions are little of the work.
        int8=network.embedding == "conv" and not network.backbone,
        tensorboard=options.tensorboard,
    )


def describe(plan: Plan, options: Options) -> list[str]:
    network, rates = plan.network, plan.optimiser.rates
    backbone = f" on {network.backbone}, {'fine-tuned' if plan.finetune else 'frozen'}," if network.backbone else ""
    size = f"{'in tiles of' if plan.sizing.mode == 'tiles' else 'at'} {plan.sizing.width}×{plan.sizing.height}"
    crop = "×".join(str(min(side, plan.augmentation.crop)) for side in reversed(plan.sizing.size))
    is_gentle = rates["copied"] != rates["fresh"]
    lines = {
        "Network": f"{plan.preset}{backbone} {size}, with logits at stride {network.stride}",
        "Start": f"{plan.copied_share:.0%} of the weights come from {options.init}; --init none starts from scratch"
        if plan.init != "none"
        else "from scratch" + (", but for the backbone" if backbone else ""),
        "Budget": f"{plan.budget:,g} {plan.unit}, in batches of {plan.batch_size * plan.processes} crops of {crop}",
        "Rates": f"{plan.optimiser.kind} at {rates['fresh']:.2g}"
        + (f" for fresh layers and {rates['copied']:.2g} for copied ones" if is_gentle else ""),
    }
    if options.teacher:
        unused = "not used, as on a CPU it helps only with --unlabelled photos. --live-teacher asks it all the same"
        lines["Teacher"] = unused if plan.teacher == "none" else f"{options.teacher}, {plan.teacher}"
    return [f"{topic}: {text}." for topic, text in lines.items()]
