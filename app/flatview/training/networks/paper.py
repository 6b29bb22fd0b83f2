"""The generator and the discriminator of Khan et al. 2019."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flatview.optics.products import apply_separable_adjoint
from flatview.simulation.masks import MaskAxis


@dataclass(frozen=True)
class GeneratorConfig:
    """The field names are the keys of `design` in the metadata of stored models."""

    width: int = 128  # of the U-Net's first level; the last level is eight times as wide
    crop_shape: tuple[int, int] | None = (500, 620)  # None omits the inversion, as the naive model does
    scene_shape: tuple[int, int] = (256, 256)


class TrainableInversion(nn.Module):
    """W₁ Y W₂ (equation 2). `left` and `right` are W₁ᵀ and W₂, shaped like Φ and shared by all planes."""

    def __init__(self, crop_shape: tuple[int, int], scene_shape: tuple[int, int]) -> None:
        super().__init__()
        self.left, self.right = (
            nn.Parameter(torch.zeros(shape)) for shape in zip(crop_shape, scene_shape, strict=True)
        )
        self.left_start = nn.Buffer(torch.zeros_like(self.left))  # the initial `left`, for figure 3

    def initialize_matrices(self, left: np.ndarray, right: np.ndarray) -> None:
        matrices = {"left": left, "right": right, "left_start": left}
        self.load_state_dict({name: torch.tensor(matrix) for name, matrix in matrices.items()})

    def forward(self, planes: Tensor) -> Tensor:
        return apply_separable_adjoint(self.left, planes, self.right)


def create_random_toeplitz(
    sensor_size: int, scene_size: int, slope: float, rng: np.random.Generator
) -> np.ndarray:
    """Return Φ of a random mask, shape (sensor_size, scene_size), constant along lines of `slope`."""
    mask = MaskAxis(rng.choice([-1.0, 1.0], 2 * sensor_size), slope, falloff=0)
    return mask.create_matrix(sensor_size, scene_size)


def compute_psf_slope(
    gap_mm: float, distance_mm: float, image_width_mm: float, pixel_um: float, scene_size: int
) -> float:
    """Return the PSF's shift per scene pixel, in Bayer plane pixels (two sensor pixels each)."""
    return image_width_mm / scene_size * gap_mm / distance_mm / (2 * pixel_um / 1000)


def _create_block(input_channels: int, output_channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, 3, stride, padding=1),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(inplace=True),
        nn.Conv2d(output_channels, output_channels, 3, padding=1),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """The perceptual enhancement stage: maps four planes (b, gb, gr, r) to RGB in [0, 1]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        down, up = ([width * factor for factor in factors] for factors in ((1, 2, 4, 8, 8), (8, 4, 2, 1, 1)))
        self.norm = nn.BatchNorm2d(4)
        self.stem = _create_block(4, width)
        self.down = nn.ModuleList(_create_block(fine, coarse, stride=2) for fine, coarse in pairwise(down))
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, coarse, 2, stride=2) for coarse in up[:-1])
        self.merge = nn.ModuleList(_create_block(2 * coarse, fine) for coarse, fine in pairwise(up))
        self.head = nn.Conv2d(width, 3, 3, padding=1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, planes: Tensor) -> Tensor:
        features = self.stem(self.norm(functional.leaky_relu(planes).flip(1)))
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for up, merge, skip in zip(self.up, self.merge, reversed(skips), strict=True):
            upsampled = up(features)
            if upsampled.shape[2:] != skip.shape[2:]:  # the strided convolution rounded an odd size up
                upsampled = upsampled[..., : skip.shape[2], : skip.shape[3]]
            features = merge(torch.cat([skip, upsampled], dim=1))
        return self.head(features).float().sigmoid()


class Generator(nn.Module):
    """Maps mean-subtracted planes, or their Tikhonov solution if there is no inversion, to RGB."""

    def __init__(self, config: GeneratorConfig = GeneratorConfig()) -> None:
        super().__init__()
        self.config, crop_shape = config, config.crop_shape
        self.inversion = TrainableInversion(crop_shape, config.scene_shape) if crop_shape else nn.Identity()
        self.unet = UNet(config.width)

    def forward(self, planes: Tensor) -> Tensor:
        return self.unet(self.inversion(planes))


class Discriminator(nn.Sequential):
    """Four stride-2 convolutions with batch norm and swish. Returns the logit that an image is real."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [3, *(width * 2**level // 2 for level in range(4))]
        for fine, coarse in pairwise(widths):
            self.extend([nn.Conv2d(fine, coarse, 3, 2, padding=1), nn.BatchNorm2d(coarse), nn.SiLU()])
        self.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 1)])
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
