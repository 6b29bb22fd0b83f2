"""The sources of a frame in a stream, updated from those of the previous frame.

The light and the streaks of each source are estimated from every frame, so nothing is subtracted that the
frame does not contain. What is reused are the estimators. Position and width are fitted again when the
source has moved. The search for new sources, the renewal of one streak filter and the acceptance tests take
turns, one in each frame.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from flatview.optics.measurement import Measurement
from flatview.optics.products import apply_separable_adjoint
from flatview.optics.svd import SVDCoefficients
from flatview.reconstruct.bright_sources.detector import SourceDetector, compute_line_means, get_peak_region
from flatview.reconstruct.bright_sources.psf_terms import (
    compute_shape_descriptor,
    expand_term_weights,
    select_fitted_pairs,
)
from flatview.reconstruct.bright_sources.source import SourceComponent, SourceFit
from flatview.reconstruct.bright_sources.streak_estimation import StreakFilter

# Limits on the change of `compute_shape_descriptor`. The first is about 0.2 scene pixels. The second applies
# after multiplication by the light fraction, since a brighter source leaves a larger error.
_MAX_SHAPE_CHANGE, _MAX_WEIGHTED_SHAPE_CHANGE = 0.1, 0.015
_MAX_LEVEL_CHANGE = 0.01  # between frames; a larger one may be a new source, which is searched for at once
_PEAK_MARGIN = 1.2  # a rejected peak is fitted again when it has grown by this factor
_PEAK_LIMIT_DECAY = 0.99  # per search, so that a constant peak is fitted again after 19 searches


class _Track(NamedTuple):
    component: SourceComponent
    whitened_coefficients: np.ndarray  # of `component`
    shape: np.ndarray  # the shape descriptor when position and width were fitted
    inverse_normal_matrix: np.ndarray | None = None  # None until the weights are first updated
    streak_filter: StreakFilter | None = None


@dataclass(frozen=True, eq=False)
class FitState:
    """What `update_fit` passes to the next frame."""

    tracks: tuple[_Track, ...]
    peak_limits: np.ndarray  # a lower peak has been rejected already; relative to the total level
    task_index: int = 0  # even: the search. Odd: each streak filter in turn, then the acceptance tests


def update_fit(
    detector: SourceDetector,
    measurement: Measurement,
    coefficients: SVDCoefficients,
    previous: SourceFit,
    runs_task: bool = True,
) -> SourceFit | None:
    """Return the fit of a frame whose clipping is repaired, or None if it needs a full search.

    That is so if a source has appeared, has disappeared, or has moved by more than a few scene pixels.
    `runs_task` = False postpones the periodic task to the next frame.
    """
    total_level, previous_level = (float(item.mean_levels.sum()) for item in (measurement, previous.repaired))
    if not (total_level > 0 and previous_level > 0):
        return None
    state = previous.fit_state or _create_state(detector, previous)
    tracks, peak_limits, is_subtracted = list(state.tracks), state.peak_limits, previous.is_subtracted
    is_search_due = runs_task and state.task_index % 2 == 0
    refresh_index = state.task_index // 2 % (len(tracks) + 1) if runs_task and not is_search_due else None
    fit = SourceFit(detector.operator, measurement, coefficients, coefficients)
    if tracks:
        residual = detector.whiten_coefficients(coefficients.augmented)
        if not (tracks := _update_tracks(detector, tracks, residual, measurement)):
            return None
        streaks = []
        for index, track in enumerate(tracks):
            streak_filter = track.streak_filter
            if streak_filter is None or index == refresh_index:
                streak_filter = StreakFilter(residual, *track.component.whitened_factors)
                tracks[index] = track._replace(streak_filter=streak_filter)
            streaks.append(streak_filter.subtract_streaks(residual, track.component.mean_levels))
        components = [track.component for track in tracks]
        fit = detector.create_fit(measurement, coefficients, components, streaks)
        if refresh_index == len(tracks):
            selection = detector.select_sources(detector.compute_peak_map(coefficients.augmented), components)
            is_reported, is_subtracted = detector.decide_subtraction(selection, fit)
            if not is_reported or len(selection.indices) < len(tracks):
                return None
    if is_search_due or abs(total_level / previous_level - 1) > _MAX_LEVEL_CHANGE:
        peak_limits = peak_limits * _PEAK_LIMIT_DECAY
        if _find_new_candidate(detector, fit, peak_limits):
            return None
    state = FitState(tuple(tracks), peak_limits, state.task_index + runs_task)
    return replace(
        fit,
        is_subtracted=is_subtracted,
        rejected_components=previous.rejected_components,
        search_interval=previous.search_interval,
        fit_state=state,
    )


def _create_state(detector: SourceDetector, fit: SourceFit) -> FitState:
    """Return the state after a full search, which omits it because a still frame needs none."""
    peaks = cv2.dilate(detector.compute_peak_map(fit.scene_coefficients.augmented), np.ones((3, 3), np.uint8))
    peak_limits = peaks * (_PEAK_MARGIN / float(fit.repaired.mean_levels.sum()))
    return FitState(tuple(map(_create_track, fit.components)), peak_limits)


def _create_track(component: SourceComponent) -> _Track:
    correlations = component.normal_matrix @ select_fitted_pairs(component.weights)
    shape = compute_shape_descriptor(component.normal_matrix, correlations)
    return _Track(component, component.whitened_coefficients, shape)


def _update_tracks(
    detector: SourceDetector, tracks: list[_Track], residual: np.ndarray, measurement: Measurement
) -> list[_Track]:
    """Fit and subtract each source in place. Return the tracks, strongest first, or [] if one is lost."""
    total_level = float(measurement.mean_levels.sum())
    for track in tracks[1:]:
        residual -= track.whitened_coefficients
    updated_tracks: list[_Track] = []
    for track in tracks:
        if updated_tracks:
            residual += track.whitened_coefficients
        updated = _update_track(detector, track, residual, measurement)
        others = [other.component for other in updated_tracks]
        if not (updated and detector.is_candidate(updated.component, others, total_level)):
            return []
        residual -= updated.whitened_coefficients
        updated_tracks.append(updated)
    return sorted(updated_tracks, key=lambda track: -track.component.mean_levels.sum())


def _update_track(
    detector: SourceDetector, track: _Track, whitened: np.ndarray, measurement: Measurement
) -> _Track | None:
    """Fit `track` to coefficients without the other sources. Return None if no Gaussian matches nearby."""
    left, right, _, normal_matrix = track.component
    correlations = select_fitted_pairs(
        apply_separable_adjoint(left.whitened_terms, whitened, right.whitened_terms)
    )
    change = np.abs(compute_shape_descriptor(normal_matrix, correlations) - track.shape).max()
    light_fraction = track.component.mean_levels.sum() / measurement.mean_levels.sum()
    if change > _MAX_SHAPE_CHANGE or change * light_fraction > _MAX_WEIGHTED_SHAPE_CHANGE:
        row, column = left.centre + detector.left.margin, right.centre + detector.right.margin
        moved = detector.fit_component(whitened, row, column, compute_line_means(measurement))
        return _create_track(moved) if moved else None
    inverse = (
        np.linalg.inv(normal_matrix) if track.inverse_normal_matrix is None else track.inverse_normal_matrix
    )
    component = SourceComponent(left, right, expand_term_weights(inverse @ correlations), normal_matrix)
    return _Track(component, component.whitened_coefficients, track.shape, inverse, track.streak_filter)


def _find_new_candidate(detector: SourceDetector, fit: SourceFit, peak_limits: np.ndarray) -> bool:
    """Return whether the best peak above `peak_limits` is a candidate. If not, raise its limit."""
    scene, total_level = fit.scene_coefficients.augmented, float(fit.repaired.mean_levels.sum())
    peaks = detector.compute_peak_map(scene) / total_level
    if peaks.max() <= detector.threshold:
        return False
    if not (peak := detector.select_peak(peaks, peaks > np.maximum(peak_limits, detector.threshold))):
        return False
    peak_limits[get_peak_region(*peak)] = _PEAK_MARGIN * peaks[peak]
    row, column = detector.left.grid[peak[0]], detector.right.grid[peak[1]]
    component = detector.fit_component(
        detector.whiten_coefficients(scene), row, column, compute_line_means(fit.repaired)
    )
    return component is not None and detector.is_candidate(component, fit.components, total_level)
