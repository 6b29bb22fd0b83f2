"""Calibration from a few captures of known scenes.

Alternating minimization of Σ ‖Y − g · Φ_L (C X) Φ_Rᵀ‖² over both `AxisModel`s, the rotation angle, a gain g
per pair, and the colour response C of the Bayer planes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from flatview.calibrate.solvers.axis_model import AxisModel, SufficientStatistics, get_centred_positions
from flatview.calibrate.solvers.initialization import (
    average_bayer_tiles,
    estimate_mask_angle,
    estimate_slopes,
)
from flatview.calibrate.solvers.normalization import compute_colour_matrix, normalize_matrices
from flatview.calibrate.solvers.residual_correction import add_ridge_correction
from flatview.optics.bayer import BAYER_ORDERS, MONOCHROME, PLANE_RGB_INDICES, get_tile_indices
from flatview.optics.calibration import Calibration
from flatview.optics.crop import compute_crop_shape
from flatview.optics.preprocessing import rotate_and_crop, subtract_means
from flatview.optics.products import apply_separable
from flatview.utils.errors import CalibrationError, ShapeError
from flatview.utils.progress import ProgressCallback, ignore_progress

MISMATCH_MESSAGE = (
    "the captures do not match their images: check that the names match, that nothing moved between "
    "captures, and that neither set is rotated by 90°"
)
_TILE_ORDER = "BGGR"  # keeps the planes in row-major tile order until the Bayer order is known
_MIN_CROP_SIZE = 28
_SEARCH_PAIR_COUNT = 4
_MIN_SIGNAL_FRACTION = 0.2
_MIN_PAIRS_FOR_CORRECTIONS = 4  # fewer cannot separate crosstalk or model residuals from image errors
_MAX_MONOCHROME_CONTRAST = 0.1  # between planes, in the fraction of their response that one colour causes
_INITIAL_ITERATION_COUNT = 3
_MAX_ITERATION_COUNT = 10
_RELATIVE_TOLERANCE = 2e-4  # of the noise variance
_ANGLE_TOLERANCE = 0.003  # degrees, for a crop of 500 rows
_IDEAL_RESPONSE = np.eye(4)[PLANE_RGB_INDICES]  # channels: red, green, blue, uniform background
_CROSSTALK_RIDGE = np.array([2.5e-7, 2.5e-7, 2.5e-7, 1e-4])


@dataclass(frozen=True, eq=False)
class FitResult:
    """A fitted calibration and its goodness of fit."""

    calibration: Calibration
    slopes: tuple[float, float]
    explained_fractions: np.ndarray  # per pair: explained band-pass energy, excluding noise
    residual_rms: float  # in units of full scale

    def summarize(self) -> dict[str, str]:
        """Return labelled values for display."""
        return {
            "Pairs": str(len(self.explained_fractions)),
            "Slopes": f"{self.slopes[0]:+.4f} along rows, {self.slopes[1]:+.4f} along columns",
            "Rotation": f"{self.calibration.angle:+.3f}°",
            "Bayer order": self.calibration.bayer,
            "Explained": f"{np.median(self.explained_fractions):.1%} of the band-pass energy",
            "Residual": f"{self.residual_rms:.4f} of full scale",
        }


class FitConstraints(NamedTuple):
    """Parameters that are specified instead of estimated."""

    bayer: str | None = None
    initial_angle: float | None = None
    shift_invariant: bool = False  # no fall-off or distortion, because the scene images include them
    fit_crosstalk: bool = True
    mask_blur: float | None = None  # σ of the PSF; blurred scene images would make it appear too sharp


def fit_pairs(
    captures: Sequence[np.ndarray],
    scenes: Sequence[np.ndarray],
    constraints: FitConstraints | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> FitResult:
    """Fit a calibration to `captures` (mosaics, or cropped planes) of `scenes` (linear RGB)."""
    solver = _AlternatingSolver(captures, scenes, constraints or FitConstraints())
    on_progress(0.15)
    for _ in range(_INITIAL_ITERATION_COUNT):
        solver.refine_axes(fit_columns=False, pair_count=_SEARCH_PAIR_COUNT)
    solver.select_bayer_order()
    on_progress(0.3)
    for iteration in range(_MAX_ITERATION_COUNT):
        previous_variance = solver.noise_variance
        solver.refine_axes(fit_columns=True)
        solver.refine_gains(solver.constraints.fit_crosstalk)
        angle_changed = solver.refine_angle()
        on_progress(1 - 0.7 ** (iteration + 2))
        has_converged = previous_variance - solver.noise_variance < _RELATIVE_TOLERANCE * previous_variance
        if iteration > 1 and has_converged and not angle_changed:
            break
    return solver.build_result()


class _AlternatingSolver:
    def __init__(
        self, captures: Sequence[np.ndarray], scenes: Sequence[np.ndarray], constraints: FitConstraints
    ) -> None:
        self.captures, self.constraints, self.bayer = captures, constraints, _TILE_ORDER
        self.is_mosaic = captures[0].ndim == 2
        self.crop_shape = compute_crop_shape(captures[0].shape) if self.is_mosaic else captures[0].shape[1:]
        if min(self.crop_shape) < _MIN_CROP_SIZE:
            raise ShapeError(f"planes have shape {self.crop_shape}; expected sizes >= {_MIN_CROP_SIZE}")
        # NumPy 1 multiplies non-contiguous arrays without BLAS, which is 50 times slower.
        rgb = np.ascontiguousarray(np.moveaxis(np.stack(scenes), -1, 1), np.float32)
        if constraints.bayer == MONOCHROME and not self._can_fit_crosstalk(constraints.fit_crosstalk):
            rgb[:] = rgb.mean(axis=1, keepdims=True)  # assumes an equal response to the three colours
        self.channels = np.concatenate([rgb, np.ones_like(rgb[:, :1])], axis=1)
        self.colour_response = np.tile([1 / 3, 1 / 3, 1 / 3, 0], (4, 1))
        self.angle = constraints.initial_angle or 0.0
        if self.is_mosaic and constraints.initial_angle is None:
            planes = [average_bayer_tiles(raw) for raw in captures[:3]]
            self.angle = estimate_mask_angle(planes, self.crop_shape)
        self._preprocess_captures()
        grey = rgb.mean(axis=1)
        search_planes = self.measurements[:_SEARCH_PAIR_COUNT].mean(axis=1)
        estimate = estimate_slopes(search_planes, grey[:_SEARCH_PAIR_COUNT])
        self.models = [
            AxisModel(*geometry, constraints.shift_invariant)
            for geometry in zip(self.crop_shape, rgb.shape[2:], estimate.slopes, strict=True)
        ]
        self.models[1].initialize_profile(estimate.frequencies, estimate.spectrum)
        self.matrices = [model.compute_matrix() for model in self.models]
        self.gains = np.sqrt(self.energies.sum(axis=1) / np.maximum(np.square(grey).mean(axis=(1, 2)), 1e-12))
        self.gains /= self.gains.mean()
        self.noise_variance = float(self.energies.sum() / self.measurements.size / 2)

    def _can_fit_crosstalk(self, is_requested: bool) -> bool:
        return is_requested and len(self.captures) >= _MIN_PAIRS_FOR_CORRECTIONS

    def _preprocess_captures(self) -> None:
        self.measurements = np.empty((len(self.captures), 4, *self.crop_shape), np.float32)
        for raw, measurement in zip(self.captures, self.measurements, strict=True):
            if self.is_mosaic:
                raw = rotate_and_crop(raw, self.bayer, self.angle, self.crop_shape, precise=True)
            measurement[:] = subtract_means(raw)
        self.energies = np.array([[np.vdot(p, p) for p in planes] for planes in self.measurements], float)

    def _compute_scene_planes(self, index: int) -> np.ndarray:
        """Return g · C X for one pair, shape (4, height, width)."""
        weights = (self.gains[index] * self.colour_response).astype(np.float32)
        return np.tensordot(weights, self.channels[index], 1)

    def _compute_statistics(self, axis: int, pair_slice: slice) -> SufficientStatistics:
        other = self.matrices[1 - axis]
        other_gram = other.swapaxes(1, 2) @ other
        shape = self.matrices[axis].shape
        cross, gram = np.zeros(shape), np.zeros((4, shape[2], shape[2]))
        for index in range(len(self.measurements))[pair_slice]:
            measurement, scene = self.measurements[index], self._compute_scene_planes(index)
            if axis:
                measurement, scene = measurement.swapaxes(1, 2), scene.swapaxes(1, 2)
            cross += apply_separable(measurement, other, scene)
            gram += apply_separable(scene, other_gram, scene)
        return SufficientStatistics(cross, gram.astype(np.float32), self.noise_variance)

    def refine_axes(self, fit_columns: bool, pair_count: int | None = None) -> None:
        for axis, model in enumerate(self.models):
            statistics = self._compute_statistics(axis, slice(pair_count))
            self.matrices[axis] = model.refine_fit(statistics, fit_columns)

    def _compute_colour_statistics(self, pair_count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return ⟨Y, A X_k⟩ and ⟨A X_k, A X_l⟩ for colour channels k and l, shapes (pair, plane, k[, l])."""
        left_t, right_t = (phi.swapaxes(1, 2) for phi in self.matrices)
        left_gram, right_gram = ((phi @ phi.swapaxes(1, 2))[:, None] for phi in (left_t, right_t))
        correlations, grams = [], []
        for measurement, channels in zip(self.measurements[:pair_count], self.channels, strict=False):
            flattened = channels.reshape(4, -1).T.astype(float)
            correlations.append(apply_separable(left_t, measurement, right_t).reshape(4, -1) @ flattened)
            grams.append(apply_separable(left_gram, channels, right_gram).reshape(4, 4, -1) @ flattened)
        return np.array(correlations), np.array(grams)

    def select_bayer_order(self) -> None:
        correlations, grams = self._compute_colour_statistics(2 * _SEARCH_PAIR_COUNT)
        # Each channel gets its own gain, so only the spatial distribution of the colours affects the score.
        powers = np.einsum("nckk->nck", grams) + 1e-30
        merits = (correlations * np.abs(correlations) / powers).sum(axis=0)
        scores = {order: merits[get_tile_indices(order), PLANE_RGB_INDICES].sum() for order in BAYER_ORDERS}
        scores[_TILE_ORDER] *= 1 + 1e-5  # breaks the tie for greyscale scenes
        if self.is_mosaic:
            self.bayer = self.constraints.bayer or max(scores, key=scores.__getitem__)
            indices = get_tile_indices(self.bayer)
            self.measurements, self.energies = self.measurements[:, indices], self.energies[:, indices]
        else:
            self.bayer = self.constraints.bayer or _TILE_ORDER
        self.colour_response = _IDEAL_RESPONSE.copy()
        self.refine_gains(fit_crosstalk=False)

    def refine_gains(self, fit_crosstalk: bool) -> None:
        """Alternate least-squares updates of the pair gains and the colour response."""
        correlations, grams = self._compute_colour_statistics()
        free_masks = (_IDEAL_RESPONSE > 0) | self._can_fit_crosstalk(fit_crosstalk)
        response = self.colour_response
        for _ in range(20):
            correlation = np.einsum("nck,ck->n", correlations, response)
            power = np.einsum("nckl,ck,cl->n", grams, response, response) + 1e-30
            self.gains = np.maximum(correlation / power, 0)
            if not self.gains.any():
                raise CalibrationError(MISMATCH_MESSAGE)
            residual_energies = self.energies.sum(axis=1) - self.gains * correlation
            response *= self.gains.mean()
            self.gains /= self.gains.mean()
            for plane, is_free in enumerate(free_masks):
                normal = np.einsum("n,nkl->kl", self.gains**2, grams[:, plane])
                # The ridge keeps unobservable crosstalk at zero.
                normal += np.diag((1 - _IDEAL_RESPONSE[plane]) * _CROSSTALK_RIDGE * normal.trace() + 1e-30)
                target = self.gains @ correlations[:, plane]
                response[plane, is_free] = np.linalg.solve(normal[is_free][:, is_free], target[is_free])
        residual_energy = max(residual_energies.sum(), 1e-5 * self.energies.sum())
        self.noise_variance = float(residual_energy / self.measurements.size)

    def refine_angle(self) -> bool:
        """Take a Gauss-Newton step on the noise-free model derivative. Return whether the angle changed."""
        if not self.is_mosaic:
            return False
        left, right = self.matrices
        rows, columns = (get_centred_positions(size).astype(np.float32)[:, None] for size in self.crop_shape)
        left_derivative, right_derivative = (model.compute_derivative() for model in self.models)
        gradient = curvature = 0.0
        for index, measurement in enumerate(self.measurements[:_SEARCH_PAIR_COUNT]):
            scene = self._compute_scene_planes(index)
            derivative = apply_separable(left_derivative, scene, columns * right)
            derivative -= apply_separable(rows * left, scene, right_derivative)
            gradient += float(np.vdot(measurement - apply_separable(left, scene, right), derivative))
            curvature += float(np.vdot(derivative, derivative))
        step = -np.degrees(gradient / max(curvature, 1e-30))
        if abs(step) < _ANGLE_TOLERANCE * 500 / self.crop_shape[0]:
            return False
        self.angle += step
        self._preprocess_captures()
        return True

    def build_result(self) -> FitResult:
        pair_count = len(self.measurements)
        if pair_count >= _MIN_PAIRS_FOR_CORRECTIONS:
            for axis in range(2):
                folds = (self._compute_statistics(axis, slice(start, None, 2)) for start in range(2))
                self.matrices[axis] = add_ridge_correction(self.matrices[axis], *folds)
        explained_fractions = np.array(list(map(self._compute_explained_fraction, range(pair_count))))
        if self.constraints.mask_blur is not None:
            for axis, model in enumerate(self.models):
                model.set_profile_blur(self.constraints.mask_blur)
                self.matrices[axis] = model.compute_matrix()
        rgb_response = self.colour_response[:, :3]
        if rgb_response.sum(axis=1).min() <= 0:
            raise CalibrationError(MISMATCH_MESSAGE)
        plane_gains, bayer = rgb_response.sum(axis=1), self.bayer
        left, right = normalize_matrices(self.matrices[0], self.matrices[1], plane_gains)
        colour_contrast = np.ptp(rgb_response / plane_gains[:, None], axis=0).max()
        if not self.constraints.bayer and colour_contrast < _MAX_MONOCHROME_CONTRAST:
            tile_order, bayer = np.argsort(get_tile_indices(bayer)), MONOCHROME
            left, right = left[tile_order], right[tile_order]
        calibration = Calibration(
            left,
            right,
            angle=float(self.angle),
            bayer=bayer,
            sensor_shape=self.captures[0].shape if self.is_mosaic else None,
            colour_matrix=compute_colour_matrix(rgb_response),
        )
        slopes = self.models[0].slope, self.models[1].slope
        return FitResult(calibration, slopes, explained_fractions, self.noise_variance**0.5)

    def _compute_explained_fraction(self, index: int) -> float:
        """Compare band-pass energies; any scene of equal mean brightness explains the low frequencies."""
        measurement = self.measurements[index]
        predicted = apply_separable(self.matrices[0], self._compute_scene_planes(index), self.matrices[1])
        signal_energy, total_energy = _compute_band_pass_energies(measurement)
        residual_energy = max(_compute_band_pass_energies(measurement - predicted)[0], 0)
        has_signal = signal_energy > _MIN_SIGNAL_FRACTION * total_energy
        return 1 - residual_energy / signal_energy if has_signal else 0.0


def _compute_band_pass_energies(planes: np.ndarray) -> tuple[float, float]:
    """Return the band-pass energy common to both green planes, which excludes noise, and that of one."""
    first, second = (
        cv2.GaussianBlur(green, (0, 0), 1.5) - cv2.GaussianBlur(green, (0, 0), 5) for green in planes[1:3]
    )
    return float(np.vdot(first, second)), float(np.vdot(first, first))
