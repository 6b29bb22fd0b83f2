"""Fitted bright sources, and their rendering into an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flatview.optics.measurement import Measurement
from flatview.optics.products import apply_separable
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import SVDCoefficients
from flatview.reconstruct.bright_sources.axis_model import AxisProfile

if TYPE_CHECKING:
    from flatview.reconstruct.bright_sources.incremental_fit import FitState
    from flatview.reconstruct.bright_sources.incremental_repair import RepairState

MAX_SOURCE_COUNT = 4
_MIN_DRAWN_WIDTH = 0.7
_DRAWN_RADIUS = 5.5  # in σ: a source may be 10⁵ times the white level


@dataclass(frozen=True)
class BrightSource:
    """A compact source. Lengths are in scene pixels; the position may lie just outside the field of view."""

    row: float
    column: float
    widths: tuple[float, float]  # vertical and horizontal σ
    light_fraction: float  # of all the light on the sensor
    colour: tuple[float, float, float]  # linear camera RGB, normalised to a maximum of 1
    plane_light: tuple[float, ...] = (0.0,) * 4  # sum over each plane, in units of `Reconstruction.planes`


class SourceComponent(NamedTuple):
    """The contribution of one source to a measurement, excluding streaks: left · weights · rightᵀ."""

    left: AxisProfile
    right: AxisProfile
    weights: np.ndarray  # (4, term_count, term_count)
    normal_matrix: np.ndarray  # of the least-squares problem that `weights` solves

    @property
    def whitened_factors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.left.whitened_terms, self.weights, self.right.whitened_terms

    @property
    def whitened_coefficients(self) -> np.ndarray:
        return apply_separable(*self.whitened_factors)

    @property
    def mean_levels(self) -> np.ndarray:
        """The contribution to the mean level of each plane."""
        return self.weights[:, 0, 0]

    @property
    def amplitudes(self) -> np.ndarray:
        """The maximum deviation of the PSF from `mean_levels` in each plane."""
        return self.mean_levels * self.left.peaks * self.right.peaks


@dataclass(frozen=True, eq=False)
class SourceFit:
    """One frame, decomposed into its bright sources and the remaining scene."""

    operator: SeparableOperator
    repaired: Measurement  # clipped pixels estimated, sources included
    repaired_coefficients: SVDCoefficients
    scene_coefficients: SVDCoefficients  # sources and streaks subtracted
    sources: tuple[BrightSource, ...] = ()  # strongest first
    components: tuple[SourceComponent, ...] = ()  # one for each source
    streak_factors: tuple[np.ndarray, ...] = ()  # L and R of the streaks L·Rᵀ, in the SVD basis
    is_subtracted: bool = False  # whether the image is reconstructed from `scene_coefficients`
    rejected_components: tuple[SourceComponent, ...] = ()  # bright peaks that failed the acceptance tests
    search_interval: int = 2  # in a stream, the updates after which `rejected_components` are searched again
    fit_state: "FitState | None" = None  # None unless the sources were updated from the previous frame
    repair_state: "RepairState | None" = None  # predicts the clipped pixels of the next frame

    @property
    def candidates(self) -> tuple[SourceComponent, ...]:
        """All bright peaks, whether accepted as sources or not."""
        return self.components + self.rejected_components


def draw_sources(rgb: np.ndarray, gamma: float, sources: Sequence[BrightSource]) -> np.ndarray:
    """Return `rgb`, an image of the remaining scene with light `rgb ** gamma`, plus `sources`, unclipped."""
    if not sources:
        return rgb
    rgb = rgb.copy()
    scene_light = max(float(np.mean(rgb[::8, ::8] ** gamma)) * rgb[..., 0].size, 1)
    total_light = scene_light / max(1 - sum(source.light_fraction for source in sources), 0.01)
    for source in sources:
        region, psf = sample_source(source, rgb.shape)
        colour = np.array(source.colour) / max(sum(source.colour) / 3, 1e-6)
        light = total_light * source.light_fraction * colour
        rgb[region] = (rgb[region] ** gamma + psf[..., None] * light) ** (1 / gamma)
    return rgb


def sample_source(source: BrightSource, shape: tuple[int, ...]) -> tuple[tuple[slice, slice], np.ndarray]:
    """Return the region of an image of `shape` that `source` covers, and its unit-sum Gaussian there."""
    rows, vertical = _sample_gaussian(source.row, source.widths[0], shape[0])
    columns, horizontal = _sample_gaussian(source.column, source.widths[1], shape[1])
    return (rows, columns), np.outer(vertical, horizontal)


def _sample_gaussian(centre: float, width: float, size: int) -> tuple[slice, np.ndarray]:
    width = max(width, _MIN_DRAWN_WIDTH)
    start, stop = (min(max(round(centre + sign * _DRAWN_RADIUS * width), 0), size) for sign in (-1, 1.1))
    offsets = (np.arange(start, stop) - centre) / width
    return slice(start, stop), np.exp(-0.5 * offsets**2) / (width * np.sqrt(2 * np.pi))
