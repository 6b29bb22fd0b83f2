"""Estimation of clipped pixels from the rest of the frame.

A plane has about 20 pixels for each SVD coefficient of the scene, so the unclipped pixels alone determine
the coefficients S, and U_L S U_Rᵀ predicts the clipped ones.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from flatview.optics.measurement import Measurement
from flatview.optics.products import apply_separable, apply_separable_adjoint
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import NULL_VECTOR_COUNT, AxisSVD, Ranks, SVDCoefficients
from flatview.reconstruct.bright_sources.clipping import compute_clipped_weights, get_clip_level
from flatview.reconstruct.bright_sources.source import SourceComponent

MAX_REPAIRABLE_FRACTION = 0.85
MAX_CLIPPED_WEIGHT = 25  # of 255: interpolation weight of clipped pixels that invalidates a rotated pixel
NOISE_CORRECTION = 1.3  # rotation and clipping reduce the observed noise by this factor
_SHADING_DEGREE = 4
_MIN_BASIS_ENERGY = 1e-4  # of a unit vector, outside the span of the scene modes
_MAX_ITERATIONS = 8
_TOLERANCE = 0.002  # RMS of a coefficient update, well below the noise


def repair_clipping(
    measurement: Measurement,
    operator: SeparableOperator,
    components: Sequence[SourceComponent] = (),
    ranks: Ranks | None = None,
) -> tuple[Measurement, SVDCoefficients]:
    """Return a copy with the clipped pixels estimated, and its coefficients up to `ranks`.

    The PSFs of `components` extend the fitted basis.
    """
    calibration, planes = operator.calibration, measurement.planes.copy()
    weights = compute_clipped_weights(measurement, calibration, include_black=bool(components))
    fractions = compute_clipped_fractions(weights)
    for index in np.flatnonzero((fractions > 0) & (fractions < MAX_REPAIRABLE_FRACTION)).tolist():
        left = _build_basis(operator.left_svd, index, [item.left.sensor_terms[index] for item in components])
        right = _build_basis(
            operator.right_svd, index, [item.right.sensor_terms[index] for item in components]
        )
        if components:
            _fill_missing_pixels(planes[index], weights[index] > MAX_CLIPPED_WEIGHT, left, right)
        else:
            weight = weights[index] * np.float32(1 / 255)
            _fill_censored_pixels(planes[index], weight, get_clip_level(calibration), left, right)
    augmented = operator.project(measurement.replace_planes(planes), ranks).augmented
    synthesise_planes(planes, augmented, fractions, measurement, operator)
    return measurement.replace_planes(planes), SVDCoefficients(augmented)


def compute_clipped_fractions(weights: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([cv2.mean(weight)[0] / 255 for weight in weights])


def get_sensor_modes(svd: AxisSVD, plane_index: int) -> np.ndarray:
    """Return U, shape (sensor_size, truncation_rank)."""
    return svd.projector[plane_index, NULL_VECTOR_COUNT : NULL_VECTOR_COUNT + svd.truncation_rank].T


def build_extra_vectors(modes: np.ndarray, projector: np.ndarray, terms: Sequence[np.ndarray]) -> np.ndarray:
    """Return orthonormal columns that extend `modes` to span the shaded DC background and source `terms`.

    They lie in the null space of `projector`, which is a left inverse of `modes`.
    """
    shading = np.vander(np.linspace(-1, 1, len(modes)), _SHADING_DEGREE + 1)
    extra = np.hstack([shading, *terms])
    extra /= np.linalg.norm(extra, axis=0) + 1e-30
    extra -= modes @ (projector @ extra.astype(np.float32))
    eigenvalues, eigenvectors = np.linalg.eigh(extra.T @ extra)
    is_independent = eigenvalues > _MIN_BASIS_ENERGY
    return (extra @ (eigenvectors[:, is_independent] / np.sqrt(eigenvalues[is_independent]))).astype(
        np.float32
    )


def _build_basis(svd: AxisSVD, plane_index: int, terms: Sequence[np.ndarray]) -> np.ndarray:
    modes = get_sensor_modes(svd, plane_index)
    return np.hstack([modes, build_extra_vectors(modes, modes.T, terms)])


def compute_expected_excess(margin: np.ndarray, noise: float | np.ndarray) -> np.ndarray:
    """Return the mean excess of a clipped pixel whose noiseless value is `margin` above the clip level."""
    # This hyperbola approximates σ·(z + φ(z)/Φ(z)).
    excess = np.square(margin)
    excess += np.float32(8 / np.pi) * np.square(noise, dtype=np.float32)
    np.sqrt(excess, out=excess)
    excess += margin
    excess *= 0.5
    return excess


def _fill_censored_pixels(
    plane: np.ndarray, weight: np.ndarray, clip_level: float, left: np.ndarray, right: np.ndarray
) -> None:
    """Add the expected excess over `clip_level` to each clipped pixel of `plane`, in place.

    Without a source, noise determines which pixels clip, so omitting them would bias the fit. This is
    expectation-maximisation for censored data, with momentum.
    """
    coefficients = observed = apply_separable_adjoint(left, plane, right)
    model = apply_separable(left, observed, right)
    noise = NOISE_CORRECTION * np.sqrt(np.average(np.square(plane - model)[::7], weights=1.001 - weight[::7]))
    for iteration in range(_MAX_ITERATIONS):
        model -= clip_level
        excess = compute_expected_excess(model, noise) * weight
        coefficients, previous = observed + apply_separable_adjoint(left, excess, right), coefficients
        update = coefficients - previous
        if np.mean(np.square(update)) < _TOLERANCE**2:
            break
        model = apply_separable(left, coefficients + iteration / (iteration + 2) * update, right)
    plane += excess


def _fill_missing_pixels(plane: np.ndarray, clipped: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Replace the `clipped` pixels of `plane` in place by the least-squares fit to the others.

    The solver is conjugate gradients, restricted to the rows and columns that contain a clipped pixel.
    """
    coefficients = apply_separable_adjoint(left, plane, right)
    rows, columns = np.flatnonzero(clipped.any(axis=1)), np.flatnonzero(clipped.any(axis=0))
    left, right = left[rows], right[columns]
    observed, missing = (array[rows].take(columns, axis=1) for array in (plane, clipped))
    model = apply_separable(left, coefficients, right)
    direction = gradient = apply_separable_adjoint(left, (model - observed) * missing, right)
    energy = float(np.vdot(gradient, gradient))
    for _ in range(_MAX_ITERATIONS):
        update = apply_separable(left, direction, right)
        missing_update = update * missing
        curvature = float(np.vdot(direction, direction) - np.vdot(missing_update, missing_update))
        step_size = energy / max(curvature, 1e-3 * energy, 1e-30)
        model += step_size * update
        if step_size**2 * energy < _TOLERANCE**2 * gradient.size:
            break
        gradient = gradient - step_size * (direction - apply_separable_adjoint(left, missing_update, right))
        energy, previous_energy = float(np.vdot(gradient, gradient)), energy
        direction = gradient + energy / previous_energy * direction
    plane[clipped] = model[missing]


def synthesise_planes(
    planes: np.ndarray,
    augmented: np.ndarray,
    fractions: np.ndarray,
    original: Measurement,
    operator: SeparableOperator,
) -> None:
    """Give each plane that is beyond repair the scene of the brightest other one, in place.

    The image is then desaturated instead of having a colour cast. `augmented` is the projection of `planes`.
    """
    is_repairable = fractions < MAX_REPAIRABLE_FRACTION
    if is_repairable.all() or not is_repairable.any():
        return
    levels, svds = original.mean_levels, (operator.left_svd, operator.right_svd)
    donor = int(np.where(is_repairable, levels, -np.inf).argmax())
    donor_level = cv2.mean(planes[donor])[0]
    gain, modes = 1 / min(max(donor_level, 0.2), 1), get_mode_region(operator)
    for index in np.flatnonzero(~is_repairable & (levels > 0.5)).tolist():
        left, right = (_compute_mode_transfer(svd, donor, index) for svd in svds)
        values = apply_separable(left, gain * augmented[donor][modes], right)
        augmented[index] = gain * augmented[donor]  # for the noise in the null space
        augmented[index, NULL_VECTOR_COUNT:, NULL_VECTOR_COUNT:] = 0
        augmented[index][modes] = values
        left, right = (get_sensor_modes(svd, index) for svd in svds)
        np.matmul(left @ values, right.T, out=planes[index])
        planes[index] += gain * donor_level


def get_mode_region(operator: SeparableOperator) -> tuple[slice, slice]:
    """Return the region of a plane's augmented coefficients that holds the truncated scene modes."""
    rows, columns = (slice(NULL_VECTOR_COUNT, NULL_VECTOR_COUNT + rank) for rank in operator.truncation_ranks)
    return rows, columns


def _compute_mode_transfer(svd: AxisSVD, donor_index: int, plane_index: int) -> np.ndarray:
    """Return the matrix that maps the coefficients of a scene in one plane to those in another."""
    rank = svd.truncation_rank
    singular_values, scene_modes = svd.singular_values[:, :rank], svd.scene_modes[..., :rank]
    overlap = scene_modes[plane_index].T @ scene_modes[donor_index]
    return singular_values[plane_index, :, None] * overlap / singular_values[donor_index]
