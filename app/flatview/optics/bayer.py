"""Bayer geometry. Planes are always in the order b, gb, gr, r, whatever the sensor's tile."""

from functools import singledispatch

import cv2
import numpy as np

PLANE_NAMES = ("b", "gb", "gr", "r")
PLANE_RGB_INDICES = [2, 1, 1, 0]
BAYER_ORDERS = ("BGGR", "GBRG", "GRBG", "RGGB")
MONOCHROME = "MONO"  # a sensor without colour filters: its four planes are the sub-lattices of the tile
SENSOR_PATTERNS = (*BAYER_ORDERS, MONOCHROME)


def get_plane_offsets(order: str) -> list[tuple[int, int]]:
    """Return each plane's (row, column) in the 2×2 tile. `gb` is the green in the row of blue."""
    row, column = divmod(0 if order == MONOCHROME else order.index("B"), 2)
    return [(row, column), (row, 1 - column), (1 - row, column), (1 - row, 1 - column)]


def get_tile_indices(order: str) -> list[int]:
    """Return each plane's row-major index in the 2×2 tile."""
    return [2 * row + column for row, column in get_plane_offsets(order)]


def reorder_planes_by_tile(planes: np.ndarray, order: str) -> list[np.ndarray]:
    """Return views of the four planes in the row-major order of the tile."""
    return [planes[index] for index in np.argsort(get_tile_indices(order))]


def get_plane_views(raw: np.ndarray, order: str) -> list[np.ndarray]:
    """Return strided views of the four planes of a mosaic."""
    return [raw[row::2, column::2] for row, column in get_plane_offsets(order)]


def split_tiles(raw: np.ndarray) -> np.ndarray:
    """Return each 2×2 tile as the four channels of one pixel, shape (height / 2, width / 2, 4)."""
    pixels = np.ascontiguousarray(raw, np.float32 if raw.itemsize > 4 else None)
    # A type of twice the width moves two neighbouring pixels in one operation.
    pixel_pairs = pixels.view({1: np.uint16, 2: np.int32, 4: np.float64}[pixels.itemsize])
    return cv2.merge([pixel_pairs[0::2], pixel_pairs[1::2]]).view(pixels.dtype)


def interleave_planes(planes: np.ndarray, order: str) -> np.ndarray:
    """Return the mosaic of planes of shape (4, height, width)."""
    raw = np.empty((2 * planes.shape[1], 2 * planes.shape[2]), planes.dtype)
    for view, plane in zip(get_plane_views(raw, order), planes, strict=True):
        view[:] = plane
    return raw


def convert_rgb_to_planes(rgb: np.ndarray) -> np.ndarray:
    """Convert shape (height, width, 3) to (4, height, width)."""
    return np.stack([rgb[..., index] for index in PLANE_RGB_INDICES])


@singledispatch
def convert_planes_to_rgb(planes: np.ndarray) -> np.ndarray:
    """Return shape (height, width, 3) from Bayer planes (greens averaged), RGB planes or one grey plane."""
    if len(planes) != len(PLANE_NAMES):
        return cv2.merge(list(planes) * (3 // len(planes)))
    blue, green_b, green_r, red = planes
    return cv2.merge([red, cv2.addWeighted(green_b, 0.5, green_r, 0.5, 0), blue])
