"""The network for any PSF: passes of one recurrent U-Net, alternated with Wiener corrections."""

import math
from dataclasses import replace

import cv2
import numpy as np
import scipy.fft

from flatview.inference.metadata import read_model_metadata
from flatview.inference.session import OnnxModel
from flatview.optics.convolution.calibration import MIN_WORKING_SIZE, ConvolutionCalibration, Region
from flatview.optics.convolution.operator import (
    ConvolutionOperator,
    compute_grid_shape,
    compute_transfer_function,
    find_lit_region,
)
from flatview.reconstruct.base import PreparedFrame, Reconstruction
from flatview.reconstruct.convolution.correction import WienerCorrector
from flatview.reconstruct.convolution.wiener import (
    WienerSolver,
    compute_solver_geometry,
    create_reconstruction,
)
from flatview.utils.errors import CalibrationError
from flatview.utils.images import resize_image

COARSE_PASS_COUNT = 3  # at half resolution; one pass at full resolution follows
SIZE_MULTIPLE = 16  # of the network's input in the last pass
INITIAL_WEIGHTS = (0.1, 0.2)  # of WienerCorrector.deconvolve; each pass outputs factors on them for the next
MIN_SCALE = 1e-9
_MAX_SCENE_PIXELS, _MAX_SENSOR_PIXELS = 28_000, 130_000  # the range of training, and of live frame rates
_MIN_MARGIN, _MIN_MARGIN_FRACTION = 24, 0.1  # of the FFT grid around the sensor
_HALO_LEVEL = 0.2  # see find_lit_region


class NetworkGrid:
    """A calibration at the network's resolution, which is the working resolution divided by `binning`."""

    def __init__(self, calibration: ConvolutionCalibration) -> None:
        sensor, _ = compute_solver_geometry(calibration)
        window_shape = calibration.scene_window.shape
        excess = max(
            math.prod(window_shape) / _MAX_SCENE_PIXELS, math.prod(sensor.shape) / _MAX_SENSOR_PIXELS
        )
        self.binning = binning = max(min(math.ceil(excess**0.5), min(window_shape) // MIN_WORKING_SIZE), 1)
        psf = bin_planes(calibration.psf, binning) * binning**2
        self.operator = ConvolutionOperator(
            replace(calibration, psf=psf, binning=calibration.binning * binning)
        )
        self._sensor, window = Region(*(value // binning for value in sensor)), self.operator.window
        margin = max(_MIN_MARGIN / min(self._sensor.shape), _MIN_MARGIN_FRACTION)
        grid_shape = compute_grid_shape(self._sensor, find_lit_region(psf, window, _HALO_LEVEL), margin)
        kernel = scipy.fft.irfft2(compute_transfer_function(psf, grid_shape), grid_shape)
        self.window_offset = window.top - self._sensor.top, window.left - self._sensor.left
        self.corrector = WienerCorrector(
            np.roll(kernel, self.window_offset, (1, 2)), self._sensor.shape, window.shape
        )

    def bin_measurement(self, planes: np.ndarray) -> np.ndarray:
        """Return the lit part of the sensor as three planes. The network takes a monochrome frame as grey."""
        rows, columns = Region(*(value * self.binning for value in self._sensor)).slices
        return np.broadcast_to(bin_planes(planes[:, rows, columns], self.binning), (3, *self._sensor.shape))


class ConvolutionNetworkReconstructor:
    """Run a model whose image is the amplitude √(x / scale), where `scale` is the mean of the scene x."""

    ranks = None

    def __init__(self, solver: WienerSolver, model: OnnxModel) -> None:
        if read_model_metadata(model).input != "correction":
            raise CalibrationError(f"{model.path}: is a FlatCam model, but the calibration is of a PSF")
        self.model, self._grid = model, NetworkGrid(solver.operator.calibration)
        self._fine = self._grid.corrector
        self._coarse = self._fine.create_binned()
        self._uniform_response = self._coarse.forward(np.ones((3, *self._coarse.scene_shape), np.float32))
        self._mean_response = self._uniform_response.mean()

    def reconstruct_frame(self, frame: PreparedFrame) -> Reconstruction:
        """Return linear planes at the network's resolution."""
        scene = self.solve(self._grid.bin_measurement(frame.measurement.planes))
        if len(frame.measurement.planes) == 1:
            scene = scene.mean(axis=0, keepdims=True)
        return create_reconstruction(self._grid.operator, scene)

    def solve(self, measurement: np.ndarray) -> np.ndarray:
        """Return the scene in the grid's window, for the planes of `NetworkGrid.bin_measurement`."""
        coarse_measurement = bin_planes(measurement, 2)
        colour = np.maximum(coarse_measurement.mean(axis=(1, 2), keepdims=True), 0) / self._mean_response
        scale = max(float(colour.mean()), MIN_SCALE)
        shape = compute_coarse_shape(self._fine.scene_shape)
        amplitude = np.sqrt(colour / scale) * np.ones((1, 3, *shape), np.float32)
        state, factors = np.zeros((1, self.model.input_shapes["state"][1], 1, 1), np.float32), np.ones(2)
        corrector, data = self._coarse, coarse_measurement / scale
        for index in range(COARSE_PASS_COUNT + 1):
            if index == COARSE_PASS_COUNT:
                corrector, data = self._fine, measurement / scale
                amplitude = np.stack([cv2.resize(plane, None, fx=2, fy=2) for plane in amplitude[0]])[None]
            window = (0, slice(None), *map(slice, corrector.scene_shape))
            if index:
                prediction = corrector.forward(np.square(np.maximum(amplitude[window], 0)))
            else:
                prediction = self._uniform_response * (colour / scale)
            correction, coverage = np.zeros_like(amplitude), np.zeros_like(amplitude[:, :1])
            correction[window] = corrector.deconvolve(
                data - prediction, *(factors.ravel() * INITIAL_WEIGHTS).tolist()
            )
            coverage[window] = corrector.coverage
            inputs = {"amplitude": amplitude, "correction": correction, "coverage": coverage, "state": state}
            amplitude, state, factors = self.model.run(inputs | {"pass_index": np.full(1, index, np.float32)})
        return np.square(np.maximum(amplitude[window], 0)) * colour.mean()


def compute_coarse_shape(scene_shape: tuple[int, int]) -> tuple[int, int]:
    """Return the padded shape of the network's input in the coarse passes. That of the last is twice this."""
    height, width = (math.ceil(size / SIZE_MULTIPLE) * SIZE_MULTIPLE // 2 for size in scene_shape)
    return height, width


def bin_planes(planes: np.ndarray, binning: int) -> np.ndarray:
    """Return the mean of each complete block of `binning` × `binning` pixels."""
    height, width = planes.shape[1] // binning, planes.shape[2] // binning
    return np.stack(
        [resize_image(plane[: height * binning, : width * binning], (height, width)) for plane in planes]
    )
