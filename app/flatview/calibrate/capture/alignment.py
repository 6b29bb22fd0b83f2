"""Alignment of the camera with the screen, measured without a calibration.

One separable patch is displayed at the centre and near each edge. Its measurement only shifts with its
position, and the direction of the shift gives the rotation of the screen relative to the mask's axes.
"""

import math
from typing import NamedTuple

import numpy as np

from flatview.calibrate.capture.conditions import adjust_exposure, measure_latency
from flatview.calibrate.capture.patterns import (
    BLACK_IMAGE,
    compute_feature_scale,
    convert_pattern_to_image,
    create_random_pattern,
)
from flatview.calibrate.capture.rig import Rig
from flatview.calibrate.solvers.initialization import (
    average_bayer_tiles,
    compute_truncated_svd,
    estimate_mask_angle,
    preprocess_plane,
)
from flatview.optics.crop import compute_crop_shape
from flatview.utils.peaks import find_peak_position

ROTATION_TOLERANCE = 0.3  # degrees
CENTRING_TOLERANCE = 0.05  # fraction of the display region's size
_MIN_SEPARABILITY = 0.9
_PATCH_DIRECTIONS = {"centre": (0, 0), "top": (-1, 0), "bottom": (1, 0), "left": (0, -1), "right": (0, 1)}
_OPPOSITE_PATCHES = (("top", "bottom"), ("left", "right"))
_PATCH_SIZE, _PATCH_OFFSET = 1 / 4, 5 / 16  # fractions of the display region's size
_FRAME_COUNT = 3
_MIN_CURVATURE = 0.05  # with less fall-off, an offset is neither measurable nor harmful
_UPSAMPLING_FACTOR = 16


class Alignment(NamedTuple):
    """One measurement of the screen's pose."""

    rotation: float  # of the screen in degrees, counter-clockwise as seen from the camera
    offset: tuple[float, float]  # from the optical axis: (down, right), in fractions of the region's size
    separability: float  # 1 for a measurement of rank one
    mask_angle: float  # relative to the sensor; corrected by preprocessing

    @property
    def is_separable(self) -> bool:
        """Whether the capture is close enough to rank one for `rotation` and `offset` to be valid."""
        return self.separability >= _MIN_SEPARABILITY

    @property
    def recommendations(self) -> list[str]:
        """Adjustments for the user; empty if the alignment is within tolerance."""
        if not self.is_separable:
            return ["The capture is not separable: face the screen squarely, and shade reflections."]
        messages = []
        if abs(self.rotation) > ROTATION_TOLERANCE:
            direction = "counter-clockwise" if self.rotation > 0 else "clockwise"
            messages.append(f"Roll the camera {abs(self.rotation):.1f}° {direction}, as seen from behind it.")
        for offset, directions in zip(self.offset, (("up", "down"), ("left", "right")), strict=True):
            if abs(offset) > CENTRING_TOLERANCE:
                direction = directions[offset > 0]
                messages.append(f"Move the camera {direction} by {abs(offset):.0%} of the square.")
        return messages

    def summarize(self) -> dict[str, str]:
        """Return labelled values for display."""
        return {
            "Rotation": f"{self.rotation:+.2f}°",
            "Centring": f"{self.offset[1]:+.1%} right, {self.offset[0]:+.1%} down",
            "Separability": f"{self.separability:.1%}",
        }


class AlignmentMeter:
    """Sets the exposure and latency on construction, then measures the alignment on demand."""

    def __init__(self, rig: Rig, scene_size: int) -> None:
        sensor_shape = rig.frame_source.info.shape
        self._rig, self._crop_shape = rig, compute_crop_shape(sensor_shape)
        self._mask_angle: float | None = None
        measure_latency(rig, adjust_exposure(rig))
        size, rng = round(scene_size * _PATCH_SIZE), np.random.default_rng(1)
        feature_size = compute_feature_scale(scene_size, sensor_shape)
        patch = np.outer(*(create_random_pattern((size,), feature_size, rng) > 0 for _ in range(2)))
        centred = np.pad(convert_pattern_to_image(patch), (scene_size - size) // 2)
        offset = round(scene_size * _PATCH_OFFSET)
        shifts = {name: offset * np.array(direction) for name, direction in _PATCH_DIRECTIONS.items()}
        self._images = {name: np.roll(centred, shift, (0, 1)) for name, shift in shifts.items()}

    def measure_alignment(self) -> Alignment:
        black = self._rig.capture_average(BLACK_IMAGE, _FRAME_COUNT).raw
        planes = {
            name: average_bayer_tiles(self._rig.capture_average(image, _FRAME_COUNT).raw - black)
            for name, image in self._images.items()
        }
        angle = estimate_mask_angle([planes["centre"]], self._crop_shape, self._mask_angle)
        aligned = {name: preprocess_plane(plane, angle, self._crop_shape) for name, plane in planes.items()}
        svds = {name: compute_truncated_svd(plane, 5) for name, plane in aligned.items()}
        profiles = {name: (left[:, 0], right[0]) for name, (left, _, right) in svds.items()}
        # Sensor shifts (rows, columns) for a vertical and a horizontal displacement on the screen.
        vertical, horizontal = (
            list(map(_estimate_shift, profiles[start], profiles[end])) for start, end in _OPPOSITE_PATCHES
        )
        tangent = (vertical[1] / (horizontal[1] or 1) - horizontal[0] / (vertical[0] or 1)) / 2
        log_levels = {name: math.log(max(float(plane.mean()), 1e-9)) for name, plane in planes.items()}
        row_offset, column_offset = (
            _estimate_offset(log_levels[start], log_levels["centre"], log_levels[end])
            for start, end in _OPPOSITE_PATCHES
        )
        energies = svds["centre"][1].astype(float) ** 2
        energies -= energies[-1]  # the noise floor
        separability = float(energies[0] / max(energies.sum(), 1e-30))
        self._mask_angle = None if separability < _MIN_SEPARABILITY else angle
        return Alignment(math.degrees(math.atan(tangent)), (row_offset, column_offset), separability, angle)


def _estimate_shift(first: np.ndarray, second: np.ndarray) -> float:
    """Return the shift of `second` relative to `first` in pixels, regardless of their signs."""
    length = 2 * len(first)
    spectrum = np.fft.rfft(second, length) * np.fft.rfft(first, length).conj()
    correlation = np.abs(np.fft.fftshift(np.fft.irfft(spectrum, length * _UPSAMPLING_FACTOR)))
    return find_peak_position(np.arange(len(correlation)) / _UPSAMPLING_FACTOR - length / 2, correlation)


def _estimate_offset(start: float, centre: float, end: float) -> float:
    """Return the region's offset from a parabola through log levels, which peak on the optical axis."""
    curvature = max(2 * centre - start - end, _MIN_CURVATURE)
    return float(np.clip(_PATCH_OFFSET * (start - end) / (2 * curvature), -0.5, 0.5))
