"""Wiener deconvolution, with the sensor's crop in the model and a weight that is estimated from the frame."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.fft

from flatview.optics.convolution.calibration import ConvolutionCalibration, Region
from flatview.optics.convolution.operator import (
    ConvolutionOperator,
    compute_grid_shape,
    compute_transfer_function,
    find_lit_region,
)
from flatview.reconstruct.base import PreparedFrame, Reconstruction, RenderingHints
from flatview.reconstruct.convolution.extension import EdgeExtender, compute_laplacian_spectrum
from flatview.reconstruct.tikhonov import check_weight
from flatview.utils.peaks import find_peak_position

RENDERING = RenderingHints(white_quantile=0.998)  # the maximum of a deconvolution is a noise spike
_EXTENSION_FREQUENCY = 1 / 12  # in cycles per pixel; the extension treats finer detail as noise
_MIN_MARGIN_FRACTION = 0.06
_HALO_LEVEL = 0.5
_SMALL_SENSOR_PIXEL_COUNT = 1 << 17
_SAMPLE_COUNT = 1500
_MIN_SAMPLE_CYCLES = 5  # across the grid; lower frequencies show the aperture and not the mask
_NEIGHBOUR_OFFSET = 3  # in frequency bins: beyond the correlation length of the PSF's spectrum
_LOG_NOISE_RATIOS = np.arange(-10, 1.01, 0.25)
_MODEL_ERROR_FACTOR = 3.0  # on the estimated noise ratio, for the errors that are not white


class FrameSpectrum(NamedTuple):
    """The transform of an extended measurement, and the fit of P(f) = v · |H|² / |∇|² + σ² to its power."""

    planes: np.ndarray  # the measurement that it was computed from
    values: np.ndarray  # complex64, (channel_count, *rfft2 shape of the grid)
    noise_ratio: float  # σ² / v, where v is the variance of the scene's gradient
    noise: float  # σ of a working pixel, in units of full scale, including errors of the model
    psf_match: float  # the part of the PSF's spectral structure that the frame shows: 1 if it fits, 0 if not
    psf_match_error: float  # the standard error of `psf_match`


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvolutionFrame(PreparedFrame):
    """A prepared frame of a convolution camera. `spectrum` is present if diagnostics were requested."""

    solver: "WienerSolver"
    spectrum: FrameSpectrum | None = None


def compute_solver_geometry(calibration: ConvolutionCalibration) -> tuple[Region, tuple[int, int]]:
    """Return the part of the sensor to use, and its FFT size. A large sensor is cropped to the lit part."""
    lit_region = find_lit_region(calibration.psf, calibration.scene_window, _HALO_LEVEL)
    sensor = Region(0, 0, *calibration.crop_shape)
    if np.prod(sensor.shape) > _SMALL_SENSOR_PIXEL_COUNT:
        start = np.maximum(lit_region[:2], 0)
        stop = np.minimum(np.add(lit_region[:2], lit_region.shape), sensor.shape)
        sensor = Region(*start.tolist(), *(stop - start).tolist())
    return sensor, compute_grid_shape(sensor, lit_region, _MIN_MARGIN_FRACTION)


class WienerSolver:
    """The frequency-domain quantities that all methods share. The unknown scene covers the whole grid.

    Attributes:
        sensor_region: the part of a measurement that is used. Its first pixel is the origin of the grid.
        window: the operator's window on the grid.
    """

    def __init__(self, operator: ConvolutionOperator) -> None:
        self.operator = operator
        self.sensor_region, self.grid_shape = compute_solver_geometry(operator.calibration)
        top, left, height, width = operator.window
        self.window = Region(top - self.sensor_region.top, left - self.sensor_region.left, height, width)
        self.transfer_function = compute_transfer_function(operator.calibration.psf, self.grid_shape)
        self.power = np.square(np.abs(self.transfer_function))
        self.laplacian = compute_laplacian_spectrum(self.grid_shape)
        self.conjugate = self.transfer_function.conj()
        signal = self.power / self.laplacian
        frequencies = np.sqrt(self.laplacian) / (2 * np.pi)
        floor = signal[:, np.abs(np.log(frequencies / _EXTENSION_FREQUENCY)) < 0.3].mean() + 1e-8
        self._extender = EdgeExtender(signal + floor, self.grid_shape, self.sensor_region.shape)

        # The samples are uniform in log frequency, and each has a neighbour.
        rng, (height, width) = np.random.default_rng(0), self.grid_shape
        lowest = min(_MIN_SAMPLE_CYCLES / min(height, width), 0.2)
        radii, angles = np.geomspace(lowest, 0.45, _SAMPLE_COUNT), rng.uniform(0, np.pi, _SAMPLE_COUNT)
        rows, columns = np.rint([radii * np.cos(angles) * height, radii * np.sin(angles) * width]).astype(int)
        rows = np.stack([rows, rows + np.where(rows < 0, -_NEIGHBOUR_OFFSET, _NEIGHBOUR_OFFSET)]) % height
        self._samples = np.unique(rows * (width // 2 + 1) + columns, axis=1)
        self._sampled_signal = signal.reshape(len(signal), -1)[:, self._samples]
        candidates = self._sampled_signal[:, None, 0] + 10 ** _LOG_NOISE_RATIOS[:, None]
        self._whitening, self._log_determinants = 1 / candidates, np.log(candidates).mean(axis=(0, 2))

    def compute_spectrum(self, planes: np.ndarray) -> FrameSpectrum:
        """Extend and transform a measurement, and estimate its noise by maximum likelihood."""
        values = scipy.fft.rfft2(self._extender.extend(planes[(..., *self.sensor_region.slices)]))
        power = np.square(np.abs(values.reshape(len(values), -1)[:, self._samples]), dtype=float) + 1e-20
        scales = (self._whitening @ power[:, 0, :, None])[..., 0] / power.shape[2]
        likelihoods = -np.log(scales).mean(axis=0) - self._log_determinants
        noise_ratio = 10 ** find_peak_position(_LOG_NOISE_RATIOS, likelihoods)
        expected = self._sampled_signal + noise_ratio
        variance = np.mean(power[:, 0] / expected[:, 0]) * noise_ratio / np.prod(self.sensor_region.shape)
        # Differences between neighbours cancel the spectrum of the scene, and leave that of the PSF.
        observed, predicted = (np.diff(np.log(each), axis=1).mean(axis=(0, 1)) for each in (power, expected))
        energy = predicted @ predicted + 1e-12
        match, error = observed @ predicted / energy, observed.std() / energy**0.5
        return FrameSpectrum(
            planes, values, float(noise_ratio), float(variance**0.5), float(match), float(error)
        )

    def get_spectrum(self, frame: PreparedFrame) -> FrameSpectrum:
        """Return the prepared spectrum if it belongs to the frame's measurement, and otherwise compute it."""
        planes = frame.measurement.planes
        if isinstance(frame, ConvolutionFrame) and frame.spectrum and frame.spectrum.planes is planes:
            return frame.spectrum
        return self.compute_spectrum(planes)

    def filter_spectrum(self, spectrum: FrameSpectrum, weight: float = 1.0) -> np.ndarray:
        """Return the scene's spectrum H* Y / (|H|² + λ |∇|²), where λ is `weight` times the automatic one."""
        gains = self.power + np.float32(weight * _MODEL_ERROR_FACTOR * spectrum.noise_ratio) * self.laplacian
        filtered = spectrum.values * self.conjugate
        filtered *= np.reciprocal(gains, out=gains)
        return filtered

    def transform_window(self, scene_spectrum: np.ndarray) -> np.ndarray:
        """Return the operator's window of the inverse transform. `scene_spectrum` is overwritten."""
        rows, columns = self.window.slices
        partial = scipy.fft.ifft(scene_spectrum, axis=-2, overwrite_x=True)[..., rows, :]
        return np.ascontiguousarray(scipy.fft.irfft(partial, self.grid_shape[1])[..., columns])

    def solve(self, spectrum: FrameSpectrum, weight: float = 1.0) -> np.ndarray:
        """Return the Wiener estimate of the scene, shape (channel_count, *window.shape)."""
        return self.transform_window(self.filter_spectrum(spectrum, weight))


def create_reconstruction(operator: ConvolutionOperator, scene: np.ndarray) -> Reconstruction:
    """Correct a solution in the operator's window for alignment, haze and fall-off."""
    return Reconstruction(operator.map_to_image(scene, operator.calibration.haze), RENDERING)


class WienerReconstructor:
    """Minimize ‖crop(psf ∗ x) − y‖² + λ ‖∇x‖². `regularization_weight` is a factor on the automatic λ."""

    ranks = None

    def __init__(self, solver: WienerSolver, regularization_weight: float | None = None) -> None:
        default_weight = solver.operator.calibration.wiener_weight
        self.regularization_weight = (
            default_weight if regularization_weight is None else regularization_weight
        )
        check_weight(self.regularization_weight, 1e-9, 1e9)
        self._solver = solver

    def solve(self, frame: PreparedFrame) -> np.ndarray:
        """Return x in the operator's window, including negative values."""
        return self._solver.solve(self._solver.get_spectrum(frame), self.regularization_weight)

    def reconstruct_frame(self, frame: PreparedFrame) -> Reconstruction:
        return create_reconstruction(self._solver.operator, self.solve(frame))
