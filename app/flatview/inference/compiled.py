"""A function of one array, traced to a static ONNX graph and bound to buffers on the device."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from onnxruntime import OrtValue

from flatview.inference.session import call_on_device, create_session
from flatview.inference.tracing import Graph

import_module("flatview.inference.traced_kernels")

_INPUT_NAME = "frames"
# TF32 products would round the frame to about 10 bits.
_CUDA_OPTIONS = {"enable_cuda_graph": "1", "use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
_WARM_UP_RUN_COUNT = 3  # ONNX Runtime captures the CUDA graph during the first runs


class CompiledFunction:
    """`function`, with its constants resident on `device` ("CPU" or "CUDA"), for batches of `batch_size`.

    `function` is called once, with a traced tensor like `example`, and returns named tensors. On CUDA, each
    call replays one captured graph. Calls on the CPU share buffers, so they must not overlap.

    Attributes:
        content: the serialized ONNX model.
    """

    def __init__(
        self, function: Callable[[Any], Mapping[str, Any]], example: np.ndarray, batch_size: int, device: str
    ) -> None:
        graph, self.device = Graph(batch_size), device
        self._outputs = function(graph.add_input(_INPUT_NAME, example.shape, example.dtype))
        self.content = graph.serialize(self._outputs)
        call_on_device(device, partial(self._bind_buffers, np.stack([example] * batch_size)))

    def __call__(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        """Return each output for `batch`, shape (batch_size, *example.shape), with that leading axis."""
        return call_on_device(self.device, partial(self._run, np.ascontiguousarray(batch)))

    def _bind_buffers(self, batch: np.ndarray) -> None:
        self._session = create_session(self.content, None, _CUDA_OPTIONS if self.device == "CUDA" else None)
        self._binding = self._session.io_binding()
        allocate = partial(OrtValue.ortvalue_from_shape_and_type, device_type=self.device.lower())
        self._input_buffer = allocate(batch.shape, batch.dtype)
        self._binding.bind_ortvalue_input(_INPUT_NAME, self._input_buffer)
        self._output_buffers = {
            name: allocate((len(batch), *tensor.shape), tensor.dtype)
            for name, tensor in self._outputs.items()
        }
        for name, buffer in self._output_buffers.items():
            self._binding.bind_ortvalue_output(name, buffer)
        for _ in range(_WARM_UP_RUN_COUNT):
            self._run(np.zeros_like(batch))

    def _run(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        self._input_buffer.update_inplace(batch)
        self._session.run_with_iobinding(self._binding)
        # On the CPU, `numpy` is a view of the buffer.
        convert = np.array if self.device == "CPU" else np.asarray
        return {name: convert(buffer.numpy()) for name, buffer in self._output_buffers.items()}
