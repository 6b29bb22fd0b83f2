"""Export of stored frames to a video, to stills, or to raw frames."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from flatview.io.frames import FrameSequence, is_recording, open_frames
from flatview.io.images import (
    IMAGE_SUFFIXES,
    RAW_IMAGE_SUFFIXES,
    get_raw_suffix,
    write_image,
    write_raw_image,
)
from flatview.io.recording.reader import Recording
from flatview.processing.batch import OutputNames, check_output_directory
from flatview.processing.frame_processor import (
    FrameProcessor,
    MismatchLog,
    ProcessedFrame,
    ReconstructionOptions,
)
from flatview.processing.pipeline import Pipeline, SourceDefaults
from flatview.processing.tone import ToneMappedImage, WhiteLevelSmoother
from flatview.processing.video import VIDEO_SUFFIXES, write_video
from flatview.utils.errors import FlatviewError, OutputPathError, ParameterError
from flatview.utils.output import OutputGuard
from flatview.utils.progress import ProgressCallback, ignore_progress
from flatview.utils.threads import map_with_prefetch

logger = logging.getLogger(__name__)
T = TypeVar("T")

_CAPTIONS = {"network": "Network", "tikhonov": "Tikhonov", "tv": "Total variation"}
_UNSUPPORTED_VIDEO_SUFFIXES = (".avi", ".mov", ".mkv", ".m4v", ".mpg", ".wmv")
_FPS_RANGE = (0.1, 600)  # the time bases of the containers resolve these
_SLIDE_SHOW_FPS = 10.0  # for captures and time-lapses
_MAX_GAP_SECONDS = 60  # longer gaps are shortened
_MAX_JITTER_INTERVALS = 0.75
_MIN_PANE_SIZE = 512  # players blur anything smaller
_CAPTION_HEIGHT = 32


@dataclass(frozen=True)
class ExportOptions:
    """Selects `frame_count` frames, `step` apart, from index `start`."""

    methods: Sequence[str] = ("network", "tikhonov")  # one pane each
    start: int = 0
    frame_count: int | None = None
    step: int = 1
    fps: float | None = None  # a constant rate instead of the recorded times
    raw: bool = False  # write the raw frames instead of reconstructions


class ExportResult(NamedTuple):
    exported_count: int
    failed_count: int
    is_cancelled: bool


class FrameExport:
    """Exports `input_path` to a video, one image or a directory of images, by the suffix of `output_path`.

    The constructor checks the arguments, and `run` does the work on any thread. A frame that cannot be read
    is reported and left out.
    """

    def __init__(
        self,
        input_path: Path,
        output_path: Path,
        options: ExportOptions,
        reconstruction: ReconstructionOptions,
        overwrite: bool = False,
    ) -> None:
        self._output_path, self._options = output_path, options
        suffix = "" if output_path.is_dir() else output_path.suffix.lower()
        self._is_video, self._is_still = suffix in VIDEO_SUFFIXES, suffix in (*IMAGE_SUFFIXES, ".npy")
        if suffix in _UNSUPPORTED_VIDEO_SUFFIXES:
            raise OutputPathError(f"{output_path}: unsupported video format; use {', '.join(VIDEO_SUFFIXES)}")
        if options.raw and (self._is_video or self._is_still) and suffix not in RAW_IMAGE_SUFFIXES:
            raise OutputPathError(
                f"{output_path}: raw frames need a directory, or one of {', '.join(RAW_IMAGE_SUFFIXES)}"
            )
        self._frames, self.pipeline = _open_source(input_path, reconstruction, options.raw)
        indices = range(len(self._frames))
        self._indices = indices[options.start :: options.step][: 1 if self._is_still else options.frame_count]
        if not self._indices:
            raise ParameterError(f"{input_path}: has no frame {options.start}; its last is {indices[-1]}")
        pipeline_paths = self.pipeline.input_paths if self.pipeline else []
        self._guard = OutputGuard(self._frames.input_paths + pipeline_paths, overwrite)
        if self._is_video or self._is_still:
            self._guard.check_file(output_path)
        else:
            check_output_directory(output_path, [input_path], self._guard)
        if self._is_still:
            self._guard.check_directory(output_path.parent)
        self._processor, self._caption_suffix = None, " (simulated)" if self._frames.simulated else ""
        if self.pipeline and not options.raw:
            if reconstruction.autofocus:  # once, because a focus for each frame would flicker
                with self._frames:
                    self.pipeline = self.pipeline.autofocus(self._frames[self._indices[0]])
                self._caption_suffix += f", focus {self.pipeline.focus_mm:.0f} mm"
            temporal_methods = options.methods if reconstruction.temporal else []
            if reconstruction.temporal is None and isinstance(self._frames, Recording):
                temporal_methods = ["network"]  # as in a replay; other captures open as stills
            self._processor = FrameProcessor(
                self.pipeline, options.methods, replace(reconstruction, autofocus=False), temporal_methods
            )
        self._names = OutputNames(output_path)
        self._exported_count = self._failed_count = 0

    def run(
        self,
        progress: ProgressCallback = ignore_progress,
        cancel: threading.Event | None = None,
        report_error: Callable[[FlatviewError], None] = logger.error,
    ) -> ExportResult:
        """Write the output. Setting `cancel` keeps the stills written so far, and discards a video."""
        self._progress, self._cancel, self._report_error = progress, cancel or threading.Event(), report_error
        with self._frames, suppress(CancelledError):
            if self._processor:
                self._write_reconstructions(self._processor)
            else:
                self._write_raw_frames()
        is_cancelled = self._exported_count + self._failed_count < len(self._indices)
        return ExportResult(self._exported_count, self._failed_count, is_cancelled)

    def _write_reconstructions(self, processor: FrameProcessor) -> None:
        with closing(self._render_frames(processor)) as images:
            if self._is_video:
                timed_images = ((time, rgb) for _, time, rgb in images)
                write_video(self._output_path, timed_images, self._get_rate()[0], self._guard)
            else:
                stills = ((self._assign_path(index), rgb) for index, _, rgb in images)
                deque(map_with_prefetch(lambda still: write_image(*still, self._guard), stills), maxlen=0)

    def _write_raw_frames(self) -> None:
        pipeline = self.pipeline
        bayer = pipeline.calibration.bayer if pipeline and pipeline.calibration_origin != "bundled" else None
        jobs = (partial(self._frames.__getitem__, index) for index in self._indices)
        with closing(self._run_jobs(jobs)) as frames:
            for index, frame in frames:
                path = self._assign_path(index, get_raw_suffix(frame))
                write_raw_image(path, replace(frame, bayer=frame.bayer or bayer), self._guard)

    def _assign_path(self, index: int, suffix: str = ".png") -> Path:
        if self._is_still:
            return self._output_path
        return self._names.assign_path(self._frames.get_name(index)).with_suffix(suffix)

    def _run_jobs(self, jobs: Iterable[Callable[[], T]]) -> Generator[tuple[int, T], None, None]:
        """Yield each selected index with the result of its job, except those that fail."""

        def run_job(job: Callable[[], T]) -> T | FlatviewError:
            try:
                return job()
            except FlatviewError as error:
                return error

        for position, result in enumerate(map_with_prefetch(run_job, jobs)):
            if self._cancel.is_set():
                raise CancelledError
            if isinstance(result, FlatviewError):
                self._report_error(result)
                self._failed_count += 1
            else:
                yield self._indices[position], result
                self._exported_count += 1
            self._progress((position + 1) / len(self._indices))

    def _render_frames(
        self, processor: FrameProcessor
    ) -> Generator[tuple[int, float, np.ndarray], None, None]:
        """Yield the index, the video time and the uint8 RGB panes of each frame, with the window's levels."""

        def map_images(process: Callable[[], ProcessedFrame]) -> tuple[list[ToneMappedImage], str]:
            result = process()
            return list(map(result.pipeline.tone_mapper.map_image, result.reconstructions)), result.warning

        jobs = (partial(map_images, processor.create_job(self._frames, index)) for index in self._indices)
        suffix = self._caption_suffix
        panes = [(WhiteLevelSmoother(), _CAPTIONS.get(name, name) + suffix) for name in self._options.methods]
        times, mismatch_log = dict(zip(self._indices, self._iterate_times(), strict=True)), MismatchLog()
        for index, (images, warning) in self._run_jobs(jobs):
            mismatch_log.add_warning(warning)
            rendered = [
                _draw_pane(smoother.render(image, times[index]), caption)
                for (smoother, caption), image in zip(panes, images, strict=True)
            ]
            yield index, times[index], np.hstack(rendered)
        mismatch_log.log_total()

    def _get_rate(self) -> tuple[float, bool]:
        """Return the nominal frame rate of the video, and whether it follows the recorded times."""
        recorded_fps = (self._frames.fps or 0) / self._indices.step
        fps = self._options.fps or (recorded_fps if recorded_fps >= 1 else _SLIDE_SHOW_FPS)
        return float(np.clip(fps, *_FPS_RANGE)), not self._options.fps and 1 <= recorded_fps <= _FPS_RANGE[1]

    def _iterate_times(self) -> Iterator[float]:
        """Yield each frame's video time: evenly spaced, but within one interval of its recorded time."""
        fps, is_real_time = self._get_rate()
        time, offset = -1 / fps, None  # offset is the recorded time less the video time
        for index in self._indices:
            previous_time, time = time, time + 1 / fps
            if is_real_time and (recorded_time := self._frames.get_time(index)) is not None:
                offset = recorded_time - time if offset is None else offset
                offset = max(offset, recorded_time - previous_time - _MAX_GAP_SECONDS)
                if abs(recorded_time - offset - time) > _MAX_JITTER_INTERVALS / fps:
                    time = max(recorded_time - offset, previous_time + 1 / _FPS_RANGE[1])
            yield time


def _open_source(
    path: Path, options: ReconstructionOptions, is_raw: bool
) -> tuple[FrameSequence, Pipeline | None]:
    """Return the frames and their pipeline. Raw export needs none if a recording states its Bayer order."""
    if not is_recording(path):
        pipeline = Pipeline(options.config)
        return open_frames(path, bit_depth=options.bit_depth, calibration=pipeline.base_calibration), pipeline
    frames = open_frames(path)
    if is_raw and isinstance(frames, Recording) and frames.header.camera.bayer:
        return frames, None
    return frames, Pipeline(options.config, SourceDefaults.from_frames(frames))


def _draw_pane(rgb: np.ndarray, caption: str) -> np.ndarray:
    """Enlarge `rgb` by an even factor, as the codecs require, and add `caption` below it."""
    zoom = 2 * -(-_MIN_PANE_SIZE // (2 * max(rgb.shape)))
    pane = cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    pane = cv2.copyMakeBorder(pane, 0, _CAPTION_HEIGHT, 0, 0, cv2.BORDER_CONSTANT, value=(24, 24, 24))
    cv2.putText(
        pane, caption, (10, len(pane) - 10), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (235,) * 3, 1, cv2.LINE_AA
    )
    return pane
