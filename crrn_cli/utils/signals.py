"""Requests to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# SIGHUP comes from a terminal that is closed. Windows has none.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def heeded_signals() -> list[signal.Signals]:
    """Under nohup SIGHUP is ignored, and must stay so."""
    return [number for number in STOP_SIGNALS if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN]


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """A request to stop sets the event, so that the work in hand can end first."""
    asked = threading.Event()
    numbers = heeded_signals() if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
