"""Total-variation deconvolution by ADMM (Antipa et al. 2018), started from the Wiener estimate."""

from typing import NamedTuple

import cv2
import numpy as np
import scipy.fft

from flatview.reconstruct.base import PreparedFrame, Reconstruction
from flatview.reconstruct.convolution.wiener import FrameSpectrum, WienerSolver, create_reconstruction
from flatview.reconstruct.tikhonov import check_weight
from flatview.utils.threads import run_in_parallel

ITERATION_COUNT, WARM_ITERATION_COUNT = 8, 3
_CHROMA_FACTOR = 3.0  # on the threshold of colour differences
_SENSOR_PENALTY = 0.1
_GRADIENT_PENALTY, _POSITIVITY_PENALTY = 9.0, 3.0  # factors on the noise ratio
_RELAXATION = 1.7
_MAX_WARM_CHANGE = 0.03  # RMS change of the measurement, relative to its RMS


class _State(NamedTuple):
    """The Douglas-Rachford variable of each split: its primal value plus its scaled dual."""

    sensor: np.ndarray  # psf ∗ x
    scene: np.ndarray  # x
    gradient: np.ndarray  # ∇x, with a leading axis of 2


class AdmmReconstructor:
    """Minimize ‖crop(psf ∗ x) − y‖² / 2 + λ TV(x) for x ≥ 0. `regularization_weight` scales the automatic λ.

    With `warm_start`, a frame that resembles the previous one continues from its solution with fewer
    iterations. The reconstructor is then stateful: pass frames in order, on one thread.
    """

    ranks = None

    def __init__(
        self,
        solver: WienerSolver,
        regularization_weight: float | None = None,
        warm_start: bool = False,
        thread_count: int = 1,
    ) -> None:
        default_weight = solver.operator.calibration.tv_weight
        self.regularization_weight = (
            default_weight if regularization_weight is None else regularization_weight
        )
        check_weight(self.regularization_weight, 1e-6, 1e6)
        self._solver, self._warm_start, self._thread_count = solver, warm_start, thread_count
        self._previous: tuple[np.ndarray, list[np.ndarray]] | None = None

    def reconstruct_frame(self, frame: PreparedFrame) -> Reconstruction:
        scene = self.solve(self._solver.get_spectrum(frame))
        return create_reconstruction(self._solver.operator, scene)

    def solve(self, spectrum: FrameSpectrum) -> np.ndarray:
        """Return x in the operator's window."""
        data = spectrum.planes[(..., *self._solver.sensor_region.slices)]
        state, iteration_count = self._initialize_state(spectrum, data), ITERATION_COUNT
        initial_state = [variable.copy() for variable in state] if self._warm_start else []
        # The Wiener estimate follows the scene, and only the iterations' correction to it is carried over.
        if self._previous and _is_similar(self._previous[0], spectrum.planes):
            iteration_count = WARM_ITERATION_COUNT
            for variable, correction in zip(state, self._previous[1], strict=True):
                variable += correction
        scene = self._iterate(state, spectrum, data, iteration_count)
        if self._warm_start:
            self._previous = spectrum.planes, list(map(np.subtract, state, initial_state))
        return np.maximum(scene[(..., *self._solver.window.slices)], 0)

    def _iterate(
        self, state: _State, spectrum: FrameSpectrum, data: np.ndarray, iteration_count: int
    ) -> np.ndarray:
        """Update `state` in place, and return x on the whole grid."""
        solver, weight = self._solver, self.regularization_weight
        gradient_penalty = _GRADIENT_PENALTY * weight * spectrum.noise_ratio
        # The automatic λ is σ² over the standard deviation of the scene's gradient.
        threshold = spectrum.noise / (_GRADIENT_PENALTY * spectrum.noise_ratio**0.5)
        positivity = _POSITIVITY_PENALTY / _GRADIENT_PENALTY
        ratio = np.float32(_SENSOR_PENALTY / gradient_penalty)
        prior_gains = 1 / (ratio * solver.power + solver.laplacian + np.float32(positivity))
        sensor_gains = solver.conjugate * (ratio * prior_gains)
        scene, (height, width) = np.empty_like(state.scene), data.shape[1:]

        def update_channel(channel: int) -> None:
            sensor, positive, gradient = (
                state.sensor[channel],
                state.scene[channel],
                state.gradient[:, channel],
            )
            index = channel % len(solver.power)  # the channels may share one PSF
            # The proximal point p of each split gives its target, 2 p − v.
            target = sensor.copy()
            observed = target[:height, :width]
            observed += (data[channel] - observed) * np.float32(2 / (1 + _SENSOR_PENALTY))
            magnitude, gradient_target = np.abs(positive), 2 * shrunk_gradient[:, channel] - gradient
            prior = cv2.scaleAdd(magnitude, positivity, _apply_gradient_adjoint(gradient_target))
            transform = scipy.fft.rfft2(target) * sensor_gains[index]
            transform += scipy.fft.rfft2(prior) * prior_gains[index]
            blurred = scipy.fft.irfft2(transform * solver.transfer_function[index], solver.grid_shape)
            scene[channel] = scipy.fft.irfft2(transform, solver.grid_shape)
            _relax(sensor, target, blurred)
            _relax(positive, magnitude, scene[channel])
            for axis, difference in enumerate(_compute_gradient(scene[channel])):
                _relax(gradient[axis], gradient_target[axis], difference)

        for _ in range(iteration_count):
            shrunk_gradient = _shrink_gradient(state.gradient, threshold)
            run_in_parallel(update_channel, range(len(scene)), self._thread_count)
        return scene

    def _initialize_state(self, spectrum: FrameSpectrum, data: np.ndarray) -> _State:
        solver = self._solver
        transform = solver.filter_spectrum(spectrum, self.regularization_weight)
        scene = scipy.fft.irfft2(transform, solver.grid_shape)
        sensor = scipy.fft.irfft2(transform * solver.transfer_function, solver.grid_shape)
        observed = sensor[:, : data.shape[1], : data.shape[2]]
        observed += (observed - data) / _SENSOR_PENALTY
        return _State(sensor, scene, np.stack(_compute_gradient(scene)))


def _is_similar(previous: np.ndarray, current: np.ndarray) -> bool:
    if previous.shape != current.shape:
        return False
    previous, current = previous[:, ::4, ::4], current[:, ::4, ::4]
    return bool(np.linalg.norm(current - previous) < _MAX_WARM_CHANGE * np.linalg.norm(current))


def _relax(variable: np.ndarray, target: np.ndarray, value: np.ndarray) -> None:
    """Add relaxation · (value − p) to `variable` in place, where p = (variable + target) / 2."""
    cv2.addWeighted(variable, 1 - _RELAXATION / 2, target, -_RELAXATION / 2, 0, variable)
    cv2.scaleAdd(value, _RELAXATION, variable, variable)


def _compute_gradient(planes: np.ndarray) -> list[np.ndarray]:
    """Return the periodic forward differences along rows and columns."""
    return [np.roll(planes, -1, axis) - planes for axis in (-2, -1)]


def _apply_gradient_adjoint(field: np.ndarray) -> np.ndarray:
    result = np.roll(field[0], 1, 0)
    result += np.roll(field[1], 1, 1)
    result -= field[0]
    result -= field[1]
    return result


def _shrink_gradient(gradient: np.ndarray, threshold: float) -> np.ndarray:
    """Soft-threshold the gradient jointly over the channels, and its colour differences more strongly."""
    channel_count = gradient.shape[1]
    energy = np.einsum("acij,acij->ij", gradient, gradient) + np.float32(1e-30)
    fraction = np.float32(threshold * channel_count**0.5) / np.sqrt(energy)
    luminance_gain, chroma_gain = np.maximum(1 - fraction, 0), np.maximum(1 - _CHROMA_FACTOR * fraction, 0)
    shrunk = gradient * chroma_gain
    shrunk += gradient.sum(axis=1, keepdims=True) * ((luminance_gain - chroma_gain) / channel_count)
    return shrunk
