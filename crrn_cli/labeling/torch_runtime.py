"""The torch network as a runtime, for GPUs and for validation during training."""

import threading
from collections import deque
from concurrent.futures import Future

import numpy as np
import torch

from crrn_cli.errors import CrrnError
from crrn_cli.model.card import Card
from crrn_cli.model.export import FromBytes


class TorchRuntime:
    """Images that threads hand in while the device is busy go through it together, as one batch."""

    def __init__(self, network: torch.nn.Module, card: Card) -> None:
        self.card = card
        self._network = FromBytes(network)
        self._device = next(network.parameters()).device
        self._waiting: deque[tuple[np.ndarray, Future[np.ndarray]]] = deque()
        self._turn = threading.Lock()

    def __call__(self, image: np.ndarray) -> np.ndarray:
        answer: Future[np.ndarray] = Future()
        self._waiting.append((image, answer))
        with self._turn:
            jobs = [self._waiting.popleft() for _ in range(len(self._waiting))]
            for shape in {image.shape for image, _ in jobs}:
                images, answers = zip(*(job for job in jobs if job[0].shape == shape), strict=True)
                try:
                    for each, logits in zip(answers, self.run_batch(np.stack(images)), strict=True):
                        each.set_result(logits)
                except Exception as error:  # every waiting thread must hear of it
                    for each in answers:
                        each.set_exception(error)
        return answer.result()

    @torch.inference_mode()
    def run_batch(self, images: np.ndarray) -> np.ndarray:
        try:
            return self._network(torch.from_numpy(images).to(self._device)).float().contiguous().cpu().numpy()
        except torch.OutOfMemoryError:
            raise CrrnError(f"{self._device} ran out of memory. Free it, or pass --device cpu.") from None
