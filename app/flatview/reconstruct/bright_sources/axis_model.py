"""The response of one axis of the separable operator to a Gaussian source.

Sources are fitted after whitening by a scene prior. Least squares in that space is the best linear unbiased
fit, and whatever it projects out is in effect interpolated from the surrounding scene.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from flatview.optics.radiometry import compute_light_weights
from flatview.optics.svd import NULL_VECTOR_COUNT, AxisSVD
from flatview.reconstruct.bright_sources.psf_terms import build_psf_terms, compute_rotation_weights
from flatview.utils.peaks import find_peak_position

SEARCH_STEP = 3  # scene pixels between the points of the search grid
SEARCH_WIDTH = 2.5  # σ of the matched filter, in scene pixels
_CANDIDATE_WIDTHS = np.array([0.45, 0.8, 1.2, 1.7, 2.3, 3.1, 4.2, 5.6, 7.5, 10])
_INITIAL_WIDTH = 1.5
_MARGIN_FRACTION = 0.125  # of the field of view, searched beyond each edge
_REFINEMENT_RADIUS = 4  # scene pixels around a grid point
_PRIOR_CORRELATION = 0.9  # between adjacent scene pixels
_PRIOR_DC_VARIANCE = 1.0
_FIT_NOISE_RATIO = 2.0  # noise variance in the whitening, relative to the scene's in an average mode
_SEARCH_NOISE_RATIO = 0.05
_CELL_COUNT = 32
_CENTRAL_DIFFERENCES = np.array([(0, 1, 0), (-1, 0, 1), (1, -2, 1)], np.float32)


class GaussianMatch(NamedTuple):
    position: float  # including the margin
    width: float
    explained_fraction: float  # of the energy of the signal


class AxisProfile(NamedTuple):
    """One axis of a fitted source, with a column for each term of `build_psf_terms`."""

    centre: float  # in scene pixels
    width: float  # σ, in scene pixels
    sensor_terms: np.ndarray  # (4, sensor_size, term_count)
    whitened_terms: np.ndarray  # (4, mode_count, term_count)
    peaks: np.ndarray  # (4,): the maximum magnitude of the PSF


class SourceAxisModel:
    """PSFs of unit light and matched filters for one axis. Position 0 is `margin` pixels before the scene."""

    def __init__(self, phi: np.ndarray, svd: AxisSVD, angle: float) -> None:
        self.size = phi.shape[2]
        self.margin = round(_MARGIN_FRACTION * self.size)
        projector = svd.projector[:, : NULL_VECTOR_COUNT + svd.truncation_rank]
        centred = phi - phi.mean(axis=1, keepdims=True)
        weights = compute_light_weights(centred)
        self._light_weights = np.maximum(weights, 1e-3 * weights.max())
        psfs = _extrapolate_psfs(centred / self._light_weights, self.margin)
        responses = projector @ psfs
        positions = np.arange(psfs.shape[2])

        system = (projector @ centred).astype(np.float64)
        distances = np.abs(positions[: self.size, None] - positions[: self.size])
        prior = _PRIOR_CORRELATION**distances + _PRIOR_DC_VARIANCE
        self.whitening, self.unwhitening = _compute_whitening(system, prior, _FIT_NOISE_RATIO)
        self._psfs, self._whitened_psfs, self._sensor_to_whitened = (
            np.ascontiguousarray(matrix.swapaxes(1, 2))
            for matrix in (psfs, self.whitening @ responses, self.whitening @ projector)
        )
        self._rotation_weights = compute_rotation_weights(phi.shape[1], angle)

        cell_size = self.size / _CELL_COUNT
        centres = (np.arange(_CELL_COUNT) + 0.5) * cell_size - 0.5
        whitened_system = self.whitening @ system
        estimator = _create_gaussians(centres, positions[: self.size], max(cell_size / 2, 0.5)) @ prior
        estimator = estimator @ whitened_system.swapaxes(1, 2)
        uniform_response = estimator @ whitened_system.sum(axis=2, keepdims=True)
        # (4, _CELL_COUNT, mode_count): a coarse Wiener estimate, in which a uniform scene has its mean level.
        gain = weights.sum(axis=2, keepdims=True) / np.maximum(
            uniform_response, 0.1 * uniform_response.mean()
        )
        self.scene_estimator = (estimator * gain @ self.whitening).astype(np.float32)

        self.grid = positions[1::SEARCH_STEP]
        whitening, _ = _compute_whitening(system, np.eye(self.size), _SEARCH_NOISE_RATIO)
        templates = _create_gaussians(self.grid, positions, SEARCH_WIDTH) @ (whitening @ responses).swapaxes(
            1, 2
        )
        energy = np.square(templates).sum(axis=-1, keepdims=True) + 1e-30
        # (4, grid_size, mode_count): estimates the light of a source at each grid point.
        self.matched_filter = templates / energy @ whitening
        self.whitened_matched_filter = self.matched_filter @ self.unwhitening
        precision = np.sqrt(energy.mean(axis=0))[:, 0]
        self.precision = precision / np.median(precision)  # relative 1/σ of each estimate

    def get_light_weight(self, profile: AxisProfile) -> np.ndarray:
        """Return the mean level that unit scene light at `profile.centre` adds along this axis, per plane."""
        return self._light_weights[:, 0, min(max(round(profile.centre), 0), self.size - 1)]

    def compute_response(self, position: float, width: float = _INITIAL_WIDTH) -> np.ndarray:
        """Return the whitened response to a Gaussian source, shape (4, mode_count, 1)."""
        return _apply_gaussians(self._whitened_psfs, np.array([position]), np.array([width])).swapaxes(1, 2)

    def match_gaussian(self, signal: np.ndarray, initial_position: float) -> GaussianMatch:
        """Return the Gaussian that best explains a whitened `signal` of shape (4, mode_count, 1)."""
        radius = _REFINEMENT_RADIUS
        centre = min(max(initial_position, radius), self._psfs.shape[1] - 1 - radius)
        positions = centre + np.arange(-radius, radius + 1)
        scores = self._score_gaussians(signal, positions, np.array([_INITIAL_WIDTH]))
        position = find_peak_position(positions, scores)
        scores = self._score_gaussians(signal, np.array([position]), _CANDIDATE_WIDTHS)
        indices, best_index = np.arange(len(scores)), scores.argmax()
        index = find_peak_position(indices, scores) if 0 < best_index < indices[-1] else best_index
        explained_fraction = float(scores[best_index] / (np.vdot(signal, signal) + 1e-30))
        return GaussianMatch(
            position, float(np.interp(index, indices, _CANDIDATE_WIDTHS)), explained_fraction
        )

    def _score_gaussians(self, signal: np.ndarray, positions: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """Return the energy that each Gaussian explains, with a free non-negative amplitude per plane."""
        responses = _apply_gaussians(self._whitened_psfs, positions, widths)
        correlation = np.maximum(responses @ signal, 0)[..., 0]
        return (np.square(correlation) / (np.einsum("pnm,pnm->pn", responses, responses) + 1e-30)).sum(axis=0)

    def estimate_light(self, means: np.ndarray, match: GaussianMatch) -> float:
        """Return the amplitude of the matched PSF in (4, sensor_size) row or column `means`, all planes."""
        psf = _apply_gaussians(self._psfs, np.array([match.position]), np.array([match.width]))[:, 0]
        psf -= psf.mean(axis=1, keepdims=True)
        return float(4 * np.vdot(means, psf) / (np.vdot(psf, psf) + 1e-30))

    def build_profile(self, match: GaussianMatch, psf_mean: float) -> AxisProfile:
        position, width, _ = match
        psfs = _apply_gaussians(
            self._psfs, position + max(width / 2, 1) * np.arange(-1, 2), np.array([width])
        )
        terms = build_psf_terms(_CENTRAL_DIFFERENCES @ psfs, psf_mean, self._rotation_weights)
        whitened_terms = terms @ self._sensor_to_whitened
        return AxisProfile(
            position - self.margin,
            width,
            terms.swapaxes(1, 2),
            whitened_terms.swapaxes(1, 2),
            np.abs(terms[:, 0]).max(axis=1),
        )


def _apply_gaussians(rows: np.ndarray, centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return the sum of `rows`, shape (4, position_count, length), weighted by each Gaussian."""
    radius = 4 * widths.max() + 1
    start, stop = max(int(centres.min() - radius), 0), min(int(centres.max() + radius) + 1, rows.shape[1])
    return _create_gaussians(centres, np.arange(start, stop), widths[:, None]) @ rows[:, start:stop]


def _create_gaussians(centres: np.ndarray, positions: np.ndarray, width: float | np.ndarray) -> np.ndarray:
    """Return Gaussians of unit sum, shape (centre_count, position_count)."""
    exponent = np.square((positions - centres[:, None]) / width)
    values = np.where(exponent < 50, np.exp(-0.5 * np.minimum(exponent, 50)), 0)  # denormal tails are slow
    return (values / (values.sum(axis=1, keepdims=True) + 1e-30)).astype(np.float32)


def _compute_whitening(
    system: np.ndarray, prior: np.ndarray, noise_ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (A K Aᵀ + noise)^−½ and its inverse, with the modes ordered from fine to coarse."""
    eigenvalues, eigenvectors = np.linalg.eigh(system @ prior @ system.swapaxes(1, 2))
    noise_variance = noise_ratio * np.mean(np.square(system).sum(axis=2))
    scale = np.sqrt(np.maximum(eigenvalues, 0) / noise_variance + 1)[:, None]
    whitening = (eigenvectors / scale).swapaxes(1, 2)
    return np.ascontiguousarray(whitening, np.float32), (eigenvectors * scale).astype(np.float32)


def _extrapolate_psfs(psfs: np.ndarray, margin: int) -> np.ndarray:
    """Append `margin` PSFs beyond each edge of the scene: the edge PSF, shifted and padded with zeros."""
    sensor_size, scene_size = psfs.shape[1:]
    first, second = 3 * scene_size // 8, 5 * scene_size // 8
    correlation = np.correlate(psfs[1, :, second], psfs[1, :, first], "full")
    slope = find_peak_position(np.arange(1 - sensor_size, sensor_size), correlation) / (second - first)

    def shift_psf(edge_index: int, steps: np.ndarray) -> np.ndarray:
        coordinates = np.arange(sensor_size)[:, None] - slope * steps
        return np.stack([map_coordinates(plane[:, edge_index], coordinates[None], order=5) for plane in psfs])

    before, after = shift_psf(0, np.arange(-margin, 0)), shift_psf(-1, np.arange(1, margin + 1))
    return np.concatenate([before, psfs, after], axis=2)
