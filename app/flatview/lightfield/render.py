"""Synthetic-aperture rendering, epipolar-plane images and parallax animations."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from flatview.lightfield.views import GRID_CENTRE, VIEW_COUNT, VIEW_OFFSETS, shift_image
from flatview.utils.errors import OutputPathError, ParameterError
from flatview.utils.images import resize_image
from flatview.utils.output import KEEP_EXISTING, OutputGuard, write_atomically

FULL_APERTURE_RADIUS = 3.5  # includes the corner views
MAX_FOCUS = 20
MAX_PREVIEW_PIXELS = 320 * 256
ANIMATION_SUFFIXES = (".gif", ".webp", ".png")
_ANIMATION_FRAME_COUNT = 36
_FRAME_DURATION_MS = 40


@dataclass(frozen=True)
class VirtualLens:
    """A synthetic aperture. Position and radius are in views, relative to the centre view."""

    row: float = 0
    column: float = 0
    radius: float = 0  # 0 is a pinhole
    focus: float = 0  # disparity of the focal plane, which has no parallax

    def __post_init__(self) -> None:
        if not 0 <= self.radius <= FULL_APERTURE_RADIUS:
            raise ParameterError(
                f"aperture radius must be from 0 to {FULL_APERTURE_RADIUS} views; got {self.radius:g}"
            )
        if not abs(self.focus) <= MAX_FOCUS:
            raise ParameterError(f"focus must be a disparity within ±{MAX_FOCUS}; got {self.focus:g}")

    def compute_weights(self) -> np.ndarray:
        """Return the normalised weights of the 49 views: a disc whose edge is one view wide."""
        weights = (self.radius + 1 - np.hypot(*(VIEW_OFFSETS - (self.row, self.column)).T)).clip(0, 1)
        return weights / weights.sum()


def render_image(views: np.ndarray, lens: VirtualLens) -> np.ndarray:
    """Compute I(p) = Σ wᵥ Lᵥ(p − focus·v). `views` and the result are uint8."""
    image = np.zeros(views.shape[2:], np.float32)
    views, shifts = views.reshape(VIEW_COUNT, *image.shape), VIEW_OFFSETS * lens.focus
    for view, shift, weight in zip(views, shifts, lens.compute_weights(), strict=True):
        if weight:
            cv2.addWeighted(shift_image(view, shift), weight, image, 1, 0, image, cv2.CV_32F)
    return cv2.convertScaleAbs(image)


class PreviewRenderer:
    """Renders from views that are downscaled to `MAX_PREVIEW_PIXELS`, for interactive refocusing."""

    def __init__(self, views: np.ndarray) -> None:
        height, width = views.shape[2:4]
        self.scale = min((MAX_PREVIEW_PIXELS / (height * width)) ** 0.5, 1)
        shape = max(round(height * self.scale), 1), max(round(width * self.scale), 1)
        self.views = np.array([[resize_image(view, shape) for view in row] for row in views])

    def render_image(self, lens: VirtualLens) -> np.ndarray:
        return render_image(self.views, replace(lens, focus=lens.focus * self.scale))


def compute_local_disparity(disparity: np.ndarray, y: int, x: int, radius: int = 3) -> float:
    """Return the median of `disparity` within `radius` pixels of (y, x)."""
    window = np.s_[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]
    return float(np.median(disparity[window]))


def get_epipolar_images(views: np.ndarray, y: int, x: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the horizontal and vertical epipolar-plane images through (y, x). Their slope is disparity."""
    return views[GRID_CENTRE, :, y], views[:, GRID_CENTRE, :, x]


def apply_disparity_colour_map(disparity: np.ndarray, limit: float) -> np.ndarray:
    """Map `disparity` to uint8 RGB, from blue at −limit (far) to red at +limit (near)."""
    levels = (disparity / limit * 127.5 + 127.5).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB)


def check_animation_path(path: Path, guard: OutputGuard) -> None:
    if path.suffix.lower() not in ANIMATION_SUFFIXES:
        raise OutputPathError(f"{path}: animation suffix must be one of {', '.join(ANIMATION_SUFFIXES)}")
    guard.check_file(path)


def write_animation(
    path: Path, views: np.ndarray, lens: VirtualLens, guard: OutputGuard = KEEP_EXISTING
) -> None:
    """Write one circular orbit of the viewpoint, with the focus and radius of `lens`."""
    check_animation_path(path, guard)
    orbit_radius = max(GRID_CENTRE - lens.radius, 1)
    angles = np.linspace(0, 2 * np.pi, _ANIMATION_FRAME_COUNT, endpoint=False)
    centres = zip(orbit_radius * np.sin(angles), orbit_radius * np.cos(angles), strict=True)
    first, *rest = (Image.fromarray(render_image(views, replace(lens, row=y, column=x))) for y, x in centres)
    with write_atomically(path, guard) as temporary_path:
        first.save(temporary_path, save_all=True, append_images=rest, duration=_FRAME_DURATION_MS, loop=0)
