"""Starts and supervises the recordings of a capture thread, for the window and the command line alike."""

import math
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from psutil import virtual_memory

from flatview.acquisition.capture import CaptureState, CaptureThread
from flatview.acquisition.recorder import DURATION_LIMIT_REASON, NO_LIMITS, Recorder, RecordingLimits
from flatview.camera.mode import FREE_RUNNING
from flatview.io.recording.schema import CameraRecord, RecordingHeader
from flatview.io.recording.writer import PAGE_OVERHEAD_BYTES, RecordingWriter, get_free_bytes
from flatview.io.units import format_bytes, format_duration
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import Frame
from flatview.utils.errors import OutputPathError, ParameterError, ShapeError, format_count
from flatview.utils.files import find_unused_path

MAX_NOTES_LENGTH = 10_000
_LOW_DISK_TIME_S = 60
_DURATION_GRACE_S = 1.0  # frame times enforce a duration limit; the clock does so if frames stop arriving


class InsufficientSpaceError(OutputPathError):
    """A recording of the requested length does not fit on the disk."""


@dataclass(frozen=True)
class RecordingMetadata:
    """What a recording stores in addition to the camera's description."""

    calibration: BaseCalibration  # the one in use, before refocusing
    model_sha256: str | None = None
    focus_mm: float | None = None
    notes: str = ""
    interval_s: float | None = None  # between the frames of a time-lapse


@dataclass(frozen=True)
class RecordingStatus:
    duration_s: float
    frame_count: int
    byte_count: int
    missing_count: int
    disk_time_s: float  # until the disk is full
    fraction: float  # of the nearest limit; 0 without limits
    warnings: dict[str, str]  # messages by kind

    @property
    def warning(self) -> str:
        return "; ".join(self.warnings.values())


class PreTrigger(NamedTuple):
    duration_s: float
    byte_count: int


def get_recording_directory(parent_directory: Path) -> Path:
    """Return an unused path that is named after the current date and time."""
    return find_unused_path(parent_directory / datetime.now().strftime("%Y-%m-%d_%H-%M-%S"))


class RecordingController:
    """Routes frames to the active recorder, or between recordings to the pre-trigger buffer.

    Call its methods from one thread, and `poll` regularly.
    """

    def __init__(self, capture: CaptureThread) -> None:
        self.capture = capture
        self.pre_trigger_bytes = 0
        self._pre_trigger_frames: deque[Frame] = deque()
        self._unreported_recorders: list[Recorder] = []
        self._latest_recorder: Recorder | None = None
        self._start_time = 0.0
        self._lock = threading.Lock()
        self._attach_capture()

    def _attach_capture(self) -> None:
        self.capture.add_sink(self._receive_frame)
        self.capture.change_listeners.append(self._log_camera_change)

    def _log_camera_change(self, text: str) -> None:
        with self._lock:
            self.add_note(text, "camera")

    @property
    def recorder(self) -> Recorder | None:
        """The recorder that accepts frames, if any."""
        recorder = self._latest_recorder
        return recorder if recorder and not recorder.is_stopping else None

    @property
    def is_flushing(self) -> bool:
        """Whether a stopped recording has yet to be returned by `poll`."""
        return any(recorder.is_stopping for recorder in self._unreported_recorders)

    @property
    def _frame_bytes(self) -> int:
        info = self.capture.wait_until_open()
        return 2 * math.prod(info.raw_shape)

    def _receive_frame(self, frame: Frame) -> None:
        with self._lock:
            if recorder := self.recorder:
                recorder.submit_frame(frame)
                return
            self._pre_trigger_frames.append(frame)
            while len(self._pre_trigger_frames) * frame.raw.nbytes > self.pre_trigger_bytes:
                self._pre_trigger_frames.popleft()

    def set_pre_trigger(self, duration_s: float) -> PreTrigger:
        """Size the buffer for the current frame rate, within half of the memory, and return its capacity."""
        requested_count = round(duration_s * (self.capture.settings.fps or 0))
        count = requested_count and min(requested_count, virtual_memory().total // 2 // self._frame_bytes)
        self.pre_trigger_bytes = count * self._frame_bytes
        fitting_s = duration_s * count / requested_count if count < requested_count else duration_s
        return PreTrigger(fitting_s, self.pre_trigger_bytes)

    def describe_disk_budget(self, directory: Path, interval_s: float | None = None) -> str:
        """Return the data rate and how long the free space in `directory` lasts."""
        data_rate, free_bytes = self._get_data_rate(interval_s), get_free_bytes(directory)
        disk_time = format_duration(free_bytes / data_rate)
        return f"{format_bytes(60 * data_rate)} a minute; {format_bytes(free_bytes)} free lasts {disk_time}"

    def _get_data_rate(self, interval_s: float | None) -> float:
        """Return bytes per second."""
        mode = self.capture.mode
        interval_s = interval_s or (mode.trigger_interval_s or 0) / mode.cycle_length
        fps = min(self.capture.settings.fps or 60, 1 / interval_s if interval_s else math.inf)
        return fps * (self._frame_bytes + PAGE_OVERHEAD_BYTES)

    def check_disk_space(self, directory: Path, limits: RecordingLimits, interval_s: float | None) -> None:
        """Raise InsufficientSpaceError if the disk would fill before a limit is reached."""
        required_bytes = min(
            (limits.frame_count or math.inf) * self._frame_bytes,
            (limits.duration_s or math.inf) * self._get_data_rate(interval_s),
        )
        if get_free_bytes(directory) < required_bytes < math.inf:
            budget = self.describe_disk_budget(directory, interval_s)
            raise InsufficientSpaceError(
                f"the recording needs {format_bytes(required_bytes)} and will not fit ({budget})"
            )

    def start(
        self, directory: Path, metadata: RecordingMetadata, limits: RecordingLimits = NO_LIMITS
    ) -> Recorder:
        """Start a recording, beginning with the pre-trigger frames, in a new or empty `directory`."""
        writer = RecordingWriter(directory, self._create_header(metadata), metadata.calibration)
        with self._lock:
            self.stop("another recording was started")
            self._latest_recorder = recorder = Recorder(writer, limits)
            modes = [] if self.capture.mode == FREE_RUNNING else [self.capture.mode.describe()]
            for text in (*modes, *self.capture.node_changes):
                recorder.add_note(text, "camera")
            recorder.submit_pre_trigger_frames(self._pre_trigger_frames)
            self._pre_trigger_frames.clear()
        self._unreported_recorders.append(recorder)
        self._start_time = time.monotonic()
        return recorder

    def _create_header(self, metadata: RecordingMetadata) -> RecordingHeader:
        info, settings = self.capture.wait_until_open(), self.capture.settings
        if len(info.shape) != 2:
            raise ShapeError("only raw frames can be recorded, and this source holds cropped planes")
        if len(metadata.notes) > MAX_NOTES_LENGTH:
            raise ParameterError(f"the notes are longer than {MAX_NOTES_LENGTH:,} characters")
        if metadata.interval_s and (self.capture.mode.trigger or self.capture.mode.bracket_ms):
            raise ParameterError(
                "a time-lapse would drop frames of the trigger or bracket; use a trigger interval"
            )
        if metadata.interval_s and metadata.interval_s * (settings.fps or math.inf) < 2:
            raise ParameterError(
                f"interval {metadata.interval_s:g} s must be two frames or more at {settings.fps:.3g} fps"
            )
        return RecordingHeader(
            camera=CameraRecord.model_validate(vars(info) | {"shape": info.raw_shape}),
            settings=settings,
            simulated=info.simulated,
            model_sha256=metadata.model_sha256,
            focus_mm=metadata.focus_mm,
            interval_s=metadata.interval_s,
            notes=metadata.notes.encode(errors="replace").decode(),
        )

    def add_note(self, text: str, kind: str = "note") -> None:
        if recorder := self.recorder:
            recorder.add_note(text, kind)

    def stop(self, reason: str = "stopped") -> None:
        """Stop the active recording without blocking; `poll` returns it once it is on disk."""
        if recorder := self.recorder:
            recorder.stop(reason)

    def switch_capture(self, capture: CaptureThread) -> None:
        """Follow `capture`. A recording belongs to one source, so a change ends it."""
        if capture is not self.capture:
            self._detach_capture("the source was changed")
            self.capture = capture
            self._attach_capture()

    def _detach_capture(self, reason: str) -> None:
        self.capture.remove_sink(self._receive_frame)
        with suppress(ValueError):  # already detached
            self.capture.change_listeners.remove(self._log_camera_change)
        with self._lock:
            self.stop(reason)
            self._pre_trigger_frames.clear()

    def poll(self) -> list[Recorder]:
        """End a recording whose source ended or timed out, and return those finished since the last call."""
        if recorder := self.recorder:
            capture, elapsed_s = self.capture, time.monotonic() - self._start_time
            is_overdue = elapsed_s > (recorder.limits.duration_s or math.inf) + _DURATION_GRACE_S
            if (is_overdue or capture.state is CaptureState.FAILED) and (message := capture.error_message):
                recorder.fail(message)
            elif is_overdue:
                recorder.stop(DURATION_LIMIT_REASON)
            elif capture.state is CaptureState.STOPPED:
                recorder.stop("the source was closed")
        finished = [recorder for recorder in self._unreported_recorders if recorder.finished.is_set()]
        for recorder in finished:
            self._unreported_recorders.remove(recorder)
        return finished

    def get_status(self) -> RecordingStatus | None:
        """Return the progress of the active recording, or None."""
        if not (recorder := self.recorder):
            return None
        writer, limits, missing_count = recorder.writer, recorder.limits, recorder.missing_count
        try:
            disk_time_s = get_free_bytes(writer.directory) / self._get_data_rate(writer.header.interval_s)
        except OSError:  # the disk was removed, which the recorder reports
            disk_time_s = 0
        fraction = max(
            writer.frame_count / (limits.frame_count or math.inf),
            (time.monotonic() - self._start_time) / (limits.duration_s or math.inf),
        )
        warnings = {}
        if slow_disk_warning := recorder.warning:
            warnings["slow_disk"] = slow_disk_warning
        if missing_count:
            warnings["missing_frames"] = f"{format_count(missing_count, 'frame')} missing"
        if disk_time_s < _LOW_DISK_TIME_S:
            warnings["low_space"] = f"the disk will be full in {format_duration(disk_time_s)}"
        counts = writer.frame_count, writer.byte_count, missing_count
        return RecordingStatus(recorder.duration_s, *counts, disk_time_s, min(fraction, 1), warnings)

    def close(self, reason: str) -> list[Recorder]:
        """Stop, block until every recording is on disk, and return those that `poll` has not returned."""
        self._detach_capture(reason)
        for recorder in self._unreported_recorders:
            recorder.finished.wait()
        return self.poll()
