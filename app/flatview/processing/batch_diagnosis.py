"""Diagnosis of stored frames."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from flatview.diagnose.diagnosis import diagnose_frame
from flatview.diagnose.records import DiagnosisRecord, create_record
from flatview.diagnose.tracking import SourceTracker, TrackedSource
from flatview.io.frames import FrameSequence, is_recording, open_frames, share_pixel_scale
from flatview.optics.frame import Frame
from flatview.processing.pipeline import Pipeline, PipelineConfig, SourceDefaults
from flatview.reconstruct.base import PreparedFrame
from flatview.utils.errors import FlatviewError, prefix_errors
from flatview.utils.threads import map_with_prefetch


class DiagnosisJob(NamedTuple):
    frame: Frame | Callable[[], Frame]  # a function reads it on a worker thread
    pipeline: Pipeline
    tracker: SourceTracker  # keeps the IDs of bright sources from frame to frame


class _PreparedJob(NamedTuple):
    frame: Frame
    prepared: PreparedFrame
    tracker: SourceTracker
    sources: tuple[TrackedSource, ...] = ()


class BatchDiagnosis:
    """Diagnoses every frame of `input_paths`: captures, directories of captures, or recordings."""

    def __init__(
        self, input_paths: Sequence[Path], config: PipelineConfig, bit_depth: int | None = None
    ) -> None:
        self._config, self._pipeline = config, None
        if config.calibration or not all(map(is_recording, input_paths)):
            self._pipeline = Pipeline(config)  # an invalid option fails once, instead of for each input
        calibration = self._pipeline.base_calibration if self._pipeline else None
        self._sequences: list[FrameSequence] = []
        self._open_errors: list[Exception] = []
        for path in input_paths:
            try:
                self._sequences.append(open_frames(path, bit_depth=bit_depth, calibration=calibration))
            except (FlatviewError, OSError) as error:
                self._open_errors.append(error)
        share_pixel_scale(self._sequences)
        # Every file that is read, for an OutputGuard.
        self.input_paths = [
            *input_paths,
            *(path for frames in self._sequences for path in frames.input_paths),
        ]
        self.input_paths += self._pipeline.input_paths if self._pipeline else []

    def iterate_records(
        self, announce: Callable[[Pipeline], None] = lambda pipeline: None
    ) -> Iterator[DiagnosisRecord | Exception]:
        """Yield a record for each frame, or the error of a frame or input that cannot be read.

        `announce` is called once for each calibration in use.
        """
        yield from self._open_errors
        try:
            yield from diagnose_frames(self._create_jobs(announce))
        finally:
            for frames in self._sequences:
                frames.close()

    def _create_jobs(self, announce: Callable[[Pipeline], None]) -> Iterator[DiagnosisJob | Exception]:
        announced_paths = set()
        for frames in self._sequences:
            try:
                pipeline = self._get_pipeline(SourceDefaults.from_frames(frames))
            except (FlatviewError, OSError) as error:
                yield error
                continue
            if pipeline.calibration_path not in announced_paths:
                announced_paths.add(pipeline.calibration_path)
                announce(pipeline)
            tracker = SourceTracker()
            for index in range(len(frames)):
                yield DiagnosisJob(partial(_read_frame, frames, index), pipeline, tracker)

    def _get_pipeline(self, defaults: SourceDefaults) -> Pipeline:
        self._pipeline = (
            self._pipeline.replace(defaults) if self._pipeline else Pipeline(self._config, defaults)
        )
        return self._pipeline


def _read_frame(frames: FrameSequence, index: int) -> Frame:
    try:
        return frames[index]
    finally:
        if index == len(frames) - 1:
            frames.close()  # thousands of stacks must not all stay open


def diagnose_frames(
    jobs: Iterable[DiagnosisJob | Exception],
) -> Generator[DiagnosisRecord | Exception, None, None]:
    """Yield the record or the error of each job, in order. Only the tracking of sources is sequential."""
    tracked_frames = map(_track_sources, map_with_prefetch(_prepare_frame, jobs))
    yield from map_with_prefetch(_create_record, tracked_frames)


def _prepare_frame(job: DiagnosisJob | Exception) -> _PreparedJob | Exception:
    if isinstance(job, Exception):
        return job
    try:
        frame = job.frame if isinstance(job.frame, Frame) else job.frame()
        with prefix_errors(frame.name or "the frame"):
            return _PreparedJob(frame, job.pipeline.prepare_frame(frame, fit_sources=True), job.tracker)
    except (FlatviewError, OSError) as error:
        return error


def _track_sources(job: _PreparedJob | Exception) -> _PreparedJob | Exception:
    if isinstance(job, Exception) or not job.prepared.source_fit:
        return job
    return job._replace(sources=job.tracker.track_sources(job.prepared.source_fit))


def _create_record(job: _PreparedJob | Exception) -> DiagnosisRecord | Exception:
    if isinstance(job, Exception):
        return job
    return create_record(job.frame, diagnose_frame(job.prepared, job.sources))
