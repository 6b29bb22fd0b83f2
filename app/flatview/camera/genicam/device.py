"""The interface between the GenICam logic and a vendor's SDK."""

import functools
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import numpy as np

from flatview.camera.base import CameraLostError
from flatview.utils.errors import CameraError

NodeValue = bool | int | float | str
P = ParamSpec("P")
R = TypeVar("R")
D = TypeVar("D", bound="Device")

NODE_KINDS = ("Float", "Integer", "Boolean", "Enumeration", "String", "Command")
UNPLUGGED_MESSAGE = "the camera was unplugged"


class SdkUnavailableError(CameraError):
    """The vendor's SDK cannot be imported."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}: {remedy}")
        self.cause, self.remedy = cause, remedy


@dataclass(frozen=True)
class DeviceInfo:
    model: str
    serial: str
    is_emulated: bool = False
    shape: tuple[int, int] | None = None  # None is the full sensor


@dataclass(frozen=True, eq=False)
class GrabResult:
    pixels: np.ndarray  # a copy of the driver's buffer
    frame_id: int
    timestamp_ns: int  # 0 if the camera has no clock
    chunk_values: dict[str, float]  # the requested chunks that the frame contains


@dataclass(frozen=True)
class Node:
    """A snapshot of a GenICam feature."""

    name: str
    kind: str  # one of NODE_KINDS
    category: str = ""
    description: str = ""
    unit: str = ""
    value: NodeValue | None = None  # None for a command, and while the node is unavailable
    limits: tuple[float, float] | None = None  # of a number
    entries: tuple[str, ...] = ()  # of an enumeration
    read_only_reason: str = ""  # empty if the node can be written
    requires_restart: bool = False  # the camera locks the node while it streams


class Device(Protocol):
    """An SDK adapter. Nodes and enumeration entries are addressed by name; no SDK object is returned."""

    def enumerate_devices(self) -> list[DeviceInfo]:
        """Initialize the SDK and return its USB cameras. The caller must call `close`."""

    def connect(self, serial: str) -> None: ...

    def is_readable(self, name: str) -> bool: ...

    def is_writable(self, name: str) -> bool: ...

    def get_value(self, name: str) -> Any: ...

    def set_value(self, name: str, value: NodeValue) -> None: ...

    def get_range(self, name: str) -> tuple[float, float]: ...

    def list_entries(self, name: str) -> list[str]:
        """Return the currently available entries of an enumeration."""

    def execute_command(self, name: str) -> None: ...

    def list_nodes(self) -> list[Node]:
        """Return the implemented features in the order of the node map's categories, without values."""

    def get_unit(self, name: str) -> str:
        """Return the unit of a Float node."""

    def stop_stream(self) -> None:
        """Stop acquisition, and discard the queued frames."""

    def start_stream(self, buffer_count: int) -> None:
        """Start acquisition with first-in, first-out buffer handling."""

    def grab_frame(self, timeout: float, chunk_names: tuple[str, ...]) -> GrabResult | None:
        """Return None after `timeout` seconds. Raises CameraLostError or IncompleteFrameError."""

    def close(self) -> None:
        """Release the camera and the SDK. Valid in any state."""

    def translate_error(self, error: Exception) -> CameraError | None:
        """Return the CameraError for an SDK exception, or None for any other exception."""


@contextmanager
def ignore_rejection() -> Iterator[None]:
    """Suppress every CameraError except a disconnection."""
    try:
        yield
    except CameraLostError:
        raise
    except CameraError:
        pass


def list_devices(device: Device) -> list[DeviceInfo]:
    """Enumerate the cameras of an unconnected adapter, and close it."""
    with closing(device):
        return device.enumerate_devices()


def translate_sdk_errors(method: Callable[Concatenate[D, P], R]) -> Callable[Concatenate[D, P], R]:
    """Decorate an adapter method to raise CameraError, with a traceback that holds no SDK object.

    A traceback references its frames' locals, and Spinnaker aborts if released while a camera is referenced.
    """

    @functools.wraps(method)
    def call_method(device: D, /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return method(device, *args, **kwargs)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)
            if translated := device.translate_error(error):
                raise translated from None
            raise

    return call_method
