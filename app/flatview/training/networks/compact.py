"""The compact FlatNet: a separable Wiener inversion, data-consistency steps and a residual U-Net."""

from typing import Any

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn
from torch.nn import functional

from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.optics.products import apply_separable
from flatview.training.networks.residual import (
    ResidualBlock,
    ResidualUNet,
    create_convolution,
    fold_blocks,
    upsample_bilinear,
)

Window = tuple[slice, slice]

UPSAMPLER_WIDTH = 48  # of one that is added to a trained network
_INPUT_FEATURE_COUNT = 8
_MEAN_OUTPUT = 0.7


class CompactConfig(BaseModel, frozen=True, extra="forbid", populate_by_name=True):
    """The architecture. Field aliases are the keys of a model's `design` metadata.

    Widths are multiples of 16, the block size of ONNX Runtime's convolutions.
    """

    consistency_steps: int = 1
    coarse_widths: tuple[int, ...] = Field(default=(48, 64, 96), alias="sketch_widths")  # at 32×32 and below
    coarse_block_counts: tuple[int, ...] = Field(default=(1, 1, 1), alias="sketch_blocks")
    widths: tuple[int, ...] = (32, 64, 96, 128)  # at 64×64 and below
    block_counts: tuple[int, ...] = Field(default=(3, 2, 2, 2), alias="blocks")
    upsampler_width: int | None = None  # at 128×128. The output is 256×256 with it, and 128×128 without

    def to_design(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_none=True)


LIVE_CONFIG = CompactConfig()
QUALITY_CONFIG = CompactConfig(
    consistency_steps=2,
    sketch_widths=(64, 96, 128),
    sketch_blocks=(2, 2, 2),
    widths=(96, 128, 160, 192),
    blocks=(4, 4, 3, 2),
    upsampler_width=64,
)


def convert_rgb_to_planes(rgb: Tensor) -> Tensor:
    """Map (batch, 3, height, width) to the Bayer planes b, gb, gr, r."""
    return torch.cat([rgb[:, 2:], rgb[:, 1:2], rgb[:, 1:2], rgb[:, :1]], dim=1)


def crop_window(images: Tensor, window: Window | None, factor: int) -> Tensor:
    """Return the part of `images` in `window`, whose pixels are `factor` times as large."""
    if window is None:
        return images
    rows, columns = (slice(factor * axis.start, factor * axis.stop) for axis in window)
    return images[..., rows, columns]


def _build_input_features(estimate: Tensor, noise_map: Tensor, coverage: Tensor) -> Tensor:
    """Stack the RGB estimate under two range compressions with its noise and coverage maps."""
    rgb = torch.cat([estimate[:, 3:], (estimate[:, 1:2] + estimate[:, 2:3]) * 0.5, estimate[:, :1]], dim=1)
    magnitude = rgb.abs()
    features = [rgb / (2 + 0.25 * magnitude), rgb / (magnitude + 0.1).sqrt(), noise_map, coverage]
    return torch.cat(features, dim=1).contiguous(memory_format=torch.channels_last)


class _CoarseStage(nn.Module):
    """A small U-Net that estimates the image at 64×64."""

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        width = config.coarse_widths[0]
        self.stem = create_convolution(_INPUT_FEATURE_COUNT, width, 4, stride=4)
        self.body = ResidualUNet(config.coarse_widths, config.coarse_block_counts)
        self.head = create_convolution(width, 12, gain=0.05)

    def forward(self, input_features: Tensor, previous_features: Tensor | None) -> tuple[Tensor, Tensor]:
        features = self.stem(input_features)
        features = self.body(features if previous_features is None else features + previous_features)
        return features, functional.pixel_shuffle(self.head(features).float(), 2).contiguous() + _MEAN_OUTPUT


class _Upsampler(nn.Module):
    """Decodes 64×64 features to 256×256 RGB.

    Resize-convolutions map constant features to a constant image, so that perceptual losses cannot be
    reduced by the periodic pattern that a pixel shuffle allows.
    """

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.projection = create_convolution(input_width, width, 1)
        self.skip = create_convolution(_INPUT_FEATURE_COUNT, width, gain=0.5)
        self.layers = nn.Sequential(
            ResidualBlock(width),
            ResidualBlock(width),
            create_convolution(width, width // 2),
            nn.Upsample(scale_factor=2.0),
            create_convolution(width // 2, width // 4),
            nn.LeakyReLU(0.1),
            create_convolution(width // 4, 3, gain=0.05),
        )

    def forward(self, features: Tensor, input_features: Tensor) -> Tensor:
        upsampled = functional.interpolate(self.projection(features), scale_factor=2.0)
        return self.layers(upsampled + self.skip(input_features))


class CompactFlatNet(nn.Module):
    """Reconstructs a scene X from SVD coefficients and the matrices of `reconstruct.inversion`.

    The matrices are inputs, so one set of weights serves any calibration. The outputs are
    (X / scale)^(1/2.2) and `scale`, approximately the RMS of X, so the network is invariant to exposure.
    """

    def __init__(self, config: CompactConfig = LIVE_CONFIG) -> None:
        super().__init__()
        self.config, width = config, config.widths[0]
        self.log_lambdas = nn.Parameter(torch.tensor([-1.0] + [0.5] * config.consistency_steps))
        self.sketches = nn.ModuleList(_CoarseStage(config) for _ in range(config.consistency_steps))
        self.hint = create_convolution(config.coarse_widths[0], config.widths[1], 1, gain=0.5)
        self.stem = create_convolution(_INPUT_FEATURE_COUNT, width, 4, stride=2)
        self.body = ResidualUNet(config.widths, config.block_counts)
        self.head = (
            _Upsampler(width, config.upsampler_width)
            if config.upsampler_width
            else create_convolution(width, 12, gain=0.05)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        images, scale = self.run_stages(*inputs)
        return images[-1], scale

    def run_stages(
        self,
        coefficients: Tensor,
        noise: Tensor,
        left_rotation: Tensor,
        left_energy: Tensor,
        left_synthesis: Tensor,
        left_analysis: Tensor,
        right_rotation: Tensor,
        right_energy: Tensor,
        right_synthesis: Tensor,
        right_analysis: Tensor,
        *,
        window: Window | None = None,
    ) -> tuple[list[Tensor], Tensor]:
        """Return the image of each coarse stage followed by the final one, and the scale.

        An upsampler decodes only `window`, in pixels of the 64×64 features, if that is given.
        """
        with torch.autocast(coefficients.device.type, enabled=False):
            data = apply_separable(left_rotation, coefficients, right_rotation)
            scale = (data.square().sum((2, 3), keepdim=True).mean(1, keepdim=True) + 1e-20).sqrt()
            data = data / scale
            left_gain, right_gain = (
                rotation[..., -1:, :].square().sum(3, True) for rotation in (left_rotation, right_rotation)
            )
            variance = (noise[..., None, None] / scale).square() * left_gain * right_gain + 1e-9
            energy = left_energy * right_energy.swapaxes(-1, -2)
            filters = [1 / (energy + variance * log_lambda.exp()) for log_lambda in self.log_lambdas.unbind()]
            estimate = apply_separable(left_synthesis, data * filters[0], right_synthesis)

            # The estimate's noise variance, and its response to a uniform scene, in the first plane.
            left, right, gains = left_synthesis[:, :1], right_synthesis[:, :1], filters[0][:, :1]
            noise_variance = apply_separable(left.square(), gains.square() * variance[:, :1], right.square())
            uniform = left_analysis[:, :1].sum(3, True) * right_analysis[:, :1].sum(3, True).swapaxes(-1, -2)
            noise_map = (noise_variance + 1e-6).sqrt().sqrt() * 2 - 1
            coverage = apply_separable(left, uniform * gains, right) * 2 - 2

        images: list[Tensor] = []
        features = None
        for stage, gains in zip(self.sketches, filters[1:], strict=True):
            features, image = stage(_build_input_features(estimate, noise_map, coverage), features)
            images.append(image)
            with torch.autocast(coefficients.device.type, enabled=False):
                light = convert_rgb_to_planes(functional.relu(image) ** DISPLAY_GAMMA)
                residual = data - apply_separable(left_analysis, light, right_analysis)
                correction = apply_separable(left_synthesis, residual * gains, right_synthesis)
                estimate = upsample_bilinear(light) + correction

        input_features = _build_input_features(estimate, noise_map, coverage)
        features = self.body(self.stem(input_features), None if features is None else self.hint(features))
        if isinstance(self.head, _Upsampler):
            detail = self.head(
                crop_window(features, window, 1), crop_window(input_features, window, 2)
            ).float()
            factor = 4.0
        else:
            detail, factor = functional.pixel_shuffle(self.head(features).float(), 2), 2.0
        base = (
            crop_window(functional.interpolate(images[-1], scale_factor=factor, mode="bilinear"), window, 4)
            if images
            else _MEAN_OUTPUT
        )
        return [*images, detail.contiguous() + base], scale


def add_upsampler(network: CompactFlatNet) -> CompactFlatNet:
    """Return a copy of the folded `network` in which an untrained upsampler replaces the 128×128 head."""
    extended = CompactFlatNet(network.config.model_copy(update={"upsampler_width": UPSAMPLER_WIDTH}))
    fold_blocks(extended)
    extended.load_state_dict(network.state_dict(), strict=False)
    return extended
