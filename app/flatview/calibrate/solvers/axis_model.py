"""Parametric model of one axis of a separable mask.

Φ[i, j] = gain(j) · (p ∗ blur(j))(i − shift(j)) for each Bayer plane. The profile p is a Fourier series. The
three column parameters (log gain, shift, blur variance) are low-order Legendre polynomials in the scene
index j, with a shared term and a small term per plane.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.polynomial.legendre import legvander
from scipy.ndimage import gaussian_filter1d

_PLANE_COUNT = 4
_PERIOD_PADDING = 12  # sensor pixels
_DAMPING = 1e-6
# Prior standard deviation of each Legendre coefficient: (shared by the planes, per plane).
_GAIN_PRIOR = ((0, 0.3, 1, 0.05, 0.1, 0.02, 0.03, 0.01, 0.01), (0, 0.02, 0.05))
_SHIFT_PRIOR = ((0, 30, 0.3, 0.3, 0.02, 0.02), (0.5, 0.03))
_BLUR_PRIOR = ((0, 0.02, 0.05), (0.1,))
# For scene images that are reconstructions: their vignetting and edge blur must not be attributed to Φ.
_SHIFT_INVARIANT_PRIORS = (((), ()), ((0, 30), (0.5,)), ((), (0.1,)))
_MAX_PARAMETER_STEPS = (0.5, 1.0, 0.3)  # log gain, shift, blur variance


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """Sufficient statistics for Φ of the linear model Y = Φ Z + noise, per plane."""

    cross: np.ndarray  # Σ Y Zᵀ, shape (4, sensor_size, scene_size)
    gram: np.ndarray  # Σ Z Zᵀ, shape (4, scene_size, scene_size)
    noise_variance: float  # of one element of Y

    def __add__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        return SufficientStatistics(self.cross + other.cross, self.gram + other.gram, self.noise_variance)

    def compute_residual(self, phi: np.ndarray) -> np.ndarray:
        """Return Σ (Y − Φ Z) Zᵀ."""
        return (self.cross - phi @ self.gram).astype(np.float32)


def get_centred_positions(size: int) -> np.ndarray:
    """Return pixel coordinates relative to the centre of an axis."""
    return np.arange(size) - (size - 1) / 2


class AxisModel:
    """Φ for one axis, fitted by Gauss-Newton steps. `slope` is the initial PSF shift per scene pixel."""

    def __init__(
        self, sensor_size: int, scene_size: int, slope: float, shift_invariant: bool = False
    ) -> None:
        period = sensor_size + 1.05 * abs(slope) * scene_size + _PERIOD_PADDING
        self._frequencies = omega = 2 * np.pi * (np.arange(int(period / 2)) + 0.5) / period
        self._profile = np.zeros(len(omega), complex)
        basis = np.exp(1j * np.outer(get_centred_positions(sensor_size), omega))
        basis -= basis.mean(axis=0)  # the measurements are mean-subtracted too
        self._basis_grams = basis.conj().T @ basis, basis.T @ basis
        self._basis = basis.astype(np.complex64)
        priors = _SHIFT_INVARIANT_PRIORS if shift_invariant else (_GAIN_PRIOR, _SHIFT_PRIOR, _BLUR_PRIOR)
        self._design = _build_design_matrix(scene_size, priors)
        self._coefficients = np.zeros(self._design.shape[-1])  # in prior standard deviations
        self._initial_shift = slope * get_centred_positions(scene_size)
        self._update_column_spectra()

    @property
    def _column_parameters(self) -> np.ndarray:
        """Log gain, shift and blur variance, shape (3, 4, scene_size)."""
        parameters = self._design @ self._coefficients
        parameters[1] += self._initial_shift
        return parameters

    @property
    def slope(self) -> float:
        """Mean PSF shift in sensor pixels per scene pixel."""
        shift = self._column_parameters[1].mean(axis=0)
        return float(np.polyfit(np.arange(len(shift)), shift, 1)[0])

    def compute_matrix(self) -> np.ndarray:
        """Return Φ, float32 of shape (4, sensor_size, scene_size)."""
        return self._synthesize_matrix(self._profile)

    def compute_derivative(self) -> np.ndarray:
        """Return ∂Φ/∂i, the derivative along the sensor axis."""
        return self._synthesize_matrix(1j * self._frequencies * self._profile)

    def refine_fit(self, statistics: SufficientStatistics, fit_columns: bool = True) -> np.ndarray:
        """Take one Gauss-Newton step on the profile, and optionally the column parameters. Return Φ."""
        count = len(self._profile)
        phi = self.compute_matrix()
        residual = statistics.compute_residual(phi)
        weighted_spectra = _multiply_real_complex(statistics.gram, self._column_spectra)
        hessian = self._compute_profile_hessian(weighted_spectra)
        residual_spectra = _multiply_real_complex(residual.swapaxes(1, 2), self._basis.conj())
        gradient = _split_complex((residual_spectra * self._column_spectra).sum(axis=(0, 1)))
        precision = np.tile(self._compute_prior_precision(statistics, np.diag(hessian)[:count]), 2)
        unknowns = _split_complex(self._profile)
        if fit_columns:
            cross_block, column_block, column_gradient = self._compute_column_terms(
                phi, statistics.gram, residual, weighted_spectra
            )
            hessian = np.block([[hessian, cross_block.T], [cross_block, column_block]])
            gradient = np.concatenate([gradient, column_gradient])
            precision = np.concatenate([precision, np.full(len(column_gradient), statistics.noise_variance)])
            unknowns = np.concatenate([unknowns, self._coefficients])
        hessian[np.diag_indices_from(hessian)] = np.diag(hessian) * (1 + _DAMPING) + precision
        factors = scipy.linalg.lu_factor(hessian, overwrite_a=True, check_finite=False)
        step = scipy.linalg.lu_solve(factors, gradient - precision * unknowns, check_finite=False)
        if fit_columns:
            parameter_steps = np.abs(self._design @ step[2 * count :]).max(axis=(1, 2))
            step /= max(1, (parameter_steps / _MAX_PARAMETER_STEPS).max())
            self._coefficients += step[2 * count :]
            self._update_column_spectra()
        self._profile = self._profile + step[:count] + 1j * step[count : 2 * count]
        return self.compute_matrix()

    def initialize_profile(self, frequencies: np.ndarray, spectrum: np.ndarray) -> None:
        """Set the profile from its `spectrum`, sampled at the uniformly spaced `frequencies`."""
        positions = get_centred_positions(len(self._basis))
        samples = (np.exp(1j * np.outer(positions, frequencies)) @ spectrum).real
        samples[np.abs(positions) > np.pi / (frequencies[1] - frequencies[0])] = 0
        self._profile = samples @ self._basis.conj() / len(self._profile)

    def set_profile_blur(self, sigma: float) -> None:
        """Impose the power spectrum of a random mask under a Gaussian blur of `sigma` sensor pixels."""
        target_power = np.exp(-((sigma * self._frequencies) ** 2))
        self._profile = self._profile * np.sqrt(target_power / self._compute_smoothed_power())

    def _compute_smoothed_power(self) -> np.ndarray:
        return gaussian_filter1d(np.abs(self._profile) ** 2, len(self._profile) / 25)

    def _update_column_spectra(self) -> None:
        """Compute each column's transfer function, complex64 of shape (4, scene_size, frequency_count)."""
        log_gain, shift, blur = self._column_parameters[..., None].astype(np.float32)
        omega = self._frequencies.astype(np.float32)
        amplitude, phase = np.exp(log_gain - blur * omega**2 / 2), shift * omega
        parts = np.stack([amplitude * np.cos(phase), amplitude * np.sin(phase)], axis=-1)
        self._column_spectra = parts.view(np.complex64)[..., 0]

    def _synthesize_matrix(self, profile: np.ndarray) -> np.ndarray:
        """Return Re(basis · diag(profile) · column_spectraᴴ)."""
        rows = self._basis * profile.astype(np.complex64)
        return rows.view(np.float32) @ self._column_spectra.view(np.float32).swapaxes(1, 2)

    def _compute_profile_hessian(self, weighted_spectra: np.ndarray) -> np.ndarray:
        """Return the profile's normal matrix: an elementwise product of sensor and scene Gram matrices."""
        spectra = self._column_spectra.reshape(-1, len(self._profile))
        weighted = weighted_spectra.reshape(spectra.shape)
        parts = spectra.view(np.float32).T @ weighted.view(np.float32)
        rr, ri, ir, ii = parts[::2, ::2], parts[::2, 1::2], parts[1::2, ::2], parts[1::2, 1::2]
        hermitian = self._basis_grams[0] * (rr + ii + 1j * (ir - ri))
        symmetric = self._basis_grams[1] * (rr - ii - 1j * (ir + ri))
        total, difference = (hermitian + symmetric) / 2, (hermitian - symmetric) / 2
        return np.block([[total.real, -total.imag], [difference.imag, difference.real]])

    def _compute_prior_precision(self, statistics: SufficientStatistics, curvature: np.ndarray) -> np.ndarray:
        """Return a Wiener prior from the smoothed power spectrum, which shrinks unobserved frequencies."""
        power = self._compute_smoothed_power() / 2
        minimum = 1e-4 * np.median(curvature)
        if not power.any():
            return np.full(len(power), 10 * minimum)
        return minimum + statistics.noise_variance / (power + 1e-4 * power.max())

    def _compute_column_terms(
        self, phi: np.ndarray, gram: np.ndarray, residual: np.ndarray, weighted_spectra: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the column parameters' Hessian blocks (against the profile and themselves) and gradient."""
        factors = -1j * self._frequencies, -(self._frequencies**2) / 2
        derivatives = [phi, *(self._synthesize_matrix(self._profile * factor) for factor in factors)]
        cross_block, column_block, gradient = 0, 0, 0
        for derivative, design in zip(derivatives, self._design, strict=True):
            derivative_t, design_t = derivative.swapaxes(1, 2), design.swapaxes(1, 2)
            spectra = _multiply_real_complex(derivative_t, self._basis.conj())
            cross_block += _split_complex((design_t @ (spectra * weighted_spectra)).sum(axis=0))
            gradient += np.einsum("cjm,cj->m", design, (derivative * residual).sum(axis=1))
            for other, other_design in zip(derivatives, self._design, strict=True):
                column_block += (design_t @ ((derivative_t @ other) * gram) @ other_design).sum(axis=0)
        return np.asarray(cross_block), np.asarray(column_block), np.asarray(gradient)


def _build_design_matrix(scene_size: int, priors: tuple[tuple[tuple[float, ...], ...], ...]) -> np.ndarray:
    """Return the map from coefficients to column parameters, shape (3, 4, scene_size, coefficient_count)."""
    legendre = legvander(np.linspace(-1, 1, scene_size), 8).T
    terms = []
    for parameter_index, (shared_stds, plane_stds) in enumerate(priors):
        groups = [(shared_stds, np.ones(_PLANE_COUNT))]
        groups += [(plane_stds, one_hot - 1 / _PLANE_COUNT) for one_hot in np.eye(_PLANE_COUNT)]
        for stds, plane_weights in groups:
            for degree in np.flatnonzero(stds):
                terms.append(np.zeros((len(priors), _PLANE_COUNT, scene_size)))
                terms[-1][parameter_index] = stds[degree] * np.outer(plane_weights, legendre[degree])
    return np.stack(terms, axis=-1)


def _multiply_real_complex(real_matrix: np.ndarray, complex_matrix: np.ndarray) -> np.ndarray:
    """Return the matrix product, at half the cost of promoting `real_matrix` to complex."""
    return (real_matrix @ complex_matrix.view(np.float32)).view(np.complex64)


def _split_complex(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values.real, values.imag], axis=-1)
