"""Work spread over threads. Codecs, OpenCV and ONNX Runtime all release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2

T = TypeVar("T")
R = TypeVar("R")

CORES = cv2.getNumberOfCPUs()  # unlike os.cpu_count, this respects a container's limits
WORKERS = min(CORES, 8)  # each holds a whole image
UNDER_TORCHRUN = "TORCHELASTIC_RUN_ID" in os.environ


def thread_map(function: Callable[[T], R], items: Iterable[T], workers: int = WORKERS) -> Iterator[R]:
    """Like `map`, in order, and never more than a few items ahead, so memory stays bounded."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
