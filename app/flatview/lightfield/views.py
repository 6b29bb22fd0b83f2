"""Light-field geometry: 7×7 views in an array of shape (row, column, y, x, rgb).

A point with disparity d at (y, x) in the centre view is at (y − d·(row − 3), x − d·(column − 3)).
"""

from typing import NamedTuple

import cv2
import numpy as np

from flatview.utils.errors import ShapeError

GRID_SIZE = 7
GRID_CENTRE = GRID_SIZE // 2
VIEW_COUNT = GRID_SIZE**2
CENTRE_VIEW_INDEX = VIEW_COUNT // 2
MAX_DISPARITY = 2.5
MAX_VIEW_PIXELS = 2048 * 2048
# (row, column) of each view relative to the centre view, in row-major order.
VIEW_OFFSETS = np.indices((GRID_SIZE, GRID_SIZE), np.float32).reshape(2, VIEW_COUNT).T - GRID_CENTRE
# Squared offset of each view, normalised to 1 at the corners.
RIM_WEIGHTS = (VIEW_OFFSETS**2).sum(1) / (2 * GRID_CENTRE**2)


class LightField(NamedTuple):
    views: np.ndarray  # uint8 (row, column, y, x, rgb)
    disparity: np.ndarray  # float32 (y, x) of the centre view, in pixels per view


def check_view_shape(shape: tuple[int, ...]) -> None:
    if shape[0] * shape[1] > MAX_VIEW_PIXELS:
        raise ShapeError(f"view size {shape[1]}×{shape[0]} exceeds the limit of {MAX_VIEW_PIXELS:,} pixels")


def convert_views_to_uint8(views: np.ndarray) -> np.ndarray:
    """Return the most significant byte of uint8 or uint16 `views`."""
    return views if views.dtype == np.uint8 else (views >> 8).astype(np.uint8)


def shift_image(image: np.ndarray, shift: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Translate `image` by `shift` = (y, x) pixels, replicating its border."""
    matrix = np.array([[1, 0, shift[1]], [0, 1, shift[0]]], np.float64)
    size = image.shape[1::-1]
    return cv2.warpAffine(image, matrix, size, flags=interpolation, borderMode=cv2.BORDER_REPLICATE)


def shear_views(views: np.ndarray, focus: float) -> np.ndarray:
    """Move the focal plane to disparity `focus`, which subtracts `focus` from every disparity."""
    pairs = zip(views.reshape(VIEW_COUNT, *views.shape[2:]), VIEW_OFFSETS * focus, strict=True)
    return np.stack([shift_image(view, shift, cv2.INTER_CUBIC) for view, shift in pairs]).reshape(views.shape)


def estimate_disparity(views: np.ndarray) -> np.ndarray:
    """Estimate the centre view's disparity by a plane sweep over the central row and column of views."""
    candidates = np.linspace(-MAX_DISPARITY, MAX_DISPARITY, 101, dtype=np.float32)
    is_on_axis = ~VIEW_OFFSETS.all(1)
    grey_views = views.reshape(VIEW_COUNT, *views.shape[2:])[is_on_axis].mean(-1, dtype=np.float32)
    minimum_cost = np.full(grey_views.shape[1:], np.inf, np.float32)
    disparity = np.zeros_like(minimum_cost)
    for candidate in candidates:
        pairs = zip(grey_views, VIEW_OFFSETS[is_on_axis] * candidate, strict=True)
        aligned_views = [shift_image(view, shift, cv2.INTER_CUBIC) for view, shift in pairs]
        cost = cv2.GaussianBlur(np.std(aligned_views, axis=0), (0, 0), 2)
        disparity[cost < minimum_cost] = candidate
        minimum_cost = np.minimum(minimum_cost, cost)
    return cv2.medianBlur(disparity, 5)


def compute_parallax_correlation(views: np.ndarray) -> float:
    """Return the correlation of ∂L/∂row · ∂L/∂x with ∂L/∂column · ∂L/∂y, both equal to d · ∂L/∂x · ∂L/∂y.

    It approaches 1 if vertical and horizontal parallax have the same sign, and −1 if one axis is reversed.
    """
    centre, below, above, right, left = (
        cv2.GaussianBlur(views[GRID_CENTRE + row, GRID_CENTRE + column, ..., 1].astype(float), (0, 0), 2)
        for row, column in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))
    )
    vertical = (below - above) * cv2.Sobel(centre, -1, 1, 0)
    horizontal = (right - left) * cv2.Sobel(centre, -1, 0, 1)
    norm_product = np.linalg.norm(vertical) * np.linalg.norm(horizontal)
    return float((vertical * horizontal).sum() / (norm_product + 1e-9))
