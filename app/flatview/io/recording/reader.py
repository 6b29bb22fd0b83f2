"""Reads a recording, including one that was interrupted or whose frame log is damaged."""

import itertools
import statistics
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from flatview.io.recording import schema
from flatview.io.recording.schema import FrameEntry, RecordingEvent, parse_record
from flatview.io.recording.segment import iterate_pages
from flatview.io.sequence import FrameSequence
from flatview.optics.frame import CameraSettings, Frame, create_frame
from flatview.utils.errors import FileFormatError, format_count, prefix_errors, translate_decode_errors

_RATE_SPAN_COUNT = 32


class JsonLines:
    """Random access to the complete lines of a log. A last line without a newline is ignored."""

    def __init__(self, path: Path) -> None:
        self.path = path
        offsets, position = [np.zeros(1, np.int64)], 0
        if path.exists():
            with path.open("rb") as file:
                for block in iter(partial(file.read, 1 << 22), b""):
                    offsets.append(np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + position + 1)
                    position += len(block)
        self._line_offsets = np.concatenate(offsets)

    def __len__(self) -> int:
        return len(self._line_offsets) - 1

    def read_line(self, index: int) -> bytes:
        start, end = map(int, self._line_offsets[index : index + 2])
        with translate_decode_errors("a log"), self.path.open("rb") as file:
            file.seek(start)
            return file.read(min(end - start, schema.MAX_TEXT_BYTES)).rstrip(b"\r\n").removeprefix(BOM_UTF8)

    def read_record(self, record_type: type[schema.RecordT], index: int) -> schema.RecordT:
        with prefix_errors(f"{self.path}, line {index + 1}"):
            return parse_record(record_type, self.read_line(index))


class Recording(FrameSequence):
    """The frames that were stored when it was opened. Each is checked against its CRC as it is read.

    `damage` lists the inconsistencies found so far, and `report_damage` is called with each. A frame whose
    line in the frame log is missing or invalid is located from the description of its TIFF page.
    """

    def __init__(self, path: Path, report_damage: Callable[[str], None] = lambda message: None) -> None:
        self.path = path.parent if path.name == schema.HEADER_FILE and path.is_file() else path
        if not schema.is_recording(self.path):
            with prefix_errors(path), translate_decode_errors("a recording"):
                self.path.stat()
                raise FileFormatError(f"not a recording: it has no {schema.HEADER_FILE}")
        self.header = schema.read_header(self.path)
        self.input_paths = [self.path]
        self.focus_mm, self.simulated = self.header.focus_mm, self.header.simulated
        if self.header.calibration_sha256:
            self.calibration_path = self.path / schema.CALIBRATION_FILE
        self.damage: list[str] = []
        self._report_damage = report_damage
        self.is_log_damaged = False
        self._name = self.path.resolve().name
        # Reading in the reverse of the order of writing keeps a recording in progress consistent.
        self.events = self._read_events()
        self.end_event = next((event for event in self.events if event.event == "end"), None)
        self._segment_sizes = {
            file.name: file.stat().st_size for file in sorted(self.path.glob("frames_*.tif"))
        }
        self.log = JsonLines(self.path / schema.FRAME_LOG_FILE)
        self._frame_count = self._count_frames()
        self._check_files()
        self.fps = self._estimate_frame_rate()

    def __len__(self) -> int:
        return self._frame_count

    def get_name(self, index: int) -> str:
        return f"{self._name}_{index:06d}.tif"

    def get_entry(self, index: int) -> FrameEntry:
        # A deletion can splice two lines into a valid entry that locates the wrong frame.
        if self.is_log_damaged and index in self._page_entries:
            return self._page_entries[index]
        try:
            return self.read_log_entry(index)
        except FileFormatError as error:
            if not 0 <= index < len(self) or index not in self._page_entries:
                raise
            if not self.is_log_damaged:
                self.is_log_damaged = True
                self._add_damage(f"{error}; frames are recovered from the TIFF files")
            return self._page_entries[index]

    def read_log_entry(self, index: int) -> FrameEntry:
        if not 0 <= index < len(self.log):
            raise FileFormatError(
                f"{self.log.path}: is truncated after {format_count(len(self.log), 'line')}"
            )
        entry = self.log.read_record(FrameEntry, index)
        if entry.index != index:
            raise FileFormatError(f"{self.log.path}: lines are missing or out of order")
        return entry

    def get_time(self, index: int) -> float | None:
        with suppress(FileFormatError):
            return self.get_entry(index).time
        return None

    @cached_property
    def duration_s(self) -> float:
        """The time from the first frame to the last, or 0 if it is unknown."""
        return self.get_time(len(self) - 1) or 0.0

    @property
    def byte_count(self) -> int:
        return sum(self._segment_sizes.values())

    def read_pixels(self, entry: FrameEntry) -> np.ndarray:
        path, pixels = self.path / entry.file, np.empty(self.header.camera.shape, "<u2")
        with prefix_errors(path), translate_decode_errors("a segment"), path.open("rb") as file:
            file.seek(entry.offset)
            if file.readinto(pixels.data) < pixels.nbytes:
                raise FileFormatError(f"is truncated before the end of frame {entry.index}")
            if schema.compute_crc32(pixels) != entry.crc32:
                raise FileFormatError(f"frame {entry.index} (page {entry.page}) does not match its checksum")
        return pixels

    def _read_frame(self, index: int) -> Frame:
        entry = self.get_entry(index)
        return create_frame(
            self.read_pixels(entry),
            id=entry.id,
            settings=CameraSettings(entry.exposure_ms, entry.gain_db, entry.fps),
            bayer=self.header.camera.bayer,
            camera_time=entry.camera_time,
            wall_time=entry.wall_time,
            name=self.get_name(index),
        )

    def _read_events(self) -> list[RecordingEvent]:
        log, events = JsonLines(self.path / schema.EVENT_LOG_FILE), []
        try:
            for index in range(len(log)):
                events.append(log.read_record(RecordingEvent, index))
        except FileFormatError as error:
            self._add_damage(str(error))
        return events

    def _add_damage(self, message: str) -> None:
        self.damage.append(message)
        self._report_damage(message)

    def _count_frames(self) -> int:
        try:
            entry = self.read_log_entry(len(self.log) - 1)
        except FileFormatError:
            logged_count = 0
        else:
            logged_count = len(self.log)
            sizes = (size for name, size in self._segment_sizes.items() if name >= entry.file)
            is_complete = self.end_event is None or self.end_event.frames == logged_count
            if (
                is_complete and sum(sizes) - entry.offset < 2 * self.header.frame_bytes
            ):  # no further page fits
                return logged_count
        page_count = max(self._page_entries, default=len(self.log) - 1) + 1
        # A crash can fall between a page and its line. That frame was never reported as stored.
        if self.end_event is None and logged_count == len(self.log) == page_count - 1:
            return logged_count
        return max(logged_count, page_count)

    @cached_property
    def _page_entries(self) -> dict[int, FrameEntry]:
        entries = []
        for name, byte_count in self._segment_sizes.items():
            with prefix_errors(self.path / name), translate_decode_errors("a segment"):
                pages = list(iterate_pages(self.path / name, self.header.camera.shape, byte_count))
            for page in pages:
                with suppress(FileFormatError):
                    entries.append(parse_record(FrameEntry, page.description))
        # A damaged description must not make the recording arbitrarily long.
        index_limit = (
            len(entries) + len(self.log) + min(self.end_event.frames if self.end_event else 0, 10**7)
        )
        return {entry.index: entry for entry in entries if entry.index < index_limit}

    def _check_files(self) -> None:
        """Compare the header and the calibration with their hashes, and the segments with the logs."""
        if self.end_event and (stored_count := self.end_event.frames) != len(self):
            self._add_damage(
                f"{self.path}: {stored_count:,} frames were stored, but {len(self):,} were found"
            )
        header_sha256 = self.events[0].header_sha256 if self.events else None
        hashes = {schema.HEADER_FILE: header_sha256, schema.CALIBRATION_FILE: self.header.calibration_sha256}
        expected_names = [name for name, sha256 in hashes.items() if sha256]
        with suppress(FileFormatError):
            entry = self.get_entry(len(self) - 1)
            segment_names = map(schema.get_segment_name, range(len(self)))
            expected_names += [schema.EVENT_LOG_FILE, *itertools.takewhile(entry.file.__ge__, segment_names)]
            # While the recording is in progress, the sizes may predate the last entry.
            if (
                self.end_event
                and 0 < self._segment_sizes.get(entry.file, 0) < entry.offset + self.header.frame_bytes
            ):
                self._add_damage(f"{self.path / entry.file}: is truncated")
        if len(self.log) > len(self) and not self.is_log_damaged:
            self._add_damage(f"{self.log.path}: has {len(self.log):,} lines for {len(self):,} frames")
        for name in expected_names:
            if not (path := self.path / name).is_file():
                self._add_damage(f"{path}: is missing")
            elif name in hashes and schema.compute_sha256(path) != hashes[name]:
                self._add_damage(f"{path}: has changed since it was recorded; its SHA-256 does not match")

    def _estimate_frame_rate(self) -> float | None:
        """Return the median rate over equal spans of frames, which a gap in one span does not lower."""
        indices = np.unique(np.linspace(0, max(len(self) - 1, 0), _RATE_SPAN_COUNT + 1).astype(int)).tolist()
        samples = [(index, time) for index in indices if (time := self.get_time(index)) is not None]
        intervals = [(end[1] - start[1]) / (end[0] - start[0]) for start, end in itertools.pairwise(samples)]
        interval = statistics.median_low(intervals) if intervals else 0
        return 1 / interval if interval > 0 else None
