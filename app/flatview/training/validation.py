"""Validation scores of an image reconstruction task."""

from collections.abc import Sequence

import numpy as np

from flatview.evaluation.metrics import apply_fitted_gain, compute_scores
from flatview.evaluation.sheets import create_contact_sheet
from flatview.training.trainer import ValidationResult

_SHEET_COLUMN_COUNT = 6


def score_validation(images: Sequence[np.ndarray], ground_truths: Sequence[np.ndarray]) -> ValidationResult:
    """Return mean PSNR and SSIM, and a sheet of the ground truths above the gain-fitted `images`."""
    psnr, ssim = np.mean(list(map(compute_scores, images, ground_truths)), axis=0)
    shown = ground_truths[:_SHEET_COLUMN_COUNT]
    sheet = create_contact_sheet([shown, list(map(apply_fitted_gain, images, shown))])
    return ValidationResult({"psnr": psnr, "ssim": ssim}, sheet)
