"""Batched simulation of many cameras on the training device, directly in the SVD basis."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flatview.optics.calibration import DISPLAY_GAMMA, Calibration
from flatview.optics.products import apply_separable
from flatview.optics.svd import NULL_VECTOR_COUNT
from flatview.training.data.axes import (
    FIELD_MARGIN,
    PATTERN_MODE_COUNT,
    AxisModel,
    create_real_axes,
    create_synthetic_axis,
)
from flatview.training.data.sampling import BatchSampler
from flatview.training.networks.compact import convert_rgb_to_planes
from flatview.utils.threads import single_blas_thread

NOISE_FLOOR = 0.005  # the lowest noise of the captures, relative to the RMS of their coefficients
_MAX_NOISE_REDUCTION = 6.0  # by temporal averaging
_SYNTHETIC_AXES_PER_REAL_CAMERA = 16
_SENSOR_PIXEL_COUNT = 500 * 620


class CompactBatch(NamedTuple):
    inputs: list[Tensor]  # the arguments of CompactFlatNet
    ground_truth: Tensor  # (batch, 3, SCENE_SIZE, SCENE_SIZE) under DISPLAY_GAMMA; a bright source exceeds 1
    white_level: Tensor  # (batch, 1, 1, 1): the light of a ground truth of 1, in the coefficients' units


class CaptureSimulator(nn.Module):
    """Simulates each scene of a batch through its own camera, exposure and noise.

    Args:
        axis_count: the number of synthetic axes; any two form a camera.
        seed: selects the axes.
        calibration: a real camera, whose variants take `real_fraction` of the captures.
    """

    def __init__(
        self, axis_count: int, seed: int, calibration: Calibration | None = None, real_fraction: float = 0.5
    ) -> None:
        super().__init__()
        self._axis_count, self._real_fraction = axis_count, real_fraction if calibration else 0.0
        self._real_count = math.ceil(axis_count / _SYNTHETIC_AXES_PER_REAL_CAMERA) if calibration else 0
        rngs = np.random.default_rng(seed).spawn(axis_count + self._real_count)
        with single_blas_thread, ThreadPoolExecutor(torch.get_num_threads()) as executor:
            axes = list(executor.map(create_synthetic_axis, rngs[:axis_count]))
            if calibration:
                for real_axes in executor.map(partial(create_real_axes, calibration), rngs[axis_count:]):
                    axes += real_axes
        for name, arrays in zip(AxisModel._fields, zip(*axes, strict=True), strict=True):
            self.register_buffer(name, torch.from_numpy(np.concatenate(arrays)))
        plane_counts = torch.tensor([len(axis.operator) for axis in axes])[:, None]
        self.plane_indices = nn.Buffer(plane_counts.cumsum(0) - plane_counts + torch.arange(4) % plane_counts)

    def forward(self, scenes: Tensor, is_nominal: bool = False) -> CompactBatch:
        """Capture linear RGB `scenes`, shape (batch, 3, SCENE_SIZE, SCENE_SIZE).

        `is_nominal` gives single, well-exposed frames through an exact calibration, for validation.
        """
        sampler = BatchSampler(len(scenes), scenes.device)

        def draw_deviations(probability: float) -> Tensor:
            return sampler.draw_flags(0 if is_nominal else probability)

        scenes = _add_point_source(scenes, draw_deviations(0.04), sampler)
        # Crosstalk between the colour filters; the calibration's colour matrix reverses it afterwards.
        crosstalk = draw_deviations(0.6) * sampler.draw_uniform(0.1, 0.5)
        scenes = scenes.lerp(scenes.mean(1, keepdim=True), crosstalk)
        is_covered = draw_deviations(0.005)
        scenes = scenes * ~is_covered

        left, right = self._select_axes(sampler)
        mismatch = draw_deviations(0.45) * sampler.draw_uniform(0, 1.3)
        planes = convert_rgb_to_planes(scenes)
        signal = apply_separable(
            left.operator.addcmul(mismatch, left.operator_error),
            functional.pad(planes, (FIELD_MARGIN,) * 4, "reflect"),
            right.operator.addcmul(mismatch, right.operator_error),
        )

        # Stray light raises the level, and so lowers the signal that fits below full scale.
        levels = apply_separable(left.light_weights, planes, right.light_weights) + 1e-6
        levels = levels / sampler.draw_uniform(0.55, 1.1)
        pixel_rms = (signal.square().sum((2, 3), keepdim=True) / _SENSOR_PIXEL_COUNT).sqrt()
        exposure = sampler.draw_uniform(0.35, 0.9) / (levels + 2 * pixel_rms).amax(1, keepdim=True)
        exposure = exposure / (draw_deviations(0.08) * sampler.draw_uniform(0, 3)).exp()  # underexposure
        exposure = torch.where(is_covered, 0.1, exposure)

        relative_levels = levels / levels.mean(1, keepdim=True)
        deviation = sampler.draw_uniform(0.0045, 0.0085) * relative_levels ** sampler.draw_uniform(0, 0.5)
        # Averaging reduces the white noise, down to the pixel gains' share unless they are calibrated.
        # The low-frequency fixed pattern is reduced only in part.
        reduction = _MAX_NOISE_REDUCTION ** (draw_deviations(0.22) * sampler.draw_uniform())
        pattern_gain = (mismatch > 0) * sampler.draw_uniform(0.3, 1.5) / reduction ** sampler.draw_uniform()
        pattern = torch.randn(len(scenes), 4, PATTERN_MODE_COUNT, PATTERN_MODE_COUNT, device=scenes.device)
        noise = pattern_gain * apply_separable(left.pattern_basis, pattern, right.pattern_basis)
        noise += torch.randn_like(signal) / reduction

        mask = left.mode_mask * right.mode_mask.mT
        augmented = (signal * exposure + deviation * noise) * mask
        coefficients = augmented[..., NULL_VECTOR_COUNT:, NULL_VECTOR_COUNT:].contiguous()
        estimated_noise = (_sum_null_space(augmented.square()) / _sum_null_space(mask)).sqrt()
        inputs = [coefficients, estimated_noise, *left[:4], *right[:4]]
        return CompactBatch(inputs, scenes ** (1 / DISPLAY_GAMMA), exposure)

    def _select_axes(self, sampler: BatchSampler) -> list[AxisModel]:
        is_real = sampler.draw_flags(self._real_fraction).flatten()
        axes = []
        for side in range(2):
            real_indices = self._axis_count + 2 * sampler.draw_indices(max(self._real_count, 1)) + side
            planes = self.plane_indices[
                torch.where(is_real, real_indices, sampler.draw_indices(self._axis_count))
            ]
            axes.append(AxisModel(*(self.get_buffer(name)[planes] for name in AxisModel._fields)))
        return axes


def _sum_null_space(augmented: Tensor) -> Tensor:
    rows, columns = (
        augmented[..., :NULL_VECTOR_COUNT, :],
        augmented[..., NULL_VECTOR_COUNT:, :NULL_VECTOR_COUNT],
    )
    return rows.sum((2, 3)) + columns.sum((2, 3))


def _add_point_source(scenes: Tensor, is_added: Tensor, sampler: BatchSampler) -> Tensor:
    """Add a Gaussian spot with up to 6% of the light, which is too faint for source removal."""
    size = scenes.shape[-1]
    distances = torch.arange(size, device=scenes.device) - sampler.draw_uniform(0, size - 1, 2)
    profiles = (-0.5 * (distances / sampler.draw_uniform(0.6, 3)) ** 2).exp()
    rows, columns = (profiles / profiles.mean(3, keepdim=True)).split(1, dim=1)
    light = is_added * sampler.draw_uniform(0.005, 0.06) * scenes.mean((1, 2, 3), keepdim=True)
    return scenes.addcmul(rows.mT * (light * sampler.draw_uniform(0.4, 1.3, 3)), columns)
