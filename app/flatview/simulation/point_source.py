"""A simulated point source in a dim room, for the capture of a PSF."""

from collections.abc import Hashable

import numpy as np

from flatview.simulation.scenes import load_sample_scene
from flatview.utils.images import resize_image

_SOURCE_LIGHT, _ROOM_LIGHT = 0.05, 0.01  # averaged over the scene, where 1 is white


class PointSourceScene:
    """A `Scene` with one bright pixel in its centre while `is_on`."""

    is_moving = False

    def __init__(self) -> None:
        self.is_on = False

    def show_image(self, image: np.ndarray) -> None:
        """Follow a pattern display: any image but black switches the source on."""
        self.is_on = bool(image.any())

    def get_state(self, start_time: float, end_time: float) -> Hashable:
        return self.is_on

    def render(self, state: Hashable, shape: tuple[int, int]) -> np.ndarray:
        room = resize_image(load_sample_scene("coffee"), shape)
        light = room * (_ROOM_LIGHT / room.mean())
        light[shape[0] // 2, shape[1] // 2] += bool(state) * _SOURCE_LIGHT * shape[0] * shape[1]
        return light
