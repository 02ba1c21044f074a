"""Results go to standard output, and everything else to standard error. Users' text stays text."""

import json
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from crrn_cli.utils.progress import Reporter

if TYPE_CHECKING:
    from rich.progress import Progress

CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
LINE_SECONDS = 10  # between progress lines, when they go to a file
PATIENCE = 0.3  # seconds before a task gets a bar


def harmless(text: object) -> str:
    """Control characters in a name could otherwise rewrite the screen."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(message: object) -> None:
    print(harmless(message), file=sys.stderr, flush=True)


def show(result: object) -> None:
    print(harmless(result), flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: bool = True) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if index and numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else harmless(cell) for cell in row))
    Console(markup=False, emoji=False, highlight=False).print(table)


class Terminal(Reporter):
    """A bar on a terminal, and plain lines anywhere else."""

    def __init__(self) -> None:
        self._task, self._shown = "", 0.0
        self._bar: Progress | None = None

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        if self._bar and self._bar.live.is_started:
            self._bar.stop()

    def note(self, message: str) -> None:
        self.clear()
        say(message)

    def advance(self, task: str, done: float, total: float | None, detail: str = "") -> None:
        now = time.monotonic()
        if task != self._task:
            self.clear()
            self._task, self._shown, self._bar = task, now, None
        is_terminal = sys.stderr.isatty()
        if not self._bar and now - self._shown < PATIENCE:
            return
        bar = self._bar = self._bar or self._new_bar(done)
        bar.update(bar.task_ids[0], completed=done, total=total)
        if now - self._shown < (PATIENCE if is_terminal else LINE_SECONDS):
            return
        self._shown = now
        if (left := bar.tasks[0].time_remaining) is not None:
            detail += f", {left // 60:.0f}:{left % 60:02.0f} left"
        if is_terminal:
            bar.start()
            bar.update(bar.task_ids[0], detail=detail, refresh=True)
        else:
            say(f"{task}: {done / total:.0%}, {detail}" if total else f"{task}: {detail}")

    def _new_bar(self, done: float) -> "Progress":
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[detail]}"),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(harmless(self._task), completed=done, detail="")  # type: ignore[arg-type]
        return bar
