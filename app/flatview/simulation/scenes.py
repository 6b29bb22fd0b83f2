"""Scenes for the simulated camera."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from flatview.io.images import read_image
from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.simulation.charts import create_edge_chart, create_resolution_chart
from flatview.utils.images import resize_image

_SAMPLE_NAMES = ("astronaut", "coffee", "chelsea", "rocket")  # public domain or CC0, in scikit-image's wheel
_STEPS_PER_SECOND = 20
_STEPS_PER_SAMPLE = 8 * _STEPS_PER_SECOND
_MEAN_LIGHT = 0.2
LED_PERCENT_RANGE = (0.3, 100.0)  # of `Led.light`, in the window and on the command line


class Scene(Protocol):
    """A time-dependent light distribution. Equal states render equally, so callers can cache by state."""

    is_moving: bool

    def get_state(self, start_time: float, end_time: float) -> Hashable:
        """Return the state seen by an exposure between two `perf_counter` times."""

    def render(self, state: Hashable, shape: tuple[int, int]) -> np.ndarray:
        """Return linear light, float32 (height, width, 3), where 1 is a monitor's white."""


class StillScene:
    """A constant image of linear light."""

    is_moving = False

    def __init__(self, light: np.ndarray, name: str = "") -> None:
        self._light, self.name = light, name

    def get_state(self, start_time: float, end_time: float) -> Hashable:
        return None

    def render(self, state: Hashable, shape: tuple[int, int]) -> np.ndarray:
        return resize_image(self._light, shape)


class EdgeScene:
    """A slanted rectangle. It is drawn at the camera's scene size, so that resampling does not blur it."""

    name, is_moving = "edge", False

    def get_state(self, start_time: float, end_time: float) -> Hashable:
        return None

    def render(self, state: Hashable, shape: tuple[int, int]) -> np.ndarray:
        return create_edge_chart(shape)


class MovingScene:
    """The sample photographs in sequence, each with a periodic pan and zoom."""

    name, is_moving = "moving", True

    def __init__(self) -> None:
        self._start_time: float | None = None

    def get_state(self, start_time: float, end_time: float) -> Hashable:
        self._start_time = self._start_time or end_time
        return int((end_time - self._start_time) * _STEPS_PER_SECOND)

    def render(self, state: Hashable, shape: tuple[int, int]) -> np.ndarray:
        assert isinstance(state, int)
        sample_index, step = divmod(state, _STEPS_PER_SAMPLE)
        light = load_sample_scene(_SAMPLE_NAMES[sample_index % len(_SAMPLE_NAMES)])
        phase = 2 * np.pi * step / _STEPS_PER_SAMPLE
        crop_size = len(light) * (0.78 + 0.1 * np.cos(phase))
        top, left = (len(light) - crop_size) * (0.5 + 0.5 * np.array([-np.cos(phase), np.sin(2 * phase)]))
        transform = np.array([[crop_size / shape[1], 0, left], [0, crop_size / shape[0], top]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(light, transform, shape[::-1], flags=flags, borderMode=cv2.BORDER_REFLECT)


@dataclass(frozen=True)
class Led:
    """A Gaussian point source.

    `row`, `column` and `sigma` are in scene pixels. `light` is its contribution to the mean of the scene.
    """

    row: float = 90.0
    column: float = 170.0
    light: float = 0.05
    sigma: float = 0.8
    colour: tuple[float, float, float] = (1.0, 0.95, 0.9)

    def render(self, shape: tuple[int, int]) -> np.ndarray:
        """Return linear light, float32 (height, width, 3)."""
        row_profile, column_profile = (
            np.exp(-0.5 * ((np.arange(size) - centre) / self.sigma) ** 2)
            for size, centre in zip(shape, (self.row, self.column), strict=True)
        )
        spot = np.outer(row_profile, column_profile)
        return (self.light * spot[..., None] / max(spot.mean(), 1e-30) * self.colour).astype(np.float32)


def create_led(scene_shape: tuple[int, int], light: float) -> Led:
    """Return an LED at the default position, scaled from a 256×256 scene to `scene_shape`."""
    return Led(Led.row * scene_shape[0] / 256, Led.column * scene_shape[1] / 256, light)


@cache
def load_sample_scene(name: str, size: int = 320) -> np.ndarray:
    """Return the central square of a scikit-image photograph as linear light (size, size, 3) of mean 0.2."""
    # Importing skimage.data takes a second, so the file is read directly.
    rgb = read_image(next(Path(str(resources.files("skimage") / "data")).glob(f"{name}.*")))
    crop_size = min(rgb.shape[:2])
    top, left = ((length - crop_size) // 2 for length in rgb.shape[:2])
    light = resize_image(rgb[top : top + crop_size, left : left + crop_size], (size, size)) ** DISPLAY_GAMMA
    return light * (_MEAN_LIGHT / light.mean())


SCENES: dict[str, Callable[[], Scene]] = {
    "moving": MovingScene,
    "still": lambda: StillScene(load_sample_scene("astronaut"), "still"),
    "chart": lambda: StillScene(0.7 * create_resolution_chart(512) ** DISPLAY_GAMMA, "chart"),
    "edge": EdgeScene,
    "covered": lambda: StillScene(np.zeros((2, 2, 3), np.float32), "covered"),
    "uniform": lambda: StillScene(np.full((2, 2, 3), 2 * _MEAN_LIGHT, np.float32), "uniform"),
}
