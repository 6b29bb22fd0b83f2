"""PSNR and SSIM of an image against its ground truth, both RGB in [0, 1]."""

from typing import NamedTuple

import numpy as np
from skimage.metrics import peak_signal_noise_ratio, structural_similarity


class Scores(NamedTuple):
    psnr: float  # dB
    ssim: float


def apply_fitted_gain(image: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Return clip(g · image, 0, 1) for the gain g that minimizes ‖g · image − ground_truth‖².

    A capture does not determine the absolute brightness of its scene.
    """
    gain = np.sum(image * ground_truth, dtype=np.float64) / max(np.sum(image**2, dtype=np.float64), 1e-12)
    return np.clip(image * np.float32(gain), 0, 1)


def compute_scores(image: np.ndarray, ground_truth: np.ndarray, fit_gain: bool = True) -> Scores:
    """Return scikit-image's PSNR and default SSIM, after `apply_fitted_gain` if `fit_gain` is set."""
    if fit_gain:
        image = apply_fitted_gain(image, ground_truth)
    return Scores(
        float(peak_signal_noise_ratio(ground_truth, image, data_range=1)),
        float(structural_similarity(ground_truth, image, data_range=1, channel_axis=-1)),
    )
