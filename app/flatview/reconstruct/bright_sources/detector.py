"""Detection and fitting of bright sources in the SVD coefficients of a frame.

A candidate is reported only if a Gaussian explains its neighbourhood. It is subtracted only if it is
three times as bright as every peak that remains, and if the remainder contains a scene to improve.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from flatview.optics.bayer import convert_planes_to_rgb
from flatview.optics.measurement import Measurement
from flatview.optics.products import apply_separable
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import SVDCoefficients
from flatview.reconstruct.base import PreparedFrame
from flatview.reconstruct.bright_sources.acceptance import (
    CompactSelection,
    compute_detail_coverage,
    select_compact_sources,
)
from flatview.reconstruct.bright_sources.axis_model import SEARCH_WIDTH, SourceAxisModel
from flatview.reconstruct.bright_sources.clipping import needs_repair
from flatview.reconstruct.bright_sources.psf_terms import fit_term_weights
from flatview.reconstruct.bright_sources.repair import repair_clipping
from flatview.reconstruct.bright_sources.source import (
    MAX_SOURCE_COUNT,
    BrightSource,
    SourceComponent,
    SourceFit,
)
from flatview.reconstruct.bright_sources.streak_estimation import StreakFilter

_MIN_LIGHT_FRACTION = 0.023
_MIN_CONTRAST = 26  # peak of a source, relative to the mean of the scene
_SEARCH_LIGHT_FRACTION = 0.011
_SEARCH_CONTRAST = 8
_MIN_EXPLAINED_FRACTION = 0.18  # of the row or column through a source; noise and streaks explain less
_HALO_RADIUS, _HALO_FRACTION = 14, 0.25  # a candidate this near to a source and this much weaker is its halo
_MAX_REJECTED_COUNT = 2
_RESOLUTION = 1.0  # σ in scene pixels, below which the width does not affect the contrast
_BACKGROUND_WINDOW = (9, 9)  # grid points
_MAX_POINT_MISFIT = 0.1
_MAX_REMAINING_PEAK = 1 / 3  # relative to the strongest source
_MIN_DETAIL_COVERAGE = 0.25  # of the field
_MIN_SCENE_FRACTION = 0.1  # of the light; a fainter remainder is comparable to the errors of the fit


class LineMeans(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray


class SearchResult(NamedTuple):
    components: list[SourceComponent]
    residual: np.ndarray  # whitened coefficients minus `components`; unused if there are none
    peak_map: np.ndarray  # before any subtraction


class SourceDetector:
    """Greedy matching pursuit for up to `MAX_SOURCE_COUNT` Gaussian sources. Stateless and thread-safe.

    A `total_level` is the sum of the mean levels of the planes.
    """

    def __init__(self, operator: SeparableOperator) -> None:
        self.operator, calibration = operator, operator.calibration
        self.left = SourceAxisModel(calibration.left, operator.left_svd, calibration.angle)
        self.right = SourceAxisModel(calibration.right, operator.right_svd, calibration.angle)
        self._pixel_count = math.prod(calibration.scene_shape)
        self._precision = np.outer(self.left.precision, self.right.precision)
        filter_area = 4 * np.pi * SEARCH_WIDTH**2
        # The minimum of a candidate in the peak map, relative to the total level.
        self.threshold = max(_SEARCH_LIGHT_FRACTION, _SEARCH_CONTRAST * filter_area / self._pixel_count)

    def fit_sources(self, frame: PreparedFrame) -> SourceFit:
        """Return the sources of `frame`. If pixels are clipped, repair them and search again."""
        measurement, coefficients = frame.measurement, frame.get_coefficients(self.operator)
        search = self.search_candidates(measurement, coefficients)
        if needs_repair(measurement, search.components):
            measurement, coefficients = repair_clipping(measurement, self.operator, search.components)
            search = self.search_candidates(measurement, coefficients)
        return self.accept_sources(measurement, coefficients, search)

    def search_candidates(self, measurement: Measurement, coefficients: SVDCoefficients) -> SearchResult:
        """Fit and subtract bright peaks one at a time, in order of significance."""
        left, right, total_level = self.left, self.right, float(measurement.mean_levels.sum())
        threshold = self.threshold * total_level
        peaks = self.compute_peak_map(coefficients.augmented)
        if not peaks.max() > threshold > 0:
            return SearchResult([], coefficients.augmented, peaks)
        residual, means = self.whiten_coefficients(coefficients.augmented), compute_line_means(measurement)
        result = SearchResult([], residual, peaks)
        components, is_untried, rejected_count = result.components, np.ones(peaks.shape, bool), 0
        while len(components) < MAX_SOURCE_COUNT and rejected_count < _MAX_REJECTED_COUNT:
            if not (peak := self.select_peak(peaks, is_untried & (peaks > threshold))):
                break
            is_untried[get_peak_region(*peak)] = False
            component = self.fit_component(residual, left.grid[peak[0]], right.grid[peak[1]], means)
            if not (component and self.is_candidate(component, components, total_level)):
                rejected_count += 1
                continue
            components.append(component)
            residual -= component.whitened_coefficients
            peaks = _compute_peak_map(left.whitened_matched_filter, residual, right.whitened_matched_filter)
        return result

    def accept_sources(
        self, measurement: Measurement, coefficients: SVDCoefficients, search: SearchResult
    ) -> SourceFit:
        """Keep the candidates that are compact sources, and decide whether subtracting them helps."""
        candidates, residual, peaks = search
        empty_fit = SourceFit(
            self.operator, measurement, coefficients, coefficients, rejected_components=tuple(candidates)
        )
        if not candidates or not (selection := self.select_sources(peaks, candidates)).indices:
            return empty_fit
        rejected = tuple(item for index, item in enumerate(candidates) if index not in selection.indices)
        for component in rejected:
            residual += component.whitened_coefficients
        components = [candidates[index] for index in selection.indices]
        if len(candidates) > 1:
            components = [_refit_weights(residual, component) for component in components]
        components.sort(key=lambda component: -component.mean_levels.sum())
        streaks = [
            StreakFilter(residual, *item.whitened_factors).subtract_streaks(residual, item.mean_levels)
            for item in components
        ]
        fit = self.create_fit(measurement, coefficients, components, streaks)
        is_reported, is_subtracted = self.decide_subtraction(selection, fit)
        return (
            replace(fit, is_subtracted=is_subtracted, rejected_components=rejected)
            if is_reported
            else empty_fit
        )

    def create_fit(
        self,
        measurement: Measurement,
        coefficients: SVDCoefficients,
        components: Sequence[SourceComponent],
        streaks: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> SourceFit:
        """Return the fit that subtracts `components` and their whitened `streaks` from `coefficients`."""
        lefts = [
            *(left for left, _ in streaks),
            *(item.left.whitened_terms @ item.weights for item in components),
        ]
        rights = [*(right for _, right in streaks), *(item.right.whitened_terms for item in components)]
        left = self.left.unwhitening @ np.concatenate(lefts, 2)
        right = self.right.unwhitening @ np.concatenate(rights, 2)
        total_level = float(measurement.mean_levels.sum())
        streak_count = sum(factor.shape[2] for factor, _ in streaks)
        return SourceFit(
            self.operator,
            measurement,
            coefficients,
            SVDCoefficients(coefficients.augmented - left @ right.swapaxes(1, 2)),
            tuple(self._create_source(component, total_level) for component in components),
            tuple(components),
            (left[..., :streak_count], right[..., :streak_count]),
        )

    def compute_peak_map(self, augmented: np.ndarray) -> np.ndarray:
        """Return the light of a source at each grid point, from coefficients that are not whitened."""
        return _compute_peak_map(self.left.matched_filter, augmented, self.right.matched_filter)

    def whiten_coefficients(self, augmented: np.ndarray) -> np.ndarray:
        return apply_separable(self.left.whitening, augmented, self.right.whitening)

    def select_peak(self, peak_map: np.ndarray, is_eligible: np.ndarray) -> tuple[int, int] | None:
        """Return the grid indices of the most significant eligible peak, if there is one."""
        scores = peak_map * self._precision * is_eligible
        row, column = divmod(int(scores.argmax()), peak_map.shape[1])
        return (row, column) if scores[row, column] > 0 else None

    def select_sources(self, peak_map: np.ndarray, candidates: Sequence[SourceComponent]) -> CompactSelection:
        templates = [self._compute_template(component) for component in candidates]
        return select_compact_sources(peak_map, templates, self._precision)

    def decide_subtraction(self, selection: CompactSelection, fit: SourceFit) -> tuple[bool, bool]:
        """Return whether to report the sources of `fit`, and whether to subtract them."""
        scene, total_level = fit.scene_coefficients.augmented, float(fit.repaired.mean_levels.sum())
        scene_fraction = max(1 - sum(source.light_fraction for source in fit.sources), _MIN_SCENE_FRACTION)
        image = apply_separable(self.left.scene_estimator, scene, self.right.scene_estimator)
        has_scene = compute_detail_coverage(image, scene_fraction * total_level / 4) >= _MIN_DETAIL_COVERAGE
        is_dominant = selection.remaining_peak <= _MAX_REMAINING_PEAK
        is_subtracted = has_scene and is_dominant
        # If only one condition holds, only an accurate fit distinguishes a source from a small object.
        is_point_like = (has_scene or is_dominant) and selection.misfit <= _MAX_POINT_MISFIT
        return is_subtracted or is_point_like, is_subtracted

    def _compute_template(self, component: SourceComponent) -> np.ndarray:
        """Return the peak map of the Gaussian of `component`, without its correction terms."""
        left = self.left.whitened_matched_filter @ component.left.whitened_terms[..., :1]
        right = self.right.whitened_matched_filter @ component.right.whitened_terms[..., :1]
        light = (left[..., 0].T * np.maximum(component.mean_levels, 0)) @ right[..., 0]
        return _subtract_local_mean(light)

    def fit_component(
        self, whitened: np.ndarray, row: float, column: float, means: LineMeans
    ) -> SourceComponent | None:
        """Fit a source near the grid point (`row`, `column`). Return None if no Gaussian matches."""
        vertical = self.left.match_gaussian(whitened @ self.right.compute_response(column), row)
        if vertical.explained_fraction < _MIN_EXPLAINED_FRACTION:
            return None
        left_response = self.left.compute_response(vertical.position, vertical.width)
        row_signal = whitened.swapaxes(1, 2) @ left_response
        horizontal = self.right.match_gaussian(row_signal, column)
        if horizontal.explained_fraction < _MIN_EXPLAINED_FRACTION:
            return None
        right_response = self.right.compute_response(horizontal.position, horizontal.width)
        energy = np.vdot(left_response, left_response) * np.vdot(right_response, right_response)
        light = max(16 * float(np.vdot(row_signal, right_response) / energy), 1e-9)
        # The PSF is (a + ā)(b + b̄)ᵀ, so the column means contain ā·b and the row means contain b̄·a.
        left = self.left.build_profile(vertical, self.right.estimate_light(means.columns, horizontal) / light)
        right = self.right.build_profile(horizontal, self.left.estimate_light(means.rows, vertical) / light)
        return SourceComponent(
            left, right, *fit_term_weights(whitened, left.whitened_terms, right.whitened_terms)
        )

    def is_candidate(
        self, component: SourceComponent, others: Sequence[SourceComponent], total_level: float
    ) -> bool:
        """Return whether `component` is bright enough for a source, and not the halo of one of `others`."""
        fraction = min(np.maximum(component.mean_levels, 0).sum() / total_level, 1)
        area = (
            2
            * np.pi
            * math.prod(math.hypot(axis.width, _RESOLUTION) for axis in (component.left, component.right))
        )
        is_bright = fraction >= _MIN_LIGHT_FRACTION and fraction / area >= _MIN_CONTRAST / self._pixel_count
        return bool(is_bright) and not _is_halo(component, others)

    def _create_source(self, component: SourceComponent, total_level: float) -> BrightSource:
        left, right = component.left, component.right
        levels = np.maximum(component.mean_levels, 0)
        rgb = convert_planes_to_rgb(levels[:, None, None])[0, 0]
        red, green, blue = (rgb / max(rgb.max(), 1e-30)).tolist()
        fraction = min(float(levels.sum()) / total_level, 1.0)
        plane_light = levels / (self.left.get_light_weight(left) * self.right.get_light_weight(right))
        widths, colour = (left.width, right.width), (red, green, blue)
        return BrightSource(left.centre, right.centre, widths, fraction, colour, tuple(plane_light.tolist()))


def compute_line_means(measurement: Measurement) -> LineMeans:
    planes = measurement.planes
    vertical, horizontal = (np.full(size, 1 / size, np.float32) for size in planes.shape[1:])
    return LineMeans(planes @ horizontal, vertical @ planes)


def get_peak_region(row: int, column: int) -> tuple[slice, slice]:
    """Return the grid points that a fit at (`row`, `column`) covers."""
    return slice(max(row - 2, 0), row + 3), slice(max(column - 2, 0), column + 3)


def _refit_weights(residual: np.ndarray, component: SourceComponent) -> SourceComponent:
    """Fit the weights of `component` again, with all other sources subtracted. Update `residual` in place."""
    residual += component.whitened_coefficients
    left, right = component.left, component.right
    component = SourceComponent(
        left, right, *fit_term_weights(residual, left.whitened_terms, right.whitened_terms)
    )
    residual -= component.whitened_coefficients
    return component


def _compute_peak_map(left: np.ndarray, coefficients: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the matched-filter output at each grid point, summed over planes, minus its local mean."""
    return _subtract_local_mean(apply_separable(left, coefficients, right).sum(axis=0))


def _subtract_local_mean(light: np.ndarray) -> np.ndarray:
    return light - cv2.blur(light, _BACKGROUND_WINDOW)


def _is_halo(candidate: SourceComponent, components: Sequence[SourceComponent]) -> bool:
    return any(
        math.hypot(candidate.left.centre - other.left.centre, candidate.right.centre - other.right.centre)
        < _HALO_RADIUS
        and candidate.mean_levels.sum() < _HALO_FRACTION * other.mean_levels.sum()
        for other in components
    )
