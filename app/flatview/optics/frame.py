"""Frames and their acquisition metadata."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flatview.optics.bayer import PLANE_RGB_INDICES, get_plane_views

FULL_SCALE = 65472  # 10 bits at the top of 16


@dataclass(frozen=True)
class CameraSettings:
    """Exposure, gain and frame rate. None means unknown on a frame, and unchanged in a request."""

    exposure_ms: float | None = None
    gain_db: float | None = None
    fps: float | None = None

    def merge(self, request: "CameraSettings") -> "CameraSettings":
        """Return these settings with the values that `request` sets."""
        return replace(self, **{name: value for name, value in vars(request).items() if value is not None})


@dataclass(frozen=True, eq=False)
class Frame(ABC):
    """One exposure. Frames pass between threads, so `raw` must not be modified."""

    raw: np.ndarray
    id: int = 0  # the source's frame counter; a gap is a lost frame
    settings: CameraSettings = CameraSettings()  # those that the frame was taken with
    bayer: str | None = None  # None defers to the calibration
    camera_time: float | None = None  # seconds on the camera's clock
    received_time: float = field(default_factory=time.perf_counter)
    wall_time: float = field(default_factory=time.time)
    name: str = ""  # of the file that it was read from

    @abstractmethod
    def get_planes(self, default_bayer: str = "BGGR") -> list[np.ndarray]:
        """Return views of the planes b, gb, gr and r. `default_bayer` applies if the frame has none."""


class RawFrame(Frame):
    """A sensor mosaic, shape (height, width): uint16, or float32 in units of full scale."""

    def get_planes(self, default_bayer: str = "BGGR") -> list[np.ndarray]:
        return get_plane_views(self.raw, self.bayer or default_bayer)


class PlanarFrame(Frame):
    """Colour planes that are already rotated and cropped: float32, shape (channel_count, height, width)."""

    def get_planes(self, default_bayer: str = "BGGR") -> list[np.ndarray]:
        return [
            self.raw[index % len(self.raw)]
            for index in (range(4) if len(self.raw) == 4 else PLANE_RGB_INDICES)
        ]


class RGBFrame(Frame):
    """Demosaiced linear RGB, shape (height, width, 3): uint16, or float32 in units of full scale."""

    def get_planes(self, default_bayer: str = "BGGR") -> list[np.ndarray]:
        return [self.raw[..., index] for index in PLANE_RGB_INDICES]


def is_rgb_shape(shape: tuple[int, ...]) -> bool:
    return shape[2:] == (3,)


def create_frame(pixels: np.ndarray, **metadata: Any) -> Frame:
    """Return the type of frame that the shape of `pixels` implies, with the fields in `metadata`."""
    if pixels.ndim != 3:
        return RawFrame(pixels, **metadata)
    return (RGBFrame if is_rgb_shape(pixels.shape) else PlanarFrame)(pixels, **metadata)
