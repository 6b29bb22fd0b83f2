"""The `Camera` implementation for GenICam devices of any vendor."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import astuple, replace

from flatview.camera.base import Camera, CameraInfo, CameraLostError, IncompleteFrameError
from flatview.camera.genicam.access import get_protection_reason, parse_node_value
from flatview.camera.genicam.device import (
    Device,
    DeviceInfo,
    GrabResult,
    Node,
    ignore_rejection,
    list_devices,
)
from flatview.camera.genicam.journal import NodeJournal
from flatview.camera.genicam.lock import DeviceLock
from flatview.camera.genicam.nodes import NodeConfigurator
from flatview.camera.genicam.trigger import TriggerConfigurator
from flatview.camera.mode import FREE_RUNNING, SOFTWARE_TRIGGER, AcquisitionMode
from flatview.optics.frame import CameraSettings, Frame, RawFrame
from flatview.utils.errors import CameraError, ParameterError, format_shape

logger = logging.getLogger(__name__)

DEFAULT_SETTINGS = CameraSettings(exposure_ms=8.0, gain_db=0.0, fps=60.0)
BUFFER_BYTES = 160_000_000  # one second of the Flea3; must fit in the host's USB memory
SETTLING_FRAME_COUNT = 3  # a change has a latency of two frames, and a third may be in transfer
_FRAME_RATE, _EXPOSURE, _GAIN = "AcquisitionFrameRate", "ExposureTime", "Gain"
_READOUT_MS = 0.3  # the part of the frame period that is unavailable for exposure
_TRANSFER_TIME_S = 0.05  # an upper bound on the time from the end of an exposure to the frame's arrival
_PROBE_INTERVAL_S = 2.0
_PROBE_NODES = ("DeviceTemperature", "LineStatusAll", "TriggerMode")  # the first two are never cached
_SETTING_FIELDS = {_EXPOSURE: ("exposure_ms", 1e-3), _GAIN: ("gain_db", 1), _FRAME_RATE: ("fps", 1)}


class GenICamCamera:
    """The camera with `serial`, or the first. Reopening selects the same one, with the same settings."""

    def __init__(self, create_device: Callable[[], Device], serial: str | None, fps: float | None = None):
        self.device, self._create_device = create_device(), create_device
        self.serial = serial
        self._requested_settings = DEFAULT_SETTINGS.merge(CameraSettings(fps=fps))
        self._applied_settings = CameraSettings()
        self._device_lock: DeviceLock | None = None
        self._is_streaming = False
        self._journal = NodeJournal(self.device)
        self._trigger = TriggerConfigurator(self._journal)
        self._mode = self._written_mode = FREE_RUNNING
        self._must_undo_writes = False

    def is_same_device(self, open_camera: Camera) -> bool:
        """Return whether `open` would select the device of `open_camera`, without disturbing its stream."""
        if (
            not isinstance(open_camera, GenICamCamera)
            or open_camera._create_device is not self._create_device
        ):
            return False
        serial = self.serial or self._select_device(list_devices(self._create_device())).serial
        return serial == open_camera.serial

    def open(self) -> CameraInfo:
        try:
            return self._start_stream(self._select_device(self.device.enumerate_devices()))
        except BaseException:
            self.close()
            raise

    def _select_device(self, devices: list[DeviceInfo]) -> DeviceInfo:
        for device in devices:
            if self.serial in (None, device.serial):
                return device
        listing = ", ".join(f"{device.model} {device.serial}" for device in devices)
        raise CameraLostError(
            (f"camera {self.serial} is not attached" if self.serial else "no camera is attached")
            + (f" (found {listing})" if listing else " (check its cable, or run flatview doctor)")
        )

    def _start_stream(self, device_info: DeviceInfo) -> CameraInfo:
        device, is_emulated = self.device, device_info.is_emulated
        self.serial = device_info.serial
        self._device_lock = None if is_emulated else DeviceLock(self.serial)
        device.connect(self.serial)
        self._format = NodeConfigurator(device).configure_stream(device_info.shape, is_emulated)
        if locked_names := [name for name in (_EXPOSURE, _GAIN) if not device.is_writable(name)]:
            raise CameraError(f"the camera does not allow {' or '.join(locked_names)} to be set")
        for warning in () if is_emulated else self._format.warnings:
            logger.warning("Camera %s: %s", self.serial, warning)
        exposure_range_us, fps_range = self._probe_ranges()
        self._ranges = {_EXPOSURE: exposure_range_us, _GAIN: device.get_range(_GAIN)}
        self._nodes = {node.name: node for node in device.list_nodes()}
        info = CameraInfo(
            kind="camera",
            model=device_info.model,
            serial=self.serial,
            shape=self._format.shape,
            bayer=self._format.bayer,
            simulated=is_emulated,
            exposure_range_ms=(exposure_range_us[0] / 1000, exposure_range_us[1] / 1000),
            gain_range_db=self._ranges[_GAIN],
            fps_range=fps_range,
            notes=self._format.notes,
            warnings=self._format.warnings,
            trigger_sources=self._trigger.list_trigger_sources(),
            strobe_lines=self._trigger.list_strobe_lines(),
            has_nodes=True,
        )
        self._mode.check_support(info)
        self._must_undo_writes = True
        self._journal.replay_writes()
        self._write_mode(self._mode)
        self._next_id: int | None = None
        self._start_acquisition()
        return info

    def _start_acquisition(self) -> None:
        self._write_settings()
        self._applied_settings = self._read_settings()
        self._idle_writable_names = set(filter(self._is_user_writable, self._nodes))
        height, width = self._format.shape
        self.device.start_stream(min(max(BUFFER_BYTES // (2 * height * width), 10), 200))
        self._is_streaming = True
        self._unsettled_frame_counts = {_EXPOSURE: 0, _GAIN: 0}
        self._settled_time = self._probe_time = 0.0
        self._id_offset: int | None = None

    @contextmanager
    def _pause_stream(self) -> Iterator[None]:
        """Unlock the nodes that the stream locks. Frame IDs remain contiguous."""
        self.device.stop_stream()
        try:
            yield
        finally:
            try:
                self._start_acquisition()
            except CameraError as error:
                raise CameraLostError(f"the stream did not restart ({error})") from None

    def set_trigger(self, mode: AcquisitionMode) -> None:
        mode = AcquisitionMode(mode.trigger, mode.trigger_edge, mode.strobe)
        if not self._is_streaming:
            self._mode = mode
        elif mode != self._mode:
            with self._pause_stream():
                self._write_mode(mode)

    def _write_mode(self, mode: AcquisitionMode) -> None:
        if mode != self._written_mode:
            self._trigger.apply_mode(mode)
        self._mode = self._written_mode = mode

    def send_trigger(self) -> None:
        with ignore_rejection():  # a camera that is not ready refuses, and the caller retries
            self.device.execute_command("TriggerSoftware")

    def list_node_names(self) -> list[str]:
        return list(self._nodes)

    def read_node(self, name: str) -> Node:
        """Return the current value, limits and access of the node `name`."""
        if name not in self._nodes:
            raise ParameterError(f"the camera has no node named {name!r}")
        device, node = self.device, self._nodes[name]
        with ignore_rejection():  # one faulty node must not hide the others
            if node.kind != "Command" and device.is_readable(name):
                node = replace(
                    node,
                    limits=device.get_range(name) if node.kind in ("Float", "Integer") else None,
                    entries=tuple(device.list_entries(name)) if node.kind == "Enumeration" else (),
                    unit=device.get_unit(name) if node.kind == "Float" else "",
                    value=device.get_value(name),
                )
        if node.value is None and node.kind != "Command":
            return replace(node, read_only_reason="it is unavailable in the camera's current state")
        if self._is_user_writable(name):
            return node
        if name in self._idle_writable_names and name not in _SETTING_FIELDS:
            return replace(node, requires_restart=True)
        return replace(node, read_only_reason=get_protection_reason(name) or "the camera does not allow it")

    def _is_user_writable(self, name: str) -> bool:
        with ignore_rejection():
            return not get_protection_reason(name) and self.device.is_writable(name)
        return False

    def write_node(self, name: str, value: object) -> Node:
        """Write a node until the camera closes, or execute a command. Return the node as read back."""
        node = self.read_node(name)
        if node.read_only_reason:
            raise CameraError(f"{name} cannot be changed: {node.read_only_reason}")
        parsed_value = None if node.kind == "Command" else parse_node_value(node, value)
        if name in _SETTING_FIELDS:
            field, scale = _SETTING_FIELDS[name]
            self.configure(CameraSettings(**{field: scale * float(parsed_value or 0)}))
            return self.read_node(name)
        with (
            self._pause_stream() if node.requires_restart else nullcontext(),
            self._journal.roll_back_on_error(),
        ):
            protected_values = self._read_protected_values()
            if parsed_value is None:
                self.device.execute_command(name)
            else:
                self._journal.write_node(name, parsed_value)
            if changed_names := {key for key, _ in self._read_protected_values() ^ protected_values}:
                raise CameraError(
                    f"{name} cannot be changed: it also changes {', '.join(sorted(changed_names))}"
                )
        self._update_applied_settings()
        return self.read_node(name)

    def _read_protected_values(self) -> set[tuple[str, object]]:
        names = filter(self.device.is_readable, ("PixelFormat", "Width", "Height", "TriggerMode"))
        return {(name, self.device.get_value(name)) for name in names}

    def _probe_ranges(self) -> tuple[tuple[float, float], tuple[float, float] | None]:
        """Return the exposure (µs) and frame-rate ranges, each read with the other node at its minimum."""
        self._set_clamped(_EXPOSURE, 0)
        fps_range = self.device.get_range(_FRAME_RATE) if self.device.is_writable(_FRAME_RATE) else None
        self._set_clamped(_FRAME_RATE, 0)
        return self.device.get_range(_EXPOSURE), fps_range

    def configure(self, request: CameraSettings) -> CameraSettings:
        self._requested_settings = self._requested_settings.merge(request)
        if request == CameraSettings() or not self._is_streaming:
            return self._applied_settings
        try:
            self._write_settings()
        except CameraLostError:
            raise
        except CameraError as error:  # must not end a recording
            logger.warning("The camera refused a setting: %s", error)
        self._update_applied_settings()
        return self._applied_settings

    def _update_applied_settings(self) -> None:
        previous, self._applied_settings = self._applied_settings, self._read_settings()
        if self._mode.trigger == SOFTWARE_TRIGGER:  # a change applies from the next trigger
            return
        if self._applied_settings.exposure_ms != previous.exposure_ms:
            self._unsettled_frame_counts[_EXPOSURE] = SETTLING_FRAME_COUNT
        if self._applied_settings.gain_db != previous.gain_db:
            self._unsettled_frame_counts[_GAIN] = SETTLING_FRAME_COUNT
        settled_time = time.monotonic() + (previous.exposure_ms or 0) / 1000 + _TRANSFER_TIME_S
        self._settled_time = max(self._settled_time, settled_time)

    def _write_settings(self) -> None:
        """Write the requested settings, with the frame rate limited by the exposure."""
        exposure_ms, gain_db, fps = astuple(self._requested_settings)
        exposure_ms = _clamp(exposure_ms * 1000, self._ranges[_EXPOSURE]) / 1000
        # On some cameras the frame rate also limits the trigger rate.
        fps = min(math.inf if self._mode.trigger else fps, 1000 / (exposure_ms + _READOUT_MS))
        self._set_clamped(_FRAME_RATE, fps)
        self._set_clamped(_EXPOSURE, exposure_ms * 1000)
        self._set_clamped(_FRAME_RATE, fps)  # some models limit the rate by the exposure, not the reverse
        self._set_clamped(_GAIN, gain_db)

    def _set_clamped(self, name: str, value: float) -> None:
        if self.device.is_writable(name):
            value = _clamp(value, self.device.get_range(name))
            if value != self.device.get_value(name):
                self.device.set_value(name, value)

    def _read_settings(self) -> CameraSettings:
        device = self.device
        has_rate = not self._mode.trigger and device.is_readable(_FRAME_RATE)
        fps = device.get_value(_FRAME_RATE) if has_rate else None
        return CameraSettings(device.get_value(_EXPOSURE) / 1000, device.get_value(_GAIN), fps)

    def read_frame(self, timeout: float) -> Frame | None:
        result = self.device.grab_frame(timeout, self._format.chunk_names)
        if result is None:
            if self._mode.trigger:
                self._handle_idle_trigger()
            return None
        raw = result.pixels
        if raw.shape != self._format.shape or raw.dtype != "uint16":
            raise IncompleteFrameError(f"a frame arrived as {format_shape(raw.shape)} {raw.dtype}")
        if self._format.bit_depth < 16:
            raw <<= 16 - self._format.bit_depth
        exposure_us, gain_db = (self._get_frame_setting(result, name) for name in (_EXPOSURE, _GAIN))
        settings = CameraSettings(exposure_us and exposure_us / 1000, gain_db, self._applied_settings.fps)
        if self._id_offset is None:
            self._id_offset = 0 if self._next_id is None else self._next_id - result.frame_id
        frame_id = result.frame_id + self._id_offset
        self._next_id = frame_id + 1
        return RawFrame(raw, frame_id, settings, self._format.bayer, result.timestamp_ns / 1e9 or None)

    def _handle_idle_trigger(self) -> None:
        """Use a read timeout while the camera waits for a trigger."""
        now = time.monotonic()
        if now > self._settled_time:  # no frame with the previous settings is in transfer
            self._unsettled_frame_counts = {_EXPOSURE: 0, _GAIN: 0}
        if now > self._probe_time:  # some hosts report a disconnection only when a register is read
            self._probe_time = now + _PROBE_INTERVAL_S
            self.device.get_value(next(filter(self.device.is_readable, _PROBE_NODES), _EXPOSURE))

    def _get_frame_setting(self, result: GrabResult, name: str) -> float | None:
        """Return the chunk value if it is in range, else the applied value, or None while it settles."""
        unsettled_count, (minimum, maximum) = self._unsettled_frame_counts[name], self._ranges[name]
        self._unsettled_frame_counts[name] = max(unsettled_count - 1, 0)
        if name in result.chunk_values and minimum - 1 <= result.chunk_values[name] <= maximum + 1:
            return result.chunk_values[name]
        if unsettled_count:
            return None
        applied = self._applied_settings
        return applied.gain_db if name == _GAIN else 1000 * (applied.exposure_ms or 0)

    def close(self) -> None:
        """Restore the nodes that the trigger, the strobe and `write_node` changed, and release the camera."""
        with suppress(CameraError):  # the camera may be disconnected
            if self._is_streaming:
                self.device.stop_stream()
        with suppress(CameraError):
            if self._must_undo_writes:
                self._journal.undo_writes()
        self._is_streaming = self._must_undo_writes = False
        self.device.close()
        if self._device_lock:
            self._device_lock.release()
        self._device_lock = None


def _clamp(value: float, value_range: tuple[float, float]) -> float:
    return float(min(max(value, value_range[0]), value_range[1]))
