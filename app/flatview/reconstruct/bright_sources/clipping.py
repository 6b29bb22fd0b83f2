"""Detection of clipped pixels."""

from collections.abc import Sequence

import cv2
import numpy as np

from flatview.optics.bayer import reorder_planes_by_tile, split_tiles
from flatview.optics.calibration import Calibration
from flatview.optics.frame import RawFrame, RGBFrame
from flatview.optics.measurement import Measurement
from flatview.optics.preprocessing import get_crop_transform
from flatview.reconstruct.bright_sources.source import SourceComponent

CLIP_LEVEL = 0.995  # of full scale; the maximum code of every bit depth from 8 upwards exceeds it
HARMLESS_CLIPPED_FRACTION = 2e-3  # of a plane; also excludes hot pixels
_RANGE_MARGIN = 0.05  # of full scale, at either end of the range
_ROW_STEP = 13  # odd, so that the sampled rows include every plane


def get_raw_samples(measurement: Measurement) -> np.ndarray:
    """Return the mosaic or RGB frame that `measurement` came from, or its planes if there is none."""
    return measurement.frame.raw if isinstance(measurement.frame, RawFrame | RGBFrame) else measurement.planes


def get_bayer_order(measurement: Measurement, calibration: Calibration) -> str:
    """Return the Bayer order in which `measurement` was split into planes."""
    return (measurement.frame and measurement.frame.bayer) or calibration.bayer


def find_clipped_pixels(samples: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels at full scale, for integer or floating-point `samples`."""
    is_float = samples.dtype.kind == "f"
    return samples >= (CLIP_LEVEL if is_float else int(CLIP_LEVEL * np.iinfo(samples.dtype).max))


def needs_repair(measurement: Measurement, components: Sequence[SourceComponent] = ()) -> bool:
    """Return whether many pixels are clipped, or any extremum of the PSF of a source."""
    samples = get_raw_samples(measurement)
    rows = samples[..., ::_ROW_STEP, :]
    is_clipped = find_clipped_pixels(rows.max())
    if is_clipped and np.count_nonzero(find_clipped_pixels(rows)) > HARMLESS_CLIPPED_FRACTION / 4 * rows.size:
        return True
    if not components:
        return False
    levels, amplitudes = measurement.mean_levels, sum(component.amplitudes for component in components)
    if np.max(levels + amplitudes) > 1 - _RANGE_MARGIN and (is_clipped or find_clipped_pixels(samples.max())):
        return True
    return bool(np.min(levels - amplitudes) < _RANGE_MARGIN and samples.min() == 0)


def get_clip_level(calibration: Calibration) -> float:
    """Return the mean value of a clipped pixel after dark-frame subtraction."""
    return 1 if calibration.dark is None else 1 - float(calibration.dark[::_ROW_STEP].mean())


def compute_clipped_weights(
    measurement: Measurement, calibration: Calibration, include_black: bool
) -> list[np.ndarray]:
    """Return, for each plane, the interpolation weight of clipped pixels in each pixel, as uint8."""
    samples, crop_shape = get_raw_samples(measurement), calibration.crop_shape
    clipped = find_clipped_pixels(samples)
    if include_black and samples.min() <= 0:
        clipped |= samples == 0
    mask = np.negative(clipped.view(np.uint8), out=clipped.view(np.uint8))  # 0 or 255
    if samples is measurement.planes:
        return list(mask)
    tiles = split_tiles(mask)
    transform = get_crop_transform(tiles.shape[:2], calibration.angle, crop_shape)
    weights = np.empty((4, *crop_shape), np.uint8)
    planes = reorder_planes_by_tile(weights, get_bayer_order(measurement, calibration))
    cv2.split(cv2.warpAffine(tiles, transform, crop_shape[::-1]), planes)
    return list(weights)
