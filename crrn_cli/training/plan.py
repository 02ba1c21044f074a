"""Every decision about a run, made once by `make_plan`. The trainer reads the plan and decides nothing.

No field here has a default, so a stored plan means the same to a later release.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from crrn_cli.artifacts.card import Card
from crrn_cli.artifacts.weights import shared_parts
from crrn_cli.data.resolution import LOSS_PER_CLASS
from crrn_cli.errors import CrrnError
from crrn_cli.limits import MAX_WORKING_SIDE
from crrn_cli.model.config import Architecture
from crrn_cli.model.network import Network
from crrn_cli.sizing import Sizing
from crrn_cli.training.facts import Facts
from crrn_cli.training.presets import BASE_RATES, Options, Preset
from crrn_cli.utils.devices import Hardware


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
    turns: bool  # upside down and transposed too
    foreground: float  # the share of crops that are placed on a rare class


@dataclass(frozen=True)
class LossConfig:
    class_balance: float  # the exponents of a class's share of the dataset, and of its share of a crop
    area_balance: float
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
class Validation:
    rounds: int
    images: int  # at most
    seconds: float  # what a time budget keeps for the last round, until one has been timed
    keep_best: bool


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
    validation: Validation
    bfloat16: bool
    int8: bool  # for labeling
    tensorboard: bool


WHOLE = ((0.0, 1.0),)
AUGMENTATION = Augmentation(
    256, ((0.0, 0.5), (0.3, 0.67), (0.6, 1.0)), True, 0.4, 0.4, 0.4, 50, 0.5, 150, 0.15, False, 0
)
NO_AUGMENTATION = Augmentation(MAX_WORKING_SIDE, WHOLE, False, 0, 0, 1, 1, 0, 0, 0, False, 0)
TRAPEZOID, PAPER_SCHEDULE = Schedule(0.03, 0.7, 1, 0), Schedule(0, 0, 0.95, 29)

FEW_CLASSES = 8  # up to here, logits at stride 4 cost next to nothing
FINE_MARGIN = 1.5  # so that a scale that `prepare` chose for stride 4 keeps it
FINE_CHANNELS, FINE_CROP = 32, 128
FOREGROUND = 1 / 3
COARSE_SURVIVAL = 0.97  # of labels at stride 8, which is what stride 4 leaves of them at half the size

FEWEST_CROPS, FEWEST_STEPS, MOST_STEPS = 16_000, 1000, 20_000  # of a default budget
ENOUGH_STEPS, SMALL_BATCH = 1500, 8  # with fewer crops, the optimiser takes much of a step's time
FINETUNING_BATCH = 4  # on a CPU, where there is time for few images
VALIDATION_SHARE, CACHING_SHARE = 0.1, 0.35  # of the work, at most

# Shares of the base rate. The fewer the images, and the more like its own, the more of a start should be kept.
INIT_IMAGES, INIT_RATES = (50, 500), (0.06, 0.25)
FAMILIARITIES, UNFAMILIAR_RATE = (0.25, 0.55), 0.5
# On data that builtin does not know, a short time goes further in more steps of a narrower network.
NARROW_WIDTH, CROPS_FOR_FULL_WIDTH = 0.5, 10_000
BESIDE_BACKBONE_RATE = 0.5
WARM_BALANCE = 0.5  # of the class balance: a start finds rare classes sooner, and full weights would overstate them
# Of the class balance. Moving most of it to weights by area gives a higher CA at the same PA.
BY_CLASS, BY_AREA = 1 / 3, 0.9
BACKBONE_RATE = 0.006 * BASE_RATES["muon"]  # so that fine-tuning keeps what was learned
# Cached features make steps several times cheaper, and fine-tuning overtakes them only with this much training.
FINETUNING_EPOCHS, FINETUNING_IMAGES = 24, 8000
COARSE_FINETUNING_IMAGES = 2000  # for large, unfamiliar shapes, where better features matter more than many steps
FINETUNING_COST = 2.2  # of an image in a step, in passes through the backbone


def _chosen[T](option: T | None, default: T) -> T:
    return default if option is None else option


def _stride(facts: Facts) -> int:
    """The coarsest that the labels survive. With more classes, finer logits cost more and mend fewer of the errors."""
    if 1 - facts.survival[8] <= LOSS_PER_CLASS * (facts.classes - FEW_CLASSES):
        return 8
    return 4 if 1 - facts.survival[4] <= FINE_MARGIN * LOSS_PER_CLASS * facts.classes else 1


def _network(preset: Preset, options: Options, facts: Facts, start: Card | None) -> Architecture:
    """The starting model's, with the preset's backbone if it has none. Options change either."""
    config = preset.network
    if start and start.architecture.embedding != config.embedding:
        raise CrrnError(f"--init {options.init}: nothing in it fits the {options.preset} preset. Leave out --preset.")
    if start:
        config = replace(start.architecture, backbone=start.architecture.backbone or config.backbone)
    if config.embedding != "conv" and (options.backbone or options.width not in (None, 1)):
        raise CrrnError(f"The {options.preset} preset has no --backbone or --width.")
    if (options.backbone_file or options.finetune) and not (options.backbone or config.backbone):
        raise CrrnError("--backbone-file and --finetune need a backbone. Add --preset accurate.")
    stride = _stride(facts) if config.embedding == "conv" else 8
    return replace(
        config.widened(options.width or 1),
        backbone=options.backbone or config.backbone,
        subpixels=2 if stride == 4 else 1,
        fine=(config.fine or FINE_CHANNELS) if stride == 1 else 0,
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


def _operations(config: Architecture, facts: Facts) -> tuple[float, float]:
    """For one view: the operations of a pass through the backbone, and through the rest of the network."""
    with torch.device("meta"):
        network, pixels = Network(config, facts.classes, facts.sizing.grid), torch.empty(1, 3, *facts.sizing.size)
    with FlopCounterMode(display=False) as counter:
        features = network.backbone.eval()(pixels) if network.backbone else None
        backbone = counter.get_total_flops()
        network.eval()(pixels, None, features)
    return backbone, counter.get_total_flops() - backbone


def _is_coarse(facts: Facts) -> bool:
    """Whether the labels are large shapes that the starting model does not know."""
    return facts.survival[8] >= COARSE_SURVIVAL and facts.familiarity < FAMILIARITIES[1]


def _crop_share(facts: Facts, crop: int) -> float:
    return math.prod(min(1, crop / side) for side in facts.sizing.size)


def _narrowed(network: Architecture, options: Options, facts: Facts, work: float) -> Architecture:
    """`work` is what a time budget buys. A user's own starting model, or width, stays as it is."""
    is_plain = options.init == "builtin" and not (options.width or network.backbone or network.fine)
    if not (work and is_plain) or facts.familiarity > FAMILIARITIES[0]:
        return network
    crops = work / (3 * _operations(network, facts)[1] * _crop_share(facts, AUGMENTATION.crop))
    return network.widened(NARROW_WIDTH) if crops < CROPS_FOR_FULL_WIDTH else network


def _finetuning(
    options: Options, facts: Facts, hardware: Hardware, backbone_cost: float, work: float, cached_work: float
) -> tuple[bool, float]:
    """Whether the backbone learns, and the run's work. Without a budget, it may take what cached features would."""
    if not backbone_cost or hardware.device != "cpu" or options.finetune is False:
        return _chosen(options.finetune, bool(backbone_cost) and hardware.device == "cuda"), work
    is_coarse, has_budget = _is_coarse(facts), options.seconds or options.steps or options.epochs
    available = cached_work if is_coarse and not has_budget else work
    images = COARSE_FINETUNING_IMAGES if is_coarse else max(FINETUNING_IMAGES, FINETUNING_EPOCHS * facts.views)
    if available >= FINETUNING_COST * backbone_cost * images:
        return True, available
    return bool(options.finetune), work


def _augmentation(
    facts: Facts, network: Architecture, has_learned: bool, finetune: bool, is_live: bool
) -> Augmentation:
    # Small pictures lose thin things. A network that has learned gains from them only on large, unfamiliar shapes.
    starts_small = (_is_coarse(facts) or not has_learned) and not (is_live or network.backbone or network.fine)
    return replace(
        AUGMENTATION,
        # A backbone that runs sees whole views only. Thin things need many steps more than they need context.
        crop=MAX_WORKING_SIDE if finetune or is_live else FINE_CROP if network.fine else AUGMENTATION.crop,
        resolutions=AUGMENTATION.resolutions if starts_small else WHOLE,
        cutmix_epoch=0 if not finetune and (network.backbone or is_live) else AUGMENTATION.cutmix_epoch,
        flip=not facts.is_sided,
        turns=not (facts.is_upright or facts.is_sided),
        foreground=FOREGROUND if network.fine or facts.sizing.mode == "tiles" else 0,
    )


def _rates(options: Options, facts: Facts, base: float, is_warm: bool, is_new_backbone: bool) -> dict[str, float]:
    """Beside a new backbone, even a start that knows the data has much to learn."""
    share = BESIDE_BACKBONE_RATE if is_new_backbone else 1
    if is_warm and not is_new_backbone:
        gentle = float(np.interp(facts.views, INIT_IMAGES, INIT_RATES))
        share = float(np.interp(facts.familiarity, FAMILIARITIES, (UNFAMILIAR_RATE, gentle)))
    rate = options.learning_rate or share * base
    fresh = max(base, rate) if is_warm else rate
    return {"copied": rate, "fresh": fresh, "head": fresh, "backbone": BACKBONE_RATE * rate / base}


def _validation(facts: Facts, view_cost: float, work: float, has_backbone: bool, hardware: Hardware) -> Validation:
    """`work` is the training's, in the operations that `view_cost` counts."""
    image_cost = view_cost * facts.views / facts.images * (2 if facts.sizing.mode == "tiles" else 1)
    affordable = VALIDATION_SHARE * work / image_cost if hardware.device == "cpu" else math.inf
    rounds = 1 if has_backbone and affordable < 4 * min(facts.validation_images, 16) else 4
    images = int(np.clip(affordable / rounds, 16, 200))
    seconds = min(images, facts.validation_images) * image_cost / hardware.flops if rounds == 1 else 0
    return Validation(rounds, images, round(seconds, 1), keep_best=not facts.is_benchmark)


def _teacher(options: Options, hardware: Hardware) -> Literal["none", "cached", "live"]:
    if not options.teacher and (options.unlabelled or options.live_teacher):
        raise CrrnError("--unlabelled and --live-teacher need a --teacher.")
    if options.teacher and _chosen(options.live_teacher, hardware.device == "cuda"):
        return "live"
    # About images that have labels, answers cached once say too little to pay for their time.
    return "cached" if options.teacher and (options.unlabelled or options.live_teacher is False) else "none"


def make_plan(preset: Preset, options: Options, facts: Facts, start: Card | None, hardware: Hardware) -> Plan:
    """A pure function: it reads no file and no clock."""
    # On a CPU, a time budget buys a known number of operations.
    on_cpu = hardware.device == "cpu"
    work = options.seconds * hardware.flops if options.seconds and on_cpu else 0
    network = _narrowed(_network(preset, options, facts, start), options, facts, work)

    copied, whole_share, copied_share = _copied(network, start)
    is_warm, has_learned = whole_share > 0.5, copied_share > 0.5  # a narrowed start is not warm, but it learns sooner
    known_backbone = start.architecture.backbone if start and is_warm else ""
    is_new_backbone = network.backbone not in ("", known_backbone)
    teacher = _teacher(options, hardware)

    backbone_cost, cost = _operations(network, facts)
    # A default budget does not grow with every tile of large photos.
    crops = max(preset.epochs * max(min(facts.views, 2 * facts.images), facts.views / 6), FEWEST_CROPS)
    cached_work = backbone_cost * facts.views + 3 * cost * _crop_share(facts, AUGMENTATION.crop) * crops
    finetune, work = _finetuning(options, facts, hardware, backbone_cost, work, cached_work)
    for cells in (1.5, 1) if work and not finetune and is_new_backbone else ():
        if backbone_cost * facts.views > CACHING_SHARE * work:
            network = replace(network, backbone_cells=cells)
            backbone_cost = _operations(network, facts)[0]

    augmentation = _augmentation(facts, network, has_learned, finetune, teacher == "live")
    augmentation = augmentation if _chosen(options.augment, preset.augment) else NO_AUGMENTATION
    crop_cost = 3 * cost * _crop_share(facts, augmentation.crop) + FINETUNING_COST * backbone_cost * finetune

    crops *= 2 if augmentation.crop == FINE_CROP else 1  # small crops are cheap, so there are more
    crops = work / crop_cost if work else options.epochs * facts.views if options.epochs else crops
    batch_size = (
        preset.gpu_batch_size if hardware.device == "cuda" else FINETUNING_BATCH if finetune else preset.batch_size
    )
    # From scratch, small pictures make the steps cheap already, and smaller batches score lower.
    is_short = not options.steps and crops < ENOUGH_STEPS * batch_size * hardware.processes
    if on_cpu and is_short and (has_learned or network.fine):
        batch_size = min(batch_size, SMALL_BATCH)
    batch_size = options.batch_size or batch_size
    steps = math.ceil(crops / (batch_size * hardware.processes))
    steps = options.steps or (steps if options.epochs else min(max(steps, FEWEST_STEPS), MOST_STEPS))
    work = work or steps * batch_size * hardware.processes * crop_cost

    kind = options.optimiser or preset.optimiser
    base, momentum = preset.sgd if kind == "sgd" else (BASE_RATES[kind], 0.9)
    rates = _rates(options, facts, base, is_warm, is_new_backbone)
    # For one thin class the Dice term balances enough, and a weight would only make it thicker.
    class_balance = 0 if network.fine and facts.classes == 2 else preset.class_balance
    balance = _chosen(options.class_balance, class_balance * (WARM_BALANCE if has_learned else 1))

    return Plan(
        preset=str(options.preset),
        seed=options.seed,
        fold=options.fold,
        holdout=facts.holdout,
        network=network,
        sizing=replace(preset.sizing, scale=facts.sizing.scale) if preset.sizing else facts.sizing,
        init="none" if not start else "builtin" if options.init == "builtin" else "a model",
        copied_share=copied_share,
        finetune=finetune,
        teacher=teacher,
        budget=options.seconds or steps,
        unit="seconds" if options.seconds else "steps",
        epoch_steps=facts.views / (batch_size * hardware.processes),
        batch_size=batch_size,
        processes=hardware.processes,
        augmentation=augmentation,
        loss=LossConfig(BY_CLASS * balance, BY_AREA * balance, 10, preset.dice, 0.7, 2),
        schedule=PAPER_SCHEDULE if kind == "sgd" else TRAPEZOID,
        optimiser=OptimiserConfig(kind, rates, copied, 0.3 if kind == "muon" else 1, momentum, 0.1, 0.01),  # type: ignore[arg-type]
        validation=_validation(facts, backbone_cost + cost, work, bool(network.backbone), hardware),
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
    augmentation = plan.augmentation
    remarks = {
        "also upside down and turned, as the images show no up": augmentation.turns,
        "never mirrored, as that would swap classes": augmentation != NO_AUGMENTATION and not augmentation.flip,
        "often on rare classes": augmentation.foreground,
        "shrunk at first, for cheaper steps": augmentation.resolutions != WHOLE,
    }
    is_gentle = rates["copied"] != rates["fresh"]
    lines = {
        "Network": f"{plan.preset}{backbone} {size}, with logits at stride {network.stride}"
        + (", as the labels are too thin for a coarser one" if network.fine else ""),
        "Start": f"{plan.copied_share:.0%} of the weights come from {options.init}; --init none starts from scratch"
        if plan.init != "none"
        else "from scratch" + (", but for the backbone" if backbone else ""),
        "Budget": f"{plan.budget:,g} {plan.unit}, in batches of {plan.batch_size * plan.processes}",
        "Crops": "; ".join([crop, *(remark for remark, holds in remarks.items() if holds)]),
        "Rates": f"{plan.optimiser.kind} at {rates['fresh']:.2g}"
        + (f" for fresh layers and {rates['copied']:.2g} for copied ones" if is_gentle else ""),
    }
    if plan.init == "builtin" and not (options.width or plan.optimiser.copied):
        lines["Width"] = "narrowed, as the time is short and builtin does not know such images; --width 1 keeps it"
    if plan.holdout:
        lines["Validation"] = f"on {plan.holdout:.0%} of the training images; --holdout 0 trains on them all"
    if options.teacher:
        unused = "not used, as on a CPU it helps only with --unlabelled photos. --live-teacher asks it all the same"
        lines["Teacher"] = unused if plan.teacher == "none" else f"{options.teacher}, {plan.teacher}"
    return [f"{topic}: {text}." for topic, text in lines.items()]
