"""Random camera axes for the training simulator: synthetic masks, and variants of a real calibration."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize_scalar

from flatview.optics.calibration import Calibration
from flatview.optics.focus import refocus_calibration
from flatview.optics.radiometry import compute_light_weights
from flatview.optics.svd import MAX_TRUNCATION_RANK, NULL_VECTOR_COUNT, AxisSVD
from flatview.reconstruct.inversion import compute_axis_inversion, create_resampling_matrix
from flatview.simulation.masks import MaskAxis, compute_psf_positions, create_maximum_length_sequence
from flatview.training.data.photographs import SCENE_SIZE

FIELD_MARGIN = 32  # scene pixels beyond each edge of the calibrated field that still reach the sensor
PATTERN_MODE_COUNT = 192
_EXTENDED_SIZE = SCENE_SIZE + 2 * FIELD_MARGIN
# The DCT spectrum of a real sensor's fixed pattern, which is strongest at low frequencies.
_PATTERN_SPECTRUM = sum(
    amplitude * np.exp(-np.arange(PATTERN_MODE_COUNT) / decay) for amplitude, decay in ((0.75, 200), (1.5, 8))
)
_PROFILE_SAMPLES_PER_PIXEL = 4


class AxisModel(NamedTuple):
    """One axis of a camera. Each array or tensor starts with a plane axis, and is padded in rank."""

    rotation: Any  # this and the next three form an AxisInversion
    energy: Any
    synthesis: Any
    analysis: Any
    operator: Any  # from the extended scene to the augmented coefficients, as calibrated
    operator_error: Any  # the true operator minus `operator`
    pattern_basis: Any  # from the fixed pattern's DCT modes to the augmented coefficients
    light_weights: Any
    mode_mask: Any  # 0 for padding


def create_synthetic_axis(rng: np.random.Generator) -> AxisModel:
    """Return a one-plane axis with a random mask, slope, blur and fall-off."""
    signs = create_maximum_length_sequence(rng) if rng.random() < 0.6 else rng.choice([-1.0, 1.0], 1024)
    slope = rng.choice([-1, 1]) * (rng.uniform(0.44, 0.52) if rng.random() < 0.7 else rng.uniform(0.3, 0.8))
    feature_size = rng.uniform(1.2, 3.3)
    mask = MaskAxis(signs, slope, feature_size, feature_size * rng.uniform(0.2, 0.45), rng.uniform(0.2, 1.7))
    sensor_size = int(rng.choice([500, 620]))
    phi = mask.create_matrix(sensor_size, SCENE_SIZE)[None]
    calibration_noise = rng.uniform(0.02, 0.15) * phi.std() if rng.random() < 0.2 else 0
    calibrated_phi = phi + calibration_noise * rng.standard_normal(phi.shape)

    extension = _EXTENDED_SIZE / SCENE_SIZE
    true_mask = replace(
        mask,
        slope=slope * rng.normal(1, 0.003),
        blur=np.hypot(0.85 * mask.blur, rng.uniform(0, 0.7)),
        falloff=mask.falloff * extension**2,
    )
    true_phi = true_mask.create_matrix(sensor_size, _EXTENDED_SIZE, rng.normal(0, 0.1)) * extension
    positions = compute_psf_positions(sensor_size, _EXTENDED_SIZE, slope)
    ripple = gaussian_filter1d(rng.normal(size=2048), rng.uniform(0.5, 2))
    true_phi += (
        np.interp(positions, np.arange(-1024, 1024), ripple / ripple.std()) * true_phi.std(axis=0) * 0.08
    )
    true_phi += rng.normal(size=true_phi.shape) * true_phi.std() * 0.05
    return _create_axis_model(calibrated_phi, phi, _perturb_illumination(true_phi[None], rng))


class ProfileFit:
    """The least-squares fit of Φ[i, j] ≈ w(j) · p(i − slope · j) to one plane of a real calibration."""

    def __init__(self, phi: np.ndarray) -> None:
        self._phi = phi
        self._weights = gaussian_filter1d(phi.std(axis=0), 3, mode="nearest")
        lag = SCENE_SIZE // 8
        spectra = np.fft.rfft(phi, 2 * len(phi), axis=0)
        correlation = np.fft.irfft((spectra[:, lag:] * spectra[:, :-lag].conj()).sum(axis=1))
        shift = (np.argmax(correlation) + len(phi)) % (2 * len(phi)) - len(phi)
        bounds = (shift - 1) / lag, (shift + 1) / lag
        self.slope = minimize_scalar(self._fit_profile, bounds=bounds, options={"xatol": 1e-4}).x
        self._fit_profile(self.slope)
        self.residual = np.pad(phi, ((0, 0), (FIELD_MARGIN, FIELD_MARGIN))) - self.create_matrix()
        self.residual[:, :FIELD_MARGIN] = self.residual[:, -FIELD_MARGIN:] = 0

    def create_matrix(self, magnification: float = 1.0, offset: float = 0.0, blur: float = 0.0) -> np.ndarray:
        """Return the fitted Φ over the extended scene, for a PSF that is magnified, shifted and blurred."""
        positions = compute_psf_positions(len(self._phi), _EXTENDED_SIZE, self.slope) / magnification + offset
        profile = gaussian_filter1d(self._profile, max(blur * _PROFILE_SAMPLES_PER_PIXEL, 1e-3))
        # The fall-off continues beyond the field at the rate of its outermost pixels.
        log_weights = np.pad(np.log(self._weights + 1e-20), FIELD_MARGIN, "reflect", reflect_type="odd")
        return np.interp(positions, self._grid, profile, left=0, right=0) * np.exp(log_weights)

    def _fit_profile(self, slope: float) -> float:
        """Store the profile p for `slope`, and return the negative of the energy that it explains."""
        positions = compute_psf_positions(len(self._phi), SCENE_SIZE, slope)
        bins = np.rint(positions * _PROFILE_SAMPLES_PER_PIXEL).astype(int)
        indices = (bins - bins.min()).ravel()
        products = np.bincount(indices, (self._phi * self._weights).ravel())
        squares = np.bincount(indices, np.broadcast_to(self._weights**2, bins.shape).ravel())
        is_sampled = squares > 0
        self._grid = (np.flatnonzero(is_sampled) + bins.min()) / _PROFILE_SAMPLES_PER_PIXEL
        self._profile = products[is_sampled] / squares[is_sampled]
        return -float(self._profile @ products[is_sampled])


def create_real_axes(calibration: Calibration, rng: np.random.Generator) -> list[AxisModel]:
    """Return the left and the right axis of `calibration`, randomly refocused, with random true optics.

    The true optics lie between the calibration and its profile fit, slightly defocused and blurred.
    """
    if rng.random() < 0.35:
        calibration = refocus_calibration(calibration, 1 / rng.uniform(1 / 2000, 1 / 80))
    axes = []
    for matrices in calibration.get_effective_matrices():
        phi = matrices @ create_resampling_matrix(SCENE_SIZE, matrices.shape[-1])
        defocus = rng.normal(1, 0.002), rng.normal(0, 0.1), rng.uniform(0, 0.6)
        residual_fraction = rng.uniform(0.2, 1)
        fits = map(ProfileFit, phi)
        true_phi = np.stack([fit.create_matrix(*defocus) + residual_fraction * fit.residual for fit in fits])
        axes.append(_create_axis_model(phi, phi, _perturb_illumination(true_phi, rng)))
    return axes


def _perturb_illumination(phi: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a smooth gain across the sensor, and fade out the light from beyond the field."""
    sensor_positions = np.linspace(-1, 1, phi.shape[1])[:, None]
    sensor_gain = np.polynomial.legendre.legval(sensor_positions, [1, *rng.normal(0, 0.05, 4)])
    fade = np.linspace(0, 1, FIELD_MARGIN) ** np.exp(rng.uniform(np.log(0.5), np.log(8)))
    return phi * sensor_gain * np.concatenate([fade, np.ones(SCENE_SIZE), fade[::-1]])


def _create_axis_model(calibrated_phi: np.ndarray, phi: np.ndarray, true_phi: np.ndarray) -> AxisModel:
    svd = AxisSVD(calibrated_phi)
    # Padding precedes the modes, because the network reads its noise gain from the last row of `rotation`.
    padding = np.eye(MAX_TRUNCATION_RANK)[:, MAX_TRUNCATION_RANK - svd.truncation_rank :]
    rotation, energy, synthesis, analysis = compute_axis_inversion(svd, None, None)
    modes = svd.projector[:, NULL_VECTOR_COUNT : NULL_VECTOR_COUNT + svd.truncation_rank]
    projector = np.concatenate([svd.projector[:, :NULL_VECTOR_COUNT], padding @ modes], axis=1)
    projector -= projector.mean(axis=-1, keepdims=True)
    operator = projector @ np.pad(phi, ((0, 0), (0, 0), (FIELD_MARGIN, FIELD_MARGIN)))
    spectra = np.pad(dct(projector, norm="ortho"), ((0, 0), (0, 0), (0, PATTERN_MODE_COUNT)))
    arrays = (
        padding @ rotation @ padding.T,
        padding @ energy,
        synthesis @ padding.T,
        padding @ analysis,
        operator,
        projector @ true_phi - operator,
        spectra[..., :PATTERN_MODE_COUNT] * _PATTERN_SPECTRUM,
        compute_light_weights(phi),
        projector.any(axis=-1, keepdims=True),
    )
    return AxisModel(*(array.astype(np.float32) for array in arrays))
