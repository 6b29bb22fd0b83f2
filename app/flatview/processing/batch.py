"""Reconstruction of stored frames to image files. Each core reads, solves and writes its own frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from flatview.io.frames import FrameSequence, is_recording, open_frames, share_pixel_scale
from flatview.io.images import write_image
from flatview.processing.frame_processor import (
    FrameProcessor,
    MismatchLog,
    ProcessedFrame,
    ReconstructionOptions,
)
from flatview.processing.image_file import (
    describe_image,
    get_metadata_path,
    hash_calibration,
    write_image_with_metadata,
)
from flatview.processing.pipeline import Pipeline, SourceDefaults
from flatview.utils.errors import FlatviewError, OutputPathError, format_error, prefix_errors
from flatview.utils.files import iterate_numbered_paths
from flatview.utils.output import OutputGuard
from flatview.utils.threads import map_with_prefetch

ImageFormat = Literal["png", "tiff", "npy"]


class OutputNames:
    """Assigns each frame its own file in `directory`, numbered if its name is taken."""

    def __init__(self, directory: Path, is_available: Callable[[Path], bool] = lambda path: True) -> None:
        self._directory, self._is_available = directory, is_available
        self._candidates: dict[str, Iterator[Path]] = {}  # resumed, so that equal names take linear time
        self._assigned_names: set[str] = set()

    def assign_path(self, frame_name: str, suffix: str = ".png") -> Path:
        preferred_path = self._directory / f"{Path(frame_name).stem}{suffix}"
        candidates = self._candidates.setdefault(preferred_path.name, iterate_numbered_paths(preferred_path))
        path = next(
            path
            for path in candidates
            if path.name.casefold() not in self._assigned_names and self._is_available(path)
        )
        self._assigned_names.add(path.name.casefold())
        return path


def check_output_directory(directory: Path, capture_paths: Sequence[Path], guard: OutputGuard) -> None:
    """Raise OutputPathError if `guard` refuses `directory`, or could overwrite other captures in it."""
    guard.check_directory(directory)
    capture_directories = (path.resolve().parent for path in capture_paths if path.is_file())
    if guard.overwrite and directory.resolve() in capture_directories:
        raise OutputPathError(
            f"{directory}: holds the input captures, which could be overwritten; use another directory"
        )


class FrameResult(NamedTuple):
    output_path: Path | None = None
    error_message: str = ""
    is_renamed: bool = False  # because its own name was taken
    warning: str = ""
    focus_mm: float | None = None  # the distance that autofocus chose


class BatchReconstruction:
    """Writes an image to `output_directory` for every frame of `input_paths`.

    "tiff" and "npy" hold the linear image. They, and any image with autofocus, get a JSON file of metadata.
    """

    def __init__(
        self,
        input_paths: Sequence[Path],
        output_directory: Path,
        method: str,
        options: ReconstructionOptions,
        overwrite: bool = False,
        image_format: ImageFormat = "png",
    ) -> None:
        self._suffix, self._is_linear = f".{image_format}", image_format != "png"
        options = replace(options, config=replace(options.config, full_precision=self._is_linear))
        self._output_directory, self._method, self._options = output_directory, method, options
        self._has_metadata = self._is_linear or options.autofocus
        self._pipeline: Pipeline | None = None
        self._open_errors: list[str] = []
        self._sources: list[FrameSequence] = []
        calibration = None
        if options.config.calibration or not all(map(is_recording, input_paths)):
            # An invalid option fails here once, instead of for each input.
            calibration = self._create_processor(
                self._get_pipeline(SourceDefaults())
            ).pipeline.base_calibration
        for path in input_paths:
            try:
                self._sources.append(open_frames(path, bit_depth=options.bit_depth, calibration=calibration))
            except (FlatviewError, OSError) as error:
                self._open_errors.append(format_error(error))
        share_pixel_scale(self._sources)
        protected_paths = [*input_paths, *(path for frames in self._sources for path in frames.input_paths)]
        self._guard = OutputGuard(
            protected_paths + list(self._pipeline.input_paths if self._pipeline else ()), overwrite
        )
        check_output_directory(output_directory, input_paths, self._guard)

    def __len__(self) -> int:
        return len(self._open_errors) + sum(map(len, self._sources))

    def iterate_results(
        self, announce: Callable[[Pipeline], None] = lambda pipeline: None
    ) -> Iterator[FrameResult]:
        """Do the work, and yield a result for each frame and for each input that cannot be opened.

        `announce` is called with the first pipeline, and with each later one that has another calibration.
        """
        yield from (FrameResult(error_message=message) for message in self._open_errors)
        mismatch_log = MismatchLog()
        try:
            for result in map_with_prefetch(lambda job: job(), self._create_jobs(announce)):
                mismatch_log.add_warning(result.warning)
                yield result
        finally:
            for frames in self._sources:
                frames.close()
        mismatch_log.log_total()

    def _get_pipeline(self, defaults: SourceDefaults) -> Pipeline:
        """Return the pipeline for `defaults`. Only the latest is kept, since each holds a decomposition."""
        previous = self._pipeline
        self._pipeline = previous.replace(defaults) if previous else Pipeline(self._options.config, defaults)
        return self._pipeline

    def _create_processor(self, pipeline: Pipeline, frames: FrameSequence | None = None) -> FrameProcessor:
        options, methods = self._options, [self._method]
        if options.temporal and options.autofocus and frames:  # the filter's state belongs to one focus
            first_frame = frames[0]
            with prefix_errors(frames.get_location(0)):
                pipeline, options = pipeline.autofocus(first_frame), replace(options, autofocus=False)
        return FrameProcessor(
            pipeline, methods, options, methods if options.temporal else (), self._is_linear
        )

    def _create_jobs(self, announce: Callable[[Pipeline], None]) -> Iterator[Callable[[], FrameResult]]:
        names = OutputNames(self._output_directory, self._is_available)
        announced_paths, processor, follows_single_frame = set(), None, False
        for frames in self._sources:
            # Consecutive files of one frame each, as a wildcard gives them, are one source.
            is_single_frame = len(frames) == 1 and not frames.path.is_dir()
            try:
                if processor is None or not (is_single_frame and follows_single_frame):
                    processor = None
                    pipeline = self._get_pipeline(SourceDefaults.from_frames(frames))
                    processor = self._create_processor(pipeline, frames)
                    calibration_sha256 = hash_calibration(pipeline) if self._has_metadata else ""
            except FlatviewError as error:
                yield partial(FrameResult, error_message=str(error))
                continue
            follows_single_frame = is_single_frame
            if pipeline.calibration_path not in announced_paths:
                announced_paths.add(pipeline.calibration_path)
                announce(pipeline)
            for index in range(len(frames)):
                path = names.assign_path(frames.get_name(index), self._suffix)
                write = partial(self._write_image, path, calibration_sha256)
                yield partial(_run_job, processor.create_job(frames, index), write, frames, index)

    def _is_available(self, path: Path) -> bool:
        is_writable = self._guard.is_writable
        return is_writable(path) and (not self._has_metadata or is_writable(get_metadata_path(path)))

    def _write_image(self, path: Path, calibration_sha256: str, result: ProcessedFrame) -> FrameResult:
        frame, pipeline, (reconstruction,), (weight,), warning = result
        tone_mapper, autofocus = pipeline.tone_mapper, self._options.autofocus
        if self._is_linear:
            image = tone_mapper.render_linear(reconstruction)
        elif self._options.colour:  # the paper's rendering of Tikhonov would ignore them
            image = tone_mapper.map_image(reconstruction).to_float32()
        else:
            image = tone_mapper.render_image(reconstruction)
        if self._has_metadata:
            metadata = describe_image(
                pipeline,
                self._method,
                weight,
                frame,
                reconstruction,
                autofocus=autofocus,
                calibration_sha256=calibration_sha256,
            )
            write_image_with_metadata(path, image, metadata, self._guard)
        else:
            write_image(path, image, self._guard)
        is_renamed = path.stem != Path(frame.name).stem
        return FrameResult(path, "", is_renamed, warning, pipeline.focus_mm if autofocus else None)


def _run_job(
    process: Callable[[], ProcessedFrame],
    write: Callable[[ProcessedFrame], FrameResult],
    frames: FrameSequence,
    index: int,
) -> FrameResult:
    try:
        return write(process())
    except FlatviewError as error:
        return FrameResult(error_message=str(error))
    finally:
        if index == len(frames) - 1:
            frames.close()  # thousands of stacks must not all stay open
