"""Random PSFs of diffusers, phase masks and amplitude masks, generated in batches on the training device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from flatview.training.data.sampling import BatchSampler

# Cumulative probabilities of caustics, contours, dots and binary masks. The remainder is speckle.
_FAMILY_BOUNDS = (0.45, 0.75, 0.88, 0.95)


def draw_log_uniform(sampler: BatchSampler, minimum: float, maximum: float) -> Tensor:
    return sampler.draw_uniform(math.log(minimum), math.log(maximum)).exp()


def create_coordinates(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the row and the column of each pixel relative to the centre, shapes (height, 1) and (width,)."""
    rows, columns = (torch.arange(size, device=device) - (size - 1) / 2 for size in shape)
    return rows[:, None], columns


def compute_squared_frequencies(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Return the squared frequency of each coefficient of `rfft2`, in cycles per pixel."""
    rows, columns = torch.fft.fftfreq(shape[0], device=device), torch.fft.rfftfreq(shape[1], device=device)
    return rows[:, None].square() + columns.square()


def compute_gaussian_response(squared_frequencies: Tensor, sigma: Tensor) -> Tensor:
    return (-2 * math.pi**2 * sigma.square() * squared_frequencies).exp()


def normalise_sum(planes: Tensor) -> Tensor:
    return planes / (planes.sum((2, 3), True) + 1e-20)


def draw_psfs(sampler: BatchSampler, shape: tuple[int, int]) -> Tensor:
    """Return PSFs that sum to 1, centred on a sensor of `shape`. The result is (batch, 1, *shape)."""
    family = sampler.draw_uniform()
    frequencies = compute_squared_frequencies(shape, family.device)
    is_caustic = family < _FAMILY_BOUNDS[0]
    period = torch.where(is_caustic, draw_log_uniform(sampler, 12, 70), draw_log_uniform(sampler, 7, 28))
    log_ratio = (frequencies * period.square() + 1e-9).log() / 2
    spectrum = (-((log_ratio / sampler.draw_uniform(0.25, 0.7)) ** 2)).exp()
    spectrum = spectrum * torch.randn_like(spectrum, dtype=torch.complex64)
    field = torch.fft.irfft2(spectrum, shape)
    field = field / field.std((2, 3), keepdim=True)
    row_slope, column_slope = torch.gradient(field, dim=(2, 3))

    contour_distance = field / (torch.hypot(row_slope, column_slope) + 1e-3)
    is_dot = torch.rand_like(field) < draw_log_uniform(sampler, 4e-3, 0.08)
    families = (
        _trace_rays(row_slope, column_slope, draw_log_uniform(sampler, 0.7, 3)),
        (-2 * contour_distance.square()).exp(),
        is_dot * torch.rand_like(field).add(0.5),
        (field > sampler.draw_uniform(0, 1.2)).float(),
    )
    pattern = (field * torch.randn_like(field)).square()
    for bound, candidate in zip(reversed(_FAMILY_BOUNDS), reversed(families), strict=True):
        pattern = torch.where(family < bound, candidate, pattern)
    pattern = pattern / (pattern.mean((2, 3), True) + 1e-9) + sampler.draw_uniform() ** 3 + 1e-3
    blur = compute_gaussian_response(frequencies, draw_log_uniform(sampler, 0.25, 1.1))
    psf = torch.fft.irfft2(torch.fft.rfft2(pattern * _draw_apertures(sampler, shape)) * blur, shape)
    return normalise_sum(psf.clamp(min=0))


def _trace_rays(row_slope: Tensor, column_slope: Tensor, focus: Tensor) -> Tensor:
    """Return the caustic of a surface: the density of rays that its slopes deflect.

    `focus` is the RMS of the deflection's divergence, so the first folds appear at about 1.
    """
    batch_size, _, height, width = row_slope.shape
    divergence = row_slope.diff(dim=2)[..., 1:] + column_slope.diff(dim=3)[..., 1:, :]
    deflection = torch.cat([row_slope, column_slope], 1) * focus / divergence.std((2, 3), keepdim=True)
    deflection = functional.interpolate(deflection, scale_factor=3.0, mode="bilinear")
    rows, columns = (torch.arange(3 * size, device=focus.device) / 3 for size in (height, width))
    rows = (deflection[:, 0] + rows[:, None]).floor().int() % height
    columns = (deflection[:, 1] + columns).floor().int() % width
    indices = (rows * width + columns).flatten(1).long()
    density = focus.new_zeros(batch_size, height * width)
    return density.scatter_add_(1, indices, focus.new_ones(()).expand(indices.shape)).view_as(row_slope)


def _draw_apertures(sampler: BatchSampler, shape: tuple[int, int]) -> Tensor:
    """Return rectangles and ellipses with soft edges and uneven transmission."""
    radius = sampler.draw_uniform(0.17, 0.52) * min(shape)
    rows, columns = create_coordinates(shape, radius.device)
    rows = (rows + radius * sampler.draw_normal(0.05)) / radius
    aspect = (max(shape) / min(shape)) ** sampler.draw_uniform() * sampler.draw_normal(0.15).exp()
    columns = (columns + radius * sampler.draw_normal(0.05)) / (radius * aspect)
    tilt = sampler.draw_normal(0.04)
    box_distance = torch.maximum((rows + tilt * columns).abs(), (columns - tilt * rows).abs())
    distance = torch.where(sampler.draw_flags(0.7), box_distance, torch.hypot(rows, columns))
    envelope = (-sampler.draw_uniform(0, 1.1).square() * (rows.square() + columns.square())).exp()
    return ((1 - distance) / draw_log_uniform(sampler, 0.005, 0.08)).sigmoid() * envelope
