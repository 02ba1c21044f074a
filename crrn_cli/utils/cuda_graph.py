"""CUDA graphs. A small network's time on a GPU goes into launching kernels, and a graph launches them all at once."""

import threading
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

# cuDNN, cuBLAS and the optimisers set themselves up in a thread's first calls, which a graph cannot hold.
EAGER_CALLS = 3


class CudaGraph:
    """A function of tensors of fixed shapes. They come from the host, and no call waits for the device.

    The result is valid until the next call.
    """

    def __init__(self, function: Callable[[dict[str, Tensor]], Tensor], stream: torch.cuda.Stream) -> None:
        self._function, self._stream = function, stream
        self._inputs: dict[str, Tensor] = {}
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls: Counter[threading.Thread] = Counter()

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor:
        device = self._stream.device
        self._inputs = self._inputs or {name: torch.empty_like(each, device=device) for name, each in inputs.items()}
        for name, values in inputs.items():
            self._inputs[name].copy_(values.pin_memory(), non_blocking=True)
        if self._graph is None and self._calls[threading.current_thread()] < EAGER_CALLS:
            self._calls[threading.current_thread()] += 1
            self._stream.wait_stream(torch.cuda.current_stream(device))
            with torch.cuda.stream(self._stream):
                result = self._function(self._inputs)
            torch.cuda.current_stream(device).wait_stream(self._stream)
            return result
        if self._graph is None:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._result = self._function(self._inputs)
            self._graph = graph
        self._graph.replay()
        return self._result
