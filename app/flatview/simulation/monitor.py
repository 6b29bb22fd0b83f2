"""A simulated monitor that displays calibration patterns to the simulated camera."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import cv2
import numpy as np

from flatview.simulation.scenes import load_sample_scene
from flatview.utils.images import resize_image, to_float32

_HISTORY_LENGTH = 8
_FLICKER_HZ = 47.0  # the beat frequency of the backlight and the frame rate
_BLEND_STEP_COUNT = 16


@dataclass(frozen=True)
class MonitorConfig:
    """Properties of the monitor and the room. Light is in units of the monitor's white."""

    delay_ms: float = 100.0
    gamma: float = 2.3
    black_level: float = 0.003
    room_light: float = 0.02
    rotation: float = 0.15  # degrees counter-clockwise, as seen by the camera
    offset: tuple[float, float] = (0.0, 0.0)  # vertical and horizontal, as fractions of the pattern size
    flicker: float = 0.0  # relative amplitude
    room_drift: float = 0.0  # change of room_light per second
    brightness: float = 1.0  # 0 is switched off
    covered: bool = False


@dataclass(frozen=True, eq=False)
class _ScheduledImage:
    display_time: float
    image: np.ndarray


class SimulatedMonitor:
    """A `Scene` that displays images with a latency. `config` may be replaced from any thread."""

    is_moving = False

    def __init__(self, config: MonitorConfig | None = None, clock: Callable[[], float] = time.perf_counter):
        self.config = config or MonitorConfig()
        self._clock, self._start_time = clock, clock()
        self._history: tuple[_ScheduledImage, ...] = (_ScheduledImage(-math.inf, np.zeros((2, 2), np.uint8)),)

    def show_image(self, image: np.ndarray) -> None:
        """Display a grey or RGB uint8 image after `config.delay_ms`."""
        display_time = self._clock() + self.config.delay_ms / 1000
        self._history = (*self._history[-_HISTORY_LENGTH:], _ScheduledImage(display_time, image))

    def get_state(self, start_time: float, end_time: float) -> Hashable:
        """Weight each image by the fraction of the exposure during which it is displayed."""
        config, history = self.config, self._history
        onsets = [(entry.display_time - start_time) / (end_time - start_time) for entry in history[1:]]
        weights = np.diff(np.round(np.clip([0, *onsets, 1], 0, 1) * _BLEND_STEP_COUNT)) / _BLEND_STEP_COUNT
        blend = tuple(
            (entry, float(weight)) for entry, weight in zip(history, weights, strict=True) if weight > 0
        )
        backlight = config.brightness * (1 + config.flicker * math.sin(2 * math.pi * _FLICKER_HZ * end_time))
        room_light = config.room_light + config.room_drift * (end_time - self._start_time)
        return config, blend, round(backlight, 3), round(room_light, 3)

    def render(self, state: Hashable, shape: tuple[int, int]) -> np.ndarray:
        assert isinstance(state, tuple)
        config, blend, backlight, room_light = state
        if config.covered:
            return np.zeros((*shape, 3), np.float32)
        screen = np.sum([weight * _linearize(entry.image, config.gamma, shape) for entry, weight in blend], 0)
        transform = cv2.getRotationMatrix2D(((shape[1] - 1) / 2, (shape[0] - 1) / 2), config.rotation, 1)
        transform[:, 2] += config.offset[1] * shape[1], config.offset[0] * shape[0]
        screen = cv2.warpAffine(screen, transform, shape[::-1], flags=cv2.INTER_LANCZOS4)
        reflection = resize_image(load_sample_scene("coffee"), shape)
        emission = backlight * (config.black_level + (1 - config.black_level) * screen)
        return (emission + room_light / reflection.mean() * reflection).astype(np.float32)


def _linearize(image: np.ndarray, gamma: float, shape: tuple[int, int]) -> np.ndarray:
    light = cv2.resize(to_float32(image) ** gamma, shape[::-1], interpolation=cv2.INTER_AREA)
    return light if light.ndim == 3 else cv2.cvtColor(light, cv2.COLOR_GRAY2RGB)
