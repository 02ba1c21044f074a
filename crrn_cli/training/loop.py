"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from crrn_cli.errors import CrrnError
from crrn_cli.training.augment import Sampler
from crrn_cli.training.budget import Budget
from crrn_cli.training.optimiser import rate_factor
from crrn_cli.training.ranks import Ranks
from crrn_cli.training.start import State
from crrn_cli.training.step import Step
from crrn_cli.utils.progress import Reporter

CHECKPOINT_SECONDS = 25.0
RECORDS, VALIDATIONS = 100, 4  # in a run


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, so that the step in hand can end first."""
    asked = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@dataclass
class Loop:
    state: State
    step: Step
    sampler: Sampler
    budget: Budget
    ranks: Ranks
    steps_per_epoch: float
    validate: Callable[[], dict[str, float]]
    save: Callable[[], None]
    reporter: Reporter

    def run(self) -> None:
        """Raises KeyboardInterrupt, after saving, if asked to stop."""
        state, optimiser = self.state, self.step.optimiser
        losses: list[torch.Tensor] = []  # they stay on the device until a record is made
        saved = time.monotonic()
        state.progress = self.budget.progress(state.step, state.progress)
        with deferred_interrupts() as stop_asked:
            while state.progress < 1:
                factor = rate_factor(optimiser.kind, state.progress, state.step / self.steps_per_epoch)
                optimiser.set_factor(factor)
                losses.append(self.step(*self.sampler.next(state.step, state.progress)))
                state.step += 1

                before, due = state.progress, time.monotonic() - saved > CHECKPOINT_SECONDS
                now = max(before, self.budget.progress(state.step, before))
                state.progress, save, stop = self.ranks.largest(now, due, stop_asked.is_set())
                if save or stop or int(RECORDS * state.progress) > int(RECORDS * before):
                    self._record(losses, factor)
                if save or stop:
                    self.save()
                    saved = time.monotonic()
                if stop:
                    raise KeyboardInterrupt
                if int(VALIDATIONS * state.progress) > int(VALIDATIONS * before):
                    state.history[-1] |= self.validate()
                loss = f", loss {state.history[-1]['loss']:.3f}" if state.history else ""
                self.reporter.advance("Training", state.progress, 1, f"step {state.step:,}{loss}")

    def _record(self, losses: list[torch.Tensor], factor: float) -> None:
        state = self.state
        loss = float(torch.stack(losses).mean())
        weights = float(torch.nn.utils.get_total_norm(list(state.network.parameters())).detach())
        if self.ranks.largest(not math.isfinite(loss + weights))[0]:
            raise CrrnError(
                f"The loss stopped being finite by step {state.step:,}. Train again with a lower --lr, or --float32."
            )
        state.history.append(
            {"step": state.step, "seconds": round(self.budget.spent(), 2), "loss": loss, "rate": factor}
        )
        losses.clear()
