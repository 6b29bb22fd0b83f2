"""Maximum-likelihood autofocus for a convolution camera."""

import numpy as np

from flatview.optics.calibration import NOMINAL_GAP_MM
from flatview.optics.convolution.operator import compute_transfer_function
from flatview.optics.focus import FOCUS_RANGE_MM, refocus_calibration
from flatview.optics.measurement import Measurement
from flatview.reconstruct.convolution.wiener import WienerSolver
from flatview.utils.peaks import find_peak_position

_SEARCH_STEP_PIXELS = 1.5  # the shift of the PSF at the edge of the sensor
_MAX_STEP_COUNT = 30
_MIN_LOG_LIKELIHOOD_GAIN = 20.0


def estimate_focus_distance(measurement: Measurement, solver: WienerSolver) -> float:
    """Return the distance in mm whose PSF best explains the power spectrum of the measurement.

    If no distance is clearly better than the calibration's, the result is the calibration's.
    """
    calibration, spectrum = solver.operator.calibration, solver.compute_spectrum(measurement.planes)
    power = np.square(np.abs(spectrum.values), dtype=float) + 1e-20
    is_informative = solver.power.mean(axis=0) > 0.1 * spectrum.noise_ratio * solver.laplacian
    if np.count_nonzero(is_informative) < 100:
        return calibration.focus_distance_mm
    power, laplacian = power[:, is_informative], solver.laplacian[is_informative]

    def compute_log_likelihood(distance_mm: float) -> float:
        transfer = compute_transfer_function(
            refocus_calibration(calibration, distance_mm).psf, solver.grid_shape
        )
        expected = (
            np.square(np.abs(transfer[:, is_informative]), dtype=float) / laplacian + spectrum.noise_ratio
        )
        cost = np.log(np.mean(power / expected, axis=1)).mean() + np.log(expected).mean()
        return -float(cost) * len(laplacian)

    def find_best(candidates: np.ndarray) -> float:
        scores = np.array([compute_log_likelihood(1 / candidate) for candidate in candidates])
        return float(np.clip(find_peak_position(candidates, scores), minimum, maximum))

    minimum, maximum = 1 / FOCUS_RANGE_MM[1], 1 / FOCUS_RANGE_MM[0]  # the search is in 1 / distance
    step = 2 * _SEARCH_STEP_PIXELS / max(calibration.crop_shape) / (calibration.gap_mm or NOMINAL_GAP_MM)
    count = int(np.clip((maximum - minimum) / step, 5, _MAX_STEP_COUNT))
    peak, step = find_best(np.linspace(minimum, maximum, count)), (maximum - minimum) / count
    distance_mm = 1 / find_best(np.linspace(max(peak - step, minimum), min(peak + step, maximum), 7))
    gain = compute_log_likelihood(distance_mm) - compute_log_likelihood(calibration.focus_distance_mm)
    return distance_mm if gain > _MIN_LOG_LIKELIHOOD_GAIN else calibration.focus_distance_mm
