"""The protocol that every frame source implements."""

from dataclasses import dataclass
from typing import Literal, Protocol

from flatview.optics.bayer import MONOCHROME
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import CameraSettings, Frame
from flatview.utils.errors import CameraError, ShapeError


class CameraLostError(CameraError):
    """The camera is disconnected. Closing and reopening it may succeed."""


class IncompleteFrameError(CameraError):
    """One frame arrived damaged and was dropped. The stream continues."""


@dataclass(frozen=True)
class CameraInfo:
    """Identity and capabilities of an open camera. A range is None if the source has no such control."""

    kind: Literal["camera", "simulated", "replay"]
    model: str
    serial: str = ""
    shape: tuple[int, ...] = ()
    bayer: str | None = None
    simulated: bool = False  # also true for a replay of simulated frames
    exposure_range_ms: tuple[float, float] | None = None
    gain_range_db: tuple[float, float] | None = None
    fps_range: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()  # the report of the node configuration
    warnings: tuple[str, ...] = ()  # the notes that report a setting which could not be applied
    trigger_sources: tuple[str, ...] = ()  # "software", and input lines such as "line0"
    strobe_lines: tuple[str, ...] = ()
    has_nodes: bool = False  # GenICam nodes
    is_raw: bool = True  # False if the frames are RGB from the camera's own image processing

    @property
    def identity(self) -> str:
        return f"{self.model} {self.serial}".strip()

    @property
    def raw_shape(self) -> tuple[int, ...]:
        """The shape of `Frame.raw`."""
        return self.shape if self.is_raw else (*self.shape, 3)

    def describe_calibration_mismatch(self, calibration: BaseCalibration) -> str:
        """Return why `calibration` does not belong to this camera, or "" if it may."""
        try:
            calibration.check_frame_shape(self.shape)
        except ShapeError as error:
            remedy = "; calibrate this camera, or load its calibration" if self.kind == "camera" else ""
            return f"{self.identity}: {error}{remedy}"
        if self.bayer and (self.bayer == MONOCHROME) != calibration.is_monochrome:
            sensor = "monochrome" if calibration.is_monochrome else "colour"
            return f"The calibration is for a {sensor} sensor, unlike that of {self.identity}"
        if self.kind == "camera" and calibration.camera != self.identity:
            origin = (
                f"was made for {calibration.camera}, not" if calibration.camera else "is not marked as made"
            )
            return f"The calibration {origin} for {self.identity}; each mask needs its own calibration"
        return ""


class Camera(Protocol):
    """A frame source. The constructor accesses no device, and only one thread calls the methods."""

    def open(self) -> CameraInfo:
        """Start streaming. Reopening after `close` restores the settings."""

    def read_frame(self, timeout: float) -> Frame | None:
        """Return the next frame, or None after `timeout` seconds.

        Raises CameraLostError or IncompleteFrameError.
        """

    def configure(self, request: CameraSettings) -> CameraSettings:
        """Apply `request` within the camera's limits, and return the applied settings.

        Called before `open`, it sets the settings of the first frame.
        """

    def close(self) -> None:
        """Release the source. Idempotent, and valid in any state."""
