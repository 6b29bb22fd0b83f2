"""A simulated sensor: from the light on each pixel to a raw frame."""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from flatview.optics.calibration import BaseCalibration
from flatview.optics.focus import CalibrationT
from flatview.optics.frame import FULL_SCALE
from flatview.optics.radiometry import FIXED_PATTERN_FRACTION, NOISE_STD
from flatview.simulation.optics import OpticsSimulator

_READ_NOISE_STD = 0.002
_REFERENCE_LEVEL = 0.5  # the mean level at which NOISE_STD was measured
_SHOT_VARIANCE = (NOISE_STD**2 * (1 - FIXED_PATTERN_FRACTION) - _READ_NOISE_STD**2) / _REFERENCE_LEVEL
_NOISE_OFFSET_COUNT = 1 << 18
_MAX_UNCLAMPED_LEVEL = 10  # the mean level, in units of full scale
_HOT_PIXEL_CURRENT = 0.6  # in units of full scale, at unit exposure


class Photocurrent(NamedTuple):
    """The noiseless signal at unit exposure, in units of full scale."""

    pixels: np.ndarray  # with the pixel gains and the hot pixels
    mean_light: float  # determines the shot noise


class SensorSimulator:
    """Read noise, shot noise, fixed-pattern pixel gains, clipping and 10-bit quantization."""

    def __init__(self, shape: tuple[int, ...], seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        gain_std = NOISE_STD * FIXED_PATTERN_FRACTION**0.5 / _REFERENCE_LEVEL
        self.pixel_gains = 1 + gain_std * self._rng.standard_normal(shape, np.float32)
        self.dark: np.ndarray | None = None
        self.hot_pixels: np.ndarray | None = None
        # Drawing a frame of normal samples is slower than reconstructing it, so frames share one buffer.
        self._noise = self._rng.standard_normal(math.prod(shape) + _NOISE_OFFSET_COUNT, np.float32)

    def capture(self, light: np.ndarray, exposure: float = 1.0, gain: float = 1.0) -> np.ndarray:
        """Return a uint16 frame. `exposure` scales `light` (1 is full scale); `gain` scales the noise too."""
        return self.read_out(self.convert_light(light), exposure, gain)

    def convert_light(self, light: np.ndarray, buffer: np.ndarray | None = None) -> Photocurrent:
        """Return the part of `capture` that is the same for every frame. `buffer` may be `light` itself."""
        mean_light = float(light[::7, ::7].mean())
        pixels = np.multiply(light, self.pixel_gains, out=buffer)
        if self.hot_pixels is not None:
            pixels[tuple(self.hot_pixels.T)] += _HOT_PIXEL_CURRENT
        return Photocurrent(pixels, mean_light)

    def read_out(self, current: Photocurrent, exposure: float, gain: float) -> np.ndarray:
        """Return a uint16 frame of `current` with new noise. See `capture`."""
        signal, level = current.pixels, max(current.mean_light * exposure, 0)
        noise_std = gain * (_READ_NOISE_STD**2 + _SHOT_VARIANCE * level) ** 0.5
        offset = self._rng.integers(_NOISE_OFFSET_COUNT)
        noise = self._noise[offset : offset + signal.size].reshape(signal.shape)
        if self.dark is not None:
            signal = cv2.scaleAdd(self.dark, 1 / (exposure * gain), signal)
        if level * gain > _MAX_UNCLAMPED_LEVEL:  # OpenCV 4 converts values beyond 2³¹ to 0
            signal, noise_std = np.minimum(signal, 2 / (exposure * gain)), min(noise_std, 0.1)
        raw = cv2.addWeighted(signal, exposure * gain * 65535, noise, noise_std * 65535, 32, dtype=cv2.CV_16U)
        return np.bitwise_and(raw, FULL_SCALE, out=raw)


def create_sensor(calibration: BaseCalibration, seed: int = 0) -> SensorSimulator:
    """Return a sensor with the dark frame, pixel gains and hot pixels that `calibration` records."""
    sensor = SensorSimulator(calibration.raw_shape, seed)
    sensor.dark, sensor.hot_pixels = calibration.dark, calibration.hot_pixels
    if calibration.gain is not None:
        sensor.pixel_gains = calibration.gain
    return sensor


def add_sensor_defects(
    calibration: CalibrationT, dark_level: float = 0.02, hot_fraction: float = 1e-4, seed: int = 0
) -> CalibrationT:
    """Return `calibration` with a non-uniform dark frame and random hot pixels."""
    rng, shape = np.random.default_rng(seed), calibration.frame_shape
    dark = dark_level * (1 + 0.1 * rng.standard_normal(calibration.raw_shape, np.float32))
    hot_pixels = np.argwhere(rng.random(shape, np.float32) < hot_fraction)
    return replace(calibration, sensor_shape=shape, dark=dark, hot_pixels=hot_pixels)


def simulate_capture(
    scene: np.ndarray, calibration: BaseCalibration, level: float | None = 0.5, seed: int = 0
) -> np.ndarray:
    """Return a uint16 frame of a linear RGB scene, exposed to a mean of `level` (None: unit exposure)."""
    light = OpticsSimulator(calibration).render_mosaic(scene)
    exposure = 1.0 if level is None else level / max(float(light.mean()), 1e-9)
    return create_sensor(calibration, seed).capture(light, exposure)
