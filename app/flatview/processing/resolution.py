"""Slanted-edge measurement of files: captures, which are reconstructed first, and finished images."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from flatview.diagnose.mtf import EdgeMeasurement, find_edges, measure_edge
from flatview.diagnose.regions import Channel, Region, crop_region, select_channel
from flatview.io.capture_formats import CaptureFile, SensorGeometry
from flatview.io.captures import normalize_layout
from flatview.io.frames import FrameSequence, open_frames, share_pixel_scale
from flatview.io.images import IMAGE_SUFFIXES, read_image_samples
from flatview.optics.calibration import DISPLAY_GAMMA, BaseCalibration
from flatview.processing.frame_processor import FrameProcessor, MismatchLog, ReconstructionOptions
from flatview.processing.image_file import get_metadata_path
from flatview.processing.measurements import Record, render_measured_image
from flatview.processing.pipeline import Pipeline, SourceDefaults
from flatview.utils.errors import (
    FlatviewError,
    ShapeError,
    format_shape,
    prefix_errors,
    translate_decode_errors,
)
from flatview.utils.files import list_files
from flatview.utils.images import to_float32

logger = logging.getLogger(__name__)

InputKind = Literal["auto", "capture", "image"]
_FINISHED_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")
_MAX_CLIPPED_FRACTION = 0.02


class LinearImage(NamedTuple):
    """An image to measure."""

    location: str  # its file and frame
    rgb: np.ndarray
    settings: Record  # how it was made
    is_clipped: bool = False  # limited to [0, 1]


def decode_samples(samples: np.ndarray, gamma: float | None = None) -> tuple[np.ndarray, float]:
    """Return linear float32 RGB and the gamma that was undone: by default 2.2 for uint8, and otherwise 1."""
    if (
        samples.dtype.kind not in "uif"
        or not samples.size
        or samples.ndim < 2
        or samples.shape[2:] not in ((), (1,), (3,), (4,))
    ):
        raise ShapeError(f"holds {samples.dtype} of shape {samples.shape}; expected a grey or RGB image")
    gamma = gamma or (DISPLAY_GAMMA if samples.dtype == np.uint8 else 1.0)
    rgb = to_float32(np.atleast_3d(samples))
    rgb = rgb[..., :3] if rgb.shape[2] > 1 else rgb[..., [0, 0, 0]]
    return (rgb if gamma == 1 else np.sign(rgb) * np.abs(rgb) ** gamma), gamma


def read_samples(path: Path) -> np.ndarray:
    """Return the samples of an image file or a .npy file, in their stored type."""
    if path.suffix.lower() != ".npy":
        return read_image_samples(path)
    with prefix_errors(path), translate_decode_errors("a NumPy array"):
        return np.array(np.lib.format.open_memmap(path, "r"))


def measure_image(rgb: np.ndarray, regions: Sequence[Region], channel: Channel) -> list[EdgeMeasurement]:
    """Measure the edge in each of `regions`, or else the edges that a search finds."""
    image = select_channel(rgb, channel)
    return [measure_edge(image, region) for region in regions] or find_edges(image)


def is_capture(path: Path, calibration: BaseCalibration) -> bool:
    """Return whether `path` holds frames that fit `calibration`, rather than a finished image."""
    if path.is_dir() or path.suffix.lower() not in _FINISHED_SUFFIXES:
        return True
    geometry = SensorGeometry.from_calibration(calibration)
    with suppress(FlatviewError), closing(CaptureFile(path, geometry)) as file:
        shape = normalize_layout(file.read_samples(0).samples, geometry).shape
        calibration.check_frame_shape(shape)
        return shape[:2] != calibration.scene_shape or not get_metadata_path(path).exists()
    return False


class ResolutionBatch:
    """Measures the edges in every image and frame of `input_paths`.

    Attributes:
        input_paths: every file that it reads, for an OutputGuard.
    """

    def __init__(
        self,
        input_paths: Sequence[Path],
        method: str,
        options: ReconstructionOptions,
        kind: InputKind = "auto",
        gamma: float | None = None,
    ) -> None:
        self._method, self._options, self._gamma = method, options, gamma
        self._pipeline = Pipeline(options.config)
        self.input_paths = [*input_paths, *self._pipeline.input_paths]
        self._sources: list[FrameSequence | Path | FlatviewError | OSError] = []
        calibration = self._pipeline.base_calibration
        for path in input_paths:
            try:
                if kind == "capture" or (kind == "auto" and is_capture(path, calibration)):
                    frames = open_frames(path, bit_depth=options.bit_depth, calibration=calibration)
                    self._sources.append(frames)
                    self.input_paths += frames.input_paths
                else:
                    self._sources += (path.is_dir() and list_files(path, _FINISHED_SUFFIXES)) or [path]
            except (FlatviewError, OSError) as error:
                self._sources.append(error)
        share_pixel_scale(source for source in self._sources if isinstance(source, FrameSequence))
        self._mismatch_log = MismatchLog()

    def iterate_results(
        self, regions: Sequence[Region], channel: Channel, announce: Callable[[Pipeline], None]
    ) -> Iterator[tuple[LinearImage, list[EdgeMeasurement]] | FlatviewError | OSError]:
        """Yield each image with its edges, or its error. `announce` is called once for each calibration."""
        for load_image in self._iterate_loaders(announce):
            if isinstance(load_image, Exception):
                yield load_image
                continue
            try:
                image = load_image()
                with prefix_errors(_describe_source(image)):
                    edges = measure_image(image.rgb, regions, channel)
            except (FlatviewError, OSError) as error:
                yield error
                continue
            if image.is_clipped and any(
                _is_clipped(crop_region(image.rgb, edge.region), channel) for edge in edges
            ):
                logger.warning(
                    "%s: is clipped near an edge, which biases the MTF; use a linear file.", image.location
                )
            yield image, edges
        self._mismatch_log.log_total()

    def _iterate_loaders(
        self, announce: Callable[[Pipeline], None]
    ) -> Iterator[Callable[[], LinearImage] | FlatviewError | OSError]:
        announced_paths, methods = set(), [self._method]
        for source in self._sources:
            if not isinstance(source, FrameSequence):
                yield partial(self._read_image, source) if isinstance(source, Path) else source
                continue
            pipeline = self._pipeline = self._pipeline.replace(SourceDefaults.from_frames(source))
            if pipeline.calibration_path not in announced_paths:
                announced_paths.add(pipeline.calibration_path)
                announce(pipeline)
            temporal_methods = methods if self._options.temporal else ()
            processor = FrameProcessor(pipeline, methods, self._options, temporal_methods, is_linear=True)
            with source:
                yield from (
                    partial(self._reconstruct_image, processor, source, index) for index in range(len(source))
                )

    def _read_image(self, path: Path) -> LinearImage:
        samples = read_samples(path)
        with prefix_errors(path):
            rgb, gamma = decode_samples(samples, self._gamma)
        return LinearImage(
            str(path),
            rgb,
            {"method": None, "lambda": None, "focus_mm": None, "gamma": gamma},
            samples.dtype.kind == "u",
        )

    def _reconstruct_image(self, processor: FrameProcessor, frames: FrameSequence, index: int) -> LinearImage:
        _, pipeline, (reconstruction,), (weight,), warning = processor.create_job(frames, index)()
        self._mismatch_log.add_warning(warning)
        settings = {
            "method": self._method,
            "lambda": weight,
            "focus_mm": pipeline.calibration.focus_distance_mm,
            "gamma": None,
        }
        return LinearImage(
            frames.get_location(index), render_measured_image(pipeline.tone_mapper, reconstruction), settings
        )


def _describe_source(image: LinearImage) -> str:
    """Return the location, and for a finished image say so: it may be a capture of another camera."""
    is_finished = image.settings["method"] is None
    return image.location + f" (read as a finished {format_shape(image.rgb.shape[:2])} image)" * is_finished


def _is_clipped(rgb: np.ndarray, channel: Channel) -> bool:
    return bool(select_channel((rgb <= 0) | (rgb >= 1), channel).mean() > _MAX_CLIPPED_FRACTION)
