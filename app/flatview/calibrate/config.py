"""User-selected parameters of a calibration run. Display lengths are in device pixels."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from flatview.utils.errors import ParameterError

SCENE_SIZES = (32, 64, 128, 256, 512)
# Keys of run.json that differ from the field names.
_MANIFEST_KEYS = {
    "format_version": "format",
    "camera_identity": "camera",
    "is_simulated": "simulated",
    "start_time": "started",
    "config": "plan",
    "region": "square",
    "size": "side",
    "colour_response": "mix",
}

RunMode = Literal["quick", "full", "collect"]


class ManifestModel(BaseModel):
    """Base class of the immutable values that run.json stores."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        populate_by_name=True,
        alias_generator=lambda name: _MANIFEST_KEYS.get(name, name),
    )


class DisplayRegion(ManifestModel):
    """The square region of a monitor that shows the patterns."""

    monitor: str
    left: int
    top: int
    size: int


class CalibrationConfig(ManifestModel):
    """Pattern set and geometry of a run."""

    mode: RunMode = "quick"
    scene_size: int = 256
    distance_mm: float | None = Field(default=None, gt=0)
    gap_mm: float | None = Field(default=None, gt=0)
    region: DisplayRegion | None = None  # None for the simulator


def check_scene_size(scene_size: int) -> None:
    if scene_size not in SCENE_SIZES:
        raise ParameterError(f"scene_size is {scene_size}; it must be one of {SCENE_SIZES}")


def get_maximum_region_size(monitor_size: tuple[int, int], scene_size: int) -> int:
    return max(min(monitor_size) // scene_size, 1) * scene_size


def create_display_region(
    monitor: str,
    monitor_size: tuple[int, int],
    scene_size: int,
    size: int | None = None,
    corner: tuple[int, int] | None = None,
) -> DisplayRegion:
    """Return a region, by default the largest centred one. `monitor_size` and `corner` are (x, y)."""
    width, height = monitor_size
    size = size or get_maximum_region_size(monitor_size, scene_size)
    if size < scene_size or size % scene_size:
        raise ParameterError(f"the square's size is {size}; it must be a multiple of {scene_size} pixels")
    left, top = corner or ((width - size) // 2, (height - size) // 2)
    if min(left, top) < 0 or left + size > width or top + size > height:
        raise ParameterError(f"size {size} at ({left}, {top}) does not fit the {width}×{height} monitor")
    return DisplayRegion(monitor=monitor, left=left, top=top, size=size)
