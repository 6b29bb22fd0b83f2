"""From a PSF image, and optionally pairs, to a calibration."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flatview.calibrate.psf import image as psf_image
from flatview.calibrate.psf.alignment import create_flip_matrix, locate_images
from flatview.calibrate.psf.fit import Example, compute_mean_psnr, fit_calibration, reconstruct_frames
from flatview.evaluation.dataset import read_ground_truth
from flatview.io.calibration_file import write_calibration
from flatview.io.capture_formats import SensorGeometry
from flatview.io.datasets import Pair, list_pairs
from flatview.io.frames import CaptureSequence, is_recording, open_frames
from flatview.io.images import read_image
from flatview.optics.bayer import BAYER_ORDERS, MONOCHROME
from flatview.optics.convolution.calibration import (
    MIN_WORKING_SIZE,
    ConvolutionCalibration,
    Region,
    bin_frame,
    check_roi,
)
from flatview.optics.frame import Frame, PlanarFrame, RGBFrame, create_frame
from flatview.reconstruct.convolution.wiener import compute_solver_geometry
from flatview.utils.errors import (
    FileFormatError,
    ParameterError,
    format_count,
    format_shape,
    prefix_errors,
)
from flatview.utils.images import to_float32
from flatview.utils.output import OutputGuard
from flatview.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

DEMOSAICED = "RGB"
MAX_GRID_PIXEL_COUNT, MAX_WINDOW_PIXEL_COUNT = 400_000, 1 << 17  # for the automatic working resolution
_MAX_AVERAGED_FRAME_COUNT = 64
_LOCATED_PAIR_COUNT = 3
_MIN_BLACK_LEVEL = 1e-3  # of full scale


@dataclass(frozen=True)
class PsfOptions:
    roi: tuple[int, int, int, int] | None = None  # top, left, height and width in frame pixels
    binning: int | None = None  # None selects the finest working resolution that runs live
    bayer: str | None = None  # a Bayer order, MONOCHROME or DEMOSAICED; None is the frame's, or estimated
    flip: str = "none"  # a key of alignment.FLIPS
    frame_gamma: float | None = None
    distance_mm: float | None = None
    gap_mm: float | None = None
    camera: str = ""
    allow_clipping: bool = False


class PsfResult(NamedTuple):
    calibration: ConvolutionCalibration
    pair_count: int = 0
    psnr_range: tuple[float, float] | None = None  # of TV on the fitted pairs, before and after the fit

    def summarize(self) -> dict[str, str]:
        """Return labelled values for display."""
        calibration = self.calibration
        score = psf_image.compute_autocorrelation_score(calibration.psf.mean(axis=0))
        width, ratio = score.width * calibration.binning, score.peak_to_sidelobe_db
        summary = {
            "Frames": f"{format_shape(calibration.frame_shape)} {_get_sensor_pattern(calibration)}",
            "ROI (top, left, height, width)": " ".join(map(str, calibration.image_region)),
            "Working resolution": f"{format_shape(calibration.crop_shape)} (binning {calibration.binning})",
            "Autocorrelation": f"peak {width:.1f} pixels wide, {ratio:.1f} dB above the sidelobes",
        }
        if self.psnr_range:
            label = f"TV on the {format_count(self.pair_count, 'fitted pair')}"
            summary[label] = "{:.1f} dB before the fit, {:.1f} dB after".format(*self.psnr_range)
            summary["Gamma"] = f"{calibration.gamma:.2f}"
            summary["Weights"] = f"tikhonov {calibration.wiener_weight:g}, tv {calibration.tv_weight:g}"
        return summary


def create_psf_calibration(
    frame: Frame, options: PsfOptions = PsfOptions(), background: np.ndarray | None = None
) -> ConvolutionCalibration:
    """Return the calibration for a capture of a point source.

    Args:
        background: a frame without the source. By default, the PSF's darkest part gives a uniform level.

    Raises:
        FlatviewError: The PSF is too small, blank or clipped, or `options` do not fit it.
    """
    psf_image.check_psf_image(frame.raw, options.allow_clipping)
    if background is not None:
        frame = replace(frame, raw=psf_image.subtract_background(frame.raw, background))
    calibration = _build_calibration(
        frame, replace(options, bayer=_resolve_sensor_pattern(frame, options.bayer))
    )
    score = psf_image.compute_autocorrelation_score(calibration.psf.mean(axis=0))
    if score.peak_to_sidelobe_db < psf_image.MIN_PEAK_TO_SIDELOBE_DB:
        logger.warning("The PSF's autocorrelation has no distinct peak. Is it a capture of one point source?")
    return calibration


def _build_calibration(frame: Frame, options: PsfOptions) -> ConvolutionCalibration:
    """Return the calibration at `options.binning`, or else at the smallest one within the pixel limits."""
    shape = frame.raw.shape[0], frame.raw.shape[1]
    region = Region(*options.roi or (0, 0, *shape))
    check_roi(region, shape, MIN_WORKING_SIZE * (options.binning or 1))
    if options.binning:
        return _bin_calibration(frame, options, region, options.binning)
    step = 2 if options.bayer in BAYER_ORDERS else 1
    binning = step * math.ceil(math.sqrt(math.prod(region.shape) / MAX_WINDOW_PIXEL_COUNT) / step)
    while True:
        calibration = _bin_calibration(frame, options, region, binning)
        binning += step
        is_coarsest = MIN_WORKING_SIZE * binning > min(region.shape)
        if is_coarsest or math.prod(compute_solver_geometry(calibration)[1]) <= MAX_GRID_PIXEL_COUNT:
            return calibration


def _bin_calibration(
    frame: Frame, options: PsfOptions, region: Region, binning: int
) -> ConvolutionCalibration:
    pattern, shape = options.bayer or MONOCHROME, (frame.raw.shape[0], frame.raw.shape[1])
    is_mosaic, is_demosaiced = pattern in BAYER_ORDERS, pattern == DEMOSAICED
    planes = bin_frame(frame.raw, pattern if is_mosaic else None, binning)
    if pattern == MONOCHROME or (is_demosaiced and np.all(planes == planes[0])):
        planes = planes.mean(axis=0, keepdims=True)
    level, noise, is_uniform = psf_image.estimate_background(planes)
    dark = None
    if is_uniform and level.min() > _MIN_BLACK_LEVEL:  # the sensor's offset, which every frame has
        dark = np.full((*shape, 3) if is_demosaiced else shape, level.min(), np.float32)
    translation = np.array([[1, 0, region.left], [0, 1, region.top]])
    return ConvolutionCalibration(
        psf_image.normalize_psf(planes, level, noise),
        sensor_shape=shape,
        bayer="BGGR" if is_demosaiced else pattern,
        dark=dark,
        binning=binning,
        is_demosaiced=is_demosaiced,
        frame_gamma=options.frame_gamma,
        roi=region if options.roi else None,
        alignment=None
        if options.flip == "none"
        else translation @ create_flip_matrix(options.flip, region.shape),
        distance_mm=options.distance_mm,
        gap_mm=options.gap_mm,
        camera=options.camera,
        provenance=f"The PSF {frame.name}".strip(),
    )


def _get_sensor_pattern(calibration: ConvolutionCalibration) -> str:
    return DEMOSAICED if calibration.is_demosaiced else calibration.bayer


def _resolve_sensor_pattern(frame: Frame, requested: str | None) -> str:
    if isinstance(frame, RGBFrame):
        if requested in BAYER_ORDERS:
            raise ParameterError(f"bayer is {requested}, but the PSF is a demosaiced RGB image")
        return requested or DEMOSAICED
    if pattern := requested or frame.bayer:
        return pattern
    pattern = psf_image.detect_sensor_pattern(frame.raw)
    logger.warning(
        "The PSF states no sensor pattern; assuming %s. Specify another if that is wrong.", pattern
    )
    return pattern


def read_mean_frame(path: Path, bit_depth: int | None = None, frame_gamma: float | None = None) -> Frame:
    """Read a raw or RGB capture, or average those of a stack, directory or recording."""
    geometry = SensorGeometry(crop_shape=(), accepts_rgb=True, frame_gamma=frame_gamma)
    with closing(
        open_frames(path) if is_recording(path) else CaptureSequence(path, bit_depth, geometry)
    ) as frames:
        if not len(frames):
            raise FileFormatError(f"{path}: holds no captures")
        first = frames[0]
        if isinstance(first, PlanarFrame):
            raise FileFormatError(f"{path}: holds four colour planes; expected a whole raw or RGB frame")
        total, count = to_float32(first.raw).copy(), min(len(frames), _MAX_AVERAGED_FRAME_COUNT)
        for index in range(1, count):
            if (raw := frames[index].raw).shape != total.shape:
                raise FileFormatError(
                    f"{path}: holds frames of {format_shape(total.shape)} and {format_shape(raw.shape)}"
                )
            total += to_float32(raw)
    return create_frame(total / count, bayer=first.bayer, name=path.name)


def _locate_pairs(frame: Frame, options: PsfOptions, pairs: Sequence[Pair]) -> PsfOptions:
    """Return `options` with the flip, and unless it is given the ROI, at which the pairs' pictures appear."""
    whole = _build_calibration(frame, replace(options, roi=None, binning=None, flip="none"))
    reconstructions = reconstruct_frames(whole, [pair.read_frame() for pair in pairs])
    scenes = [np.maximum(each.image, 0) ** (1 / whole.gamma) for each in reconstructions]
    rectangle, flip = locate_images(scenes, [read_image(pair.image_path) for pair in pairs])
    top, left, height, width = (whole.binning * value for value in rectangle)
    return replace(options, roi=options.roi or (top, left, height, width), flip=flip)


def fit_to_pairs(
    frame: Frame, options: PsfOptions, pairs: Sequence[Pair], progress: ProgressCallback = ignore_progress
) -> PsfResult:
    """Return the calibration for the checked PSF in `frame`, fitted to `pairs`. `options.bayer` is required.

    Pictures of the frame's size are in its own pixels. Others, as `collect` stores them, are searched for.
    """
    frames = [pair.read_frame() for pair in pairs]
    if options.bayer == MONOCHROME and isinstance(frames[0], RGBFrame):
        options = replace(options, bayer=DEMOSAICED)
    calibration = _build_calibration(frame, options)
    for pair, capture in zip(pairs, frames, strict=True):
        with prefix_errors(pair.capture_path):
            calibration.check_frame_shape(capture.raw.shape)
    if read_image(pairs[0].image_path).shape[:2] != calibration.frame_shape:
        calibration = _build_calibration(frame, _locate_pairs(frame, options, pairs[:_LOCATED_PAIR_COUNT]))
    if calibration.dark is not None:
        # The PSF's background may include room light, but no capture is darker than the black level.
        darkest = min(psf_image.estimate_background(bin_frame(each.raw, None, 2))[0].max() for each in frames)
        calibration = replace(calibration, dark=np.minimum(calibration.dark, darkest))
    examples = [
        Example(capture, to_float32(read_ground_truth(pair, calibration.scene_shape, calibration)))
        for pair, capture in zip(pairs, frames, strict=True)
    ]
    fitted = fit_calibration(calibration, examples, progress)
    fitted = replace(fitted, provenance=f"{fitted.provenance}, fitted to {format_count(len(pairs), 'pair')}")
    return PsfResult(
        fitted, len(pairs), (compute_mean_psnr(calibration, examples), compute_mean_psnr(fitted, examples))
    )


def calibrate_psf_file(
    psf_path: Path,
    output_path: Path,
    options: PsfOptions = PsfOptions(),
    *,
    pairs_directory: Path | None = None,
    max_pair_count: int = 8,
    background_path: Path | None = None,
    bit_depth: int | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> PsfResult:
    """Create a calibration from the files, and write it to `output_path`."""
    frame = read_mean_frame(psf_path, bit_depth, options.frame_gamma)
    background = (
        read_mean_frame(background_path, bit_depth, options.frame_gamma).raw if background_path else None
    )
    with prefix_errors(psf_path):
        result = PsfResult(create_psf_calibration(frame, options, background))
    pairs = list_pairs(pairs_directory, bit_depth, result.calibration) if pairs_directory else []
    pair_paths = [path for pair in pairs for path in (pair.capture_path, pair.image_path)]
    guard = OutputGuard([psf_path, background_path, *pair_paths], overwrite)
    guard.check_file(output_path)
    if pairs:
        selected = [
            pairs[index]
            for index in np.unique(np.linspace(0, len(pairs) - 1, max_pair_count).round().astype(int))
        ]
        if background is not None:
            frame = replace(frame, raw=psf_image.subtract_background(frame.raw, background))
        result = fit_to_pairs(
            frame, replace(options, bayer=_get_sensor_pattern(result.calibration)), selected, progress
        )
    write_calibration(result.calibration, output_path, guard)
    return result
