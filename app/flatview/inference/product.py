"""The separable product in ONNX Runtime's matrix kernels."""

import numpy as np

from flatview.inference.session import OnnxModel, get_bundled_model_path
from flatview.optics.products import apply_separable

FORWARD_MODEL = "forward.onnx"


class OnnxSeparableProduct:
    """left · planes · rightᵀ in float32, for planes of shape (..., channel_count, height, width).

    It is at least as fast as NumPy, and leaves no spinning threads to slow the network that follows.
    """

    def __init__(self, thread_count: int | None = None) -> None:
        self._model = OnnxModel(get_bundled_model_path(FORWARD_MODEL), thread_count, "cpu")

    def __call__(self, left: np.ndarray, planes: np.ndarray, right: np.ndarray) -> np.ndarray:
        if not isinstance(planes, np.ndarray):  # a traced tensor
            return apply_separable(left, planes, right)
        if planes.ndim > 3:
            return np.stack([self(left, item, right) for item in planes])
        inputs = {"left": left, "planes": np.ascontiguousarray(planes, np.float32), "right": right}
        return self._model.run(inputs)[0]
