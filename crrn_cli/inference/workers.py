"""Labeling in several processes with one runtime. Threads would queue for Python's lock on a machine of many cores.

Each process decodes, draws and encodes. It sends its pixels to a thread of this one, which runs the network.
"""

import copy
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import cv2
import numpy as np
from PIL import Image

from crrn_cli.artifacts.card import Card
from crrn_cli.errors import CrrnError
from crrn_cli.inference.labeler import Labeler
from crrn_cli.utils.parallel import count_step


class _RemoteRuntime:
    def __init__(self, card: Card, connection: Connection) -> None:
        self.card, self._connection = card, connection

    def __call__(self, image: np.ndarray) -> np.ndarray:
        self._connection.send(image)
        return _raised(self._connection.recv())


def _raised(message: Any) -> Any:
    if isinstance(message, Exception):
        raise message
    return message


def _caught[R](function: Callable[..., R], *arguments: object) -> R | Exception:
    try:
        return function(*arguments)
    except Exception as error:
        return error


def _work[T, R](
    function: Callable[[Labeler, T], R], labeler: Labeler, connection: Connection, most_pixels: int
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process decides when to stop
    cv2.setNumThreads(1)
    Image.MAX_IMAGE_PIXELS = most_pixels
    labeler.runtime = _RemoteRuntime(labeler.card, connection)
    with suppress(EOFError, OSError):  # the main process is done, or gone
        while True:
            connection.send(_caught(function, labeler, connection.recv()))


@contextmanager
def in_processes[T, R](function: Callable[[Labeler, T], R], labeler: Labeler, count: int) -> Iterator[Callable[[T], R]]:
    """`function` with that labeler, for `count` threads to call at once. It must not return an array."""
    context, idle, workers = multiprocessing.get_context("spawn"), SimpleQueue[Connection](), {}
    bare = copy.copy(labeler)
    del bare.runtime

    def call(item: T) -> R:
        connection = idle.get()
        try:
            connection.send(item)
            while isinstance(message := connection.recv(), np.ndarray):
                count_step()
                connection.send(_caught(labeler.runtime, message))
        except (EOFError, OSError):
            raise CrrnError("A process that was labeling has died, perhaps for lack of memory.") from None
        finally:
            idle.put(connection)
        return _raised(message)

    try:
        for _ in range(count):
            ours, theirs = context.Pipe()
            worker = context.Process(target=_work, args=(function, bare, theirs, Image.MAX_IMAGE_PIXELS), daemon=True)
            worker.start()
            theirs.close()
            workers[ours] = worker
            idle.put(ours)
        yield call
    finally:
        for connection in workers:
            connection.close()
        for worker in workers.values():
            worker.join()
