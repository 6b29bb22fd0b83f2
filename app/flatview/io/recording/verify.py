"""Checks a recording against its checksums, and its TIFF structure against its frame log."""

from dataclasses import dataclass
from pathlib import Path

from flatview.io.recording.reader import Recording
from flatview.io.recording.schema import FRAME_LOG_FILE, FrameEntry
from flatview.io.recording.segment import PageLayout
from flatview.utils.errors import FileFormatError, prefix_errors, translate_decode_errors
from flatview.utils.progress import ProgressCallback, ignore_progress


@dataclass(frozen=True)
class VerificationReport:
    """The result of `verify_recording`. Logged gaps and a missing `end` event are not errors."""

    frame_count: int
    missing_count: int
    end_reason: str | None  # None after a crash, or while the recording is in progress
    errors: list[str]


def verify_recording(path: Path, progress: ProgressCallback = ignore_progress) -> VerificationReport:
    recording = Recording(path)
    errors = []
    for index in range(len(recording)):
        try:
            entry = recording.get_entry(index)
            recording.read_pixels(entry)
            if not recording.is_log_damaged:
                _check_page_structure(recording, entry)
        except FileFormatError as error:
            errors.append(str(error))
        progress((index + 1) / len(recording))
    missing_count = sum(event.missing for event in recording.events)
    end_reason = recording.end_event.text if recording.end_event else None
    return VerificationReport(
        len(recording), missing_count, end_reason, recording.damage + list(dict.fromkeys(errors))
    )


def _check_page_structure(recording: Recording, entry: FrameEntry) -> None:
    """Compare every byte around the pixels with what the log implies, which exposes damage to either."""
    shape, path = recording.header.camera.shape, recording.path / entry.file
    page = PageLayout(entry.offset, shape, recording.log.read_line(entry.index))
    next_ifd_offset = PageLayout(page.end, shape).ifd_offset
    if entry.index + 1 < len(recording):
        valid_links = [next_ifd_offset if recording.get_entry(entry.index + 1).file == entry.file else 0]
    else:
        valid_links = [0] if recording.end_event else [0, next_ifd_offset]
    with prefix_errors(path), translate_decode_errors("a segment"), path.open("rb") as file:
        file_header = page.encode_file_header()
        if entry.page == 0 and file.read(len(file_header)) != file_header:
            raise FileFormatError("the TIFF header is damaged")
        file.seek(page.pixels_end)
        if file.read(page.end - page.pixels_end) not in map(page.encode_trailer, valid_links):
            raise FileFormatError(
                f"page {entry.page} disagrees with line {entry.index + 1} of {FRAME_LOG_FILE}"
            )
