"""How far a run has got, by its steps or by the clock."""

import time

from crrn_cli.training.settings import Settings


class Budget:
    def __init__(self, settings: Settings, started: float, spent_before: float) -> None:
        self._steps, self._seconds = settings.steps, settings.seconds
        self._origin = started - spent_before
        self._first: tuple[float, float] | None = None
        self.reserve = 0.0  # seconds kept for what follows the last step

    def spent(self) -> float:
        return time.monotonic() - self._origin

    def deadline(self, share: float) -> float:
        """The clock's reading when that share of the time now left is gone."""
        return time.monotonic() + share * (self._seconds - self.spent()) if self._seconds else float("inf")

    def progress(self, step: int, so_far: float) -> float:
        """From 0 to 1. On the clock, the schedule spans the time between the first step and the reserve."""
        if self._steps or not self._seconds:
            return step / (self._steps or 1)
        if self._first is None:
            self._first = (self.spent(), so_far)
            return so_far
        began, base = self._first
        span = max(self._seconds - self.reserve - began, 1e-6)
        return min(1, base + (1 - base) * (self.spent() - began) / span)
