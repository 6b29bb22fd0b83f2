"""Resolution and noise across the field, as a calibration predicts them.

Slanted stripes pass through the calibration's operator and a reconstructor, once with noise added and once
with the same noise subtracted. The mean of the two images gives the MTF, and half their difference the noise.
A method that adapts to the noise level thus runs as it would on a real frame. The inverse stripes take the
same path, so that the fall-off can be divided out.
"""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from flatview.diagnose.mtf import MIN_REGION_SIZE, EdgeError, EdgeMeasurement, measure_edge
from flatview.diagnose.regions import Channel, Region, select_channel
from flatview.optics.frame import create_frame
from flatview.optics.radiometry import NOISE_STD
from flatview.processing.measurements import Record, describe_edge, render_measured_image
from flatview.processing.pipeline import Pipeline
from flatview.reconstruct.base import Reconstructor
from flatview.simulation.charts import EDGE_LEVELS, create_stripe_chart
from flatview.simulation.optics import OpticsSimulator
from flatview.utils.errors import ParameterError, format_shape

DEFAULT_GRID_SIZE = 3
MEAN_LEVEL, _MAX_PEAK_LEVEL = 0.5, 0.9  # of the simulated frames, in units of full scale
_MIN_FLAT_FRACTION = 0.1
_BORDER_DIVISOR = 7  # a cell's size over the width of the image's border, where the response vanishes
_NOISE_RANGE = (1e-5, 0.2)


class _Response(NamedTuple):
    image: np.ndarray  # without noise
    noise: np.ndarray


class FieldPoint(NamedTuple):
    """The prediction for one cell of the field. An edge is None if it is too degraded to measure."""

    region: Region
    horizontal: EdgeMeasurement | None  # across a near-vertical edge
    vertical: EdgeMeasurement | None
    noise: float  # the standard deviation of a pixel of the linear image

    @property
    def edges(self) -> dict[str, EdgeMeasurement]:
        directions = {"horizontal": self.horizontal, "vertical": self.vertical}
        return {direction: edge for direction, edge in directions.items() if edge}

    @property
    def step(self) -> float | None:
        """The height of the edges in the linear image, which shows the fall-off."""
        return float(np.mean([edge.step for edge in self.edges.values()])) if self.edges else None

    @property
    def snr(self) -> float | None:
        return self.step and self.step / max(self.noise, 1e-7 * self.step)


def predict_field(
    pipeline: Pipeline,
    reconstructor: Reconstructor,
    grid_size: int = DEFAULT_GRID_SIZE,
    noise_std: float = NOISE_STD,
    channel: Channel = "luminance",
) -> list[FieldPoint]:
    """Return `grid_size`² cells, row by row. `noise_std` is that of a raw pixel, in units of full scale."""
    shape = pipeline.calibration.scene_shape
    limit = min(shape) // (MIN_REGION_SIZE + 4)
    if not 1 <= grid_size <= limit:
        raise ParameterError(
            f"grid_size is {grid_size}; expected 1 to {limit} for a {format_shape(shape)} scene"
        )
    if not _NOISE_RANGE[0] <= noise_std <= _NOISE_RANGE[1]:
        raise ParameterError(
            f"noise is {noise_std:g}; expected {_NOISE_RANGE[0]:g} to {_NOISE_RANGE[1]:g} of full scale"
        )
    optics = OpticsSimulator(pipeline.calibration)
    responses = []
    for axis in (1, 0):
        chart = create_stripe_chart(shape, axis, grid_size)
        scenes = chart, np.float32(sum(EDGE_LEVELS)) - chart
        responses.append(
            [
                _simulate_response(pipeline, reconstructor, raw, noise_std, channel, 2 * axis + index)
                for index, raw in enumerate(_expose_frames(optics, scenes))
            ]
        )
    points = []
    boundaries = (
        itertools.pairwise(np.linspace(0, size, grid_size + 1).round().astype(int).tolist()) for size in shape
    )
    for (top, bottom), (left, right) in itertools.product(*boundaries):
        region = Region(top, left, bottom - top, right - left)
        horizontal, vertical = (
            _measure_flattened_edge(first.image, second.image, region) for first, second in responses
        )
        noise = np.std([response.noise[region.slices] for pair in responses for response in pair])
        points.append(FieldPoint(region, horizontal, vertical, float(noise)))
    return points


def describe_point(point: FieldPoint) -> Record:
    """Return the JSON object of `point`. Its keys are listed in docs/measuring.md."""
    edges = {"horizontal": point.horizontal, "vertical": point.vertical}
    return {
        **point.region._asdict(),
        **{"step": point.step, "noise": point.noise, "snr": point.snr},
        **{direction: edge and describe_edge(edge) for direction, edge in edges.items()},
    }


def _expose_frames(optics: OpticsSimulator, scenes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return noiseless frames of one exposure, with the gain and dark level that preprocessing removes."""
    calibration, lights = optics.calibration, np.stack([optics.render_mosaic(scene) for scene in scenes])
    lights *= min(MEAN_LEVEL / lights.mean(), _MAX_PEAK_LEVEL / lights.max())
    pixels = lights.reshape(len(lights), *calibration.frame_shape, -1)  # a view with a colour axis
    if calibration.gain is not None:
        pixels *= calibration.gain[..., None]
    if calibration.dark is not None:
        pixels += calibration.dark[..., None]
    return list(lights)


def _simulate_response(
    pipeline: Pipeline,
    reconstructor: Reconstructor,
    raw: np.ndarray,
    noise_std: float,
    channel: Channel,
    seed: int,
) -> _Response:
    noise = np.float32(noise_std) * np.random.default_rng(seed).standard_normal(raw.shape, np.float32)
    reconstructions = (
        pipeline.reconstruct_frame(create_frame(pixels), reconstructor)
        for pixels in (raw + noise, raw - noise)
    )
    first, second = (
        select_channel(render_measured_image(pipeline.tone_mapper, each), channel) for each in reconstructions
    )
    return _Response((first + second) / 2, (first - second) / 2)


def _measure_flattened_edge(image: np.ndarray, inverse: np.ndarray, region: Region) -> EdgeMeasurement | None:
    """Measure the edge of `image` without the fall-off, which is that of `image + inverse`."""
    flat = image + inverse
    margins = np.array(region.shape) // _BORDER_DIVISOR
    start = np.maximum(region[:2], margins)
    stop = np.minimum(np.add(region[:2], region.shape), image.shape - margins)
    region = Region(*start.tolist(), *(stop - start).tolist())
    level = np.median(flat[region.slices])
    with suppress(EdgeError):
        return measure_edge(
            (image - inverse) / 2 * level / np.maximum(flat, _MIN_FLAT_FRACTION * abs(level) + 1e-30), region
        )
    return None
