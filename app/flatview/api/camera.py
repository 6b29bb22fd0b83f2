"""The public camera: any source, for scripts."""

import itertools
import logging
import math
import queue
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from flatview.acquisition.capture import CaptureState, CaptureThread
from flatview.acquisition.controller import RecordingController, RecordingMetadata
from flatview.acquisition.recorder import MAX_QUEUE_BYTES, Recorder, RecordingLimits
from flatview.api import arguments
from flatview.api.arguments import PathLike
from flatview.camera.base import CameraInfo
from flatview.camera.genicam.camera import SETTLING_FRAME_COUNT
from flatview.camera.genicam.device import Node
from flatview.camera.mode import SOFTWARE_TRIGGER
from flatview.io.frames import open_frames
from flatview.io.sequence import FrameSequence
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import CameraSettings, Frame
from flatview.processing.pipeline import Pipeline
from flatview.utils.errors import CameraError, OutputPathError, ParameterError

logger = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.05
_BASE_TIMEOUT_S, _TIMEOUT_FRAME_COUNT = 10.0, 8
_RANGE_TOLERANCE = 1e-6


class Camera:
    """An open frame source, which `flatview.open_camera` returns. Use it in a `with` block, on one thread.

    Its methods raise FlatviewError for an invalid argument, a timeout, or a camera that fails or is closed.

    Attributes:
        info: Model, serial number, frame shape, the ranges of exposure, gain and frame rate, and the
            available `trigger_sources` and `strobe_lines`.
        calibration: The requested one, else the source's own or registered one, else the bundled one.
    """

    def __init__(self, capture: CaptureThread, pipeline: Pipeline) -> None:
        self.info: CameraInfo = capture.wait_until_open()
        self.calibration: BaseCalibration = pipeline.base_calibration
        self._capture, self._focus_mm = capture, pipeline.focus_mm
        self._settled_frame_count = 0  # the capture's count from which the last change has taken effect
        self._recording: tuple[RecordingController, Recorder] | None = None
        self._recording_context = ExitStack()
        self._pulse_buffer: _FrameBuffer | None = None  # keeps triggered frames that arrive between reads
        self._finalizer = weakref.finalize(self, capture.stop)

    @property
    def settings(self) -> CameraSettings:
        """The exposure, gain and frame rate that the camera applied."""
        return self._capture.settings

    def configure(
        self, exposure_ms: float | None = None, gain_db: float | None = None, fps: float | None = None
    ) -> CameraSettings:
        """Set the given values, and return the settings as the camera applied them.

        A value outside the range in `info` is an error. A long exposure lowers the frame rate. A control that
        the source lacks is ignored with a warning.
        """
        self._check_open()
        arguments.check_positive(exposure_ms=exposure_ms, fps=fps)
        info, request = self.info, {"exposure_ms": exposure_ms, "gain_db": gain_db, "fps": fps}
        ranges = info.exposure_range_ms, info.gain_range_db, info.fps_range
        for (name, value), limits in zip(request.items(), ranges, strict=True):
            arguments.check_number(name, value)
            if limits and value is not None and abs(np.clip(value, *limits) - value) > _RANGE_TOLERANCE:
                arguments.check_number(name, value, *limits)
        return self._apply_settings(CameraSettings(*(value and float(value) for value in request.values())))

    def read_frame(self, timeout: float | None = None) -> Frame:
        """Return the next frame whose exposure starts after this call and has the configured settings.

        With the software trigger, this sends it. With an input line, it returns the frame of each pulse since
        `set_trigger` in order. A file source returns its frames in order, and repeats.

        Args:
            timeout: In seconds. The default is 10 plus eight frame periods.
        """
        (frame,) = self.stream_frames(1, timeout=timeout)
        return frame

    def stream_frames(
        self, frame_count: int | None = None, seconds: float | None = None, *, timeout: float | None = None
    ) -> Iterator[Frame]:
        """Yield consecutive frames, starting as `read_frame` does, until a limit or the end of a file.

        Frames wait for a slow consumer in a buffer of 400 MB. Beyond that, the oldest are dropped with a
        warning, and `Frame.id` shows the gap. After `configure`, frames with older settings are skipped.

        Args:
            frame_count: The number of frames.
            seconds: The time from the first frame to the end.
            timeout: The longest wait for one frame, in seconds.
        """
        self._check_open()
        arguments.check_integer("frame_count", frame_count, 1)
        arguments.check_positive(seconds=seconds, timeout=timeout)
        return self._iterate_frames(frame_count, seconds or math.inf, timeout)

    def read_bracket(self, exposures_ms: Iterable[float], timeout: float | None = None) -> list[Frame]:
        """Return consecutive frames, one at each exposure in order, and restore the earlier exposure."""
        self._check_open()
        exposures = arguments.resolve_array("exposures_ms", exposures_ms)
        if exposures.ndim != 1 or not exposures.size:
            arguments.reject_argument("exposures_ms", exposures_ms, "a sequence of exposures")
        arguments.check_positive(timeout=timeout)
        return self._read_exposures(tuple(exposures.tolist()), timeout)

    def _read_exposures(self, exposures: tuple[float, ...], timeout: float | None) -> list[Frame]:
        mode = self._capture.mode
        self._capture.set_mode(replace(mode, bracket_ms=exposures))
        try:
            frames = list(self._iterate_frames(len(exposures), math.inf, timeout))
        finally:
            self._capture.set_mode(mode)
        # The cycle may have been joined at any exposure.
        return [
            min(frames, key=lambda frame: abs((frame.settings.exposure_ms or 0) - each)) for each in exposures
        ]

    def set_trigger(self, source: str | None, edge: str = "rising", strobe: str | None = None) -> None:
        """Select what starts an exposure.

        Args:
            source: None runs freely. "software" exposes a frame for each one that is read. An input line,
                such as "line0", exposes one on each pulse.
            edge: "rising" or "falling".
            strobe: An output line, such as "line1", that is active during each exposure.
        """
        self._check_open()
        arguments.check_choice("edge", edge, ("rising", "falling"))
        for name, value in (("source", source), ("strobe", strobe)):
            if not isinstance(value, str | None):
                arguments.reject_argument(name, value, "a name or None")
        mode = replace(self._capture.mode, trigger=source, trigger_edge=edge, strobe=strobe)
        if mode != self._capture.mode:
            self._capture.set_mode(mode)
            if self._pulse_buffer:
                self._pulse_buffer.close()
            self._pulse_buffer = (
                None if mode.trigger in (None, SOFTWARE_TRIGGER) else _FrameBuffer(self._capture)
            )

    def read_nodes(self) -> dict[str, Node]:
        """Return the camera's GenICam nodes by name, with their `value`, `limits`, `entries` and `unit`."""
        self._check_open()
        return {node.name: node for node in self._capture.read_nodes()}

    def write_node(self, name: str, value: float | bool | str | None = None) -> Node:
        """Set a GenICam node, or execute a command, and return the node as read back. Recordings log it."""
        self._check_open()
        if not isinstance(name, str):
            arguments.reject_argument("name", name, "the name of a node")
        if not isinstance(value, str | bool):
            arguments.check_number("value", value)
        return self._capture.write_node(name, value)

    def record(
        self,
        directory: PathLike,
        frame_count: int | None = None,
        seconds: float | None = None,
        *,
        notes: str = "",
    ) -> FrameSequence:
        """Record raw frames until the first of the limits, and return them as `open_frames` would.

        Args:
            directory: A new or empty directory.
            frame_count: The number of frames.
            seconds: The duration. At least one limit is required.
            notes: Text that is stored with the recording.
        """
        arguments.check_integer("frame_count", frame_count, 1)
        arguments.check_positive(seconds=seconds)
        if frame_count is None and seconds is None:
            raise ParameterError("frame_count and seconds are both None; give one, or use start_recording")
        controller = self._start_recorder(directory, RecordingLimits(frame_count, seconds), notes)
        try:
            while controller.recorder:
                controller.poll()
                if self._capture.mode.trigger == SOFTWARE_TRIGGER:
                    self.read_frame()
                else:
                    time.sleep(_POLL_INTERVAL_S)
        except BaseException:
            self._finish_recording("interrupted")
            raise
        return self.stop_recording()

    def start_recording(self, directory: PathLike, *, notes: str = "") -> None:
        """Record every frame into a new or empty `directory`, while the script goes on."""
        self._start_recorder(directory, RecordingLimits(), notes)

    def add_note(self, text: str) -> None:
        """Log `text` at the current frame of the recording."""
        if not isinstance(text, str):
            arguments.reject_argument("text", text, "a string")
        self._get_recorder().add_note(text)

    def stop_recording(self) -> FrameSequence:
        """Wait until the recording is on disk, and return its frames."""
        directory = self._get_recorder().writer.directory
        self._finish_recording("stopped")
        return open_frames(directory)

    def close(self) -> None:
        """Finish any recording, and release the camera. Closing twice has no effect."""
        try:
            self._finish_recording("the source was closed")
        finally:
            self._finalizer()

    def __enter__(self) -> "Camera":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Camera {self.info.identity!r}{'' if self._finalizer.alive else ', closed'}>"

    def _check_open(self) -> None:
        if not self._finalizer.alive:
            raise CameraError("the camera is closed")
        if self._capture.state is CaptureState.FAILED:
            raise CameraError(self._capture.error_message)

    def _apply_settings(self, request: CameraSettings) -> CameraSettings:
        applied = self._capture.apply_settings(request)
        for name, value in vars(request).items():
            if value is not None and getattr(applied, name) is None:
                logger.warning("%s cannot be set on %s, and is ignored", name, self.info.identity)
        # A change that is within the tolerance of `has_settings` is confirmed by counting frames.
        self._settled_frame_count = self._capture.frame_count + SETTLING_FRAME_COUNT * (
            self.info.kind == "camera"
        )
        return applied

    def _iterate_frames(
        self, frame_count: int | None, seconds: float, timeout: float | None
    ) -> Iterator[Frame]:
        capture, start_time, end_time = self._capture, time.perf_counter(), math.inf
        # The exposure of the first frame to arrive from a free-running camera has already begun.
        first_count = capture.frame_count + 2

        def is_current(count: int, frame: Frame) -> bool:
            exposure_start_time = frame.received_time - (frame.settings.exposure_ms or 0) / 1000
            is_new = (
                count >= max(first_count, self._settled_frame_count) and exposure_start_time >= start_time
            )
            mode = capture.mode
            return bool(mode.bracket_ms) or (
                bool(mode.trigger or is_new) and has_settings(frame.settings, self.settings)
            )

        with (
            nullcontext(self._pulse_buffer)
            if self._pulse_buffer
            else closing(_FrameBuffer(capture)) as buffer
        ):
            for _ in itertools.count() if frame_count is None else range(frame_count):
                if capture.mode.trigger == SOFTWARE_TRIGGER:
                    capture.send_trigger()
                frame = self._wait_for_frame(buffer, is_current, timeout)
                end_time = min(end_time, frame.received_time + seconds)
                if frame.received_time >= end_time:
                    return
                yield frame

    def _wait_for_frame(
        self, buffer: "_FrameBuffer", is_current: Callable[[int, Frame], bool], timeout: float | None
    ) -> Frame:
        exposure_ms = max(self.settings.exposure_ms or 0, *self._capture.mode.bracket_ms, 0)
        period_s = max(exposure_ms / 1000, 1 / (self.settings.fps or math.inf))
        timeout = timeout or _BASE_TIMEOUT_S + _TIMEOUT_FRAME_COUNT * period_s
        deadline, cause = time.monotonic() + timeout, ""
        while (remaining_s := deadline - time.monotonic()) > 0:
            self._check_open()
            with suppress(queue.Empty):
                count, frame = buffer.frames.get(timeout=min(remaining_s, _POLL_INTERVAL_S))
                if is_current(count, frame):
                    return frame
                cause = f"the last had {frame.settings}"
        cause = self._capture.status_message or cause or "none arrived"
        raise CameraError(f"no frame with {self.settings} within the timeout of {timeout:.3g} s: {cause}")

    def _open_controller(self) -> RecordingController:
        if not self._capture.mode.trigger:
            self.read_frame()  # the recording must start with the configured settings
        controller = RecordingController(self._capture)
        self._recording_context.callback(controller.close, "stopped")
        return controller

    def _start_recorder(self, directory: Any, limits: RecordingLimits, notes: Any) -> RecordingController:
        self._check_open()
        directory = arguments.resolve_path("directory", directory)
        if not isinstance(notes, str):
            arguments.reject_argument("notes", notes, "a string")
        if self._recording:
            raise CameraError("a recording is in progress; call stop_recording first")
        with ExitStack() as cleanup, arguments.translate_os_errors(OutputPathError):
            cleanup.enter_context(self._recording_context)
            controller = self._open_controller()
            controller.check_disk_space(directory, limits, None)
            metadata = RecordingMetadata(self.calibration, focus_mm=self._focus_mm, notes=notes)
            self._recording = controller, controller.start(directory, metadata, limits)
            cleanup.pop_all()
        return controller

    def _get_recorder(self) -> Recorder:
        if self._recording is None:
            raise CameraError("no recording is in progress; call start_recording first")
        return self._recording[1]

    def _finish_recording(self, reason: str) -> None:
        if self._recording:
            (controller, recorder), self._recording = self._recording, None
            controller.poll()
            controller.stop(reason)
            self._recording_context.close()
            if recorder.failure_message:
                raise CameraError(recorder.failure_message)
            if recorder.missing_count:
                logger.warning("Recorded %s", recorder.summary)


class _FrameBuffer:
    """The frames that a capture thread delivers from now on, each with the thread's count of frames."""

    def __init__(self, capture: CaptureThread) -> None:
        self.frames: queue.SimpleQueue[tuple[int, Frame]] = queue.SimpleQueue()
        self._capture, self._has_overflowed = capture, False
        capture.add_sink(self._receive_frame)

    def _receive_frame(self, frame: Frame) -> None:
        self.frames.put((self._capture.frame_count, frame))
        if (self.frames.qsize() - 1) * frame.raw.nbytes > MAX_QUEUE_BYTES:
            with suppress(queue.Empty):
                self.frames.get_nowait()
            if not self._has_overflowed:
                logger.warning("The stream is read too slowly, so frames are dropped")
            self._has_overflowed = True

    def close(self) -> None:
        self._capture.remove_sink(self._receive_frame)


def has_settings(actual: Any, expected: CameraSettings) -> bool:
    """Return whether the exposure and gain of `actual` are the expected ones, within a camera's rounding."""
    return all(
        value is None
        or (actual_value is not None and math.isclose(actual_value, value, rel_tol=0.01, abs_tol=tolerance))
        for actual_value, value, tolerance in (
            (actual.exposure_ms, expected.exposure_ms, 0.01),
            (actual.gain_db, expected.gain_db, 0.05),
        )
    )
