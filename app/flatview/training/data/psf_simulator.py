"""Captures of convolution cameras whose true PSF differs from the calibrated one."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flatview.reconstruct.convolution.network import NetworkGrid
from flatview.training.data.psf_patterns import (
    compute_gaussian_response,
    compute_squared_frequencies,
    create_coordinates,
    draw_log_uniform,
    draw_psfs,
    normalise_sum,
)
from flatview.training.data.sampling import BatchSampler

_SURROUND_SIZE = 16  # pixels of the scene that continue the ROI's photograph on each side
_GRID_MULTIPLE = 32  # bounds the number of FFT plans
_SIZE_JITTER = 12
_MONOCHROME_PROBABILITY = 0.2
_REFERENCE_SENSOR_SIZE = 240
_LAYOUTS = (  # (largest ROI, sensor), in working pixels
    ((96, 96), (320, 352)),
    ((96, 96), (240, 320)),
    ((96, 96), (160, 160)),
    ((96, 128), (240, 320)),
    ((96, 128), (192, 256)),
    ((96, 128), (128, 160)),
    ((112, 192), (125, 216)),
    ((112, 192), (144, 256)),
    ((112, 192), (192, 256)),
    ((128, 160), (135, 175)),
    ((128, 160), (160, 208)),
    ((128, 160), (240, 320)),
)


class Geometry(NamedTuple):
    sensor_shape: tuple[int, int]
    scene_shape: tuple[int, int]
    grid_shape: tuple[int, int]
    kernel_shift: tuple[int, int]  # the ROI's first pixel minus the PSF's centre


class PsfBatch(NamedTuple):
    kernel: Tensor  # as calibrated: see BatchCorrector
    measurement: Tensor
    ground_truth: Tensor  # linear light, with white at about 1


class PsfSimulator(nn.Module):
    """Captures scenes with the PSF and geometry of `grid`, or with random ones if it is None."""

    def __init__(self, grid: NetworkGrid | None = None) -> None:
        super().__init__()
        self._geometry, self._monochrome_probability = None, _MONOCHROME_PROBABILITY
        if grid:
            corrector = grid.corrector
            self._monochrome_probability = float(grid.operator.calibration.channel_count == 1)
            height, width = corrector.grid_shape
            shift = grid.window_offset[0] - height // 2, grid.window_offset[1] - width // 2
            self._geometry = Geometry(corrector.sensor_shape, corrector.scene_shape, (height, width), shift)
            self.psf = nn.Buffer(
                torch.from_numpy(corrector.kernel)[None].roll((-shift[0], -shift[1]), (2, 3))
            )

    def forward(self, scenes: Tensor) -> PsfBatch:
        """Capture linear RGB of shape (batch, 3, size, size). One geometry serves the whole batch."""
        geometry = self._geometry or _draw_geometry()
        sampler = BatchSampler(len(scenes), scenes.device)
        severity = sampler.draw_uniform(0, 1.5) * sampler.draw_flags(0.93)
        if self._geometry is None:
            psf, calibrated_psf = _draw_calibration(
                draw_psfs(sampler, geometry.sensor_shape), sampler, severity
            )
        else:
            psf = calibrated_psf = self.psf.expand(len(scenes), -1, -1, -1)
        light = _frame_scenes(scenes, geometry, sampler)
        measurement = _add_sensor_errors(
            _convolve(light, psf, geometry, sampler, severity), sampler, severity
        )
        rows, columns = (slice(_SURROUND_SIZE, _SURROUND_SIZE + size) for size in geometry.scene_shape)
        kernel = _place_kernel(calibrated_psf, geometry.grid_shape, geometry.kernel_shift)
        # A monochrome frame has the same noise in all three planes.
        is_monochrome = sampler.draw_flags(self._monochrome_probability)
        items = kernel, measurement, light[..., rows, columns]
        return PsfBatch(*(torch.where(is_monochrome, item[:, :1], item) for item in items))


def _draw_geometry() -> Geometry:
    """Return a sensor and an off-centre ROI, drawn on the host."""
    rng = np.random.default_rng(int(torch.randint(2**32, ())))
    largest_scene, sensor = np.array(_LAYOUTS[rng.integers(len(_LAYOUTS))])
    scene = largest_scene - rng.integers(_SIZE_JITTER, size=2)
    offset = np.rint(rng.uniform(-0.12, 0.12, 2) * scene).astype(int)
    grid_shape = np.ceil((sensor + 0.4 * largest_scene) / _GRID_MULTIPLE).astype(int) * _GRID_MULTIPLE
    return Geometry(*(tuple(item.tolist()) for item in (sensor, scene, grid_shape, offset - scene // 2)))


def _place_kernel(psf: Tensor, grid_shape: tuple[int, ...], shift: tuple[int, ...]) -> Tensor:
    padding = 0, grid_shape[1] - psf.shape[3], 0, grid_shape[0] - psf.shape[2]
    return functional.pad(psf, padding).roll(shift, (2, 3))


def _draw_calibration(psf: Tensor, sampler: BatchSampler, severity: Tensor) -> tuple[Tensor, Tensor]:
    """Return the true PSF, with scattered light, and its calibration, with noise and a wrong background."""
    shape = psf.shape[2:]
    sigma = draw_log_uniform(sampler, 0.02, 0.3) * min(shape)
    response = compute_gaussian_response(compute_squared_frequencies(shape, psf.device), sigma)
    halo = torch.fft.irfft2(torch.fft.rfft2(psf) * response, shape)
    scattered = (sampler.draw_uniform(0, 0.75) + sampler.draw_normal(0.04, 3)).square()
    true_psf = psf.lerp(halo, scattered)
    level = psf.square().sum((2, 3), True)  # the intensity-weighted mean of the PSF
    noise = torch.randn_like(true_psf) * level * draw_log_uniform(sampler, 0.002, 0.04) * severity
    background = _draw_colour_errors(sampler, 0.07) * severity / (shape[0] * shape[1])
    calibrated = psf.lerp(halo, (scattered + _draw_colour_errors(sampler, 0.1) * severity).clamp(0, 0.8))
    threshold = (
        sampler.draw_flags(0.6)
        * _draw_colour_errors(sampler, 0.025).abs()
        * severity
        * level
        * (1 - scattered)
    )
    calibrated = (calibrated + noise + background - threshold).clamp(min=0)
    return true_psf, normalise_sum(torch.where(sampler.draw_flags(0.3), calibrated[:, 1:2], calibrated))


def _draw_colour_errors(sampler: BatchSampler, deviation: float) -> Tensor:
    """Return an error for each of three colours, most of which they share."""
    return sampler.draw_normal(deviation) + sampler.draw_normal(0.3 * deviation, 3)


def _frame_scenes(scenes: Tensor, geometry: Geometry, sampler: BatchSampler) -> Tensor:
    """Return a monitor of the ROI's size or smaller, or a room that fills the periodic simulation grid.

    The ROI starts at (_SURROUND_SIZE, _SURROUND_SIZE). Beyond its surround, a room shows another scene.
    """
    shape = tuple(size + 2 * _SURROUND_SIZE for size in geometry.scene_shape)
    grid_shape = tuple(size + 2 * _SURROUND_SIZE for size in geometry.grid_shape)
    height, width = (round(scenes.shape[2] * size / max(shape)) for size in shape)
    resized = functional.interpolate(scenes[..., :height, :width], shape, mode="bicubic", antialias=True)
    light = functional.interpolate(scenes.roll(1, 0).flip(2), grid_shape, mode="bilinear")
    light *= sampler.draw_flags(0.8) * sampler.draw_uniform(0.2, 1.2)
    light[..., : shape[0], : shape[1]] = resized.clamp(min=0)

    rows, columns = _compute_field_coordinates(grid_shape, geometry.scene_shape, scenes.device)
    rows, columns = rows * 2 / geometry.scene_shape[0], columns * 2 / geometry.scene_shape[1]
    layout = sampler.draw_uniform()
    edges = torch.where(layout < 0.48, 1 + sampler.draw_normal(0.015, 4), sampler.draw_uniform(0.5, 1.1, 4))
    top, bottom, left, right = torch.where(layout > 0.62, sampler.draw_uniform(1, 4, 4), edges).split(
        1, dim=1
    )
    is_inside = ((rows > -top) & (rows < bottom)) & ((columns > -left) & (columns < right))
    falloff = (-sampler.draw_uniform(0, 0.9).square() * (rows.square() + columns.square())).exp()
    light = light * (torch.where(is_inside, 1, draw_log_uniform(sampler, 1e-4, 0.02)) * falloff)
    return light + 1e-4


def _compute_field_coordinates(
    grid_shape: tuple[int, ...], scene_shape: tuple[int, int], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the cyclic offset of each row and column of the simulation grid from the ROI's centre."""
    rows, columns = (
        (torch.arange(size, device=device) - _SURROUND_SIZE - (length - 1) / 2 + size / 2) % size - size / 2
        for size, length in zip(grid_shape, scene_shape, strict=True)
    )
    return rows[:, None], columns


def _convolve(
    light: Tensor, psf: Tensor, geometry: Geometry, sampler: BatchSampler, severity: Tensor
) -> Tensor:
    """Apply a shift-variant PSF: the on-axis one, blended with two distorted ones off the axis."""
    grid_shape = light.shape[2:]
    shift = tuple(offset - _SURROUND_SIZE for offset in geometry.kernel_shift)
    frequencies = compute_squared_frequencies(grid_shape, light.device)
    rows, columns = _compute_field_coordinates(grid_shape, geometry.scene_shape, light.device)
    rows, columns = (
        axis * 2 / max(geometry.scene_shape) + sampler.draw_normal(0.1) for axis in (rows, columns)
    )
    angle = sampler.draw_normal(0.7)
    side = (3 * (rows * angle.sin() + columns * angle.cos())).sigmoid()
    off_axis = (torch.hypot(rows, columns) ** sampler.draw_uniform(1, 2.5)).clamp(max=1)
    variance = severity * sampler.draw_uniform(0.1, 1.2)
    blur = sampler.draw_uniform(0, 0.5) * severity
    spectrum = torch.zeros((), device=light.device)
    for weight, strength in (
        (1 - off_axis, 0.3 * severity),
        (off_axis * side, variance),
        (off_axis * (1 - side), variance),
    ):
        transfer = torch.fft.rfft2(_place_kernel(_distort_psf(psf, sampler, strength), grid_shape, shift))
        transfer *= compute_gaussian_response(frequencies, blur + strength * sampler.draw_uniform(0, 0.7))
        spectrum = spectrum + transfer * torch.fft.rfft2(light * weight)

    # Veiling glare, and the chromatic blur that a PSF of one colour omits.
    glare = (severity * (sampler.draw_uniform(0, 0.55).square() + sampler.draw_normal(0.02, 3))).clamp(min=0)
    glare_response = compute_gaussian_response(frequencies, draw_log_uniform(sampler, 3, 80))
    chromatic_response = compute_gaussian_response(frequencies, severity * sampler.draw_uniform(0, 0.4, 3))
    spectrum *= torch.lerp(chromatic_response, glare_response, glare)
    height, width = geometry.sensor_shape
    return torch.fft.irfft2(spectrum, grid_shape)[..., :height, :width].clamp(min=0)


def _distort_psf(psf: Tensor, sampler: BatchSampler, strength: Tensor) -> Tensor:
    """Apply a smooth warp of about `strength` pixels, a magnification and changes of transmission."""
    shape = psf.shape[2:]
    fields = torch.randn(len(psf), 6, 5, 5, device=psf.device) * strength
    fields = functional.interpolate(fields, shape, mode="bicubic", align_corners=True)
    rows, columns = create_coordinates(shape, psf.device)
    magnification = 1 + strength * sampler.draw_normal(1.2, 2) * 2 / min(shape)
    rows = (rows * magnification[:, :1] + 0.45 * fields[:, :1]) * 2 / shape[0]
    columns = (columns * magnification[:, 1:] + 0.45 * fields[:, 1:2]) * 2 / shape[1]
    grid = torch.stack([columns[:, 0], rows[:, 0]], dim=-1)
    warped = functional.grid_sample(psf, grid, "bicubic", align_corners=False)
    warped = warped * (1 + torch.randn_like(warped) * strength * sampler.draw_uniform(0, 0.2))
    return normalise_sum(warped * (0.08 * fields[:, 2:3] + 0.03 * fields[:, 3:]).exp())


def _add_sensor_errors(measurement: Tensor, sampler: BatchSampler, severity: Tensor) -> Tensor:
    """Add shading, a non-linear response, a black-level error, noise and clipping."""
    height, width = measurement.shape[2:]
    rows, columns = create_coordinates((height, width), measurement.device)
    radius_squared = (rows.square() + columns.square()) * 4 / (height**2 + width**2)
    shading = severity * (
        sampler.draw_uniform(-0.1, 0.4) * sampler.draw_flags(0.6) + sampler.draw_normal(0.03, 3)
    )
    peak = measurement.amax((1, 2, 3), True) + 1e-12
    exponent = 1 + severity * sampler.draw_flags(0.2) * sampler.draw_normal(0.04)
    signal = (measurement / peak) ** exponent * (-shading * radius_squared).exp()
    # Deconvolution amplifies noise in proportion to the PSF's size, so this spans the same image quality.
    deviation = draw_log_uniform(sampler, 4e-4, 1.2e-2) * _REFERENCE_SENSOR_SIZE / (height * width) ** 0.5
    noise = torch.randn_like(signal) * (signal + sampler.draw_uniform(0.02, 0.6)).sqrt()
    demosaiced_noise = 2 * functional.avg_pool2d(noise, 3, 1, 1)
    noise = noise.lerp(demosaiced_noise, sampler.draw_flags(0.4) * sampler.draw_uniform())
    row_noise = (
        torch.randn_like(signal[:, :1, :, :1]) * sampler.draw_flags(0.3) * sampler.draw_uniform(0, 0.3)
    )
    offset = severity * _draw_colour_errors(sampler, 0.006)
    signal = signal + deviation * (noise + row_noise) + offset
    return (
        torch.minimum(signal, torch.where(sampler.draw_flags(0.03), 0.95 * signal.amax((1, 2, 3), True), 9))
        * peak
    )
