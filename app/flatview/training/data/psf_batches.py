"""Batches for the preset `psf`: simulated captures of photographs, or the pairs of a real camera."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from flatview.evaluation.dataset import read_ground_truth
from flatview.io.datasets import Pair
from flatview.optics.convolution.calibration import ConvolutionCalibration
from flatview.optics.measurement import measure
from flatview.reconstruct.convolution.network import NetworkGrid
from flatview.training.data.batches import BatchSource, create_simulated_source
from flatview.training.data.examples import load_pair_dataset
from flatview.training.data.psf_simulator import PsfBatch, PsfSimulator
from flatview.training.trainer import Step
from flatview.utils.errors import prefix_errors
from flatview.utils.images import to_float32
from flatview.utils.progress import ProgressCallback

_BLEND_PROBABILITY = 0.5


def create_photograph_source(
    paths: Sequence[Path], calibration: ConvolutionCalibration | None, batch_size: int
) -> BatchSource[PsfBatch]:
    """Simulate the camera of `calibration` with random errors, or random cameras if it is None."""
    simulator = PsfSimulator(NetworkGrid(calibration) if calibration else None)
    return create_simulated_source(paths, batch_size, simulator, simulator)


def create_pair_source(
    pairs: Sequence[Pair], calibration: ConvolutionCalibration, batch_size: int, progress: ProgressCallback
) -> BatchSource[PsfBatch]:
    """Sample `pairs` and convex combinations of two, which are valid pairs because light is additive."""
    grid = NetworkGrid(calibration)
    kernel = torch.from_numpy(grid.corrector.kernel)[None]
    sample_bytes = 12 * int(np.prod(grid.corrector.sensor_shape) + np.prod(grid.corrector.scene_shape))
    dataset = load_pair_dataset(pairs, partial(_read_pair, calibration, grid), sample_bytes, progress)

    def draw_sample(rng: np.random.Generator) -> list[torch.Tensor]:
        fraction = rng.uniform(0, 0.5) * (rng.random() < _BLEND_PROBABILITY)
        return [
            a.lerp(b, fraction)
            for a, b in zip(dataset.draw_sample(rng), dataset.draw_sample(rng), strict=True)
        ]

    def draw_batch(step: Step) -> PsfBatch:
        samples = [draw_sample(step.rng) for _ in range(batch_size)]
        return PsfBatch(kernel, *map(torch.cat, zip(*samples, strict=True)))

    return BatchSource(draw_batch, [PsfBatch(kernel, *sample) for sample in dataset.held_out])


def _read_pair(calibration: ConvolutionCalibration, grid: NetworkGrid, pair: Pair) -> list[torch.Tensor]:
    """Return the measurement, at the exposure that the image predicts, and the image as camera light."""
    frame, image = pair.read_frame(), read_ground_truth(pair, calibration.scene_shape, calibration)
    with prefix_errors(pair.capture_path):
        measurement = measure(frame, calibration)
    light = to_float32(image) ** calibration.gamma
    if calibration.channel_count == 1:
        light[:] = light.mean(axis=2, keepdims=True)
    elif calibration.colour_matrix is not None:
        light = light @ np.linalg.pinv(calibration.colour_matrix).T.astype(np.float32)
    scene = grid.operator.map_from_image(light.transpose(2, 0, 1))
    haze = calibration.haze / (1 - calibration.haze) * scene.mean(axis=(1, 2), keepdims=True)
    scene = np.maximum(scene + haze, 0)
    planes = grid.bin_measurement(measurement.planes)
    planes = planes * (grid.corrector.forward(scene).mean() / max(planes.mean(), 1e-9))
    return [torch.tensor(item, dtype=torch.float32)[None] for item in (planes, scene)]
