"""Writes a recording in an order that leaves it readable after any crash."""

import errno
import io
import os
import shutil
import sys
import threading
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from flatview.io.calibration_file import write_calibration
from flatview.io.recording import schema, segment
from flatview.io.recording.schema import FrameEntry, RecordingEvent, RecordingHeader
from flatview.io.recording.segment import PageLayout, SegmentWriter, write_all
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import Frame, is_rgb_shape
from flatview.utils.errors import OutputPathError, ShapeError, format_count, format_shape
from flatview.utils.output import KEEP_EXISTING, write_atomically
from flatview.utils.version import __version__

PAGE_OVERHEAD_BYTES = 700  # an upper bound on the IFD, description and log line of a frame
_MAX_RESERVED_BYTES = 500_000_000


class RecordingDeletedError(OutputPathError):
    """The directory or a file of a recording was deleted or moved while it was being written."""


def find_existing_parent(directory: Path) -> Path:
    """Return `directory`, or its nearest ancestor that exists."""
    return next(path for path in (directory, *directory.absolute().parents) if path.exists())


def get_free_bytes(directory: Path) -> int:
    """Return the space for a recording in `directory`, which need not exist, less a reserve of up to 1%."""
    usage = shutil.disk_usage(find_existing_parent(directory))
    return max(usage.free - min(usage.total // 100, _MAX_RESERVED_BYTES), 0)


def check_recording_directory(directory: Path) -> None:
    """Raise OutputPathError unless `directory` is absent or empty."""
    if schema.is_recording(directory):
        raise OutputPathError(f"{directory}: already holds a recording, which is never overwritten")
    if os.path.lexists(directory) and not directory.is_dir():
        raise OutputPathError(f"{directory}: is a file; a recording needs a new directory")
    if directory.is_dir() and any(not path.name.startswith(".") for path in directory.iterdir()):
        raise OutputPathError(f"{directory}: is not empty; a recording needs a directory of its own")
    KEEP_EXISTING.check_directory(directory)


def _append_line(file: io.FileIO, line: bytes) -> None:
    """Append the whole line or nothing."""
    end = file.tell()
    try:
        write_all(file, line + b"\n")
    except OSError:
        file.truncate(file.seek(end))
        raise


class RecordingWriter:
    """Writes each frame's page, links it, and then logs it. A frame counts as stored once it is logged.

    One thread writes; `sync` may be called from another.
    """

    def __init__(
        self, directory: Path, header: RecordingHeader, calibration: BaseCalibration | None = None
    ) -> None:
        check_recording_directory(directory)
        if get_free_bytes(directory) < header.frame_bytes:
            raise OutputPathError(f"{directory}: the disk is full")
        self.directory = directory
        self.frame_count = self.byte_count = 0
        self._segment: SegmentWriter | None = None
        self._segment_count = 0
        self._start_time: float | None = None
        self._unsynced_paths: set[Path] = set()
        self._lock = threading.Lock()
        directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as files:
            # Exclusive creation makes one of two processes that race for the directory fail here.
            self._frame_log = files.enter_context(io.FileIO(directory / schema.FRAME_LOG_FILE, "x"))
            self.header = self._write_metadata(header, calibration)
            self._event_log = files.enter_context(io.FileIO(directory / schema.EVENT_LOG_FILE, "x"))
            self.log_event("start", header_sha256=schema.compute_sha256(directory / schema.HEADER_FILE))
            files.pop_all()

    def _write_metadata(
        self, header: RecordingHeader, calibration: BaseCalibration | None
    ) -> RecordingHeader:
        calibration_path = self.directory / schema.CALIBRATION_FILE
        if calibration:
            write_calibration(calibration, calibration_path, KEEP_EXISTING)
            self._mark_unsynced(schema.CALIBRATION_FILE)
        is_rgb = is_rgb_shape(header.camera.shape)
        header = header.model_copy(
            update={
                "format_version": schema.FORMAT_VERSION if is_rgb else schema.RAW_FORMAT_VERSION,
                "software": f"flatview {__version__}",
                "started": datetime.now().astimezone().isoformat(timespec="milliseconds"),
                "calibration_sha256": schema.compute_sha256(calibration_path) if calibration else None,
            }
        )
        with write_atomically(self.directory / schema.HEADER_FILE) as temporary_path:
            temporary_path.write_bytes(header.model_dump_json(indent=2).encode() + b"\n")
        self._mark_unsynced(schema.HEADER_FILE)
        return header

    def write_frame(self, frame: Frame, missing: int = 0) -> None:
        """Store `frame`, which follows `missing` lost frames. After an error, `close` removes its page."""
        shape = self.header.camera.shape
        if frame.raw.shape != shape or frame.raw.dtype != np.uint16:
            actual = f"{format_shape(frame.raw.shape)} {frame.raw.dtype}"
            raise ShapeError(f"a frame is {actual}; the recording holds {format_shape(shape)} uint16")
        # POSIX lets writes to a deleted file succeed.
        if not (self.directory / schema.FRAME_LOG_FILE).exists():
            raise self._create_deleted_error(schema.FRAME_LOG_FILE)
        if get_free_bytes(self.directory) < frame.raw.nbytes + PAGE_OVERHEAD_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if self._start_time is None:
            self._start_time = frame.received_time
        file, pixels = self._get_segment(), np.ascontiguousarray(frame.raw, "<u2")
        entry = FrameEntry(
            index=self.frame_count,
            id=frame.id,
            missing=missing,
            time=round(frame.received_time - self._start_time, 6),
            wall_time=round(frame.wall_time, 6),
            camera_time=frame.camera_time,
            exposure_ms=frame.settings.exposure_ms,
            gain_db=frame.settings.gain_db,
            fps=frame.settings.fps,
            file=file.path.name,
            page=file.page_count,
            offset=file.end,
            crc32=schema.compute_crc32(pixels),
        )
        page = PageLayout(file.end, shape, entry.model_dump_json().encode())
        file.append_page(page, pixels)
        _append_line(self._frame_log, page.description)
        file.commit_page(page)
        self._mark_unsynced(file.path.name, schema.FRAME_LOG_FILE)
        self.byte_count += page.end - page.offset
        self.frame_count += 1

    def _get_segment(self) -> SegmentWriter:
        """Return a segment that has space for one more page."""
        page_bytes = self.header.frame_bytes + PAGE_OVERHEAD_BYTES
        if self._segment and self._segment.end + page_bytes > segment.MAX_SEGMENT_BYTES:
            self._close_segment()
        if self._segment is None:
            self._segment = SegmentWriter(self.directory / schema.get_segment_name(self._segment_count))
            self._segment_count += 1
        return self._segment

    def _close_segment(self) -> None:
        file, self._segment = self._segment, None
        if file:
            file.close()

    def log_event(self, kind: str, text: str = "", **fields: Any) -> None:
        """Append a RecordingEvent with the further `fields`."""
        event = RecordingEvent(
            event=kind, wall_time=time.time(), frames=self.frame_count, text=text, **fields
        )
        _append_line(self._event_log, event.model_dump_json(exclude_defaults=True).encode())
        self._mark_unsynced(schema.EVENT_LOG_FILE)

    def _mark_unsynced(self, *file_names: str) -> None:
        with self._lock:
            self._unsynced_paths.update(self.directory / name for name in file_names)

    def _create_deleted_error(self, file_name: str) -> RecordingDeletedError:
        subject = file_name if self.directory.exists() else "the directory"
        return RecordingDeletedError(
            f"{self.directory}: {subject} was deleted or moved during the recording, "
            f"after {format_count(self.frame_count, 'frame')}"
        )

    def sync(self) -> None:
        """Flush everything written so far to the disk."""
        with self._lock:
            paths, self._unsynced_paths = self._unsynced_paths, set()
        for path in sorted(paths, key=lambda path: path.suffix != ".tif"):  # pixels before their log
            try:
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
                    # Reusing cache pages halves the cost of a write, and evicts no other program's pages.
                    if sys.platform == "linux" and path.suffix == ".tif":
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            except FileNotFoundError:
                raise self._create_deleted_error(path.name) from None

    def close(self, reason: str = "stopped") -> None:
        """Log the `end` event and close the files. Never raises, since the disk may be full or absent."""
        with suppress(OSError):
            self._close_segment()
            self.log_event("end", reason)
        for log in (self._frame_log, self._event_log):
            with suppress(OSError):
                log.close()
