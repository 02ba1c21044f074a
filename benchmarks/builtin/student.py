"""The student: crrn's own small network, which learns the teacher's labels and features."""

import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.builtin.photos import PERSON, SCENE, SIDE, UNLABELLED, Photos
from benchmarks.builtin.teacher import THINGS
from crrn_cli.artifacts.card import read_trained_on
from crrn_cli.artifacts.weights import build_network, load_model, transfer
from crrn_cli.classes import VOID, ClassTable
from crrn_cli.images import count_ids
from crrn_cli.model.layers import resize
from crrn_cli.training.checkpoint import State, load_checkpoint, save_checkpoint
from crrn_cli.training.distillation import Student
from crrn_cli.training.loss import Loss, class_weights, log_prior
from crrn_cli.training.optimiser import Optimiser, rate_factor
from crrn_cli.training.plan import LossConfig, OptimiserConfig, Schedule
from crrn_cli.utils.devices import autocast, choose_device, has_fast_bfloat16, lay_out


class Stage(NamedTuple):
    steps: range
    rate: float
    scene_balance: float | None  # if given, SIFT Flow's labels teach too, as the teacher's patches lose small things
    sharpen: bool  # shrunk things are sharper than the rest, which must not be what tells them


STAGES = (
    Stage(range(6000), 0.005, None, False),
    Stage(range(6000, 7600), 0.003, 0.6, False),
    Stage(range(7600, 9400), 0.002, 0.5, True),
)
BATCH, STEPS, RATE = 16, STAGES[-1].steps.stop, STAGES[0].rate
LOSS = LossConfig(class_balance=0.45, area_balance=0, largest_weight=10, dice=1, soft_targets=0.6, features=2)
SCHEDULE = Schedule(warm_up=0.02, cool_down=0.8, decay=1, decay_epoch=0)
SHARES = {SCENE: 0.42, PERSON: 0.1, UNLABELLED: 0.48}  # of the crops
COMPONENTS = 128  # of the teacher's features, that the student learns
ZOOM, PASTED, SHRINK, COLOUR = 1.7, 0.35, (0.3, 0.85), 0.25
SAVE_SECONDS = 60


def _blurred(pixels: Tensor) -> Tensor:
    return resize(resize(pixels, (SIDE // 2, SIDE // 2)), (SIDE, SIDE))


class Crops:
    """Zoomed in for near things. For far ones, the things of one photo are shrunk and pasted into another."""

    def __init__(self, photos: Photos, targets: Tensor, features: Tensor, classes: ClassTable) -> None:
        self.layers = torch.from_numpy(photos.pixels), targets, features[..., :COMPONENTS]
        self.labels = torch.from_numpy(np.where((photos.kinds == SCENE)[:, None, None], photos.labels, VOID))
        self.things = [classes.names.index(name) for name in THINGS]
        self.shares = np.stack([each[::2, ::2].float().mean((0, 1)).numpy() / 255 for each in targets])
        # Photos of rare classes come more often, and those of vehicles and animals most.
        is_there = self.shares > 0.004
        repeats = (is_there * np.sqrt(0.12 / is_there.mean(0).clip(1e-3)).clip(1, 4)).max(1)
        repeats *= 1 + 1.5 * (self.shares[:, self.things[1:]].max(1) > 0.06)
        repeats *= 1 + 1.5 * ((self.shares[:, self.things[0]] > 0.05) & (photos.kinds == UNLABELLED))
        self.chances = (
            repeats * np.array([SHARES[kind] / repeats[photos.kinds == kind].sum() for kind in SHARES])[photos.kinds]
        )
        sizes = self.shares[:, self.things]
        self.paste_chances = (sizes * ((sizes > 0.04) & (sizes < 0.6)) / np.sqrt(sizes.sum(0))).sum(1) ** 0.5
        self.paste_chances /= self.paste_chances.sum()

    def _views(self, images: np.ndarray, extents: np.ndarray, centres: np.ndarray, mode: str) -> list[Tensor]:
        """Pixels, targets, features and labels. An extent of 1 is the whole photo, and a negative one mirrors it."""
        matrices = torch.from_numpy(np.concatenate([extents[:, None] * np.eye(2), centres[..., None]], 2)).float()

        def view(layer: Tensor, stride: int, sampling: str = "bilinear") -> Tensor:
            grid = functional.affine_grid(matrices, [len(images), 1, SIDE // stride, SIDE // stride], False)
            return functional.grid_sample(layer[images].permute(0, 3, 1, 2).float(), grid, sampling, mode, False)

        return [*map(view, self.layers, (1, 8, 16)), view(self.labels[..., None], 4, "nearest")]

    def draw(self, step: int, sharpen: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        random = np.random.default_rng(step)

        def mirrored(extents: np.ndarray) -> np.ndarray:
            return extents * np.c_[random.choice([-1, 1], len(extents)), np.ones(len(extents))]

        extents = (ZOOM ** -(random.random((BATCH, 1)) ** 2) * random.uniform(0.87, 1.05, (BATCH, 2))).clip(max=1)
        centres = random.uniform(-1, 1, (BATCH, 2)) * (1 - extents)
        views = self._views(
            random.choice(len(self.chances), BATCH, p=self.chances), mirrored(extents), centres, "border"
        )

        count = round(PASTED * BATCH)
        extents = mirrored(1 / random.uniform(*SHRINK, (count, 1)).repeat(2, 1))
        centres = np.c_[random.uniform(-1, 1, count), random.uniform(-1.3, 0.3, count).clip(-1)] * (abs(extents) - 1)
        pasted = self._views(random.choice(len(self.chances), count, p=self.paste_chances), extents, centres, "zeros")
        # Some come with their surroundings, or a pasted outline would give a thing away.
        is_boxed = torch.from_numpy(random.random((count, 1, 1, 1)) < 0.4)
        cover = torch.where(is_boxed, pasted[1].sum(1, True) - 100, pasted[1][:, self.things].sum(1, True)) / 255
        pixels, targets, features, labels = views
        if sharpen:
            pixels.lerp_(_blurred(pixels), torch.from_numpy(random.uniform(-2.5, 0.5, (BATCH, 1, 1, 1))).float())
            pasted[0].lerp_(_blurred(pasted[0]), torch.from_numpy(random.random((count, 1, 1, 1))).float())
        for view, top in zip(views[:3], pasted, strict=False):
            view[:count].lerp_(top, (8 * resize(cover, view.shape[2:]) - 3.5).clamp(0, 1))
        labels[:count].masked_fill_(resize(cover, labels.shape[2:]) > 0.4, VOID)

        contrast, saturation, brightness = torch.from_numpy(
            random.uniform(-COLOUR, COLOUR, (3, BATCH, 1, 1, 1))
        ).float()
        tint = torch.from_numpy(random.uniform(-COLOUR, COLOUR, (BATCH, 3, 1, 1))).float() / 4
        pixels = pixels.mean(1, True).lerp(pixels, saturation.exp()).sub_(128).mul_((contrast + tint).exp())
        pixels = pixels.add_(128 + 100 * brightness).clamp_(0, 255).contiguous(memory_format=torch.channels_last)
        return pixels, targets / targets.sum(1, True), features, labels[:, 0].byte()


def _first_state(start: Path, classes: ClassTable, digests: np.ndarray) -> State:
    old, old_card = load_model(start)
    card = replace(old_card, classes=classes, log_prior=(0.0,) * len(classes), ranges={}, edges=True)
    network = build_network(card)
    transfer(old, old_card, network, card)
    return State(network, card, np.union1d(read_trained_on(start), digests))


def learn(start: Path, checkpoint: Path, crops: Crops, classes: ClassTable, digests: np.ndarray) -> State:
    torch.manual_seed(0)
    device = choose_device("auto")
    state = load_checkpoint(checkpoint) if checkpoint.exists() else _first_state(start, classes, digests)
    student = lay_out(Student(state.network.train(), COMPONENTS).to(device), device.type)
    bfloat16, at = has_fast_bfloat16(device), state.at
    rates = {"copied": RATE, "fresh": RATE, "head": 2 * RATE}
    optimiser = Optimiser(
        student.parameters_by_name(), OptimiserConfig("muon", rates, (), 0.3, 0.9, 0.05, 0.01), bfloat16
    )
    state.restore_training(student, optimiser)
    shares = crops.chances @ crops.shares * SIDE**2 * len(digests)
    weights = class_weights(shares, LOSS)
    state.card = replace(state.card, log_prior=log_prior(shares, weights))
    loss, scale = Loss(weights, LOSS).to(device), crops.layers[2][::20].float().std()
    scene_pixels = crops.chances @ np.stack([count_ids(each)[: len(classes)] for each in crops.labels.numpy()])
    configs = {stage: replace(LOSS, class_balance=stage.scene_balance or 0) for stage in STAGES}
    scene_losses = {
        stage: Loss(class_weights(scene_pixels * len(digests), config), config).to(device)
        for stage, config in configs.items()
    }
    saved, losses = time.monotonic(), []
    while at.step < STEPS:
        stage = next(each for each in STAGES if at.step in each.steps)
        progress = stage.steps.index(at.step) / len(stage.steps)
        optimiser.set_factor(rate_factor(SCHEDULE, progress, 0) * stage.rate / RATE)
        pixels, targets, features, labels = (each.to(device) for each in crops.draw(at.step, stage.sharpen))
        with autocast(device, bfloat16):
            logits, projected = student(pixels, None)
        parts = (
            loss(logits, targets.max(1).indices.byte(), targets),
            nn.functional.mse_loss(projected, features / scale),
            scene_losses[stage](logits, labels),
        )
        (parts[0] + LOSS.features * parts[1] + (stage.scene_balance is not None) * parts[2]).backward()
        optimiser.step()
        at.step += 1
        losses.append(torch.stack(parts).detach())
        if time.monotonic() - saved > SAVE_SECONDS or at.step == STEPS:
            state.keep_training(student, optimiser)
            save_checkpoint(checkpoint, state)
            print(
                f"Step {at.step:,} of {STEPS:,}: losses {torch.stack(losses).mean(0).cpu().numpy().round(3)}",
                flush=True,
            )
            saved, losses = time.monotonic(), []
    return state
