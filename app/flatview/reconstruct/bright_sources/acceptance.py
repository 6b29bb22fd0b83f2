"""Tests of whether fitted components are compact sources, and whether a scene remains without them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_NEIGHBOURHOOD_RADIUS = 5  # grid points, or 15 scene pixels
_MAX_MISFIT = 0.2
_MIN_DETAIL_CONTRAST = 0.04  # relative to the mean level of the scene
_HIGHLIGHT_CELL_COUNT, _RINGING_FRACTION = 6, 0.03  # ringing amplitude, relative to the highlights


class CompactSelection(NamedTuple):
    indices: list[int]
    misfit: float  # largest residual in the neighbourhood of a selected source, relative to that source
    remaining_peak: float  # largest residual anywhere, relative to the strongest source


def select_compact_sources(
    peak_map: np.ndarray, templates: Sequence[np.ndarray], precision: np.ndarray
) -> CompactSelection:
    """Select the candidates whose Gaussian `templates` explain their neighbourhood in `peak_map`.

    A part of a glyph, a strip or an extended object leaves a residual as strong as itself. The worst
    candidate is dropped and the rest are fitted again, since dropping it restores its light to the residual.
    `precision` weights down the edges of the map, where the noise is high.
    """
    weights = np.minimum(precision, 1).ravel()
    weighted_map, indices = peak_map.ravel() * weights, list(range(len(templates)))
    normalised = np.stack([template.ravel() / (template.max() + 1e-30) for template in templates])
    while indices:
        basis = normalised[indices] * weights
        heights = np.linalg.lstsq(basis @ basis.T, basis @ weighted_map, rcond=None)[0]
        residual = (weighted_map - heights @ basis).reshape(peak_map.shape)
        errors = [_find_local_maximum(residual, int(row.argmax())) / (row.max() + 1e-30) for row in basis]
        misfits = np.divide(errors, heights, out=np.full(len(indices), np.inf), where=heights > 0)
        if misfits.max() <= _MAX_MISFIT:
            return CompactSelection(indices, float(misfits.max()), float(residual.max() / heights.max()))
        del indices[int(misfits.argmax())]
    return CompactSelection([], np.inf, np.inf)


def _find_local_maximum(residual: np.ndarray, flat_index: int) -> float:
    """Return the maximum magnitude of `residual` in the neighbourhood of `flat_index`."""
    radius, centre = _NEIGHBOURHOOD_RADIUS, divmod(flat_index, residual.shape[1])
    rows, columns = (slice(max(index - radius, 0), index + radius + 1) for index in centre)
    return float(np.abs(residual[rows, columns]).max())


def compute_detail_coverage(scene: np.ndarray, mean_level: float) -> float:
    """Return the fraction of the field in which a coarse `scene`, shape (4, height, width), has detail.

    Row and column medians are subtracted, so a uniform background, a gradient and streaks are not detail.
    The difference of the green planes contains only noise, so its coverage is subtracted. Ringing on a
    black background cancels, because cells with negative light count negatively.
    """
    images = np.stack([scene.mean(axis=0), (scene[1] - scene[2]) / 8**0.5])  # equal noise variances
    light_sign, highlight = np.sign(images[0]), np.sort(images[0], axis=None)[-_HIGHLIGHT_CELL_COUNT]
    for axis in (1, 2):
        images -= np.sort(images, axis).take([images.shape[axis] // 2], axis)  # faster than np.median
    has_detail = np.abs(images) > max(_MIN_DETAIL_CONTRAST * mean_level, _RINGING_FRACTION * highlight)
    coverage, noise_coverage = np.mean(has_detail * light_sign, axis=(1, 2))
    return float(coverage - noise_coverage)
