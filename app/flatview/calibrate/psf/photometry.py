"""The fit of fall-off, colour and tone to pairs, with a prior that keeps a single pair from overfitting."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from flatview.optics.colour import DISPLAY_GAMMA, create_saturation_matrix
from flatview.optics.convolution.calibration import ConvolutionCalibration
from flatview.utils.images import resize_image

_PIXEL_COUNT = 2500  # of each image in the fit
_FALLOFF_SHAPE = (32, 32)
_INDEPENDENT_SAMPLE_COUNT = 30  # in one pair: the errors of a reconstruction are strongly correlated
_OFF_DIAGONAL = ~np.eye(3, dtype=bool)
# The parameters, and the standard deviations of their zero-mean priors.
_FALLOFF, _GAINS, _MIXING, _SATURATION, _GAMMA, _HAZE = slice(0, 6), slice(6, 9), slice(9, 15), 15, 16, 17
_PRIOR_STDS = np.array([0.5, *[0.1] * 5, *[0.1] * 3, *[0.05] * 6, 0.3, 0.3, 0.15])
_MAX_PRIOR_STD_COUNT = 4


def _compute_falloff(parameters: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    y, x = np.meshgrid(*((2 * np.arange(size) + 1) / size - 1 for size in shape[:2]), indexing="ij")
    return np.exp(
        -np.stack([x * x + y * y, x, y, x * x - y * y, x * y, (x * x + y * y - 1) ** 2], -1)
        @ parameters[_FALLOFF]
    )


def _compute_colour_matrix(parameters: np.ndarray) -> np.ndarray:
    mixing = np.zeros((3, 3))
    mixing[_OFF_DIAGONAL] = parameters[_MIXING]
    mixing += np.diag(1 - mixing.sum(axis=1))
    return create_saturation_matrix(np.exp(parameters[_SATURATION])) @ mixing * np.exp(parameters[_GAINS])


def _compute_errors(parameters: np.ndarray, light: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Render `light` as the methods and the tone mapper do, and subtract `ground_truth` at the best gain."""
    light = (light - parameters[_HAZE] * light.mean(axis=(0, 1))) / _compute_falloff(parameters, light.shape)[
        ..., None
    ]
    light = light @ _compute_colour_matrix(parameters).T
    # The offset bounds the slope of the tone curve at black.
    image = (np.maximum(light, 0) + 1e-3) ** (np.exp(-parameters[_GAMMA]) / DISPLAY_GAMMA)
    return (
        np.minimum(image * (np.vdot(image, ground_truth) / np.vdot(image, image)), 1) - ground_truth
    ).ravel()


def _fit_parameters(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    def compute_residuals(scaled: np.ndarray) -> np.ndarray:
        errors = [
            _compute_errors(scaled * _PRIOR_STDS, *pair) * weight
            for pair, weight in zip(pairs, weights, strict=True)
        ]
        return np.concatenate([*errors, scaled])

    scaled = np.zeros_like(_PRIOR_STDS)
    for _ in range(2):
        norms = [np.linalg.norm(_compute_errors(scaled * _PRIOR_STDS, *pair)) + 1e-3 for pair in pairs]
        weights = _INDEPENDENT_SAMPLE_COUNT**0.5 / np.array(norms)
        bounds = -_MAX_PRIOR_STD_COUNT, _MAX_PRIOR_STD_COUNT
        scaled = least_squares(
            compute_residuals, scaled, bounds=bounds, diff_step=1e-4, ftol=1e-3, max_nfev=12
        ).x
    return scaled * _PRIOR_STDS


def fit_photometry(
    calibration: ConvolutionCalibration, scenes: Sequence[np.ndarray], images: Sequence[np.ndarray]
) -> ConvolutionCalibration:
    """Return `calibration` with the fall-off, haze, colour matrix and gamma that turn `scenes` into `images`.

    With several pairs, the fit is scaled back as far as cross-validation requires, down to no change.

    Args:
        scenes: linear RGB reconstructions, aligned with `images`.
    """
    scale = min((_PIXEL_COUNT / images[0][..., 0].size) ** 0.5, 1)
    shape = max(round(scale * len(images[0])), 2), max(round(scale * images[0].shape[1]), 2)
    pairs = [
        (
            resize_image(scene, shape).astype(float) / (np.abs(scene).mean() + 1e-12),
            resize_image(image, shape),
        )
        for scene, image in zip(scenes, images, strict=True)
    ]
    parameters = _fit_parameters(pairs)
    if len(pairs) > 1:
        strengths, fold_count = np.linspace(0, 1, 5), min(len(pairs), 3)
        costs = np.zeros(len(strengths))
        for fold in range(fold_count):
            fitted = _fit_parameters([pair for index, pair in enumerate(pairs) if index % fold_count != fold])
            for pair in pairs[fold::fold_count]:
                costs += [
                    np.log(np.linalg.norm(_compute_errors(each * fitted, *pair)) + 1e-9) for each in strengths
                ]
        parameters *= strengths[costs.argmin()]
    return replace(
        calibration,
        falloff=_compute_falloff(parameters, _FALLOFF_SHAPE).astype(np.float32),
        haze=float(parameters[_HAZE]),
        colour_matrix=None
        if calibration.is_monochrome
        else _compute_colour_matrix(parameters).astype(np.float32),
        gamma=min(float(DISPLAY_GAMMA * np.exp(parameters[_GAMMA])), 5.0),
    )
