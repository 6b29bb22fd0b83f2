"""The recorder: a bounded frame queue, a writer thread and a thread that flushes to disk."""

import errno
import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from flatview.acquisition.power import prevent_sleep
from flatview.io.recording.writer import RecordingDeletedError, RecordingWriter
from flatview.io.units import format_bytes
from flatview.optics.frame import Frame
from flatview.utils.errors import FlatviewError, format_count, format_error

logger = logging.getLogger(__name__)

MAX_QUEUE_BYTES = 400_000_000  # 2.5 s of the Flea3
MAX_QUEUE_FRAMES = 600
SYNC_INTERVAL_S = 1.0
SLOW_SYNC_DURATION_S = 5.0
DURATION_LIMIT_REASON = "the duration limit was reached"
_SLOW_QUEUE_FRACTION = 0.2


@dataclass(frozen=True)
class RecordingLimits:
    """The recording stops at the first limit that it reaches. None is unlimited."""

    frame_count: int | None = None
    duration_s: float | None = None


NO_LIMITS = RecordingLimits()


class Recorder:
    """Writes frames without blocking the producer. A full queue drops the frame and logs a gap.

    `finished` is set once all data is on disk. `error_message` is then empty unless the recording failed.
    """

    def __init__(self, writer: RecordingWriter, limits: RecordingLimits = NO_LIMITS) -> None:
        self.writer, self.limits = writer, limits
        self.missing_count = 0  # frames lost by the camera or dropped by the queue
        self.duration_s = 0.0  # from the first frame to the latest
        self.error_message = ""
        self.is_deleted = False  # the files were deleted or moved during the recording
        self.finished = threading.Event()
        self._capacity = max(min(MAX_QUEUE_BYTES // writer.header.frame_bytes, MAX_QUEUE_FRAMES), 2)
        self._pre_trigger_count = 0  # queued pre-trigger frames, which do not count against the capacity
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._stop_reason = ""
        self._accepted_count = self._max_queue_length = self._next_interval_index = 0
        self._dropped_count = self._lost_count = 0  # since the last accepted frame
        self._first_frame_time: float | None = None
        self._previous_id_and_time: tuple[int, float] | None = None
        self._sync_start_time: float | None = None
        self._writer_closed = threading.Event()
        self._sync_thread = threading.Thread(target=self._run_sync_loop, name="recorder sync")
        self._sync_thread.start()
        threading.Thread(target=self._run_writer, name="recorder").start()

    @property
    def is_stopping(self) -> bool:
        return bool(self._stop_reason)

    @property
    def warning(self) -> str:
        """A message while the disk lags, which precedes any dropped frame; otherwise empty."""
        sync_start_time = self._sync_start_time
        if self.is_stopping:
            return ""
        if self._queue_length - self._pre_trigger_count > _SLOW_QUEUE_FRACTION * self._capacity:
            return f"the disk is too slow: frames are queueing, and beyond {self._capacity} they are dropped"
        if sync_start_time is not None and time.monotonic() - sync_start_time > SLOW_SYNC_DURATION_S:
            return "the disk is too slow: frames are accumulating in the system's write cache"
        return ""

    @property
    def summary(self) -> str:
        size = f"{format_count(self.writer.frame_count, 'frame')} ({format_bytes(self.writer.byte_count)})"
        gaps = f"{self.missing_count:,} missing" if self.missing_count else "none missing"
        return f"{size} in {self.writer.directory}, {'since deleted or moved' if self.is_deleted else gaps}"

    @property
    def failure_message(self) -> str:
        """The cause of a failure and the state of the stored frames; empty after a success."""
        suffix = "" if self.is_deleted else "; every frame stored before is intact"
        return self.error_message and f"the recording stopped early: {self.error_message}{suffix}"

    @property
    def _queue_length(self) -> int:
        return self._accepted_count - self.writer.frame_count

    def get_report(self) -> dict[str, object]:
        """Return the entry of this recording in a JSON report."""
        return {
            "folder": str(self.writer.directory),
            "frames": self.writer.frame_count,
            "missing": self.missing_count,
            "seconds": self.duration_s,
            "most_waiting": self._max_queue_length,
            "failure": self.error_message,
            "summary": self.summary,
        }

    def submit_pre_trigger_frames(self, frames: Iterable[Frame]) -> None:
        """Queue frames that are already in memory. They are never dropped."""
        with self._lock:
            for frame in frames:
                self._pre_trigger_count += 1
                self.submit_frame(frame)

    def submit_frame(self, frame: Frame) -> None:
        with self._lock:
            if self.is_stopping:
                return
            if self._first_frame_time is None:
                self._first_frame_time = frame.received_time
            elapsed_s = frame.received_time - self._first_frame_time
            if elapsed_s >= (self.limits.duration_s or math.inf):
                self.stop(DURATION_LIMIT_REASON)
                return
            self.duration_s = elapsed_s
            if interval_s := self.writer.header.interval_s:
                lost_count = int(elapsed_s / interval_s) - self._next_interval_index
                if lost_count < 0:  # this time-lapse interval already has its frame
                    return
                self._next_interval_index += lost_count + 1
            else:
                lost_count = self._count_lost_frames(frame)
            self._lost_count += lost_count
            self.missing_count += lost_count
            self._enqueue_frame(frame)

    def _count_lost_frames(self, frame: Frame) -> int:
        """Return the gap before `frame`, from its ID, or from the elapsed time if the IDs restarted."""
        previous_id, previous_time = self._previous_id_and_time or (frame.id - 1, 0)
        self._previous_id_and_time = frame.id, frame.received_time
        if frame.id > previous_id:
            return frame.id - previous_id - 1
        gap_s = frame.received_time - previous_time
        self.add_note(f"the camera was disconnected for {gap_s:.1f} s; the gap is an estimate", "reconnected")
        return max(round(gap_s * (frame.settings.fps or 0)) - 1, 1)

    def _enqueue_frame(self, frame: Frame) -> None:
        if self._queue_length >= self._capacity + self._pre_trigger_count:
            self._dropped_count += 1
            self.missing_count += 1
            return
        self._tasks.put(partial(self.writer.write_frame, frame, self._log_gaps()))
        self._accepted_count += 1
        self._max_queue_length = max(self._max_queue_length, self._queue_length)
        if self._accepted_count == self.limits.frame_count:
            self.stop("the frame limit was reached")

    def _log_gaps(self) -> int:
        """Log the frames that are missing since the last accepted one, and return their number."""
        counts_by_cause = {
            "lost or incomplete on arrival from the camera": self._lost_count,
            "dropped: the disk was too slow": self._dropped_count,
        }
        for cause, count in counts_by_cause.items():
            if count:
                text = f"{format_count(count, 'frame')} {cause}"
                self._tasks.put(partial(self.writer.log_event, "gap", text, missing=count))
        self._lost_count = self._dropped_count = 0
        return sum(counts_by_cause.values())

    def add_note(self, text: str, kind: str = "note") -> None:
        """Log an event after the frames submitted so far."""
        # A file name may contain surrogates, which JSON cannot encode.
        self._tasks.put(partial(self.writer.log_event, kind, text.encode(errors="backslashreplace").decode()))

    def stop(self, reason: str = "stopped") -> None:
        """Stop accepting frames, without blocking. Queued frames are still written."""
        with self._lock:
            if not self.is_stopping:
                self._stop_reason = reason
                self._log_gaps()
                self._tasks.put(None)

    def fail(self, error_message: str) -> None:
        """Stop, and keep the first `error_message` as the cause."""
        self.error_message = self.error_message or error_message
        self.stop(error_message)

    def _run_writer(self) -> None:
        try:
            with prevent_sleep():
                self._process_tasks()
        except Exception as error:
            self._handle_error(error)
        finally:
            self.writer.close(self.error_message or self._stop_reason)
            self._writer_closed.set()
            self._sync_thread.join()
            self._tasks = queue.SimpleQueue()  # frees the frames that could not be written
            self.finished.set()

    def _process_tasks(self) -> None:
        was_slow = False
        while task := self._tasks.get():
            task()
            with self._lock:
                self._pre_trigger_count = min(self._pre_trigger_count, self._queue_length)
            warning = self.warning
            if warning and not was_slow:
                self.writer.log_event("slow disk", warning)
            was_slow = bool(warning) or (was_slow and not self._tasks.empty())

    def _run_sync_loop(self) -> None:
        """Flush periodically. It has its own thread because one flush can span many frames."""
        is_final_sync = False
        try:
            while not is_final_sync:
                is_final_sync = self._writer_closed.wait(SYNC_INTERVAL_S)
                if not threading.main_thread().is_alive():  # these threads would block the interpreter's exit
                    self.stop("the program exited")
                self._sync_start_time = time.monotonic()
                self.writer.sync()
                self._sync_start_time = None
        except (OSError, FlatviewError) as error:
            self._handle_error(error)

    def _handle_error(self, error: Exception) -> None:
        if not isinstance(error, (OSError, FlatviewError)):
            logger.error("The recorder failed", exc_info=error)
        if isinstance(error, RecordingDeletedError):  # supersedes an earlier cause
            self.is_deleted, self.error_message = True, str(error)
        is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        self.fail("the disk is full" if is_disk_full else format_error(error))
