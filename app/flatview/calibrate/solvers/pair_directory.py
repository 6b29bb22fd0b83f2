"""Calibration from a directory of capture and image pairs, with rejection of unusable pairs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flatview.calibrate.capture.averaged_frame import compute_clipped_fraction
from flatview.calibrate.solvers.normalization import create_saturation_matrix
from flatview.calibrate.solvers.pair_fit import MISMATCH_MESSAGE, FitConstraints, FitResult, fit_pairs
from flatview.io.calibration_file import write_calibration
from flatview.io.datasets import CAPTURE_DIRECTORY, IMAGE_DIRECTORY, Pair, list_pairs
from flatview.io.images import read_image
from flatview.io.separable_file import MATRIX_SIZE_RANGE
from flatview.optics.calibration import DISPLAY_GAMMA, Calibration
from flatview.optics.radiometry import compute_falloff
from flatview.utils.errors import CalibrationError, ParameterError, ShapeError, format_shape, prefix_errors
from flatview.utils.images import resize_image
from flatview.utils.output import OutputGuard
from flatview.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

_MIN_SCENE_SIZE, _DEFAULT_SCENE_SIZE, _MAX_SCENE_SIZE = 16, 256, 512
_MAX_FRAME_SIZE = 2 * MATRIX_SIZE_RANGE[1]
_MIN_VALUE_RANGE = 1e-3
_MAX_CLIPPED_FRACTION = 0.05
_MIN_MEDIAN_EXPLAINED, _MIN_PAIR_EXPLAINED = 0.7, 0.5


class _LoadedPair(NamedTuple):
    name: str
    raw: np.ndarray
    bayer: str | None
    scene: np.ndarray  # linear RGB


@dataclass(frozen=True)
class FitOptions:
    """Options of `flatview calibrate fit`. None means estimated, or not stored."""

    gamma: float = DISPLAY_GAMMA  # of the images
    scene_size: int | None = None
    max_pairs: int = 24
    bayer: str | None = None
    falloff: float | None = None  # for images that are already vignetted
    saturation: float | None = None  # for images in the camera's colour space
    white_balance: tuple[float, float, float] | None = None
    mask_blur: float | None = None
    scene_blur: float | None = None
    tone: float = DISPLAY_GAMMA
    distance_mm: float | None = None
    gap_mm: float | None = None
    camera: str = ""
    bit_depth: int | None = None


def fit_pair_directory(
    directory: Path,
    options: FitOptions | None = None,
    on_progress: ProgressCallback = ignore_progress,
    output_path: Path | None = None,
    overwrite: bool = False,
) -> FitResult:
    """Fit a calibration to the pairs in `directory`, and write it to `output_path` if one is given."""
    options = options or FitOptions()
    if not all(0.1 <= gain <= 10 for gain in options.white_balance or ()):
        raise ParameterError(f"white_balance gains {options.white_balance} must be between 0.1 and 10")
    pairs = list_pairs(directory, options.bit_depth)
    input_paths = [directory / CAPTURE_DIRECTORY, directory / IMAGE_DIRECTORY]
    input_paths += [path for pair in pairs for path in (pair.capture_path, pair.image_path)]
    guard = OutputGuard(input_paths, overwrite)
    if output_path:
        guard.check_directory(output_path.parent)
        guard.check_file(output_path)
    indices = np.unique(np.linspace(0, len(pairs) - 1, options.max_pairs).round().astype(int))
    loaded = _load_pairs([pairs[index] for index in indices], options)
    constraints = FitConstraints(
        bayer=options.bayer or (loaded[0].bayer if loaded else None),
        shift_invariant=options.falloff is not None,
        fit_crosstalk=options.saturation is None,
        mask_blur=options.mask_blur,
    )
    with prefix_errors(directory):
        result = _fit_inliers(loaded, constraints, on_progress)
    if not constraints.bayer and all(np.ptp(pair.scene, axis=-1).max() < _MIN_VALUE_RANGE for pair in loaded):
        logger.warning("Greyscale images give no Bayer order; assuming %s.", result.calibration.bayer)
    pair_count = len(result.explained_fractions)
    provenance = f"Fitted to {pair_count} pairs in {directory.resolve().name}, at gamma {options.gamma:g}"
    calibration = _apply_options(result.calibration, options, provenance)
    if output_path:
        write_calibration(calibration, output_path, guard)
    return replace(result, calibration=calibration)


def _apply_options(calibration: Calibration, options: FitOptions, provenance: str) -> Calibration:
    """Return `calibration` with the fields that `options` specifies."""
    colour_matrix = calibration.colour_matrix
    if options.saturation is not None:
        colour_matrix = create_saturation_matrix(options.saturation)
    if options.white_balance:
        colour_matrix = np.eye(3) if colour_matrix is None else colour_matrix
        colour_matrix = (colour_matrix * options.white_balance).astype(np.float32)
    row_falloff, column_falloff = (
        compute_falloff(size, options.falloff) if options.falloff else None
        for size in calibration.scene_shape
    )
    return replace(
        calibration,
        colour_matrix=colour_matrix,
        gamma=options.tone,
        row_falloff=row_falloff,
        column_falloff=column_falloff,
        scene_blur=options.scene_blur or None,
        distance_mm=options.distance_mm,
        gap_mm=options.gap_mm,
        camera=options.camera,
        provenance=provenance,
    )


def _load_pairs(pairs: Sequence[Pair], options: FitOptions) -> list[_LoadedPair]:
    """Read the pairs, excluding blank and overexposed ones."""
    scene_shape = _select_scene_shape(pairs[0].image_path, options.scene_size)
    loaded: list[_LoadedPair] = []
    for pair in pairs:
        frame = pair.read_frame()
        raw, description = frame.raw, f"{pair.capture_path}: is {format_shape(frame.raw.shape)}"
        if loaded and raw.shape != loaded[0].raw.shape:
            raise ShapeError(f"{description}, but {loaded[0].name} is {format_shape(loaded[0].raw.shape)}")
        if max(raw.shape) > _MAX_FRAME_SIZE:
            raise ShapeError(f"{description}; the maximum size is {_MAX_FRAME_SIZE}")
        image = np.nan_to_num(read_image(pair.image_path)).clip(0, 1)
        scene = resize_image(image**options.gamma, scene_shape)
        if np.ptp(scene, axis=(0, 1)).max() < _MIN_VALUE_RANGE or not np.ptp(raw[..., ::2, ::2]):
            logger.warning("Excluded %s: its image or its capture is blank.", pair.name)
        elif compute_clipped_fraction(raw) > _MAX_CLIPPED_FRACTION:
            logger.warning("Excluded %s: its capture is overexposed.", pair.name)
        else:
            loaded.append(_LoadedPair(pair.name, raw, frame.bayer, scene))
    return loaded


def _select_scene_shape(image_path: Path, scene_size: int | None) -> tuple[int, int]:
    """Return the requested size, else the image's shape if it is supported, else the default."""
    rows, columns = read_image(image_path).shape[:2]
    if scene_size is None and min(rows, columns) >= _MIN_SCENE_SIZE and max(rows, columns) <= _MAX_SCENE_SIZE:
        return rows, columns
    return scene_size or _DEFAULT_SCENE_SIZE, scene_size or _DEFAULT_SCENE_SIZE


def _fit_inliers(
    pairs: list[_LoadedPair], constraints: FitConstraints, on_progress: ProgressCallback
) -> FitResult:
    """Fit repeatedly, excluding the pairs that the fit does not explain, until none is excluded."""
    while pairs:
        captures, scenes = [pair.raw for pair in pairs], [pair.scene for pair in pairs]
        result = fit_pairs(captures, scenes, constraints, on_progress)
        if not np.median(result.explained_fractions) >= _MIN_MEDIAN_EXPLAINED:
            raise CalibrationError(MISMATCH_MESSAGE)
        is_inlier = result.explained_fractions >= _MIN_PAIR_EXPLAINED
        if is_inlier.all():
            return result
        for index in np.flatnonzero(~is_inlier):
            logger.warning("Excluded %s: its capture does not match its image.", pairs[index].name)
        pairs = [pairs[index] for index in np.flatnonzero(is_inlier)]
    raise CalibrationError("no usable pair remains")
