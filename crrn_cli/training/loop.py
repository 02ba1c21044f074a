"""The training loop, from a plan to a finished model."""

import math
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from crrn_cli.artifacts.board import Board
from crrn_cli.artifacts.export import export_onnx
from crrn_cli.artifacts.int8 import calibrate
from crrn_cli.artifacts.run import Run
from crrn_cli.artifacts.weights import save_model, with_digest
from crrn_cli.data.dataset import Dataset
from crrn_cli.errors import CrrnError
from crrn_cli.training.batches import Crops, Sampler, assemble
from crrn_cli.training.cache import INDEX, Mapper, PatchCache, open_layers, write_layers
from crrn_cli.training.checkpoint import State, initial_state, load_checkpoint, save_checkpoint
from crrn_cli.training.distillation import Student, Teacher, write_with_unlabelled
from crrn_cli.training.loss import Loss, area_weights, class_weights, log_prior
from crrn_cli.training.optimiser import Optimiser, rate_factor
from crrn_cli.training.plan import Plan
from crrn_cli.training.validation import choose_edges, edge_images, keep_best, validate, verdict
from crrn_cli.utils.cuda_graph import CudaGraph
from crrn_cli.utils.devices import autocast, has_fast_bfloat16, keep_freed_memory, lay_out
from crrn_cli.utils.distributed import Group
from crrn_cli.utils.files import write_bytes, write_json
from crrn_cli.utils.progress import SILENT, Reporter
from crrn_cli.utils.signals import deferred_interrupts

CHECKPOINT_SECONDS = 25.0
RECORDS = 100  # in a run
CALIBRATION_PIXELS = 6_000_000  # under a second's work
CACHING_SHARE = 0.6  # of the time left: more images would leave too little to learn from them
CLOSING_SECONDS, CLOSING_SECONDS_PER_MILLION = 3.0, 0.2  # to save, export and exit


def train(
    group: Group,
    run: Run,
    plan: Plan,
    inputs: dict[str, Path],
    started: float,
    eager: bool,
    reporter: Reporter = SILENT,
) -> None:
    """`started` is when the budget's clock began. If asked to stop, it saves and raises KeyboardInterrupt."""
    keep_freed_memory()
    with ExitStack() as stack:
        dataset, device = stack.enter_context(closing(Dataset(inputs["data"]))), group.device
        dataset.resplit(plan.fold, plan.holdout)
        state = load_checkpoint(run.checkpoint) if run.checkpoint.exists() else initial_state(plan, dataset, inputs)
        at, network, origin = state.at, state.network.train(), started - state.at.seconds
        end = origin + plan.budget if plan.unit == "seconds" else math.inf
        board = Board(run.folder, at.step) if plan.tensorboard and group.is_main else None

        if network.backbone:
            network.backbone.set_trainable(plan.finetune)
        teacher = Teacher(inputs["teacher"], dataset, device) if plan.teacher != "none" else None
        live_teacher = teacher if plan.teacher == "live" else None
        student = lay_out(Student(network, live_teacher.channels if live_teacher else 0).to(device), device.type)
        bfloat16 = plan.bfloat16 and has_fast_bfloat16(device)  # a run may go on on another machine
        optimiser = Optimiser(student.parameters_by_name(), plan.optimiser, bfloat16)
        state.restore_training(student, optimiser)
        parameters = sum(parameter.numel() for parameter in network.parameters())
        reporter.note(
            f"{f'Resuming at step {at.step:,}' if at.step else 'Training'}: {parameters:,} parameters, "
            f"{len(dataset.indices('train')):,} images, on {device} in {'bfloat16' if bfloat16 else 'float32'}."
        )

        cache = _load_images(group, run, plan, inputs, dataset, state, teacher, end, stack, reporter)
        sampler = Sampler(cache, plan.sizing, plan.augmentation, plan.batch_size, plan.seed, group.rank, group.size)
        weights = class_weights(sampler.repeats @ cache.class_pixels, plan.loss)
        by_area = area_weights(cache.class_pixels / cache.class_pixels.sum(1, keepdims=True).clip(1), plan.loss)
        seen = sampler.repeats @ (cache.class_pixels * by_area)
        state.card = replace(state.card, log_prior=log_prior(seen, weights))
        graphed = device.type == "cuda" and group.size == 1 and cache.is_resident and not eager
        step = Step(group.wrap(student), Loss(weights, plan.loss), optimiser, device, bfloat16, live_teacher, graphed)

        end -= CLOSING_SECONDS + CLOSING_SECONDS_PER_MILLION * parameters / 1e6
        began = saved = time.monotonic()
        first_progress, validation_seconds = at.progress, plan.validation.seconds
        closing_rounds = 2.2 if edge_images(dataset) else 1.2  # of validation, with a margin
        losses: list[Tensor] = []  # they stay on the device until a record is made
        stop_asked = stack.enter_context(deferred_interrupts())
        while at.progress < 1:
            factor = rate_factor(plan.schedule, at.progress, at.step / plan.epoch_steps)
            optimiser.set_factor(factor)
            losses.append(step(*sampler.next(at.step, at.progress)))
            at.step += 1

            # On the clock, the schedule spans the time from the first step to the last validation.
            now, before = time.monotonic(), at.progress
            span = max(end - closing_rounds * validation_seconds - began, 1e-6)
            timed = first_progress + (1 - first_progress) * (now - began) / span
            progress = at.step / plan.budget if plan.unit == "steps" else min(1, max(before, timed))
            is_due = now - saved > CHECKPOINT_SECONDS or progress >= 1
            at.progress, save, stop = group.all_reduce_max(progress, is_due, stop_asked.is_set())
            at.seconds = now - origin

            if save or stop or int(RECORDS * at.progress) > int(RECORDS * before):
                loss = float(torch.stack(losses).mean())
                norm = float(nn.utils.get_total_norm(list(network.parameters())).detach())
                if group.all_reduce_max(not math.isfinite(loss + norm))[0]:
                    raise CrrnError(f"By step {at.step:,} the loss was not finite. Try a lower --lr, or --float32.")
                at.history.append({"step": at.step, "seconds": round(at.seconds, 2), "loss": loss, "rate": factor})
                losses.clear()

            if int(plan.validation.rounds * at.progress) > int(plan.validation.rounds * before):
                validate(group, plan, state, dataset, reporter)
                validation_seconds = time.monotonic() - now

            if (save or stop) and group.is_main:
                state.keep_training(student, optimiser)
                save_checkpoint(run.checkpoint, state)
                write_json(run.history_file, at.history)
                if board:
                    board.log(at.history)
            saved = time.monotonic() if save else saved
            if stop:
                raise KeyboardInterrupt
            last = f", loss {at.history[-1]['loss']:.3f}" if at.history else ""
            reporter.advance("Training", at.progress, 1, f"step {at.step:,}{last}")

        if group.is_main:
            kept = keep_best(state)
            choose_edges(state, dataset, reporter)
            _finish(run, plan, state, kept.get("step", at.step), dataset, reporter)
            for line in verdict(plan, state, kept):
                reporter.note(line)


class Step:
    """From the host's crop parameters to new weights, with no wait for the device.

    If `graphed`, it is one CUDA graph for each size of crop, and the images must stay on the device.
    """

    def __init__(
        self,
        student: nn.Module,
        loss: Loss,
        optimiser: Optimiser,
        device: torch.device,
        bfloat16: bool,
        teacher: Teacher | None = None,
        graphed: bool = False,
    ) -> None:
        self.student, self.loss, self.optimiser, self.teacher = student, loss.to(device), optimiser, teacher
        self.device, self.bfloat16, self.graphed = device, bfloat16, graphed
        self._shapes: list[torch.Size] = []

    def __call__(self, tensors: dict[str, Tensor], crops: Crops) -> Tensor:
        """The loss, still on the device."""
        if self.graphed:
            if (shapes := [values.shape for values in crops.values()]) != self._shapes:
                self._shapes = shapes
                self._graph = CudaGraph(partial(self.run, tensors), torch.cuda.Stream(self.device))
            return self._graph(crops).clone()
        if self.device.type == "cuda":
            return self.run(tensors, {k: v.pin_memory().to(self.device, non_blocking=True) for k, v in crops.items()})
        return self.run(tensors, {name: values.to(self.device) for name, values in crops.items()})

    def run(self, tensors: dict[str, Tensor], crops: Crops) -> Tensor:
        pixels, labels, features, soft_targets = assemble(
            tensors, crops, torch.bfloat16 if self.bfloat16 else torch.float32
        )
        with autocast(self.device, self.bfloat16):
            logits, projected = self.student(pixels, features)
            soft_targets, feature_loss = self.teacher.teach(pixels, projected) if self.teacher else (soft_targets, 0.0)
        loss = self.loss(logits, labels, soft_targets) + self.loss.config.features * feature_loss
        loss.backward()
        self.optimiser.step()
        return loss.detach()


def _load_images(
    group: Group,
    run: Run,
    plan: Plan,
    inputs: dict[str, Path],
    dataset: Dataset,
    state: State,
    teacher: Teacher | None,
    end: float,
    stack: ExitStack,
    reporter: Reporter,
) -> PatchCache:
    """The training images and unlabelled photos, with a frozen backbone's features and a cached teacher's targets."""
    labelled, photos = dataset.digests, run.cache / "photos.h5"
    if "unlabelled" in inputs and group.is_main:
        write_with_unlabelled(dataset, inputs["unlabelled"], photos, reporter)
    if group.broadcast(photos.exists()):
        dataset = stack.enter_context(closing(Dataset(photos)))
        state.trained_on = np.union1d(state.trained_on, dataset.digests)
    indices = dataset.indices("train")
    mappers: dict[str, Mapper] = {"soft_targets": (teacher, 2)} if teacher and plan.teacher == "cached" else {}
    if state.network.backbone and not plan.finetune:
        mappers["features"] = (state.network.backbone, 1)
    if not mappers:
        return PatchCache(dataset, indices, group.device)
    # Labelled images come first, in an order that makes any first part a fair sample.
    digests = dataset.digests[indices]
    indices = indices[np.lexsort((digests, ~np.isin(digests, labelled)))]
    if group.is_main:
        now, is_settled = time.monotonic(), state.at.step and (run.cache / INDEX).exists()
        deadline = -math.inf if is_settled else now + CACHING_SHARE * (end - now)
        write_layers(run.cache, mappers, dataset, indices, group.device, deadline, reporter)
    group.barrier()
    layers, done = open_layers(run.cache)
    if done < len(indices):
        reporter.note(f"The time allows {done:,} of the {len(indices):,} images. Give more --time to use them all.")
    return PatchCache(dataset, indices[:done], group.device, layers)


def _finish(run: Run, plan: Plan, state: State, step: float, dataset: Dataset, reporter: Reporter) -> None:
    ranges = calibrate(state.network, dataset.sample_views(CALIBRATION_PIXELS)) if plan.int8 else {}
    card = replace(state.card, training=state.card.training | {"steps": int(step)}, ranges=ranges)
    card = with_digest(card, state.network)
    save_model(run.weights, state.network, card, state.trained_on)
    try:
        write_bytes(run.graph, export_onnx(state.network, card))
    except Exception as error:  # whatever the exporter makes of a backbone, the model is there
        reporter.note(f"The model is saved, but its export to ONNX failed: {error}")
