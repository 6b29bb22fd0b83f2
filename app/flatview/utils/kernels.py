"""Array kernels of the per-frame path. `inference.traced_kernels` registers the ONNX form of each."""

from functools import singledispatch
from typing import Any

import cv2
import numpy as np


@singledispatch
def to_scalar(value: Any) -> float:
    """Return a Python float, which does not promote the float32 arrays that it multiplies."""
    return float(value)


@singledispatch
def to_contiguous(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values)


@singledispatch
def compute_power(values: np.ndarray, exponent: float) -> np.ndarray:
    """Return non-negative `values` raised to `exponent`."""
    return cv2.pow(values.reshape(len(values), -1), exponent).reshape(values.shape)


@singledispatch
def transform_colours(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Multiply each pixel of shape (height, width, 3) by a 3×3 `matrix`."""
    return cv2.transform(image, matrix)


@singledispatch
def resize_bicubic(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(image, shape[::-1], interpolation=cv2.INTER_CUBIC)


@singledispatch
def select_order_statistic(values: np.ndarray, rank: int) -> float:
    """Return the element of a vector that has index `rank` in ascending order."""
    return float(np.partition(values, rank)[rank])


@singledispatch
def scale_to_uint8(image: np.ndarray, gain: float) -> np.ndarray:
    """Round `image · gain`, which must lie in [0, 255]."""
    return cv2.convertScaleAbs(image, alpha=gain)
