"""The clipped pixels of a frame in a stream, predicted from earlier frames before it is projected.

The prediction for a plane is g·B + L·Z·Rᵀ. The columns of L and R are a constant, and the PSF of each source
with its two derivatives; the strongest source adds its term for rotation blur. B, the background, is the rest
of an earlier repaired plane, without its noise. g and Z are fitted to a sample of rows of the current frame.
They follow changes of exposure, brightness and position at once, and g falls to zero after a cut. Each
refresh of B is one iteration of the repair, so the iterations are distributed over frames.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from flatview.optics.measurement import Measurement
from flatview.optics.preprocessing import compute_rotation_blur
from flatview.optics.products import apply_separable, apply_separable_adjoint
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import NULL_VECTOR_COUNT, AxisSVD, Ranks, SVDCoefficients
from flatview.reconstruct.bright_sources.axis_model import AxisProfile
from flatview.reconstruct.bright_sources.clipping import (
    HARMLESS_CLIPPED_FRACTION,
    compute_clipped_weights,
    get_clip_level,
)
from flatview.reconstruct.bright_sources.psf_terms import BLUR_TERM, MOMENT_COUNT
from flatview.reconstruct.bright_sources.repair import (
    MAX_CLIPPED_WEIGHT,
    MAX_REPAIRABLE_FRACTION,
    NOISE_CORRECTION,
    build_extra_vectors,
    compute_clipped_fractions,
    compute_expected_excess,
    get_mode_region,
    synthesise_planes,
)
from flatview.reconstruct.bright_sources.source import SourceComponent, SourceFit

_SAMPLED_ROW_COUNT = 32
_NEWTON_STEP_COUNT = 2
# Ratios of the prediction error to its recent minimum. Above the first, the frame is repaired twice, with
# backgrounds from the first result. Above the second, the prediction is rejected.
_ITERATION_ERROR_RATIO, _MAX_ERROR_RATIO = 1.15, 3
_ERROR_FLOOR_GROWTH = 1.01  # per frame
_MAX_NEW_FRACTION = 0.02  # of a plane that has no background yet
_MAX_REFRESH_RELAXATION = 1.8  # over-relaxation is stable below 2


class _AxisBasis(NamedTuple):
    """The scene modes of one plane, extended as by `build_extra_vectors`."""

    vectors: np.ndarray  # (sensor_size, rank + extra_count)
    extra_projector: np.ndarray  # (extra_count, sensor_size)
    projector: np.ndarray  # (rank, sensor_size)
    source_span: np.ndarray  # orthonormal coordinates of the columns of L or R


class _AxisTerms(NamedTuple):
    """The columns of L or R for all planes."""

    profiles: tuple[AxisProfile, ...]
    vectors: np.ndarray  # (4, sensor_size, term_count)
    coefficients: np.ndarray  # (4, rank, term_count)


class _Background(NamedTuple):
    plane: np.ndarray
    coefficients: np.ndarray  # of the scene modes
    terms: tuple[_AxisTerms, ...] = ()  # for which `bases` was built
    bases: tuple[_AxisBasis, ...] = ()


class _Prediction(NamedTuple):
    """The parameters for each of several planes."""

    gains: np.ndarray  # g
    weights: np.ndarray  # Z
    errors: np.ndarray  # RMS over the unclipped samples
    filled_fractions: np.ndarray  # mean derivative of a repaired pixel with respect to its prediction


@dataclass(frozen=True, eq=False)
class RepairState:
    """What `IncrementalRepairer` passes to the next frame."""

    backgrounds: Mapping[int, _Background]  # by plane index
    error_floors: np.ndarray  # the recent minimum of each plane's prediction error
    terms: tuple[_AxisTerms, ...]  # L and R
    is_interpolated: bool
    queue: tuple[int, ...] = ()  # plane indices, from the oldest background to the newest
    is_refreshed: bool = False  # whether this frame's periodic task was to compute a background


class Repair(NamedTuple):
    measurement: Measurement
    coefficients: SVDCoefficients
    state: RepairState


class _AxisModel:
    """One axis of the planes as they are measured, with the blur of their rotation."""

    def __init__(self, svd: AxisSVD, rotation_blur: float) -> None:
        modes, self._rotation_blur = (
            slice(NULL_VECTOR_COUNT, NULL_VECTOR_COUNT + svd.truncation_rank),
            rotation_blur,
        )
        self._projector = (svd.deblurring_projector if rotation_blur else svd.projector)[:, modes]
        blurred = self._blur_columns(svd.projector[:, modes].swapaxes(1, 2))
        self._modes = blurred @ np.linalg.inv(self._projector @ blurred)

    def create_terms(self, profiles: Sequence[AxisProfile], previous: _AxisTerms | None) -> _AxisTerms:
        """Return `previous` if it has the same `profiles`."""
        if previous and list(map(id, previous.profiles)) == list(map(id, profiles)):
            return previous
        moments = [profile.sensor_terms[..., :MOMENT_COUNT] for profile in profiles]
        modulated = [profile.sensor_terms[..., BLUR_TERM, None] for profile in profiles[:1]]
        vectors = self._blur_columns(np.dstack([np.ones_like(self._modes[..., :1]), *moments, *modulated]))
        return _AxisTerms(tuple(profiles), vectors, self._projector @ vectors)

    def create_basis(self, terms: _AxisTerms, index: int) -> _AxisBasis:
        modes, projector = self._modes[index], self._projector[index]
        psf_terms = [self._blur_columns(profile.sensor_terms[index]) for profile in terms.profiles]
        extra = build_extra_vectors(modes, projector, psf_terms)
        extra_projector = extra.T - extra.T @ modes @ projector
        coordinates = np.vstack([terms.coefficients[index], extra_projector @ terms.vectors[index]])
        return _AxisBasis(np.hstack([modes, extra]), extra_projector, projector, np.linalg.qr(coordinates)[0])

    def _blur_columns(self, matrix: np.ndarray) -> np.ndarray:
        padded = np.concatenate([matrix[..., :1, :], matrix, matrix[..., -1:, :]], axis=-2)
        return matrix + np.float32(self._rotation_blur / 2) * np.diff(padded, n=2, axis=-2)


class IncrementalRepairer:
    """Repairs a frame with one projection. Stateless and thread-safe."""

    def __init__(self, operator: SeparableOperator) -> None:
        self._operator, self._modes = operator, get_mode_region(operator)
        self._clip_level = get_clip_level(operator.calibration)
        # Irregular spacing cannot coincide with the pitch of the mask.
        positions = np.arange(_SAMPLED_ROW_COUNT) + np.random.default_rng(0).random(_SAMPLED_ROW_COUNT)
        self._rows = np.unique(
            (positions * operator.calibration.crop_shape[0] / _SAMPLED_ROW_COUNT).astype(int)
        )

    def create_state(self, measurement: Measurement, fit: SourceFit) -> RepairState:
        """Return the state for the next frame, from a `fit` in which `measurement` has been repaired."""
        weights, _, indices = self._find_clipped_planes(measurement, fit.candidates)
        terms, values = self._create_terms(measurement, fit.candidates), fit.repaired_coefficients.values
        backgrounds = {
            index: self._create_background(fit.repaired, index, values[index], terms) for index in indices
        }
        error_floors = np.full(len(weights), np.inf)
        error_floors[indices] = self._fit_prediction(measurement, weights, backgrounds, terms).errors + 1e-9
        return RepairState(backgrounds, error_floors, terms, measurement.is_interpolated)

    def update_repair(self, measurement: Measurement, ranks: Ranks, previous: SourceFit) -> Repair | None:
        """Return the repaired frame, or None if `previous` does not predict its unclipped pixels."""
        state, candidates = previous.repair_state, previous.candidates
        if state is None or state.is_interpolated != measurement.is_interpolated:
            return None
        weights, fractions, indices = self._find_clipped_planes(measurement, candidates)
        if any(fractions[index] > _MAX_NEW_FRACTION for index in indices if index not in state.backgrounds):
            return None
        terms = self._create_terms(measurement, candidates, state)
        backgrounds = {
            index: state.backgrounds.get(index) or self._create_zero_background() for index in indices
        }
        prediction = self._fit_prediction(measurement, weights, backgrounds, terms)
        error_floors = state.error_floors * _ERROR_FLOOR_GROWTH
        error_ratio = np.max(prediction.errors / error_floors[indices], initial=0)
        if error_ratio > _MAX_ERROR_RATIO:
            return None
        if is_iterated := error_ratio > _ITERATION_ERROR_RATIO:
            filled = self._fill_planes(measurement, weights, backgrounds, terms, prediction)
            augmented = self._operator.project(filled).augmented
            backgrounds = self._correct_coefficients(
                filled, augmented, backgrounds, terms, prediction, indices
            )
            prediction = self._fit_prediction(measurement, weights, backgrounds, terms)
            error_floors[indices] = np.inf
        error_floors[indices] = np.minimum(error_floors[indices], prediction.errors + 1e-9)

        filled = self._fill_planes(measurement, weights, backgrounds, terms, prediction)
        augmented = self._operator.project(filled, ranks).augmented
        # Every second frame is left to the periodic tasks of the source fit.
        queue = [*(index for index in indices if index not in state.queue), *state.queue]
        is_due = is_iterated or not state.is_refreshed
        refreshed = [index for index in queue if index in indices][: 1 if is_due else 0]
        backgrounds = self._correct_coefficients(filled, augmented, backgrounds, terms, prediction, refreshed)
        synthesise_planes(filled.planes, augmented, fractions, measurement, self._operator)
        state = RepairState(
            {**state.backgrounds, **backgrounds},
            error_floors,
            terms,
            state.is_interpolated,
            (*(index for index in queue if index not in refreshed), *refreshed),
            bool(refreshed) and not is_iterated,
        )
        return Repair(filled, SVDCoefficients(augmented), state)

    def _correct_coefficients(
        self,
        filled: Measurement,
        augmented: np.ndarray,
        backgrounds: Mapping[int, _Background],
        terms: tuple[_AxisTerms, ...],
        prediction: _Prediction,
        refreshed_indices: Sequence[int],
    ) -> dict[int, _Background]:
        """Restore in `augmented` the fraction of the change in the scene that the filled pixels hide.

        Return the backgrounds, with those at `refreshed_indices` computed from this frame.
        """
        result = dict(backgrounds)
        for (index, background), gain, term_weights, _, fraction in zip(
            backgrounds.items(), *prediction, strict=True
        ):
            values, relaxation = augmented[index][self._modes], 1 / (1 - float(fraction))
            left, right = (axis.coefficients[index] for axis in terms)
            change = values - apply_separable(left, term_weights, right) - gain * background.coefficients
            if index in refreshed_indices:
                relaxed = values + (min(relaxation, _MAX_REFRESH_RELAXATION) - 1) * change
                result[index] = self._create_background(filled, index, relaxed, terms, background)
            values += (relaxation - 1) * change
        return result

    @cached_property
    def _axis_models(self) -> dict[bool, tuple[_AxisModel, _AxisModel]]:
        """By `Measurement.is_interpolated`."""
        operator, calibration = self._operator, self._operator.calibration
        horizontal, vertical = (
            compute_rotation_blur(calibration.angle, size) for size in calibration.crop_shape
        )
        return {
            True: (_AxisModel(operator.left_svd, vertical), _AxisModel(operator.right_svd, horizontal)),
            False: (_AxisModel(operator.left_svd, 0), _AxisModel(operator.right_svd, 0)),
        }

    def _find_clipped_planes(
        self, measurement: Measurement, candidates: Sequence[SourceComponent]
    ) -> tuple[list[np.ndarray], np.ndarray, list[int]]:
        """Return the weights of the clipped pixels, their fractions, and the planes to fill."""
        weights = compute_clipped_weights(measurement, self._operator.calibration, bool(candidates))
        fractions, minimum = (
            compute_clipped_fractions(weights),
            0 if candidates else HARMLESS_CLIPPED_FRACTION,
        )
        return (
            weights,
            fractions,
            np.flatnonzero((fractions > minimum) & (fractions < MAX_REPAIRABLE_FRACTION)).tolist(),
        )

    def _create_terms(
        self,
        measurement: Measurement,
        candidates: Sequence[SourceComponent],
        state: RepairState | None = None,
    ) -> tuple[_AxisTerms, ...]:
        left, right = self._axis_models[measurement.is_interpolated]
        return (
            left.create_terms([item.left for item in candidates], state.terms[0] if state else None),
            right.create_terms([item.right for item in candidates], state.terms[1] if state else None),
        )

    def _create_zero_background(self) -> _Background:
        shapes = self._operator.calibration.crop_shape, self._operator.truncation_ranks
        return _Background(np.zeros(shapes[0], np.float32), np.zeros(shapes[1], np.float32))

    def _create_background(
        self,
        repaired: Measurement,
        index: int,
        values: np.ndarray,
        terms: tuple[_AxisTerms, ...],
        previous: _Background | None = None,
    ) -> _Background:
        """Return the background of plane `index`, whose coefficients in the scene modes are `values`."""
        if previous and list(map(id, previous.terms)) == list(map(id, terms)):
            left, right = previous.bases
        else:
            models = self._axis_models[repaired.is_interpolated]
            left, right = (model.create_basis(axis, index) for model, axis in zip(models, terms, strict=True))
        plane = repaired.planes[index]
        extra_rows, extra_columns = left.extra_projector @ plane, plane @ right.extra_projector.T
        coefficients = np.vstack(
            [
                np.hstack([values, left.projector @ extra_columns]),
                np.hstack([extra_rows @ right.projector.T, extra_rows @ right.extra_projector.T]),
            ]
        )
        source_part = apply_separable_adjoint(left.source_span, coefficients, right.source_span)
        coefficients -= apply_separable(left.source_span, source_part, right.source_span)
        background = apply_separable(left.vectors, coefficients, right.vectors)
        return _Background(background, coefficients[: len(values), : values.shape[1]], terms, (left, right))

    def _fit_prediction(
        self,
        measurement: Measurement,
        weights: Sequence[np.ndarray],
        backgrounds: Mapping[int, _Background],
        terms: tuple[_AxisTerms, ...],
    ) -> _Prediction:
        """Fit g and Z of each plane in `backgrounds` to the sampled rows."""
        if not backgrounds:
            return _Prediction(*np.empty((4, 0)))
        indices, rows, has_sources = list(backgrounds), self._rows, bool(terms[0].profiles)
        observed, left, right = (
            measurement.planes[np.array(indices)[:, None], rows],
            terms[0].vectors[np.array(indices)[:, None], rows],
            terms[1].vectors[indices],
        )
        background = np.stack([item.plane[rows] for item in backgrounds.values()])
        clipped = np.stack([weights[index][rows] for index in indices])
        clipped = (
            (clipped > MAX_CLIPPED_WEIGHT).astype(np.float32)
            if has_sources
            else clipped * np.float32(1 / 255)
        )
        validity = 1 - clipped
        parameters = _solve_regression(validity * observed, validity, background, left, right)
        model = _evaluate_regression(parameters, background, left, right)
        valid_fractions = _average_samples(validity) + 1e-9
        errors = np.sqrt(_average_samples(np.square(observed - model) * validity) / valid_fractions)
        # Without a source, noise determines which pixels clip. Newton's method removes the resulting bias.
        for _ in range(0 if has_sources else _NEWTON_STEP_COUNT):
            margin = model - self._clip_level
            excess = compute_expected_excess(margin, NOISE_CORRECTION * errors[:, None, None] + 1e-6)
            validity = 1 - clipped * excess / (2 * excess - margin)
            parameters += _solve_regression(
                observed + clipped * excess - model, validity, background, left, right
            )
            model, valid_fractions = (
                _evaluate_regression(parameters, background, left, right),
                _average_samples(validity),
            )
        filled_fractions = np.minimum(1 - valid_fractions, MAX_REPAIRABLE_FRACTION)
        term_weights = parameters[:, 1:].reshape(len(indices), left.shape[2], -1)
        return _Prediction(parameters[:, 0], term_weights, errors, filled_fractions)

    def _fill_planes(
        self,
        measurement: Measurement,
        weights: Sequence[np.ndarray],
        backgrounds: Mapping[int, _Background],
        terms: tuple[_AxisTerms, ...],
        prediction: _Prediction,
    ) -> Measurement:
        """Return a copy with the clipped pixels replaced, or without a source raised, as in `repair`."""
        planes, (left, right) = np.empty_like(measurement.planes), terms
        for index in set(range(len(planes))).difference(backgrounds):
            planes[index] = measurement.planes[index]
        for (index, background), gain, term_weights, error, _ in zip(
            backgrounds.items(), *prediction, strict=True
        ):
            plane, observed, weight = planes[index], measurement.planes[index], weights[index]
            if left.profiles:
                np.matmul(left.vectors[index] @ term_weights, right.vectors[index].T, out=plane)
                cv2.scaleAdd(background.plane, float(gain), plane, plane)
                cv2.copyTo(observed, (weight <= MAX_CLIPPED_WEIGHT).view(np.uint8), plane)
            else:
                offset = float(term_weights[0, 0]) - self._clip_level
                cv2.addWeighted(background.plane, float(gain), background.plane, 0, offset, plane)
                excess = compute_expected_excess(plane, NOISE_CORRECTION * error)
                excess *= weight
                cv2.scaleAdd(excess, 1 / 255, observed, plane)
        return measurement.replace_planes(planes)


def _average_samples(planes: np.ndarray) -> np.ndarray:
    return np.einsum("pij->p", planes) / planes[0].size


def _solve_regression(
    weighted_target: np.ndarray,
    weights: np.ndarray,
    background: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
) -> np.ndarray:
    """Return g, then the flattened Z, of the weighted least-squares fit g·background + left·Z·rightᵀ."""
    plane_count, term_count = len(left), left.shape[2]
    size, weighted_background = term_count**2, weights * background
    by_term = (np.ascontiguousarray(terms.swapaxes(1, 2)) for terms in (left, right))
    left_products, right_products = (
        (terms[:, :, None] * terms[:, None]).reshape(plane_count, size, -1) for terms in by_term
    )
    gram = apply_separable(left_products, weights, right_products).reshape(plane_count, *[term_count] * 4)
    system = np.empty((plane_count, 1 + size, 2 + size))  # the last column is the right-hand side
    system[:, 1:, 1:-1] = gram.swapaxes(2, 3).reshape(plane_count, size, size)
    for column, weighted in ((0, weighted_background), (-1, weighted_target)):
        system[:, 0, column] = np.einsum("pij,pij->p", weighted, background)
        system[:, 1:, column] = (left.swapaxes(1, 2) @ (weighted @ right)).reshape(plane_count, size)
    system[:, 0, 1:-1] = system[:, 1:, 0]
    diagonal = np.einsum("pii->pi", system[..., :-1])
    diagonal += 1e-6 * diagonal + 1e-9
    return np.linalg.solve(system[..., :-1], system[..., -1:])[..., 0].astype(np.float32)


def _evaluate_regression(
    parameters: np.ndarray, background: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    term_weights = parameters[:, 1:].reshape(len(left), left.shape[2], -1)
    # Without a source, the only term is the constant 1, for which broadcasting is faster.
    model = term_weights if term_weights.shape[1] == 1 else apply_separable(left, term_weights, right)
    return model + parameters[:, :1, None] * background
