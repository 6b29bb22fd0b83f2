"""LPIPS version 0.1 on VGG-16 (Zhang et al. 2018)."""

from collections.abc import Sequence
from importlib import metadata

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flatview.training.networks.vgg import STAGES, Vgg16Features
from flatview.utils.errors import ShapeError

MIN_IMAGE_SIZE = 2 ** (len(STAGES) - 1)


def read_channel_weights() -> list[Tensor]:
    """Return the `lpips` package's weights for each stage, shape (1, channels, 1, 1).

    The package itself is not imported: it needs torchvision, and downloads VGG-16 as a pickle.
    """
    path = metadata.distribution("lpips").locate_file("lpips/weights/v0.1/vgg.pth")
    weights = torch.load(str(path), map_location="cpu", weights_only=True)
    return [weights[f"lin{stage}.model.1.weight"] for stage in range(len(STAGES))]


class LpipsMetric(nn.Module):
    """The sum over VGG's five stages of the mean weighted squared difference of unit-length features."""

    def __init__(self) -> None:
        super().__init__()
        self.vgg = Vgg16Features(len(STAGES))
        self.channel_weights: Tensor = nn.Buffer(
            torch.cat([weights.flatten() for weights in read_channel_weights()])
        )

    def forward(self, images: Tensor, references: Tensor) -> Tensor:
        """Return differentiable distances, shape (batch,), for RGB in [0, 1]. `references` may broadcast."""
        return self._compare_features(self.vgg(images), self.vgg(references))

    @torch.no_grad()
    def compute_distances(
        self, images: Sequence[np.ndarray], ground_truth: np.ndarray, allow_cuda: bool = True
    ) -> list[float]:
        """Return each image's distance from `ground_truth`; all are float32 (height, width, 3)."""
        if min(shape := ground_truth.shape[:2]) < MIN_IMAGE_SIZE:
            raise ShapeError(f"the image has shape {shape}; LPIPS needs at least {MIN_IMAGE_SIZE} pixels")
        device = "cuda" if allow_cuda and torch.cuda.is_available() else "cpu"
        batch = torch.from_numpy(np.stack([ground_truth, *images])).permute(0, 3, 1, 2).to(device)
        expected = self.vgg(batch[:1])
        return [self._compare_features(self.vgg(image[None]), expected).item() for image in batch[1:]]

    def _compare_features(self, actual: list[Tensor], expected: list[Tensor]) -> Tensor:
        self.channel_weights = self.channel_weights.to(actual[0].device)
        errors = [
            (_normalise_channels(first) - _normalise_channels(second)).square().mean((2, 3))
            for first, second in zip(actual, expected, strict=True)
        ]
        return (torch.cat(errors, dim=1) * self.channel_weights).sum(1)


def _normalise_channels(features: Tensor) -> Tensor:
    return functional.normalize(features.float(), dim=1, eps=1e-10)
