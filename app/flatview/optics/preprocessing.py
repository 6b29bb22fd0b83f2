"""Sensor correction, rotation, cropping and mean subtraction of Bayer mosaics."""

from collections.abc import Callable
from functools import singledispatch

import cv2
import numpy as np

from flatview.optics.bayer import reorder_planes_by_tile, split_tiles
from flatview.optics.calibration import BaseCalibration
from flatview.utils.images import to_float32
from flatview.utils.threads import run_in_parallel

_STRIP_HEIGHT = 125  # small enough for the allocator to reuse heap memory instead of mapping new pages
_STRIP_MARGIN = 4  # the radius of the widest interpolation kernel
_SENSOR_STRIP_HEIGHT, _SENSOR_STRIP_MARGIN = 64, 6
_SAME_COLOUR_OFFSETS = np.array([(-2, 0), (2, 0), (0, -2), (0, 2)])


def subtract_means(planes: np.ndarray) -> np.ndarray:
    """Subtract row and column means. A 0/1 mask is (1 + m·mᵀ) / 2, so the separable term remains."""
    centred = planes - planes.mean(axis=-1, keepdims=True)
    centred -= centred.mean(axis=-2, keepdims=True)
    return centred


def correct_sensor_defects(
    raw: np.ndarray, calibration: BaseCalibration, rows: slice = slice(0, None)
) -> np.ndarray:
    """Return (raw − dark) / gain for `rows`, with hot pixels set to the median of their neighbours."""
    dark, gain, hot_pixels = calibration.dark, calibration.gain, calibration.hot_pixels
    if dark is None and gain is None and hot_pixels is None:
        return raw[rows]
    corrected = raw[rows].astype(np.float32) if raw.dtype.kind == "f" else to_float32(raw[rows])
    if dark is not None:
        corrected -= dark[rows]
    if gain is not None:
        corrected /= gain[rows]
    if hot_pixels is not None:
        positions = hot_pixels - (rows.start, 0)
        positions = positions[(positions[:, 0] >= 0) & (positions[:, 0] < len(corrected))]
        neighbours = positions[:, None] + _SAME_COLOUR_OFFSETS
        is_inside = (neighbours >= 0) & (neighbours < corrected.shape)
        neighbours = np.where(is_inside, neighbours, 2 * positions[:, None] - neighbours)
        if len(positions):
            values = corrected[neighbours[..., 0], neighbours[..., 1]]
            corrected[positions[:, 0], positions[:, 1]] = (values.sum(1) - values.min(1) - values.max(1)) / 2
    return corrected


def get_crop_transform(plane_shape: tuple[int, ...], angle: float, crop_shape: tuple[int, ...]) -> np.ndarray:
    """Return the 2×3 affine map, in OpenCV's (x, y), from a whole plane to its rotated centre crop."""
    height, width = plane_shape
    transform = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), angle, 1)
    transform[:, 2] -= (width - crop_shape[1]) // 2, (height - crop_shape[0]) // 2
    return transform


def _find_source_rows(transform: np.ndarray, top: int, height: int, width: int) -> tuple[int, int]:
    """Return the first and last source row that the inverse map `transform` reads for a strip."""
    rows = [transform[1] @ (x, y, 1) for x in (0, width) for y in (top, top + height)]
    return int(min(rows)), int(max(rows))


def _warp_strip(
    source: np.ndarray,
    transform: np.ndarray,
    rows: range,
    width: int,
    first_row: int,
    flags: int,
    border: int,
) -> np.ndarray:
    """Return output `rows` of the inverse map `transform`; `source` starts at source row `first_row`."""
    shifted = transform.copy()
    shifted[:, 2] += transform[:, 1] * rows.start - (0, first_row)
    return cv2.warpAffine(source, shifted, (width, len(rows)), None, cv2.WARP_INVERSE_MAP | flags, border)


@singledispatch
def rotate_and_crop(
    raw: np.ndarray,
    bayer: str,
    angle: float,
    crop_shape: tuple[int, int],
    precise: bool = False,
    corrections: BaseCalibration | None = None,
    thread_count: int = 1,
) -> np.ndarray:
    """Return the rotated centre crop of each plane: float32, (4, *crop_shape), in units of full scale.

    The planes are warped together as the channels of one image, in strips that fit the processor's cache.
    `precise` selects Lanczos interpolation instead of bilinear.
    """
    (height, width), plane_shape = crop_shape, (raw.shape[0] // 2, raw.shape[1] // 2)
    planes = np.empty((4, height, width), np.float32)
    tile_planes = reorder_planes_by_tile(planes, bayer)
    transform = cv2.invertAffineTransform(get_crop_transform(plane_shape, angle, crop_shape))
    interpolation = cv2.INTER_LANCZOS4 if precise else cv2.INTER_LINEAR

    def rotate_strip(top: int) -> None:
        rows = range(top, min(top + _STRIP_HEIGHT, height))
        first, last = _find_source_rows(transform, top, len(rows), width)
        first = min(max(first - _STRIP_MARGIN, 0), max(plane_shape[0] - _STRIP_MARGIN, 0))
        raw_rows = slice(2 * first, 2 * (max(last, first) + _STRIP_MARGIN + 1))
        strip = correct_sensor_defects(raw, corrections, raw_rows) if corrections else raw[raw_rows]
        tiles = to_float32(split_tiles(strip))
        rotated = _warp_strip(tiles, transform, rows, width, first, interpolation, cv2.BORDER_REPLICATE)
        cv2.split(rotated, [plane[top : rows.stop] for plane in tile_planes])

    run_in_parallel(rotate_strip, range(0, height, _STRIP_HEIGHT), thread_count)
    return planes


def map_planes_to_sensor(
    planes: np.ndarray,
    sensor_shape: tuple[int, ...],
    angle: float,
    bayer: str,
    precise: bool = True,
    border: int = cv2.BORDER_REFLECT,
) -> np.ndarray:
    """Invert `rotate_and_crop`: return a float32 mosaic of `sensor_shape`."""
    raw = np.empty([size // 2 * 2 for size in sensor_shape], np.float32)
    map_strips_to_sensor(lambda rows: planes[:, rows], planes.shape[1:], raw, angle, bayer, precise, border)
    return raw


def map_strips_to_sensor(
    get_strip: Callable[[slice], np.ndarray],
    crop_shape: tuple[int, ...],
    raw: np.ndarray,
    angle: float,
    bayer: str,
    precise: bool,
    border: int = cv2.BORDER_REFLECT,
) -> None:
    """Fill the mosaic `raw` like `map_planes_to_sensor`. `get_strip` returns rows of the planes."""
    height, width = (size // 2 for size in raw.shape)
    transform = get_crop_transform((height, width), angle, crop_shape)
    interpolation, margin = (cv2.INTER_LANCZOS4, _SENSOR_STRIP_MARGIN) if precise else (cv2.INTER_LINEAR, 2)
    pixel_pairs = raw.view(np.complex64).reshape(height, 2, width)
    for top in range(0, height, _SENSOR_STRIP_HEIGHT):
        rows = range(top, min(top + _SENSOR_STRIP_HEIGHT, height))
        first, last = _find_source_rows(transform, top, len(rows), width)
        first = max(min(first, crop_shape[0] - _SENSOR_STRIP_HEIGHT) - margin, 0)
        source_rows = slice(first, max(last, _SENSOR_STRIP_HEIGHT) + margin)
        tiles = cv2.merge(reorder_planes_by_tile(get_strip(source_rows), bayer))
        rotated = _warp_strip(tiles, transform, rows, width, first, interpolation, border)
        pixel_pairs[top : rows.stop] = rotated.view(np.complex64).swapaxes(1, 2)


def compute_rotation_blur(angle: float, width: int) -> float:
    """Return the mean variance, in pixels², that bilinear rotation adds to the columns of a crop."""
    shifts = (np.arange(width) - (width - 1) / 2) * np.sin(np.radians(angle)) % 1
    return float(np.mean(shifts * (1 - shifts)))
