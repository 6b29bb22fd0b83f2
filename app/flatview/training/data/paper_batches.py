"""Batches for the paper's generator: captured pairs, or a simulated monitor in front of one camera."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from flatview.io.datasets import Pair
from flatview.optics.calibration import DISPLAY_GAMMA, Calibration
from flatview.optics.measurement import Measurement
from flatview.optics.products import apply_separable
from flatview.optics.radiometry import NOISE_STD, compute_light_weights
from flatview.reconstruct.inversion import create_resampling_matrix
from flatview.simulation.optics import OpticsSimulator
from flatview.training.data.batches import BatchSource
from flatview.training.data.examples import Example, load_pair_dataset
from flatview.training.data.photographs import SCENE_SIZE
from flatview.training.networks.compact import convert_rgb_to_planes
from flatview.training.trainer import Step
from flatview.utils.progress import ProgressCallback

_ADDED_NOISE_STD, _NOISE_SAMPLE_COUNT = 0.003, 32
_TYPICAL_SCENE_LIGHT, _TYPICAL_SENSOR_LEVEL, _MAX_SENSOR_LEVEL = 0.2, 0.45, 0.8

InputFunction = Callable[[Measurement], np.ndarray]


class PaperBatch(NamedTuple):
    inputs: Tensor  # (batch, 4, height, width)
    ground_truth: Tensor  # sRGB, (batch, 3, *scene_shape)


class DisplayCaptureSimulator(nn.Module):
    """Simulates captures on the training device, at a fixed exposure unless that would clip.

    The generator's input is the planes without their means, or else what `compute_input` makes of them.
    """

    def __init__(self, calibration: Calibration, compute_input: InputFunction | None = None) -> None:
        super().__init__()
        self._gamma, self._compute_input = calibration.gamma, compute_input
        matrices = calibration.get_effective_matrices()
        weights = [compute_light_weights(phi) for phi in matrices]
        typical_scene = np.full((*calibration.scene_shape, 3), _TYPICAL_SCENE_LIGHT, np.float32)
        self._exposure = _TYPICAL_SENSOR_LEVEL / float(
            OpticsSimulator(calibration).render_planes(typical_scene).mean()
        )
        self._level_gain = _TYPICAL_SENSOR_LEVEL / _TYPICAL_SCENE_LIGHT / self._exposure
        self._level_gain /= float(np.mean(weights[0].sum(-1) * weights[1].sum(-1)))
        colour_matrix = np.eye(3) if calibration.colour_matrix is None else calibration.colour_matrix
        resampling = [create_resampling_matrix(SCENE_SIZE, size) for size in calibration.scene_shape]
        (
            self.left,
            self.right,
            self.left_weights,
            self.right_weights,
            self.rows,
            self.columns,
            self.crosstalk,
        ) = (
            nn.Buffer(torch.tensor(array, dtype=torch.float32))
            for array in (*matrices, *weights, *resampling, np.linalg.pinv(colour_matrix))
        )

    def forward(self, scenes: Tensor, added_noise: float = _ADDED_NOISE_STD) -> PaperBatch:
        """Capture linear RGB `scenes`, shape (batch, 3, SCENE_SIZE, SCENE_SIZE)."""
        images = apply_separable(self.rows, scenes ** (1 / DISPLAY_GAMMA), self.columns).clamp(0, 1)
        light = convert_rgb_to_planes(torch.einsum("ij,bjhw->bihw", self.crosstalk, images**self._gamma))
        planes = apply_separable(self.left, light, self.right)
        levels = self._level_gain * apply_separable(self.left_weights, light, self.right_weights)
        peaks = (planes + levels).amax((1, 2, 3), keepdim=True)
        planes *= (_MAX_SENSOR_LEVEL / peaks.clamp(min=1e-9)).clamp(max=self._exposure)
        planes += math.hypot(NOISE_STD, added_noise) * torch.randn_like(planes)
        if self._compute_input:
            inputs = [self._compute_input(Measurement(item)) for item in planes.cpu().numpy()]
            return PaperBatch(torch.from_numpy(np.stack(inputs)), images)
        planes -= planes.mean(3, keepdim=True)
        return PaperBatch(planes - planes.mean(2, keepdim=True), images)


def create_pair_source(
    pairs: Sequence[Pair],
    read_example: Callable[[Pair], Example],
    compute_input: InputFunction,
    batch_size: int,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> BatchSource[PaperBatch]:
    """Return batches of `pairs`, each with one of a few noise samples added under a random sign."""

    def compute_half_input(measurement: Measurement) -> Tensor:
        return torch.from_numpy(compute_input(measurement)).half()  # halves the cache

    def load_pair(pair: Pair) -> tuple[Tensor, Tensor]:
        measurement, image = read_example(pair)
        return compute_half_input(measurement), torch.tensor(image).permute(2, 0, 1)

    def collate_samples(samples: Sequence[tuple[Tensor, Tensor]], device: torch.device | str) -> PaperBatch:
        # CPU autocast cannot stack float16 tensors, so they are converted first.
        fields = ([tensor.to(device).float() for tensor in field] for field in zip(*samples, strict=True))
        inputs, images = map(torch.stack, fields)
        return PaperBatch(inputs, images / 255)

    shape = read_example(pairs[0]).measurement.planes.shape
    samples = (rng.standard_normal(tuple(shape), np.float32) for _ in range(_NOISE_SAMPLE_COUNT))
    noise = [compute_half_input(Measurement(np.multiply(sample, _ADDED_NOISE_STD))) for sample in samples]
    dataset = load_pair_dataset(pairs, load_pair, noise[0].nbytes, progress)

    def draw_batch(step: Step) -> PaperBatch:
        batch = collate_samples([dataset.draw_sample(step.rng) for _ in range(batch_size)], step.device)
        for planes in batch.inputs:
            planes.add_(noise[step.rng.integers(len(noise))].to(step.device), alpha=step.rng.choice([-1, 1]))
        return batch

    return BatchSource(draw_batch, [collate_samples([sample], "cpu") for sample in dataset.held_out])
