"""Scores of a model on a light field. The baseline uses the open-aperture image for every view."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from flatview.evaluation.metrics import compute_scores
from flatview.lightfield.aperture import DEFAULT_NOISE, encode_views
from flatview.lightfield.formats import FlipAxis, read_ground_truth_disparity, read_views
from flatview.lightfield.model import LightFieldModel
from flatview.lightfield.views import GRID_CENTRE, VIEW_COUNT, estimate_disparity
from flatview.utils.errors import ShapeError
from flatview.utils.images import to_float32

# Pixels with a smaller reference disparity are excluded from the sign accuracy.
SIGN_THRESHOLD = 0.2
_MAX_PSNR = 100
_SSIM_WINDOW_SIZE = 7
_HEADINGS = "    PSNR  baseline   gain    SSIM  baseline  disparity MAE   RMSE  right sign  against"
_IMAGE_SCORE_FORMAT = "{:7.2f} {:9.2f} {:+6.2f} {:7.3f} {:9.3f}"


class EncodingOptions(NamedTuple):
    """How a light-field file is converted to a coded image."""

    noise: float = DEFAULT_NOISE
    seed: int = 0
    flip: FlipAxis = None


class SceneScores(NamedTuple):
    """Scores of one light field. The field names are the keys of the JSON output.

    PSNR and SSIM are means over the 49 views, without a fitted gain. Disparity is in pixels per view.
    """

    scene: str
    psnr: float
    baseline_psnr: float
    gain: float
    ssim: float
    baseline_ssim: float
    disparity_mae: float
    disparity_rmse: float
    right_sign: float | None  # sign accuracy; None if no pixel exceeds SIGN_THRESHOLD
    disparity_against: Literal["truth", "views"]  # ground truth, or a plane sweep of the true views


def evaluate_scene(model: LightFieldModel, path: Path, options: EncodingOptions) -> SceneScores:
    """Encode the light field at `path` with the model's code, reconstruct it and score the result."""
    grid = read_views(path, options.flip)
    shape = grid.shape[2:4]
    if min(shape) < _SSIM_WINDOW_SIZE:
        raise ShapeError(f"{path}: views have shape {shape}; SSIM needs {_SSIM_WINDOW_SIZE} pixels per side")
    true_disparity = read_ground_truth_disparity(path, shape)
    coded_image = encode_views(grid, model.code, options.noise, options.seed)
    views, disparity = model.reconstruct_light_field(coded_image, grid[GRID_CENTRE, GRID_CENTRE])
    true_views = grid.reshape(VIEW_COUNT, *grid.shape[2:])
    open_aperture_image = true_views.mean(0, dtype=np.float32) / np.iinfo(grid.dtype).max
    psnr, ssim = _compute_mean_scores(views.reshape(true_views.shape), true_views)
    baseline_psnr, baseline_ssim = _compute_mean_scores([open_aperture_image] * VIEW_COUNT, true_views)
    reference = estimate_disparity(grid) if true_disparity is None else true_disparity
    error = disparity - reference
    has_correct_sign = (disparity * reference > 0)[np.abs(reference) > SIGN_THRESHOLD]
    image_scores = psnr, baseline_psnr, psnr - baseline_psnr, ssim, baseline_ssim
    return SceneScores(
        path.resolve().name,
        *image_scores,
        float(np.abs(error).mean()),
        float(np.sqrt((error**2).mean())),
        float(has_correct_sign.mean()) if has_correct_sign.size else None,
        "views" if true_disparity is None else "truth",
    )


def _compute_mean_scores(views: Iterable[np.ndarray], true_views: np.ndarray) -> list[float]:
    pairs = zip(map(to_float32, views), map(to_float32, true_views), strict=True)
    with np.errstate(divide="ignore"):
        scores = [compute_scores(view, true_view, fit_gain=False) for view, true_view in pairs]
    return np.minimum(scores, _MAX_PSNR).mean(0).tolist()


def format_score_table(rows: Sequence[SceneScores]) -> str:
    width = max(len("scene"), *(len(row.scene) for row in rows))
    lines = [f"{'scene':{width}}{_HEADINGS}"]
    for row in rows:
        sign = "-" if row.right_sign is None else f"{row.right_sign:.0%}"
        errors = f"{row.disparity_mae:14.3f} {row.disparity_rmse:6.3f} {sign:>11}  {row.disparity_against}"
        lines.append(f"{row.scene:{width}} {_IMAGE_SCORE_FORMAT.format(*row[1:6])} {errors}")
    lines.append(f"{'mean':{width}} {_IMAGE_SCORE_FORMAT.format(*np.mean([row[1:6] for row in rows], 0))}")
    return "\n".join(lines)
