"""The network for convolution cameras: one recurrent U-Net, alternated with Wiener corrections."""

import math
from typing import NamedTuple

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from flatview.reconstruct.convolution.correction import WienerCorrector
from flatview.reconstruct.convolution.network import (
    COARSE_PASS_COUNT,
    INITIAL_WEIGHTS,
    MIN_SCALE,
    compute_coarse_shape,
)
from flatview.training.networks.residual import (
    ResidualUNet,
    create_convolution,
    fold_blocks,
    upsample_bilinear,
)

_INPUT_FEATURE_COUNT = 12
_LOG_FACTOR_RANGE = 5.0


class PsfConfig(BaseModel, frozen=True, extra="forbid"):
    """The architecture: three levels, the first at half the input's resolution. Fields are `design` keys."""

    widths: tuple[int, int, int] = (32, 48, 80)
    block_counts: tuple[int, int, int] = (1, 1, 2)


class PassOutput(NamedTuple):
    amplitude: Tensor  # √(x / scale)
    state: Tensor
    weight_factors: Tensor  # (batch, 2, 1, 1): the factors on INITIAL_WEIGHTS in the next correction


class PsfNetwork(nn.Module):
    """One pass. All passes share these weights, and the PSF enters only through the inputs."""

    def __init__(self, config: PsfConfig) -> None:
        super().__init__()
        self.config, width = config, config.widths[0]
        self.stem = create_convolution(_INPUT_FEATURE_COUNT, width, 4, stride=2)
        self.memory = create_convolution(width, width, 1, gain=0.5)
        self.context = create_convolution(width, width, 1, gain=0.2)
        self.body = ResidualUNet(config.widths, config.block_counts)
        self.head = create_convolution(width, 12, gain=0.05)
        self.weight_head = create_convolution(width, 2, 1, gain=0.05)
        fold_blocks(self)  # batch statistics would differ between the passes
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self, amplitude: Tensor, correction: Tensor, coverage: Tensor, state: Tensor, pass_index: Tensor
    ) -> PassOutput:
        """Refine `amplitude`, given the Wiener solution of its residual. `coverage` is 0 in the padding."""
        mask = (coverage > 0).float()
        light = functional.relu(amplitude).square() + correction
        corrected = light / (light.abs() + 0.1).sqrt()
        images = [amplitude - 1, corrected - amplitude, correction / (0.7 + 0.3 * correction.abs())]
        flags = [mask * (2 * (pass_index == index).float() - 1) for index in (0, COARSE_PASS_COUNT)]
        inputs = torch.cat([*images, coverage, *flags], dim=1) * mask
        features = self.stem(inputs.contiguous(memory_format=torch.channels_last))
        memory = self.memory(state) + self.context(_pool_features(state))
        features = self.body(features + functional.interpolate(memory, features.shape[2:]))
        update = functional.pixel_shuffle(self.head(features).float(), 2).contiguous()
        log_factors = _LOG_FACTOR_RANGE * self.weight_head(_pool_features(features)).float().tanh()
        return PassOutput(amplitude + update, features, log_factors.exp())

    def run_passes(self, fine: WienerCorrector, measurement: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the amplitude after each pass, and the scale. See ConvolutionNetworkReconstructor.solve."""
        corrector, data = fine.create_binned(), functional.avg_pool2d(measurement, 2)
        mean_response = corrector.coverage.sum((2, 3), True) / math.prod(corrector.sensor_shape)
        colour = data.mean((2, 3), True).clamp(min=0) / mean_response
        scale = colour.mean(1, True).clamp(min=MIN_SCALE)
        amplitude = (colour / scale).sqrt().expand(-1, -1, *compute_coarse_shape(fine.scene_shape))
        state, factors = scale.new_zeros(1, self.config.widths[0], 1, 1), scale.new_ones(1, 2, 1, 1)
        amplitudes, data = [], data / scale
        for index in range(COARSE_PASS_COUNT + 1):
            with torch.autocast(data.device.type, enabled=False):
                if index == COARSE_PASS_COUNT:
                    corrector, data, amplitude = fine, measurement / scale, upsample_bilinear(amplitude)
                height, width = corrector.scene_shape
                residual = data - corrector.forward(functional.relu(amplitude[..., :height, :width]).square())
                weights = map(torch.mul, factors.split(1, dim=1), INITIAL_WEIGHTS)
                padding = 0, amplitude.shape[3] - width, 0, amplitude.shape[2] - height
                correction = functional.pad(corrector.deconvolve(residual, *weights), padding)
            coverage = functional.pad(corrector.coverage, padding).expand(len(data), -1, -1, -1)
            amplitude, state, factors = self(
                amplitude, correction, coverage, state, scale.new_full((1,), index)
            )
            amplitudes.append(amplitude[..., :height, :width])
        return amplitudes, scale


def _pool_features(features: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(functional.relu(features), 1)
