"""The forward operator of a convolution camera."""

import math
import sys
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import scipy.fft

from flatview.optics.bayer import convert_rgb_to_planes, interleave_planes
from flatview.optics.convolution.calibration import ConvolutionCalibration, Region
from flatview.optics.operators import Array, check_operand_shape
from flatview.utils.images import resize_image

_PROXIMAL_TOLERANCE = 1e-5  # of the residual, relative to the initial one
_MAX_PROXIMAL_ITERATIONS = 200
_MAX_HALO_FRACTION = 0.1  # of the light, on each side


def find_lit_region(psf: np.ndarray, window: Region, halo_level: float = 0.0) -> Region:
    """Return where the light of `window` falls, on the sensor or beyond it.

    The PSF's outer rows and columns are left out if they have under `halo_level` of a typical one's light.
    """
    extents = []
    for axis, start, length in zip((2, 1), window[:2], window.shape, strict=True):
        light = np.abs(psf).sum(axis=(0, axis), dtype=float)
        cumulative = np.cumsum(light) / light.sum()
        is_inner = (cumulative > _MAX_HALO_FRACTION) & (cumulative < 1 - _MAX_HALO_FRACTION)
        lit = np.flatnonzero(is_inner | (light > halo_level * (light @ light) / light.sum()))
        centre = len(light) // 2
        first, last = min(int(lit[0]), centre), max(int(lit[-1]), centre)
        extents.append((start + first - centre, length + last - first))
    (top, height), (left, width) = extents
    return Region(top, left, height, width)


def compute_grid_shape(sensor: Region, lit_region: Region, margin_fraction: float = 0.0) -> tuple[int, int]:
    """Return the smallest fast, even FFT size at which `lit_region` does not wrap around onto `sensor`."""
    start, lit_start = np.array(sensor[:2]), np.array(lit_region[:2])
    sizes = np.max(
        [
            np.multiply(sensor.shape, 1 + margin_fraction),
            lit_start + lit_region.shape - start,
            start + sensor.shape - lit_start,
        ],
        axis=0,
    )
    height, width = (2 * scipy.fft.next_fast_len(math.ceil(size / 2), real=True) for size in sizes)
    return height, width


def compute_transfer_function(psf: np.ndarray, grid_shape: tuple[int, int]) -> np.ndarray:
    """Return the `rfft2` of `psf` with its centre pixel at the origin, padded or wrapped to `grid_shape`."""
    kernel = psf
    for axis, size in zip((1, 2), grid_shape, strict=True):
        length = psf.shape[axis]
        lines = np.pad(np.moveaxis(kernel, axis, 0), [(0, -length % size), (0, 0), (0, 0)])
        wrapped = lines.reshape(-1, size, *lines.shape[1:]).sum(axis=0)
        kernel = np.moveaxis(np.roll(wrapped, -(length // 2), axis=0), 0, axis)
    return np.ascontiguousarray(scipy.fft.rfft2(kernel))


class ConvolutionOperator:
    """A x = crop(psf ∗ x), for the scene in `calibration.scene_window`. It implements LinearOperator.

    `forward`, `adjoint` and `solve_proximal` take NumPy arrays or torch tensors with any leading axes, at the
    working resolution. Fall-off and alignment lie outside A: see `map_to_image` and `map_from_image`.
    """

    def __init__(self, calibration: ConvolutionCalibration) -> None:
        self.calibration, self.window = calibration, calibration.scene_window
        self.input_shape = (calibration.channel_count, *self.window.shape)
        self.output_shape = (calibration.channel_count, *calibration.crop_shape)
        self.grid_shape = compute_grid_shape(
            Region(0, 0, *calibration.crop_shape), find_lit_region(calibration.psf, self.window)
        )
        height, width = calibration.scene_shape
        self.image_shape = round(height / calibration.binning), round(width / calibration.binning)
        x_scale, y_scale = width / self.image_shape[1], height / self.image_shape[0]
        enlargement = [[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]]
        self._image_to_window = (calibration.image_to_working @ enlargement)[:2]
        self._image_to_window[:, 2] -= self.window.left, self.window.top
        falloff = calibration.falloff
        self._falloff = np.float32(1) if falloff is None else resize_image(falloff, self.image_shape)

    @cached_property
    def norm(self) -> float:
        """The largest singular value, by power iteration. The leading singular vector is nearly flat."""
        scene = np.ones(self.input_shape, np.float32)
        for _ in range(5):
            scene = self.adjoint(self.forward(scene / np.linalg.norm(scene, axis=(1, 2), keepdims=True)))
        return float(np.sqrt(np.linalg.norm(scene, axis=(1, 2)).max()))

    @cached_property
    def transfer_function(self) -> np.ndarray:
        """The spectrum of the PSF on `grid_shape`, for a scene whose window starts at the origin."""
        transfer = compute_transfer_function(self.calibration.psf, self.grid_shape)
        rows = scipy.fft.fftfreq(self.grid_shape[0])[:, None] * self.window.top
        columns = scipy.fft.rfftfreq(self.grid_shape[1]) * self.window.left
        return transfer * np.exp(-2j * np.pi * (rows + columns)).astype(np.complex64)

    def forward(self, scene: Array) -> Array:
        """Return A x, shape (..., *output_shape), for a scene of shape (..., *input_shape)."""
        check_operand_shape("scene", scene.shape, self.input_shape)
        return self._apply_filter(scene, self.transfer_function, self.output_shape)

    def adjoint(self, measurement: Array) -> Array:
        """Return Aᵀ y, shape (..., *input_shape), for a measurement of shape (..., *output_shape)."""
        check_operand_shape("measurement", measurement.shape, self.output_shape)
        return self._apply_filter(measurement, self.transfer_function.conj(), self.input_shape)

    def solve_proximal(self, scene: Array, measurement: Array, step_size: float) -> Array:
        """Return the u that minimizes step_size · ‖A u − measurement‖² + ‖u − scene‖².

        The solver is conjugate gradients, preconditioned with the solution for an unlimited sensor.
        """

        def compute_dot_products(first: Any, second: Any) -> Any:
            return (first * second).sum((-2, -1))[..., None, None] + 1e-30

        gains = 1 / (1 + step_size * np.abs(self.transfer_function) ** 2)
        residual = step_size * self.adjoint(measurement - self.forward(scene))
        direction = self._apply_filter(residual, gains, self.input_shape)
        energy = initial_energy = compute_dot_products(residual, direction)
        for _ in range(_MAX_PROXIMAL_ITERATIONS):
            product = direction + step_size * self.adjoint(self.forward(direction))
            length = energy / compute_dot_products(direction, product)
            scene, residual = scene + length * direction, residual - length * product
            filtered = self._apply_filter(residual, gains, self.input_shape)
            previous_energy, energy = energy, compute_dot_products(residual, filtered)
            if (energy <= _PROXIMAL_TOLERANCE**2 * initial_energy + 1e-30).all():
                break
            direction = filtered + energy / previous_energy * direction
        return scene

    def map_to_image(self, scene: np.ndarray, haze: float = 0.0) -> np.ndarray:
        """Return planes of `image_shape` for a scene in the window: aligned, and divided by the fall-off.

        `haze` is the fraction of each plane's mean to subtract first.
        """
        planes = self._warp_planes(scene, self.image_shape, cv2.WARP_INVERSE_MAP)
        if haze:
            planes = planes - np.float32(haze) * planes.mean(axis=(1, 2), keepdims=True)
        return planes / self._falloff

    def map_from_image(self, planes: np.ndarray) -> np.ndarray:
        """Invert `map_to_image`, for planes of any resolution."""
        resized = np.stack([resize_image(plane, self.image_shape) for plane in planes])
        return self._warp_planes(resized * self._falloff, self.window.shape, 0)

    def render_planes(self, scene: np.ndarray, precise: bool = True) -> np.ndarray:
        """Return the light on the sensor for the planes of an image: RGB, or b, gb, gr, r."""
        if len(scene) == 4:
            scene = scene[[3, 1, 0]]
        if self.calibration.channel_count == 1:
            scene = scene.mean(axis=0, keepdims=True)
        return self.forward(self.map_from_image(scene))

    def map_to_sensor(self, planes: np.ndarray, precise: bool = True) -> np.ndarray:
        calibration = self.calibration
        image, step = cv2.merge(list(planes)), 2 if calibration.is_mosaic else 1
        height, width = (size * calibration.binning // step for size in calibration.crop_shape)
        if image.shape[:2] != (height, width):
            image = cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
        raw = interleave_planes(convert_rgb_to_planes(image), calibration.bayer) if step == 2 else image
        bottom, right = np.subtract(calibration.frame_shape, raw.shape[:2]).tolist()
        return (
            cv2.copyMakeBorder(raw, 0, bottom, 0, right, cv2.BORDER_REFLECT_101) if bottom or right else raw
        )

    def _warp_planes(self, planes: np.ndarray, shape: tuple[int, int], flags: int) -> np.ndarray:
        if planes.shape[1:] == shape and np.allclose(self._image_to_window, np.eye(2, 3)):
            return planes
        matrix, flags = self._image_to_window, flags | cv2.INTER_CUBIC
        return np.stack(
            [
                cv2.warpAffine(plane, matrix, shape[::-1], None, flags, cv2.BORDER_REPLICATE)
                for plane in planes
            ]
        )

    def _apply_filter(self, planes: Any, gains: np.ndarray, shape: tuple[int, int, int]) -> Any:
        fft = scipy.fft
        if not isinstance(planes, np.ndarray):
            # The tensor's own library is already imported, and this layer must not depend on it.
            fft = sys.modules["torch"].fft
            gains = sys.modules["torch"].as_tensor(gains, device=planes.device)
        filtered = fft.irfft2(fft.rfft2(planes, self.grid_shape) * gains, self.grid_shape)
        return filtered[..., : shape[1], : shape[2]]
