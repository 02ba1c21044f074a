"""A run, from its settings to its finished model."""

import tempfile
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from crrn_cli.artifacts.export import export_onnx
from crrn_cli.artifacts.int8 import measure_ranges
from crrn_cli.artifacts.weights import save_model, signed
from crrn_cli.data.dataset import Dataset
from crrn_cli.errors import CrrnError
from crrn_cli.evaluation.evaluate import model_predictor, score
from crrn_cli.evaluation.scores import percent
from crrn_cli.inference.labeler import Labeler
from crrn_cli.inference.torch_runtime import TorchRuntime
from crrn_cli.training import augment
from crrn_cli.training.augment import Augmentation, Sampler
from crrn_cli.training.board import Board
from crrn_cli.training.budget import Budget
from crrn_cli.training.checkpoint import load_checkpoint, save_checkpoint
from crrn_cli.training.finetuning import pays_to_finetune
from crrn_cli.training.loop import Loop
from crrn_cli.training.loss import DICE, Loss, class_weights, log_prior
from crrn_cli.training.material import gather
from crrn_cli.training.optimiser import Optimiser
from crrn_cli.training.ranks import Ranks, launch
from crrn_cli.training.run import Run
from crrn_cli.training.settings import BASE_RATES, Settings, epoch_steps, settled
from crrn_cli.training.start import State, first_state
from crrn_cli.training.step import GraphedStep, Step, keep_freed_memory
from crrn_cli.training.teacher import LiveTeacher, Teacher
from crrn_cli.utils.devices import has_fast_bfloat16
from crrn_cli.utils.files import write_bytes, write_json
from crrn_cli.utils.progress import SILENT, Reporter

VALIDATION_IMAGES = 200  # during training; `crrn eval --split val` scores them all
MEASURED_PIXELS = 6_000_000  # for the ranges of 8-bit convolutions: under a second's work
# To export, save and exit: measured at about two thirds of this on two cores.
CLOSING_SECONDS, CLOSING_SECONDS_PER_MILLION = 3.0, 0.2


def train(
    run: Run | None,
    started: float,
    device: str = "auto",
    processes: int = 1,
    eager: bool = False,
    reporter: Reporter = SILENT,
) -> None:
    """`started` is when the budget's clock began. Under torchrun, only the first process has a `run`."""
    keep_freed_memory()
    with launch(device, processes, partial(_train_rank, None, started, eager, SILENT)) as ranks:
        try:
            _train_rank(run, started, eager, reporter, ranks)
        except torch.OutOfMemoryError:
            raise CrrnError(
                f"{ranks.device} ran out of memory. Free it and resume, or train with a smaller --batch-size."
            ) from None


def _train_rank(leaders_run: Run | None, started: float, eager: bool, reporter: Reporter, ranks: Ranks) -> None:
    run = ranks.share(leaders_run)
    if run is None or ranks.share(run.weights.exists()):
        return
    with (
        closing(Dataset(run.dataset())) as dataset,
        tempfile.TemporaryDirectory(prefix="crrn-", ignore_cleanup_errors=True) as scratch,
    ):
        settings = ranks.share(run.settings())
        dataset.resplit(settings.fold, settings.holdout)
        if not dataset.class_pixels[dataset.indices("train")].any():
            raise CrrnError(f"{dataset.path}: no labelled training images. Add some, or prepare with --test-share 0.")
        if settings.holdout and not len(dataset.indices("val")):
            raise CrrnError(f"{dataset.path}: --holdout {settings.holdout} picks none of its few images. Raise it.")
        if settings.finetune is None:
            settings = replace(settings, finetune=ranks.share(pays_to_finetune(settings, dataset, ranks.device)))
        settings = settled(settings, dataset, ranks.device.type == "cuda", ranks.count)
        if ranks.leads:
            run.save_settings(settings)
        state = load_checkpoint(run.checkpoint) if run.checkpoint.exists() else first_state(settings, dataset, reporter)
        if state.step:
            reporter.note(f"Resuming at step {state.step:,}.")
        _Trainer(run, settings, dataset, state, ranks, Budget(settings, started, state.seconds), reporter).train(
            Path(scratch), eager
        )


class _Trainer:
    def __init__(
        self,
        run: Run,
        settings: Settings,
        dataset: Dataset,
        state: State,
        ranks: Ranks,
        budget: Budget,
        reporter: Reporter,
    ) -> None:
        self.run, self.settings, self.dataset, self.state = run, settings, dataset, state
        self.ranks, self.budget, self.reporter = ranks, budget, reporter
        self.board = Board(run.folder, state.step) if settings.tensorboard and ranks.leads else None
        self.bfloat16 = has_fast_bfloat16(ranks.device) and not settings.float32
        network = state.network.to(ranks.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        if network.backbone:
            network.backbone.requires_grad_(False)
            if settings.finetune:
                network.backbone.unfreeze()
        self.teacher = None
        if settings.teacher and settings.live_teacher:
            self.teacher = LiveTeacher(Teacher(settings.teacher, dataset.classes, ranks.device), network).to(
                ranks.device
            )
        kind = settings.optimiser or "muon"
        head_rate = BASE_RATES[kind] if settings.continues else None  # new classes start from nothing
        self.optimiser = Optimiser(network, kind, settings.learning_rate, self.bfloat16, self.teacher, head_rate)
        self.optimiser.load_state_dict(state.optimiser)
        self.parameters = sum(parameter.numel() for parameter in network.parameters())
        self.closing = budget.reserve = CLOSING_SECONDS + CLOSING_SECONDS_PER_MILLION * self.parameters / 1e6

    def train(self, scratch: Path, eager: bool) -> None:
        settings, state, ranks = self.settings, self.state, self.ranks
        length = f"{settings.seconds:g} seconds" if settings.seconds else f"{settings.steps:,} steps"
        self.reporter.note(
            f"Training {settings.preset} ({self.parameters:,} parameters) on {len(self.dataset.indices('train')):,} "
            f"images for {length}, on {ranks.device} in {'bfloat16' if self.bfloat16 else 'float32'}."
        )
        pool = gather(settings, self.dataset, state, ranks, self.budget, scratch, self.reporter)
        sampler = Sampler(
            pool,
            state.card.sizing,
            self.augmentation(),
            settings.batch_size or 2,
            settings.seed,
            ranks.rank,
            ranks.count,
        )
        pixels = sampler.repeats @ pool.class_pixels
        weights = class_weights(pixels, settings.class_balance or 0)
        state.card = replace(state.card, log_prior=log_prior(pixels, weights), training=self.provenance())
        graphed = ranks.device.type == "cuda" and ranks.count == 1 and pool.is_resident and not eager
        step = (GraphedStep if graphed else Step)(
            ranks.wrap(state.network),
            Loss(weights, DICE if settings.class_balance else 0),
            self.optimiser,
            ranks.device,
            self.bfloat16,
            self.teacher,
        )
        Loop(
            state,
            step,
            sampler,
            self.budget,
            ranks,
            epoch_steps(settings, self.dataset),
            self.validate,
            self.save,
            self.reporter,
        ).run()
        if ranks.leads:
            self.finish()

    def augmentation(self) -> Augmentation:
        cases = (
            (not self.settings.augment, augment.NO_AUGMENTATION),
            (self.settings.finetune, augment.FINETUNING),
            (self.teacher, augment.LIVE_TEACHING),
            (self.state.network.backbone, augment.FROZEN),
            (self.settings.continues, augment.CONTINUING),
        )
        return next((choice for holds, choice in cases if holds), Augmentation())

    def provenance(self) -> dict[str, object]:
        """How the model was made, without any path: model files get shared."""
        settings = self.settings
        origin = {
            "init": settings.init if settings.init in ("none", "builtin") else "a model",
            "distilled": bool(settings.teacher),
        }
        return origin | {key: getattr(settings, key) for key in ("preset", "seed", "fold", "holdout", "data_digest")}

    def validate(self) -> dict[str, float]:
        dataset, network, began = self.dataset, self.state.network, time.monotonic()
        indices = dataset.indices("val")
        if not dataset.class_pixels[indices].any():
            return {}
        indices = indices[np.argsort(dataset.digests[indices])][:VALIDATION_IMAGES]
        self.ranks.share_statistics(network)
        labeler = Labeler(TorchRuntime(network, self.state.card))
        mine = indices[self.ranks.rank :: self.ranks.count]
        scores = score(dataset, mine, model_predictor(labeler, dataset), self.state.trained_on).scores
        summary = replace(scores, confusion=self.ranks.total(scores.confusion)).summary()
        self.budget.reserve = self.closing + 1.2 * (time.monotonic() - began)
        figures = {key: summary[key] for key in ("pa", "ca", "miou", "pixels")}
        self.reporter.note(
            f"Validation at step {self.state.step:,}, on {len(indices)} images: "
            f"PA {percent(figures['pa'])}, CA {percent(figures['ca'])}, mIoU {percent(figures['miou'])}"
        )
        return figures

    def save(self) -> None:
        if self.ranks.leads:
            self.state.optimiser, self.state.seconds = self.optimiser.state_dict(), self.budget.spent()
            save_checkpoint(self.run.checkpoint, self.state)
            self.save_history()

    def save_history(self) -> None:
        write_json(self.run.history_file, self.state.history)
        if self.board:
            self.board.log(self.state.history)

    def finish(self) -> None:
        state = self.state
        self.save()  # nothing is lost if the export is cut short
        card = signed(replace(state.card, training=state.card.training | {"steps": state.step}), state.network)
        if not self.settings.float32:
            card = replace(card, ranges=measure_ranges(state.network, self.dataset.sample_views(MEASURED_PIXELS)))
        write_bytes(self.run.graph, export_onnx(state.network, card))
        save_model(self.run.weights, state.network, card, state.trained_on)
        self.run.checkpoint.unlink()
