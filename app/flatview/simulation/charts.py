"""Test charts: bars and a star to look at, and slanted edges to measure."""

import math

import cv2
import numpy as np

from flatview.utils.images import resize_image, to_float32

BAR_PERIODS = (20, 16, 12, 10, 8, 6)  # in pixels of a 256-pixel scene
EDGE_ANGLE = 5.0  # degrees counterclockwise
EDGE_LEVELS = (0.15, 0.6)  # linear light, with the 4:1 contrast of ISO 12233
_CANVAS_SIZE = 1024
_WHITE = (255, 255, 255)
_PATCH_COLOURS = ((220, 40, 40), (40, 190, 60), (50, 70, 230), (235, 215, 40), (210, 50, 200), (40, 200, 215))


def create_resolution_chart(size: int) -> np.ndarray:
    """Return labelled bar triplets, a Siemens star and colour patches: float32 sRGB, (size, size, 3)."""
    chart = np.full((_CANVAS_SIZE, _CANVAS_SIZE, 3), 24, np.uint8)
    for column, periods in enumerate((BAR_PERIODS[:3], BAR_PERIODS[3:])):
        top, left = 60, 50 + 610 * column
        for period in periods:
            width = period * _CANVAS_SIZE // 256 // 2
            length, horizontal_left = 5 * width, left + 6 * width
            for offset in range(0, length, 2 * width):
                chart[top : top + length, left + offset : left + offset + width] = _WHITE
                chart[top + offset : top + offset + width, horizontal_left : horizontal_left + length] = (
                    _WHITE
                )
            origin = (horizontal_left + length + 14, top + length // 2 + 25)
            cv2.putText(chart, str(period), origin, cv2.FONT_HERSHEY_SIMPLEX, 2.4, _WHITE, 8, cv2.LINE_AA)
            top += length + 50
    for angle in range(0, 360, 30):
        cv2.ellipse(chart, (760, 620), (190, 190), 0, angle, angle + 15, _WHITE, cv2.FILLED, cv2.LINE_AA)
    for index, colour in enumerate(_PATCH_COLOURS):
        chart[850:970, 62 + 150 * index : 212 + 150 * index] = colour
    return resize_image(to_float32(chart), (size, size))


def create_edge_chart(shape: tuple[int, int]) -> np.ndarray:
    """Return a bright, slanted rectangle of half the height and width: linear light, (*shape, 3)."""
    rows, columns = _compute_slanted_coordinates(shape)
    return _render_edges(np.minimum(shape[0] / 4 - np.abs(rows), shape[1] / 4 - np.abs(columns)))


def create_stripe_chart(shape: tuple[int, int], axis: int, edge_count: int) -> np.ndarray:
    """Return slanted stripes with `edge_count` evenly spaced edges on `axis`: linear light, (*shape, 3)."""
    spacing = shape[axis] / edge_count
    phases = (_compute_slanted_coordinates(shape)[axis] + shape[axis] / 2) / spacing
    return _render_edges((0.5 - np.abs(phases % 2 - 1)) * spacing)


def _compute_slanted_coordinates(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's row and column relative to the centre, on axes rotated by EDGE_ANGLE."""
    rows, columns = np.indices(shape) - (np.reshape(shape, (2, 1, 1)) - 1) / 2
    sine, cosine = math.sin(math.radians(EDGE_ANGLE)), math.cos(math.radians(EDGE_ANGLE))
    return cosine * rows + sine * columns, cosine * columns - sine * rows


def _render_edges(distances: np.ndarray) -> np.ndarray:
    """Return grey light for signed distances from the nearest edge, averaged over each pixel's width."""
    return np.dstack([np.interp(distances, (-0.5, 0.5), EDGE_LEVELS).astype(np.float32)] * 3)
