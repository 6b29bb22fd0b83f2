"""The public reconstruction functions."""

import os
import threading
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from flatview.api import arguments
from flatview.api.arguments import CalibrationLike, FrameLike, FramesLike, PathLike
from flatview.diagnose.tracking import SourceTracker
from flatview.inference.session import Device
from flatview.io.frames import is_recording, open_frames
from flatview.io.sequence import FrameSequence
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import Frame
from flatview.processing import image_file
from flatview.processing.batch_diagnosis import DiagnosisJob, diagnose_frames
from flatview.processing.frame_processor import get_regularization_weight
from flatview.processing.pipeline import Pipeline, PipelineConfig, SourceDefaults
from flatview.reconstruct.base import Reconstruction, Reconstructor
from flatview.reconstruct.bright_sources.removal import force_subtraction
from flatview.reconstruct.registry import METHOD_NAMES
from flatview.utils.errors import OutputPathError, prefix_errors
from flatview.utils.output import OutputGuard
from flatview.utils.threads import map_with_prefetch, single_blas_thread

Output = Literal["image", "display", "linear"]


def create_pipeline(
    calibration: Any, focus_mm: Any = None, model: Any = None, device: Any = "auto"
) -> Pipeline:
    """Return the pipeline for the unchecked arguments of a public function."""
    arguments.check_positive(focus_mm=focus_mm)
    arguments.check_choice("device", device, get_args(Device))
    model_path = None if model is None else arguments.resolve_path("model", model)
    focus_mm = focus_mm and float(focus_mm)
    return Pipeline(PipelineConfig(arguments.locate_calibration(calibration), model_path, focus_mm, device))


def get_source_defaults(pipeline: Pipeline, frames: Any) -> SourceDefaults:
    """Return the set-up of `frames` if they are a recording and no calibration was requested."""
    if pipeline.config.calibration is not None:
        return SourceDefaults()
    if isinstance(frames, str | os.PathLike) and is_recording(arguments.resolve_path("frame", frames)):
        frames = open_frames(frames)
    return SourceDefaults.from_frames(frames) if isinstance(frames, FrameSequence) else SourceDefaults()


class FrameReconstructor:
    """A function from frames to images, which `flatview.reconstructor` creates."""

    def __init__(
        self, pipeline: Pipeline, method: str, output: Output, bit_depth: int | None, **options: Any
    ) -> None:
        self._method, self._output, self._bit_depth, self._options = method, output, bit_depth, options
        self._lock: AbstractContextManager[object] = (
            threading.Lock() if options["temporal"] else nullcontext()
        )
        self._setup = pipeline, pipeline.create_reconstructor(method, **options)

    @property
    def calibration(self) -> BaseCalibration:
        """The calibration in use, at the distance of focus."""
        return self._setup[0].calibration

    def __call__(self, frame: FramesLike) -> np.ndarray:
        """Return float32 RGB, shape (height, width, 3), or (count, height, width, 3) for a batch.

        Args:
            frame: A `Frame`, an array or the path of a capture. A batch is a sequence of them, an array with
                a leading axis, the result of `open_frames`, or the path of a stack, directory or recording.

        Raises:
            FlatviewError: A frame cannot be read, or does not fit the calibration.
        """
        pipeline, solver = self._get_setup(frame)
        frames, is_batch = arguments.resolve_frames(frame, pipeline.calibration, self._bit_depth)
        reconstruct = partial(self._reconstruct, pipeline, solver, output=self._output)
        # Whole frames scale better across cores than the stages of one frame do.
        is_parallel = is_batch and not self._options["temporal"]
        images = [image for image, _ in (map_with_prefetch if is_parallel else map)(reconstruct, frames)]
        return np.stack(images) if is_batch else images[0]

    def save_image(self, frame: FrameLike, path: PathLike, overwrite: bool = False) -> dict[str, Any]:
        """Reconstruct one frame, and write the image with a JSON file of its metadata, as the command does.

        Args:
            frame: A `Frame`, an array or the path of a capture.
            path: `.tiff`, `.tif` and `.npy` get the linear float32 image, and `.png` or `.jpg` 8 bits.
            overwrite: Replace existing files, but never one that was passed as a path.

        Returns:
            The stored metadata: exposure, gain, λ, focus, and the hashes of calibration and model.

        Raises:
            FlatviewError: The frame is invalid, or `path` cannot be written.
        """
        arguments.check_flags(overwrite=overwrite)
        path = arguments.resolve_path("path", path)
        pipeline, solver = self._get_setup(frame)
        capture_path = (
            arguments.resolve_path("frame", frame) if isinstance(frame, str | os.PathLike) else None
        )
        guard = OutputGuard([capture_path, *pipeline.input_paths], overwrite)
        frame = arguments.resolve_frame(frame, pipeline.calibration, self._bit_depth)
        eight_bit_output: Output = "image" if self._output == "image" else "display"
        is_linear = path.suffix.lower() in image_file.LINEAR_SUFFIXES
        image, reconstruction = self._reconstruct(
            pipeline, solver, frame, "linear" if is_linear else eight_bit_output
        )
        weight = get_regularization_weight(solver)
        metadata = image_file.describe_image(pipeline, self._method, weight, frame, reconstruction)
        with arguments.translate_os_errors(OutputPathError):
            return image_file.write_image_with_metadata(path, image, metadata, guard)

    def reset_filter(self) -> None:
        """Make the temporal filter forget the frames so far."""
        pipeline = self._setup[0]
        self._setup = pipeline, pipeline.create_reconstructor(self._method, **self._options)

    def _get_setup(self, frames: Any) -> tuple[Pipeline, Reconstructor]:
        pipeline, _ = setup = self._setup
        if (defaults := get_source_defaults(pipeline, frames)) != pipeline.defaults:
            pipeline = pipeline.replace(defaults)
            setup = self._setup = pipeline, pipeline.create_reconstructor(self._method, **self._options)
        return setup

    @single_blas_thread
    def _reconstruct(
        self, pipeline: Pipeline, solver: Reconstructor, frame: Frame, output: Output
    ) -> tuple[np.ndarray, Reconstruction]:
        with self._lock, prefix_errors(frame.name or "the frame"):
            prepared = pipeline.prepare_frame(frame, [solver])
            result = solver.reconstruct_frame(force_subtraction(prepared) if output == "linear" else prepared)
        mapper = pipeline.tone_mapper
        if output == "display":
            return mapper.map_image(result).to_float32(), result
        return (mapper.render_linear if output == "linear" else mapper.render_image)(result), result


def reconstructor(
    method: str = "network",
    calibration: CalibrationLike | None = None,
    *,
    output: Output = "image",
    model: PathLike | None = None,
    lam: float | None = None,
    remove_lamps: bool | None = None,
    focus_mm: float | None = None,
    temporal: bool = False,
    device: Device = "auto",
    bit_depth: int | None = None,
) -> FrameReconstructor:
    """Return a function from a frame to float32 RGB, shape (height, width, 3). A sequence gives a batch.

    Creating it decomposes the calibration, so create it once. Threads may share it.

    Args:
        method: "network", "tikhonov" or "tv".
        calibration: A calibration, or the path of one or of a recording. The default is the bundled one,
            except that a recording which is passed whole or sliced brings its own, and its focus.
        output: "linear" is camera RGB that is proportional to the light, neither clipped nor normalized.
            "display" is in [0, 1], with the colour and tone of the window. "image" is what a PNG gets: the
            same, except for Tikhonov, which is linear and scaled to its maximum as in the paper.
        model: The path of an ONNX model, or "quality". The default is the bundled live network.
        lam: λ of "tikhonov" or "tv". The default follows the calibration.
        remove_lamps: Fit bright sources separately and repair clipping. The default is on for the network.
        focus_mm: The distance of the scene. The default is the calibration's.
        temporal: Average still regions over consecutive frames. The function then keeps state between
            calls, and needs the frames in order.
        device: "auto", "cpu" or "cuda".
        bit_depth: The significant bits, 8 to 16, of arrays and files that declare no scale.

    Raises:
        FlatviewError: An argument is invalid, or the calibration or model cannot be read.
    """
    arguments.check_choice("method", method, METHOD_NAMES)
    arguments.check_choice("output", output, get_args(Output))
    arguments.check_positive(lam=lam)
    arguments.check_flags(remove_lamps=remove_lamps, temporal=temporal)
    arguments.check_integer("bit_depth", bit_depth, 8, 16)
    pipeline = create_pipeline(calibration, focus_mm, model, device).replace(
        full_precision=output == "linear"
    )
    return FrameReconstructor(
        pipeline,
        method,
        output,
        bit_depth,
        regularization_weight=lam and float(lam),
        remove_sources=remove_lamps,
        temporal=temporal,
    )


def estimate_focus(
    frame: FrameLike, calibration: CalibrationLike | None = None, *, bit_depth: int | None = None
) -> float:
    """Return the distance of the scene in mm, for `focus_mm`, as `--focus auto` finds it.

    Args:
        frame: A `Frame`, an array or the path of a capture.
        calibration: A calibration or its path. The default is the bundled one.
        bit_depth: The significant bits, 8 to 16, of an array or file that declares no scale.

    Raises:
        FlatviewError: An argument is invalid, or the frame does not fit the calibration.
    """
    pipeline = create_pipeline(calibration)
    frame = arguments.resolve_frame(frame, pipeline.calibration, bit_depth)
    with prefix_errors(frame.name or "the frame"):
        return pipeline.autofocus(frame).calibration.focus_distance_mm


@single_blas_thread
def diagnose_frame(
    frame: FramesLike,
    calibration: CalibrationLike | None = None,
    *,
    focus_mm: float | None = None,
    bit_depth: int | None = None,
) -> dict[str, Any] | list[dict[str, Any]]:
    """Return the exposure, bright sources, model fit and advice of a frame, or a list of them for a batch.

    Each call decomposes the calibration, so pass many frames at once. Sources then keep their IDs.

    Args:
        frame: A frame or a batch, in any form that the result of `reconstructor` takes.
        calibration: A calibration or its path. The default is a recording's own, or the bundled one.
        focus_mm: The distance of the scene. The default is the calibration's.
        bit_depth: The significant bits, 8 to 16, of arrays and files that declare no scale.

    Returns:
        The object that `flatview diagnose --json` prints: "status", "advice", "sources", "clipped",
        "level_by_plane", "residual", "snr_db", "noise" and so on.

    Raises:
        FlatviewError: An argument is invalid, or a frame does not fit the calibration.
    """
    pipeline = create_pipeline(calibration, focus_mm)
    pipeline = pipeline.replace(get_source_defaults(pipeline, frame))
    frames, is_batch = arguments.resolve_frames(frame, pipeline.calibration, bit_depth)
    tracker, records = SourceTracker(), []
    with closing(diagnose_frames(DiagnosisJob(item, pipeline, tracker) for item in frames)) as results:
        for record in results:
            if isinstance(record, Exception):
                raise record
            records.append(record)
    return records if is_batch else records[0]
