"""One entry point for a capture, a stack, a directory of captures or a recording."""

import bisect
import itertools
import logging
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from flatview.io.capture_formats import (
    CAPTURE_SUFFIXES,
    SINGLE_FRAME_SUFFIXES,
    CaptureFile,
    SensorGeometry,
    is_single_frame_tiff,
)
from flatview.io.captures import PixelScale, convert_samples_to_frame, holds_counts, normalize_layout
from flatview.io.images import IMAGE_SUFFIXES, TIFF_SUFFIXES
from flatview.io.recording.reader import Recording
from flatview.io.recording.schema import FRAME_LOG_FILE, HEADER_FILE, is_recording
from flatview.io.sequence import FrameSequence
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import Frame
from flatview.utils.errors import FileFormatError, FlatviewError, format_count, prefix_errors
from flatview.utils.files import list_files

__all__ = ["CaptureSequence", "FrameSequence", "is_recording", "open_frames", "share_pixel_scale"]

logger = logging.getLogger(__name__)

_OTHER_IMAGE_SUFFIXES = ".avi .bin .cr2 .dng .exr .fit .fits .gif .h5 .heic .jp2 .mp4 .nef .npz .pfm .pnm"
_LISTED_SUFFIXES = {*CAPTURE_SUFFIXES, *IMAGE_SUFFIXES, *_OTHER_IMAGE_SUFFIXES.split()}
_MAX_NAMED_FILES = 20
_MISSING_HEADER_WARNING = (
    "%s: is missing; the TIFF files are read as captures, without the recording's calibration or checksums"
)


def open_frames(
    path: str | PathLike[str], *, bit_depth: int | None = None, calibration: BaseCalibration | None = None
) -> FrameSequence:
    """Return at least one frame. `flatview.open_frames` validates and documents the arguments."""
    path = Path(path)
    if is_recording(path):
        frames: FrameSequence = Recording(path, partial(logger.warning, "%s"))
    else:
        if (path / FRAME_LOG_FILE).is_file():
            logger.warning(_MISSING_HEADER_WARNING, path / HEADER_FILE)
        frames = CaptureSequence(path, bit_depth, SensorGeometry.from_calibration(calibration))
    if not len(frames):
        content = "frames" if is_recording(path) else f"captures ({', '.join(CAPTURE_SUFFIXES)})"
        raise FileFormatError(f"{path}: holds no {content}")
    return frames


class CaptureSequence(FrameSequence):
    """A capture file, or a directory's in natural order, where a damaged file is one frame that raises."""

    def __init__(self, path: Path, bit_depth: int | None, geometry: SensorGeometry) -> None:
        self.path, self.geometry = path, geometry
        self._is_directory = path.is_dir()
        frame_counts = (
            count_directory_frames(path, geometry)
            if self._is_directory
            else {path: _count_frames(path, geometry)}
        )
        self.files = list(frame_counts)
        self.input_paths = [path, *self.files]
        self.scale = PixelScale(bit_depth, partial(sample_frames, frame_counts, geometry))
        self._start_indices = [0, *itertools.accumulate(frame_counts.values())]
        self._open_stack: CaptureFile | None = None  # stays open, because finding a page traverses the file
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._start_indices[-1]

    def _locate_frame(self, index: int) -> tuple[Path, int | None]:
        """Return the file of frame `index`, and its page if the file is a stack."""
        file_index = bisect.bisect_right(self._start_indices, index) - 1
        start, end = self._start_indices[file_index : file_index + 2]
        return self.files[file_index], index - start if end - start > 1 else None

    def get_name(self, index: int) -> str:
        path, page = self._locate_frame(index)
        return path.name if page is None else f"{path.stem}_{page:04d}{path.suffix}"

    def get_location(self, index: int) -> str:
        path, page = self._locate_frame(index)
        return str(path) if page is None else f"{path}, frame {page}"

    def _read_frame(self, index: int) -> Frame:
        path, page = self._locate_frame(index)
        if page is None:
            return read_first_frame(path, self.scale, self.geometry, index)
        with self._lock:
            if self._open_stack is None or self._open_stack.path != path:
                self._close_stack()
                self._open_stack = CaptureFile(path, self.geometry)
            stored = self._open_stack.read_samples(page)
        with prefix_errors(location := self.get_location(index)):
            return convert_samples_to_frame(
                stored, self.scale, self.geometry, location, id=index, name=self.get_name(index)
            )

    def close(self) -> None:
        with self._lock:
            self._close_stack()

    def _close_stack(self) -> None:
        if self._open_stack is not None:
            self._open_stack.close()
        self._open_stack = None


def read_first_frame(path: Path, scale: PixelScale, geometry: SensorGeometry, frame_id: int = 0) -> Frame:
    with closing(CaptureFile(path, geometry)) as file:
        stored = file.read_samples(0)
    with prefix_errors(path):
        return convert_samples_to_frame(stored, scale, geometry, str(path), id=frame_id, name=path.name)


def share_pixel_scale(sequences: Iterable[FrameSequence]) -> None:
    """Make the capture files among `sequences` infer one bit depth. Directories keep their own."""
    files = [each for each in sequences if isinstance(each, CaptureSequence) and each.files == [each.path]]
    if len(files) > 1 and files[0].scale.bit_depth is None:
        scale = PixelScale(
            None, partial(sample_frames, {each.path: len(each) for each in files}, files[0].geometry)
        )
        for sequence in files:
            sequence.scale = scale


def sample_frames(
    frame_counts: dict[Path, int], geometry: SensorGeometry, sample_count: int
) -> Iterator[np.ndarray]:
    """Yield those of `sample_count` evenly spaced frames that are readable and declare no scale."""
    frames = [(path, page) for path, frame_count in frame_counts.items() for page in range(frame_count)]
    if len(frames) == 1:  # the caller has already decoded it
        return
    indices = np.linspace(0, len(frames) - 1, min(sample_count, len(frames))).round().astype(int)
    for path, group in itertools.groupby((frames[index] for index in indices), key=lambda frame: frame[0]):
        with suppress(FlatviewError), closing(CaptureFile(path, geometry)) as file:
            for _, page in group:
                stored = file.read_samples(page)
                if stored.max_value is None and holds_counts(
                    samples := normalize_layout(stored.samples, geometry)
                ):
                    yield samples


def count_directory_frames(directory: Path, geometry: SensorGeometry) -> dict[Path, int]:
    """Return the frame count of each capture in `directory`, and log the other image files."""
    frame_counts, skipped_names = {}, []
    for path in list_files(directory, _LISTED_SUFFIXES):
        suffix = path.suffix.lower()
        try:
            is_single = suffix in SINGLE_FRAME_SUFFIXES or (
                suffix in TIFF_SUFFIXES and is_single_frame_tiff(path)
            )
            frame_counts[path] = 1 if is_single else max(_count_frames(path, geometry), 1)
        except (FlatviewError, OSError, struct.error):
            if suffix in CAPTURE_SUFFIXES and suffix != ".mat":  # a calibration is often kept with captures
                frame_counts[path] = 1
            else:
                skipped_names.append(path.name)
    if skipped_names:
        names = ", ".join(skipped_names[:_MAX_NAMED_FILES]) + (
            ", …" if skipped_names[_MAX_NAMED_FILES:] else ""
        )
        logger.warning(
            "%s: skipped %s without a readable raw capture: %s",
            directory,
            format_count(len(skipped_names), "file"),
            names,
        )
    return frame_counts


def _count_frames(path: Path, geometry: SensorGeometry) -> int:
    with closing(CaptureFile(path, geometry)) as file:
        return file.frame_count
