"""How a camera times its frames: trigger, strobe output and exposure bracket."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Protocol, runtime_checkable

from flatview.camera.base import CameraInfo
from flatview.utils.errors import ParameterError

SOFTWARE_TRIGGER = "software"
TRIGGER_EDGES = ("rising", "falling")


def _is_positive(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf


@dataclass(frozen=True)
class AcquisitionMode:
    """The default is free-running at one exposure. Source and line names are stored in lower case."""

    trigger: str | None = None  # "software", or an input such as "line0"
    trigger_edge: str = "rising"
    strobe: str | None = None  # an output such as "line1", which is active during each exposure
    bracket_ms: Sequence[float] = ()  # the exposures that consecutive frames cycle through
    trigger_interval_s: float | None = None  # the period of a timer that triggers one frame or bracket

    def __post_init__(self) -> None:
        for name in ("trigger", "trigger_edge", "strobe"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value).lower())
        if not hasattr(self.bracket_ms, "__len__") or not all(map(_is_positive, self.bracket_ms)):
            raise ParameterError(f"bracket_ms is {self.bracket_ms!r}; expected positive exposures in ms")
        object.__setattr__(self, "bracket_ms", tuple(map(float, self.bracket_ms)))
        if self.trigger_edge not in TRIGGER_EDGES:
            raise ParameterError(f"trigger_edge is {self.trigger_edge!r}; expected rising or falling")
        if self.strobe and self.strobe == self.trigger:
            raise ParameterError(f"{self.strobe} cannot be both the trigger input and the strobe output")
        if (interval_s := self.trigger_interval_s) is not None:
            if not _is_positive(interval_s):
                raise ParameterError(f"trigger_interval_s is {interval_s!r}; expected a positive number")
            if self.trigger != SOFTWARE_TRIGGER:
                raise ParameterError(f"an interval requires the software trigger, not {self.trigger}")

    @property
    def cycle_length(self) -> int:
        """The number of frames in one bracket, or 1."""
        return len(self.bracket_ms) or 1

    def check_support(self, info: CameraInfo) -> None:
        """Raise ParameterError if the source described by `info` lacks a control that this mode uses."""
        for label, name, available in (
            ("trigger source", self.trigger, info.trigger_sources),
            ("strobe output", self.strobe, info.strobe_lines),
        ):
            if name is not None and name not in available:
                listing = ", ".join(available) or "none"
                raise ParameterError(f"{info.identity} has no {label} {name!r}; it has {listing}")
        if self.bracket_ms and not info.exposure_range_ms:
            raise ParameterError(f"{info.identity} has no exposure control, which a bracket requires")
        minimum, maximum = info.exposure_range_ms or (0, 0)
        for exposure_ms in self.bracket_ms:
            if not minimum <= exposure_ms <= maximum:
                raise ParameterError(
                    f"bracket exposure is {exposure_ms:g} ms; expected {minimum:g} to {maximum:g} ms"
                )

    def describe(self) -> str:
        parts = ["free-running"]
        if self.trigger == SOFTWARE_TRIGGER:
            interval_s = self.trigger_interval_s
            parts = ["software trigger" + (f" every {interval_s:.4g} s" if interval_s else "")]
        elif self.trigger:
            parts = [f"trigger on the {self.trigger_edge} edge of {self.trigger}"]
        if self.strobe:
            parts.append(f"strobe on {self.strobe}")
        if self.bracket_ms:
            parts.append(f"bracket of {', '.join(f'{value:g}' for value in self.bracket_ms)} ms")
        return "; ".join(parts)


FREE_RUNNING = AcquisitionMode()


@runtime_checkable
class TriggerableCamera(Protocol):
    """An optional capability of a `Camera`. The capture thread implements brackets and the timer."""

    def set_trigger(self, mode: AcquisitionMode) -> None:
        """Apply the trigger and strobe of `mode`. They persist when the camera is reopened.

        Called before `open`, it applies to the first frame.
        """

    def send_trigger(self) -> None:
        """Expose one frame. The caller reads it before the next trigger or change of settings."""


def parse_bracket(text: str) -> tuple[float, ...]:
    """Return the exposures in ms that `text` lists, separated by commas or spaces."""
    try:
        return tuple(map(float, text.replace(",", " ").split()))
    except ValueError:
        raise ParameterError(f"bracket is {text!r}; expected exposures in ms, such as 1, 4, 16") from None
