"""Type conversion, resizing and statistics of image arrays."""

import cv2
import numpy as np

from flatview.utils.kernels import resize_bicubic, select_order_statistic


def to_float32(pixels: np.ndarray) -> np.ndarray:
    """Convert to float32, mapping the full range of an integer type to [0, 1]."""
    if pixels.dtype.kind == "f":
        return pixels.astype(np.float32, copy=False)
    return np.multiply(pixels, 1 / np.iinfo(pixels.dtype).max, dtype=np.float32)


def to_uint8(image: np.ndarray) -> np.ndarray:
    """Convert from [0, 1] to uint8, with rounding and clipping."""
    if image.dtype == np.uint8:
        return image
    return (np.clip(image, 0, 1) * 255 + 0.5).astype(np.uint8)


def resize_image(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize to `shape`, (height, width), without aliasing."""
    if image.shape[:2] == shape:
        return image
    is_shrinking = image.shape[0] * image.shape[1] > shape[0] * shape[1]
    return cv2.resize(image, shape[::-1], interpolation=cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR)


def enlarge_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize a non-negative image bicubically to `shape`, (height, width), and clip the undershoot."""
    if image.shape[:2] == shape:
        return image
    enlarged = resize_bicubic(image, shape)
    return np.maximum(enlarged, 0, out=enlarged)


def estimate_quantile(image: np.ndarray, fraction: float) -> float:
    """Return the quantile of about 4,000 evenly spaced pixels."""
    step = max(len(image) // 64, 1)
    sample = image[::step, ::step].ravel()
    return select_order_statistic(sample, int((sample.size - 1) * fraction))
