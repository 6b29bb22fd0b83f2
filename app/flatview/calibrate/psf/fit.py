"""The fit of a convolution calibration to captures with ground truth."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flatview.calibrate.psf.alignment import create_scaling_matrix, refine_alignment
from flatview.calibrate.psf.photometry import fit_photometry
from flatview.evaluation.metrics import apply_fitted_gain
from flatview.optics.convolution.calibration import ConvolutionCalibration
from flatview.optics.frame import Frame
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.reconstruct.base import Reconstruction
from flatview.utils.images import resize_image
from flatview.utils.peaks import find_peak_position
from flatview.utils.progress import ProgressCallback, ignore_progress

_LOG_WEIGHTS = np.arange(-2.0, 3.0)  # in steps of a factor of 3
_WEIGHT_PRIOR_DB = 0.05  # the cost of one step, squared, against the summed PSNR of the pairs
_MAX_WEIGHT_PAIR_COUNT = 3


class Example(NamedTuple):
    frame: Frame
    image: np.ndarray  # float32 display RGB in [0, 1], of the calibration's scene shape


def reconstruct_frames(
    calibration: ConvolutionCalibration,
    frames: Sequence[Frame],
    method: str = "tv",
    weight: float | None = None,
) -> list[Reconstruction]:
    pipeline = Pipeline(PipelineConfig(calibration))
    reconstructor = pipeline.create_reconstructor(method, weight)
    return [pipeline.reconstruct_frame(frame, reconstructor) for frame in frames]


def compute_mean_psnr(
    calibration: ConvolutionCalibration, examples: Sequence[Example], method: str = "tv"
) -> float:
    return _create_scorer(calibration, examples, method)(None)


def _create_scorer(
    calibration: ConvolutionCalibration, examples: Sequence[Example], method: str
) -> Callable[[float | None], float]:
    """Return the function from a regularization weight to the mean PSNR in dB."""
    pipeline = Pipeline(PipelineConfig(calibration))
    frames = [pipeline.prepare_frame(example.frame, fit_sources=True) for example in examples]

    def compute_psnr(weight: float | None) -> float:
        reconstructor, errors = pipeline.create_reconstructor(method, weight), []
        for frame, (_, expected) in zip(frames, examples, strict=True):
            image = pipeline.tone_mapper.render_image(reconstructor.reconstruct_frame(frame))
            errors.append(np.mean(np.square(apply_fitted_gain(image, expected) - expected)) + 1e-10)
        return float(np.mean(-10 * np.log10(errors)))

    return compute_psnr


def _fit_weight(calibration: ConvolutionCalibration, examples: Sequence[Example], method: str) -> float:
    examples = examples[:_MAX_WEIGHT_PAIR_COUNT]
    compute_psnr = _create_scorer(calibration, examples, method)
    scores = len(examples) * np.array([compute_psnr(3**step) for step in _LOG_WEIGHTS])
    return float(f"{3 ** find_peak_position(_LOG_WEIGHTS, scores - _WEIGHT_PRIOR_DB * _LOG_WEIGHTS**2):.2g}")


def fit_calibration(
    calibration: ConvolutionCalibration,
    examples: Sequence[Example],
    progress: ProgressCallback = ignore_progress,
) -> ConvolutionCalibration:
    """Return `calibration` with its alignment, photometry and regularization weights fitted to `examples`."""
    frames = [example.frame for example in examples]
    scenes = [
        np.maximum(each.image, 0) ** (1 / calibration.gamma)
        for each in reconstruct_frames(calibration, frames)
    ]
    shape = scenes[0].shape[0], scenes[0].shape[1]
    images = [resize_image(example.image, shape) for example in examples]
    scaling = create_scaling_matrix(shape, calibration.scene_shape)
    correction = scaling @ refine_alignment(scenes, images) @ np.linalg.inv(scaling)
    calibration = replace(
        calibration, alignment=(calibration.image_to_frame @ correction)[:2].astype(np.float32)
    )
    progress(0.25)
    calibration = fit_photometry(
        calibration, [each.image for each in reconstruct_frames(calibration, frames)], images
    )
    progress(0.5)
    wiener_weight, tv_weight = (_fit_weight(calibration, examples, method) for method in ("tikhonov", "tv"))
    return replace(calibration, wiener_weight=wiener_weight, tv_weight=tv_weight)
