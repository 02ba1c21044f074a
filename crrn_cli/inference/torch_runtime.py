"""The torch network as a runtime, for GPUs and for validation during training."""

import threading
from collections import deque
from concurrent.futures import Future
from functools import lru_cache

import numpy as np
import torch
from torch import nn

from crrn_cli.artifacts.card import Card
from crrn_cli.errors import CrrnError
from crrn_cli.model.layers import with_norms_folded
from crrn_cli.model.network import FromBytes
from crrn_cli.utils.cuda_graph import CudaGraph

KEPT_GRAPHS = 32  # one for each shape of batch


class TorchRuntime:
    """Images that threads hand in while the device is busy go through it together, as one batch."""

    def __init__(self, network: nn.Module, card: Card) -> None:
        self.card = card
        self._network = FromBytes(with_norms_folded(network).to(memory_format=torch.channels_last))
        self._device = next(network.parameters()).device
        self._waiting: deque[tuple[np.ndarray, Future[np.ndarray]]] = deque()
        self._turn = threading.Lock()
        if self._device.type == "cuda":
            stream = torch.cuda.Stream(self._device)
            self._replay = lru_cache(KEPT_GRAPHS)(lambda shape: CudaGraph(self._forward, stream))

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

    def _forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        return self._network(inputs["images"].to(self._device)).float().contiguous()

    @torch.no_grad()
    def run_batch(self, images: np.ndarray) -> np.ndarray:
        inputs = {"images": torch.from_numpy(images)}
        try:
            if self._device.type != "cuda":
                return self._forward(inputs).cpu().numpy()
            logits = self._replay(images.shape)(inputs)
            return torch.empty(logits.shape, pin_memory=True).copy_(logits).numpy()  # pinned memory fills faster
        except torch.OutOfMemoryError:
            raise CrrnError(f"{self._device} ran out of memory. Free it, or pass --device cpu.") from None
