"""Work spread over threads. Codecs, OpenCV and ONNX Runtime all release the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

import cv2

from crrn_cli.utils.progress import SILENT, Reporter

CORES = cv2.getNumberOfCPUs()  # unlike os.cpu_count, this respects a container's limits
WORKERS = min(CORES, 8)  # each holds a whole image
PATIENCE = 1.0  # seconds that one call may take before its steps are reported
UNDER_TORCHRUN = "TORCHELASTIC_RUN_ID" in os.environ


@dataclass
class _Steps:
    """How far one long call in a worker has come."""

    task: str = ""
    done: int = 0
    total: int = 0
    is_cancelled: bool = False


_worker = threading.local()


def expect_steps(task: str, total: int) -> None:
    if steps := getattr(_worker, "steps", None):
        steps.task, steps.done, steps.total = task, 0, total


def count_step() -> None:
    """Under `thread_map`, report a step, and end the call if nobody waits for it: Ctrl-C reaches no worker."""
    if steps := getattr(_worker, "steps", None):
        steps.done += 1
        if steps.is_cancelled:
            raise CancelledError


def thread_map[T, R](
    function: Callable[[T], R], items: Iterable[T], workers: int = WORKERS, reporter: Reporter = SILENT
) -> Iterator[R]:
    """Like `map`, in order, and never more than a few items ahead, so memory stays bounded."""

    def call(item: T, steps: _Steps) -> R:
        _worker.steps = steps
        return function(item)

    def oldest() -> R:
        future, steps = pending[0]
        while not future.done() and wait([future], PATIENCE).not_done:
            if steps.total > 1:
                reporter.advance(steps.task, steps.done, steps.total, f"{steps.done:,}/{steps.total:,}")
        return pending.popleft()[0].result()

    pool = ThreadPoolExecutor(workers)
    pending: deque[tuple[Future[R], _Steps]] = deque()
    try:
        for item in items:
            pending.append((pool.submit(call, item, steps := _Steps()), steps))
            if len(pending) > 2 * workers:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        for _, steps in pending:
            steps.is_cancelled = True
        pool.shutdown(cancel_futures=True)
