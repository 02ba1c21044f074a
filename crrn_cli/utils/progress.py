"""How long jobs tell their caller what is going on, without printing."""

from collections.abc import Iterable, Iterator


class Reporter:
    """Silent by default; the command line shows what it is told."""

    def note(self, message: str) -> None:
        """Something was found or decided."""

    def advance(self, task: str, done: float, total: float | None, detail: str = "") -> None:
        """`task` has got as far as `done`."""

    def track[T](self, task: str, items: Iterable[T], total: int | None) -> Iterator[T]:
        for done, item in enumerate(items, 1):
            self.advance(task, done, total, f"{done:,}/{total:,}" if total else f"{done:,}")
            yield item


SILENT = Reporter()
