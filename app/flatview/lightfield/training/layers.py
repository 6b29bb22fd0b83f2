"""The output type, differentiable warping and layer constructors of the light-field networks."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flatview.lightfield.views import RIM_WEIGHTS, VIEW_OFFSETS
from flatview.lightfield.warp import Layer, composite_disparity


class Prediction(NamedTuple):
    """A batch of depth layers: the differentiable counterpart of `warp.ViewSynthesizer`."""

    layers: Sequence[Layer]
    logits: Sequence[Tensor] = ()  # over the disparity planes: of the visible surface, then of each layer

    @property
    def centre(self) -> Tensor:
        return _composite_images([layer.centre for layer in self.layers])

    @property
    def disparity(self) -> Tensor:
        return composite_disparity(self.layers, lambda image: image[:, 3:])

    def synthesize_views(self, view_indices: np.ndarray) -> Tensor:
        """Return view `view_indices[i]` of each scene i, shape (batch, 3, height, width)."""
        to_tensor = self.layers[0].disparity.new_tensor
        weights = to_tensor(RIM_WEIGHTS[view_indices]).view(-1, 1, 1, 1)
        offsets = to_tensor(VIEW_OFFSETS[view_indices])
        images = [_warp_images(centre.lerp(rim, weights), d, offsets) for centre, rim, d in self.layers]
        return _composite_images(images)


def create_conv3x3(input_channels: int, output_channels: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(input_channels, output_channels, 3, stride, 1)


def create_head(input_channels: int, output_channels: int) -> nn.Conv2d:
    """Return a zero-initialised 3×3 output convolution."""
    layer = create_conv3x3(input_channels, output_channels)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def to_channels_last(features: Tensor) -> Tensor:
    return features.contiguous(memory_format=torch.channels_last)


def _composite_images(images: Sequence[Tensor]) -> Tensor:
    return reduce(lambda back, front: back.lerp(front[:, :3], front[:, 3:]), images)


def _warp_images(images: Tensor, disparity: Tensor, offsets: Tensor) -> Tensor:
    """Compute L(p) = image(p + d(p)·offset), with one (row, column) offset per image."""
    height, width = images.shape[2:]
    rows = torch.arange(height, device=images.device)[:, None] + disparity[:, 0] * offsets[:, 0, None, None]
    columns = torch.arange(width, device=images.device) + disparity[:, 0] * offsets[:, 1, None, None]
    grid = torch.stack([columns * (2 / (width - 1)) - 1, rows * (2 / (height - 1)) - 1], -1)
    return F.grid_sample(images, grid, "bicubic", "border", align_corners=True)
