"""A motion-adaptive recursive filter over consecutive frames.

It is a scalar Kalman filter at each position. The state's error is its accumulated noise plus whatever part
of the innovation exceeds noise. So a still region is averaged, and a changed one follows the newest frame.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

from flatview.optics.measurement import Measurement
from flatview.optics.operators import LinearOperator
from flatview.optics.products import apply_separable, apply_separable_adjoint
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import NULL_VECTOR_COUNT, Ranks, SVDCoefficients, estimate_noise
from flatview.reconstruct.base import FilteringReconstructor, PreparedFrame, Reconstructor
from flatview.reconstruct.tikhonov import TikhonovReconstructor

MAX_DEPTH = 120  # frames
_DETECTION_RANK = 32  # the strongest modes on each axis, in which motion stands far above the noise
_LOCALIZED_RANK = 64  # weaker modes are mostly noise in one frame, and share one weight
# Innovation energy, relative to that of noise, above which the excess counts as motion. The thresholds are
# about six standard deviations of the local and of the global mean.
_LOCAL_THRESHOLD, _GLOBAL_THRESHOLD = 2.8, 1.25
_UNIFORM_WEIGHT_RATIO = (
    0.7  # weights this close to the largest are replaced by it, which saves two transforms
)
_MIN_TEMPORAL_FRACTION = 0.05  # of a frame's noise variance
_SAMPLE_STEP = 1009  # a prime, so that the sampled pixels are scattered
_BIN_SIZE = 8  # pixels, for motion detection in the planes


def _compute_median(values: np.ndarray) -> float:
    return float(np.partition(values, values.size // 2, axis=None)[values.size // 2])


def _estimate_gain(current: np.ndarray, state: np.ndarray, variance: float) -> np.ndarray:
    """Return each plane's ratio of `current` to `state`: a change of exposure or of illumination.

    The fit is iteratively reweighted, so that a moving object does not bias it.
    """
    weighted = state
    for _ in range(2):
        numerator, denominator = (np.einsum("pij,pij->p", weighted, item) for item in (current, state))
        gain = (np.maximum(numerator, 0) + 1e-30) / (denominator + 1e-30)
        energy = np.square(current - gain[:, None, None] * state).mean(axis=0)
        weighted = state / (1 + cv2.blur(energy, (3, 3)) / np.float32(variance)) ** 2
    # In a frame without signal the ratio is noise, and the state must simply be averaged.
    has_signal = np.square(state).mean(axis=(1, 2)) > 4 * variance
    return np.where(has_signal, gain, 1).astype(np.float32)[:, None, None]


def _estimate_motion(innovation: np.ndarray, expected_variance: np.ndarray | float) -> np.ndarray:
    """Return the innovation's energy in excess of noise at each position, relative to that noise."""
    energy = cv2.blur(np.square(innovation).mean(axis=0) / expected_variance, (3, 3))
    local_threshold = 1 + (_LOCAL_THRESHOLD - 1) * np.sqrt(4 / len(innovation))
    excess = cv2.dilate(np.maximum(energy - local_threshold, 0).astype(np.float32), np.ones((3, 3)))
    # A slow pan is too faint for any one position, but it raises the median.
    return np.maximum(excess, max(_compute_median(energy) - _GLOBAL_THRESHOLD, 0))


def _compute_kalman_gain(variance: np.ndarray | float, motion: np.ndarray | float) -> np.ndarray:
    """Return the weight of the new frame. `variance` is the state's, relative to that of one frame."""
    error = variance + motion * (1 + variance)
    return np.maximum(error / (1 + error), 1 / MAX_DEPTH, dtype=np.float32)


class _FilterOutput(NamedTuple):
    frame: PreparedFrame
    depth: float


class CoefficientFilter:
    """Filters SVD coefficients, in orthonormal bases whose vectors are localized in the scene.

    The weakest modes and the null-space coefficients take the weight of the position that moves most. The
    latter therefore measure the noise that remains there, fixed pattern included.
    """

    def __init__(self, operator: SeparableOperator, ranks: Ranks) -> None:
        self._operator, self._ranks = operator, ranks
        axes = operator.left_svd, operator.right_svd
        full = [_localize_modes(axis.scene_modes[..., : min(*ranks, _LOCALIZED_RANK)]) for axis in axes]
        coarse = [_localize_modes(axis.scene_modes[..., : min(*ranks, _DETECTION_RANK)]) for axis in axes]
        self._bases, self._coarse_bases = ([basis for basis, _ in pair] for pair in (full, coarse))
        # Linear interpolation from the coarse positions to the fine ones, on each axis.
        self._interpolations = [
            np.array([np.interp(fine, positions, row) for row in np.eye(len(positions))], np.float32).T
            for (_, fine), (_, positions) in zip(full, coarse, strict=True)
        ]
        self.state: np.ndarray | None = None

    def filter_frame(self, frame: PreparedFrame) -> _FilterOutput:
        coefficients = frame.get_coefficients(self._operator, self._ranks)
        frame_variance = max(float(np.mean(np.square(coefficients.noise))), 1e-12)
        if self.state is None:
            self.state = coefficients.augmented
            self._variance = np.ones([basis.shape[2] for basis in self._coarse_bases], np.float32)
        else:
            self.state = self._update_state(self.state, coefficients.augmented, frame_variance)
        self._frame_variance = frame_variance
        operator = self._operator.with_polarity(frame.operator.polarity) if frame.operator else self._operator
        filtered = PreparedFrame(frame.measurement, SVDCoefficients(self.state), operator)
        return _FilterOutput(filtered, 1 / _compute_median(self._variance))

    def _update_state(self, state: np.ndarray, current: np.ndarray, frame_variance: float) -> np.ndarray:
        """Return a new array: earlier results may still refer to `state`."""
        left, right = self._coarse_bases
        coarse, coarse_state = (
            apply_separable(left, item[_get_leading_modes(left)], right) for item in (current, state)
        )
        gain = _estimate_gain(coarse, coarse_state, frame_variance)
        state = gain * state
        innovation = current - state
        variance = self._variance * float(np.mean(gain**2) * self._frame_variance / frame_variance)
        # The fixed pattern cancels in the innovation, whose null-space part is thus the temporal noise.
        temporal_variance = max(
            float(np.mean(np.square(estimate_noise(innovation)))) / (1 + variance.max()),
            _MIN_TEMPORAL_FRACTION * frame_variance,
        )
        motion = _estimate_motion(coarse - gain * coarse_state, temporal_variance * (1 + variance))
        weights = _compute_kalman_gain(variance, motion)
        self._variance = (1 - weights) ** 2 * variance + weights**2
        maximum = weights.max()
        state += maximum * innovation
        if weights.min() < _UNIFORM_WEIGHT_RATIO * maximum:
            (left, right), modes = self._bases, _get_leading_modes(self._bases[0])
            localized = apply_separable(left, innovation[modes], right)
            localized *= apply_separable(self._interpolations[0], weights - maximum, self._interpolations[1])
            state[modes] += apply_separable_adjoint(left, localized, right)
        else:
            self._variance = (1 - maximum) ** 2 * variance + maximum**2
        return state


def _get_leading_modes(basis: np.ndarray) -> tuple[slice, ...]:
    """Return the index of the augmented coefficients that `basis` spans on both axes."""
    modes = slice(NULL_VECTOR_COUNT, NULL_VECTOR_COUNT + basis.shape[2])
    return slice(None), modes, modes


def _localize_modes(scene_modes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each plane's rotation from modes to maximally localized vectors, and their mean positions.

    Those are the eigenvectors of the position operator within the span of the modes.
    """
    coordinates = np.arange(scene_modes.shape[1], dtype=np.float32)[:, None]
    positions, vectors = np.linalg.eigh(scene_modes.swapaxes(1, 2) @ (coordinates * scene_modes))
    return np.ascontiguousarray(vectors.swapaxes(1, 2)), positions.mean(axis=0)


class PlaneFilter:
    """Filters the measurement planes with one weight, for a method that does not read coefficients."""

    def __init__(self) -> None:
        self.state: np.ndarray | None = None

    def filter_frame(self, frame: PreparedFrame) -> _FilterOutput:
        planes = frame.measurement.planes
        if self.state is None:
            self.state, self._variance = planes, 1.0
        else:
            self.state = self._update_state(self.state, planes)
        measurement = Measurement(self.state, is_interpolated=frame.measurement.is_interpolated)
        return _FilterOutput(PreparedFrame(measurement), 1 / self._variance)

    def _update_state(self, state: np.ndarray, planes: np.ndarray) -> np.ndarray:
        binned, binned_state = _bin_planes(planes), _bin_planes(state)
        products = [
            np.einsum("pij,pij->p", binned_state, item, dtype=float) + 1e-30
            for item in (binned, binned_state)
        ]
        gain = np.maximum(products[0] / products[1], 0).astype(np.float32)[:, None, None]
        state = gain * state
        innovation = planes - state
        # A scene changes the low spatial frequencies. Differences of neighbours measure the noise.
        residual = binned - gain * binned_state
        pixel_noise = np.mean(np.square(np.diff(innovation[:, ::_BIN_SIZE, ::2], axis=2))) / 2 / _BIN_SIZE**2
        motion = _estimate_motion(residual, max(float(pixel_noise), 1e-14)).max()
        variance = self._variance * max(float(np.mean(gain**2)), 1)
        # The image depends on these few frequencies, so a change in them discards the whole state.
        weight = float(_compute_kalman_gain(variance, _BIN_SIZE**2 * motion))
        self._variance = (1 - weight) ** 2 * variance + weight**2
        return state + np.float32(weight) * innovation


def _bin_planes(planes: np.ndarray) -> np.ndarray:
    height, width = (size // _BIN_SIZE for size in planes.shape[1:])
    cropped = planes[:, : height * _BIN_SIZE, : width * _BIN_SIZE]
    return np.stack([cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in cropped])


class TemporalFilter:
    """The history of one frame sequence. Reconstructors that read the same coefficients can continue it."""

    def __init__(self) -> None:
        self._filter: CoefficientFilter | PlaneFilter = PlaneFilter()
        self._basis: tuple[SeparableOperator, Ranks] | None = None
        self._previous: tuple[np.ndarray, _FilterOutput] | None = None

    def reset(self) -> None:
        """Discard the history."""
        self._previous = self._filter.state = None

    def filter_frame(
        self, frame: PreparedFrame, basis: tuple[SeparableOperator, Ranks] | None
    ) -> _FilterOutput:
        """Filter the coefficients of an operator up to the given ranks, or with None, the planes."""
        if basis != self._basis:
            self._filter = CoefficientFilter(*basis) if basis else PlaneFilter()
            self._basis, self._previous = basis, None
        # A repeated frame, as in a paused view, has the same noise and adds no information.
        source = frame.measurement.frame
        sample = (source.raw if source else frame.measurement.planes).ravel()[::_SAMPLE_STEP].copy()
        if self._previous is None or not np.array_equal(sample, self._previous[0]):
            self._previous = sample, self._filter.filter_frame(frame)
        return self._previous[1]


class TemporalReconstructor(FilteringReconstructor):
    """Run `reconstructor` on temporally filtered frames. Pass frames in order, on one thread."""

    def __init__(
        self, reconstructor: Reconstructor, operator: LinearOperator, temporal_filter: TemporalFilter
    ) -> None:
        super().__init__(reconstructor)
        self._filter, self._basis = temporal_filter, None
        if self.ranks and isinstance(operator, SeparableOperator):
            is_exact = isinstance(reconstructor, TikhonovReconstructor)
            self._basis = operator if is_exact else operator.smooth_operator, self.ranks

    def filter_frame(self, frame: PreparedFrame) -> tuple[PreparedFrame, dict[str, Any]]:
        filtered, depth = self._filter.filter_frame(frame, self._basis)
        return filtered, {"temporal_depth": depth}
