"""The modulation transfer function (MTF) of a slanted edge, in the manner of ISO 12233.

The pixels are binned by their distance from a fitted edge, which oversamples the edge spread function (ESF).
The MTF is the magnitude of the Fourier transform of its derivative, normalized to 1 at zero frequency.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from flatview.diagnose.regions import Region, crop_region
from flatview.utils.errors import FlatviewError, format_shape

MIN_REGION_SIZE = 12
MAX_EDGE_COUNT = 8
_BIN_WIDTH = 0.25  # in pixels
_FREQUENCY_COUNT = 201
_ITERATION_COUNT = 3
_MIN_SNR = 3.0
_MIN_EXTENT_WIDTHS = 2.4  # on each side of the edge, in units of its 25% to 75% width
_MAX_DEVIATION = 0.3  # of other structure, relative to the step
_MAX_SAMPLED_FREQUENCY = 0.27  # MTF50 in cycles per ESF sample, above which aliasing biases it
_WINDOW_CYCLES = 1.8  # the half-width of the window at each frequency
_TAPER_FRACTION = 0.45
_PLATEAU_START_WIDTHS = 2.2
_PLATEAU_BIN_COUNT = 12  # on each side
_NEGLIGIBLE_DEVIATION = 1e-3  # relative to the step
_TERM_PENALTY = 5.0  # in units of χ²
_LONG_PLATEAU_WIDTHS = 6.0
_EXPONENT_PRIOR_STDS = (0.25, 0.1)  # of α and β, with d = 1 at the end of the ESF
_ODD_TERM_PRIOR_STD = 0.06  # relative to the step
_MAX_EXTENT_WIDTHS, _MIN_EXTENT_LIMIT = 10.0, 20.0  # the ESF ends at the larger, the latter in pixels
_MAX_GAIN_CHANGE = 1.2  # along the edge, relative to the mean
_CORNER_FRACTION = 0.02  # of the pixels, on each side
_STRIP_COUNT = 8
_MIN_SEARCH_SIZE, _MAX_SEARCH_SIZE = 16, 384
_MIN_SIZE_RATIO, _MIN_STEP_RATIO = 0.4, 0.3  # of further edges, relative to the longest and the highest
_CANDIDATE_COUNT = 12


class EdgeError(FlatviewError):
    """A region contains no edge from which an MTF can be measured."""


@dataclass(frozen=True, eq=False)
class EdgeMeasurement:
    """The MTF of one edge. Frequencies are in cycles per pixel, perpendicular to the edge."""

    region: Region
    frequencies: np.ndarray
    mtf: np.ndarray  # 1 at zero frequency
    mtf50: float  # the lowest frequency at which `mtf` falls to 0.5
    mtf50_error: float  # its standard error due to noise
    mtf10: float | None  # None if `mtf` stays above 0.1
    direction: str  # of the resolution: "horizontal" for a near-vertical edge, or "vertical"
    angle: float  # of the edge, in degrees counterclockwise from the nearest image axis
    step: float  # the bright level minus the dark level, in the image's units
    snr: float  # `step` divided by the standard deviation of the pixels around the fitted edge
    endpoints: np.ndarray  # (2, 2): the (row, column) of both ends of the fitted line


class _EdgeSpread(NamedTuple):
    """The mean distance and value of each occupied bin, out to `extent` on both sides of the edge."""

    distances: np.ndarray
    values: np.ndarray
    extent: float
    bin_variance: float  # of the distances within a bin

    def sample(self, distances: np.ndarray) -> np.ndarray:
        return np.interp(distances, self.distances, self.values)

    def compute_levels(self) -> tuple[float, float]:
        """Return the dark level and the step, from the outer half of each side."""
        distances = np.linspace(0.5, 1, 64) * self.extent
        dark, bright = self.sample(-distances).mean(), self.sample(distances).mean()
        if not bright - dark > 1e-5 * np.abs(self.values).max():
            raise EdgeError("its two sides are equally bright")
        return float(dark), float(bright - dark)

    def compute_width(self) -> float:
        """Return the distance in which the ESF rises from 25% to 75%."""
        _, step = self.compute_levels()
        distances = np.linspace(0, self.extent, 256)
        rise = self.sample(distances) - self.sample(-distances)
        return max(2 * float(distances[np.argmax(rise >= step / 2)]), 0.5)


def measure_edge(image: np.ndarray, region: Region | None = None) -> EdgeMeasurement:
    """Return the MTF of the one edge in `region` (default: all) of a linear image, shape (height, width).

    The edge may have any orientation and polarity, and a smooth multiplicative fall-off.
    Raises EdgeError if there is no usable edge, and ParameterError if `region` is outside the image.
    """
    region = region or Region(0, 0, *image.shape)
    try:
        return _measure_patch(crop_region(image, region).astype(float), region)
    except EdgeError as error:
        raise EdgeError(f"the region has no usable edge: {error}") from None


def find_edges(image: np.ndarray) -> list[EdgeMeasurement]:
    """Measure up to MAX_EDGE_COUNT edges of a linear image, longest first. Raises EdgeError if none."""
    edges: list[EdgeMeasurement] = []
    size = min(*image.shape, _MAX_SEARCH_SIZE)
    while size >= max(_MIN_SEARCH_SIZE, edges[0].region.height * _MIN_SIZE_RATIO if edges else 0):
        larger_edges = edges.copy()
        for region in itertools.islice(_iterate_candidates(image, size), _CANDIDATE_COUNT):
            if not any(_crosses_centre(edge, region) for edge in larger_edges):
                with suppress(EdgeError):
                    edges.append(measure_edge(image, region))
        size = size * 2 // 3
    if not edges:
        raise EdgeError("found no straight edge between two uniform areas; select a region that contains one")
    minimum_step = _MIN_STEP_RATIO * max(edge.step for edge in edges)
    return [edge for edge in edges if edge.step >= minimum_step][:MAX_EDGE_COUNT]


def _crosses_centre(edge: EdgeMeasurement, region: Region) -> bool:
    """Return whether the line of `edge`, extended, passes near the centre of `region`."""
    start, end = edge.endpoints @ (1j, 1)
    centre = (region[:2] + np.divide(region.shape, 2)) @ (1j, 1)
    return bool(abs(((centre - start) / (end - start)).imag * abs(end - start)) < region.height / 3)


def _iterate_candidates(image: np.ndarray, size: int) -> Iterator[Region]:
    """Yield square regions that are centred on the longest and strongest gradients of one direction."""
    scale = max(size // 24, 1)
    height, width = (length // scale for length in image.shape)
    binned = image[: height * scale, : width * scale].reshape(height, scale, width, scale).mean(axis=(1, 3))
    rows, columns = np.gradient(cv2.GaussianBlur(binned.astype(float), (0, 0), 1))
    energy, gradient = rows**2 + columns**2, rows + 1j * columns
    coherent = cv2.GaussianBlur(cv2.merge([(gradient**2).real, (gradient**2).imag]), (0, 0), size / scale / 4)
    coherent_energy = np.linalg.norm(coherent, axis=2)
    scores = 3 * coherent_energy - 2 * cv2.GaussianBlur(energy, (0, 0), size / scale / 4)
    peaks = np.argwhere((scores > 0) & (scores == cv2.dilate(scores, np.ones((5, 5), np.uint8))))
    chosen: list[tuple[np.ndarray, np.ndarray]] = []
    for peak in sorted(peaks, key=lambda peak: -scores[tuple(peak)])[: 8 * _CANDIDATE_COUNT]:
        corner = np.clip((peak + 0.5) * scale - size / 2, 0, np.subtract(image.shape, size)).astype(int)
        orientation = coherent[tuple(peak)]
        # Regions may overlap more if their edges are perpendicular.
        if all(
            abs(corner - other).max() > size * (0.7 if orientation @ axis > 0 else 0.3)
            for other, axis in chosen
        ):
            chosen.append((corner, orientation))
            yield Region(int(corner[0]), int(corner[1]), size, size)


def _measure_patch(patch: np.ndarray, region: Region) -> EdgeMeasurement:
    if min(patch.shape) < MIN_REGION_SIZE:
        raise EdgeError(
            f"it is {format_shape(patch.shape)} pixels; the minimum is {MIN_REGION_SIZE} per side"
        )
    if not np.isfinite(patch).all():
        raise EdgeError("it contains NaN or infinite values")
    distances, positions, values, spread = _fit_edge(patch)
    width = spread.compute_width()
    if spread.extent < _MIN_EXTENT_WIDTHS * width:
        raise EdgeError("the transition is too wide or too near the border; include more of both sides")
    residuals = np.where(np.abs(distances) <= spread.extent, values - spread.sample(distances), 0)
    noise = math.sqrt(np.mean(residuals[np.abs(distances) <= spread.extent] ** 2))
    spread = _remove_shading(spread, width)
    dark, step = spread.compute_levels()
    if step < _MIN_SNR * noise:
        raise EdgeError(
            f"the step is {step / noise:.1f} times the noise or texture; the minimum is {_MIN_SNR:g}"
        )
    model_errors = np.where(
        np.abs(distances) > 2 * width, spread.sample(distances) - dark - step * (distances > 0), 0
    )
    if (
        np.abs(
            cv2.GaussianBlur(residuals + model_errors, (0, 0), max(min(width, min(patch.shape) / 16), 2))
        ).max()
        > _MAX_DEVIATION * step
    ):
        raise EdgeError("it contains a corner, a second edge or other detail")

    frequencies, mtf, spacing = _compute_mtf(spread, width)
    mtf50 = _find_crossing(frequencies, mtf, 0.5)
    if mtf50 is None or mtf50 * spacing > _MAX_SAMPLED_FREQUENCY:
        raise EdgeError(
            "it is too sharp for its alignment with the pixels; tilt it by about 5° and antialias it"
        )
    slope = -np.diff(np.interp([0.75 * mtf50, 1.25 * mtf50], frequencies, mtf)).item() / (0.5 * mtf50)
    mtf_error = _estimate_mtf_error(distances, positions, residuals / step, mtf50, spread.extent)
    normal = np.array([np.mean(derivative) for derivative in np.gradient(distances)])
    rotation = math.degrees(math.atan2(-normal[0], normal[1]))
    on_edge = np.argwhere(np.abs(distances) < 0.75)
    ends = on_edge[np.argsort(positions[tuple(on_edge.T)])[[0, -1]]]
    return EdgeMeasurement(
        region,
        frequencies,
        mtf,
        mtf50,
        mtf_error / max(slope, 0.1 / mtf50),
        _find_crossing(frequencies, mtf, 0.1),
        "horizontal" if abs(normal[1]) >= abs(normal[0]) else "vertical",
        (rotation + 45) % 90 - 45,
        step,
        step / max(noise, 1e-7 * step),
        ends - distances[tuple(ends.T)][:, None] * normal + region[:2],
    )


def _locate_edge(patch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's signed distance from a robust line fit, and its position along it in [-1, 1]."""
    smoothed = cv2.GaussianBlur(patch, (0, 0), max(min(patch.shape) / 24, 1), borderType=cv2.BORDER_REPLICATE)
    gradients = np.array(np.gradient(smoothed))
    direction = (gradients * np.square(gradients).sum(axis=0)).sum(axis=(1, 2))
    is_transposed = abs(direction[0]) > abs(direction[1])
    sign = np.sign(direction[0 if is_transposed else 1]) or 1
    peaks = (sign * (gradients[0].T if is_transposed else gradients[1])).argmax(axis=1)
    lag = len(peaks) // 2
    slope = np.median(peaks[lag:] - peaks[:-lag]) / lag
    offset = np.median(peaks - slope * np.arange(len(peaks)))
    rows, columns = np.indices(patch.shape)[:: -1 if is_transposed else 1]
    distances = sign * (columns - offset - slope * rows) / math.hypot(1, slope)
    positions = rows + slope * columns
    return distances, 2 * (positions - positions.min()) / np.ptp(positions) - 1


def _fit_edge(patch: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, _EdgeSpread]:
    """Refine the edge's position and the gain along it, both quadratic, by Gauss-Newton steps.

    Returns the distances and positions of the pixels, their values divided by the gain, and the ESF.
    """
    distances, positions = _locate_edge(patch)
    terms = np.stack([positions, positions**2 - 1 / 3])
    values, spread = patch, _bin_pixels(distances, patch, 1.0, max(min(patch.shape) / 4, _MIN_EXTENT_LIMIT))
    for _ in range(_ITERATION_COUNT):
        (dark, step), width = spread.compute_levels(), spread.compute_width()
        sigma = width / 1.35  # of the Gaussian that stands in for the ESF's derivative
        inside = np.abs(distances) <= spread.extent
        model, inside_terms = spread.sample(distances[inside]), terms[:, inside]
        derivative = np.exp(-0.5 * (distances[inside] / sigma) ** 2) / (sigma * math.sqrt(2 * math.pi))
        normalized = (model - dark) / step
        design = np.vstack([inside_terms * derivative, inside_terms * normalized, inside_terms])
        solution, _ = _solve_least_squares(design.T, (values[inside] - model) / step)
        shift, gain, offset = np.tensordot(solution.reshape(3, 2), terms, 1)
        if np.abs(gain[inside]).max() > _MAX_GAIN_CHANGE:
            raise EdgeError("no single edge crosses all of it")
        values = dark + (values - dark - step * offset) / np.maximum(1 + gain, 0.25)
        # The weighted mean keeps the 50% point at a distance of zero.
        centring = derivative @ (normalized - 0.5) / (derivative @ derivative + 1e-12)
        distances = distances + shift + centring
        normal = [np.mean(np.diff(distances, axis=axis)) for axis in (0, 1)]
        distances /= math.hypot(*normal)
        spread = _bin_pixels(
            distances, values, max(_BIN_WIDTH, width / 10), max(_MAX_EXTENT_WIDTHS * width, _MIN_EXTENT_LIMIT)
        )
    return distances, positions, values, spread


def _bin_pixels(
    distances: np.ndarray, values: np.ndarray, bin_width: float, max_extent: float
) -> _EdgeSpread:
    """Return the ESF, without the corners of the region, where few pixels share a distance."""
    ranks = [int(_CORNER_FRACTION * distances.size), int((1 - _CORNER_FRACTION) * distances.size)]
    nearest, farthest = np.partition(distances, ranks, axis=None)[ranks]
    extent = min(-nearest, farthest, max_extent)
    if extent < MIN_REGION_SIZE / 4:
        raise EdgeError("no edge passes near its centre")
    inside = np.abs(distances) <= extent
    distances, indices = distances[inside], ((distances[inside] + extent) / bin_width).astype(int)
    counts = np.bincount(indices)
    mean_distances, means = (
        np.bincount(indices, each) / np.maximum(counts, 1) for each in (distances, values[inside])
    )
    variance = np.mean((distances - mean_distances[indices]) ** 2)
    return _EdgeSpread(mean_distances[counts > 0], means[counts > 0], float(extent), float(variance))


def _remove_shading(spread: _EdgeSpread, width: float) -> _EdgeSpread:
    """Remove a fall-off exp(α d + β d²) and an offset γ d across the edge, where its plateaus show them.

    Each combination of terms is fitted, and the most probable one is applied. A halo, which is
    point-symmetric about the edge, is a competing term, and stays in the ESF.
    """
    start = min(_PLATEAU_START_WIDTHS * width, 0.75 * spread.extent)
    side = np.linspace(start, spread.extent, 16 * _PLATEAU_BIN_COUNT).reshape(_PLATEAU_BIN_COUNT, -1)
    distances, step = np.concatenate([-side, side]), spread.compute_levels()[1]
    values, fractions = spread.sample(distances).mean(axis=1) / step, distances.mean(axis=1) / spread.extent
    signs, sample_count = (
        np.sign(fractions),
        min(len(values), 2 * (spread.extent - start) / max(width / 2, 1)),
    )
    halo = [signs * (1 - np.abs(fractions)) ** power for power in (2, 5)]
    has_long_plateaus, fits = spread.extent > _LONG_PLATEAU_WIDTHS * width, []
    for degree, odd_terms in itertools.product(
        (0, 1, 2), ([], [fractions], halo) if has_long_plateaus else ([],)
    ):
        levels = np.stack([np.ones_like(signs), signs, *odd_terms], axis=1)
        powers, exponents = fractions[:, None] ** np.arange(1, degree + 1), np.zeros(degree)
        coefficients, model = _solve_least_squares(levels, values)
        for _ in range(2 if degree else 0):  # Gauss-Newton steps
            gains = np.exp(np.clip(powers @ exponents, -3, 3))[:, None]
            solution, model = _solve_least_squares(
                np.hstack([gains * levels, model[:, None] * powers]), values
            )
            coefficients, exponents = solution[:-degree], exponents + solution[-degree:]
        terms = np.concatenate(
            [exponents / _EXPONENT_PRIOR_STDS[:degree], coefficients[2:] / _ODD_TERM_PRIOR_STD]
        )
        misfit = sample_count * math.log(np.mean((values - model) ** 2) + _NEGLIGIBLE_DEVIATION**2)
        offset_slope = step * coefficients[2] if len(odd_terms) == 1 else 0
        fits.append((misfit + np.sum(_TERM_PENALTY + terms**2), exponents, offset_slope))
    _, exponents, offset_slope = min(fits, key=lambda fit: fit[0])
    fractions = spread.distances / spread.extent
    return spread._replace(
        values=spread.values / np.exp(np.polyval([*exponents[::-1], 0], fractions)) - offset_slope * fractions
    )


def _solve_least_squares(design: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of the columns of `design`, and the fitted values."""
    coefficients = np.linalg.lstsq(design.T @ design, design.T @ values, rcond=None)[0]
    return coefficients, design @ coefficients


def _compute_window(distances: np.ndarray, half_width: np.ndarray | float) -> np.ndarray:
    """Return a Tukey window."""
    return np.sin(np.pi / 2 * np.clip((1 - np.abs(distances) / half_width) / _TAPER_FRACTION, 0, 1)) ** 2


def _compute_mtf(spread: _EdgeSpread, width: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the frequencies, the MTF, and the effective spacing of the ESF's samples in pixels.

    The window narrows as the frequency rises, which excludes the noise of the plateaus but not a halo.
    """
    gaps = np.diff(spread.distances)
    spacing = math.sqrt(np.sum(gaps**3) / gaps.sum())
    frequencies = np.linspace(0, min(2.0 ** math.ceil(math.log2(2 / width)), 1), _FREQUENCY_COUNT)
    frequencies = frequencies[frequencies * spacing < 0.501]
    centres, column = (
        (spread.distances[1:] - gaps / 2).astype(np.float32),
        frequencies[:, None].astype(np.float32),
    )
    half_widths = np.minimum(np.maximum(_WINDOW_CYCLES / (column + 1e-9), 4 * width), spread.extent)
    line_spread = _compute_window(centres, half_widths) * np.diff(spread.values)
    phases = 2 * np.pi * column * centres
    mtf = np.hypot(*(np.einsum("fd,fd->f", line_spread, wave(phases)) for wave in (np.cos, np.sin)))
    # The finite difference and the bins each attenuate high frequencies.
    attenuation = np.sinc(frequencies * spacing) * np.exp(
        -2 * np.pi**2 * spread.bin_variance * frequencies**2
    )
    return frequencies, mtf / (mtf[0] * attenuation), spacing


def _find_crossing(frequencies: np.ndarray, mtf: np.ndarray, level: float) -> float | None:
    if not (index := int(np.argmax(mtf < level))):
        return None
    return float(np.interp(level, mtf[[index, index - 1]], frequencies[[index, index - 1]]))


def _estimate_mtf_error(
    distances: np.ndarray, positions: np.ndarray, residuals: np.ndarray, frequency: float, extent: float
) -> float:
    """Return the MTF's standard error from its scatter among strips, which holds for correlated noise too."""
    half_width = min(_WINDOW_CYCLES / frequency, extent)
    edge_length = np.count_nonzero(np.abs(distances) < half_width) / (2 * half_width)
    weights = (
        2
        * np.pi
        * frequency
        * np.sin(2 * np.pi * frequency * distances)
        * _compute_window(distances, half_width)
    )
    is_tapered = np.abs(distances) > (1 - _TAPER_FRACTION) * extent  # these pixels set the zero frequency
    weights -= 0.5 * np.sign(distances) * is_tapered / (_TAPER_FRACTION * extent)
    strips = np.minimum((positions + 1) / 2 * _STRIP_COUNT, _STRIP_COUNT - 1).astype(int)
    sums = np.bincount(strips.ravel(), (weights * residuals).ravel()) / edge_length
    return float(np.std(sums, ddof=3) * math.sqrt(_STRIP_COUNT))  # the fit removed three degrees of freedom
