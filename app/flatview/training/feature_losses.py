"""Perceptual and adversarial losses that share one pass through VGG-16."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from flatview.training import lpips
from flatview.training.losses import compute_adversarial_loss
from flatview.training.networks import vgg

_PAPER_STAGES = (1, 3)  # relu2_2 and relu4_3
_DISCRIMINATOR_STAGES = slice(1, 4)
_DISCRIMINATOR_WIDTH = 128


class FeatureComparison(NamedTuple):
    """The perceptual loss and, for each of the discriminator's stages, the inputs of the adversarial loss."""

    loss: Tensor
    generated_features: list[Tensor]  # unit length at each position
    real_features: list[Tensor]
    gradient_norms: list[Tensor]  # of the weighted LPIPS with respect to `generated_features`


class FeatureLoss(nn.Module):
    """perceptual_weight · (equation 4 of Khan et al. 2019, on standardised RGB) + lpips_weight · LPIPS."""

    def __init__(self, perceptual_weight: float, lpips_weight: float) -> None:
        super().__init__()
        self._perceptual_weight, self._lpips_weight = perceptual_weight, lpips_weight
        self.vgg = vgg.Vgg16Features(len(vgg.STAGES) if lpips_weight else max(_PAPER_STAGES) + 1)
        self.channel_weights = nn.ParameterList(lpips.read_channel_weights() if lpips_weight else [])
        self.requires_grad_(False)

    def forward(self, images: Tensor, ground_truth: Tensor) -> FeatureComparison:
        generated, real = self.vgg(images), self.vgg(ground_truth)
        errors = [
            functional.mse_loss(generated[stage].float(), real[stage].float()) for stage in _PAPER_STAGES
        ]
        loss = self._perceptual_weight * torch.stack(errors).sum()
        stages = []
        for weights, *features in zip(self.channel_weights, generated, real, strict=False):
            actual, expected = (functional.normalize(item.float(), dim=1, eps=1e-3) for item in features)
            difference = actual - expected
            weighted = difference * weights * (self._lpips_weight / difference[:, 0].numel())
            loss = loss + (weighted * difference).sum()
            dtype = features[0].dtype
            stages.append((actual.to(dtype), expected.to(dtype), 2 * weighted.detach().square().sum().sqrt()))
        stages = stages[_DISCRIMINATOR_STAGES]
        return FeatureComparison(loss, *([stage[field] for stage in stages] for field in range(3)))


class FeatureDiscriminator(nn.ModuleList):
    """One patch discriminator for each of three stages of frozen VGG-16 features."""

    def __init__(self) -> None:
        super().__init__(_create_head(width) for width, _ in list(vgg.STAGES)[_DISCRIMINATOR_STAGES])
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Return each head's logits that the patches of unit-length `features` are real."""
        return [head(item * item.shape[1] ** 0.5) for head, item in zip(self, features, strict=True)]

    def compute_generator_loss(self, comparison: FeatureComparison, gradient_ratio: float) -> Tensor:
        """Return a zero whose gradient is that of −log D, at `gradient_ratio` times the norm of LPIPS's.

        A fixed ratio keeps the balance of the losses independent of the discriminator's confidence.
        """
        inputs = [item.detach().requires_grad_() for item in comparison.generated_features]
        gradients = torch.autograd.grad(list(map(compute_adversarial_loss, self(inputs))), inputs)
        stages = zip(comparison.generated_features, gradients, comparison.gradient_norms, strict=True)
        terms = [
            (features * gradient).sum()
            * norm
            / (torch.linalg.vector_norm(gradient, dtype=torch.float32) + 1e-20)
            for features, gradient, norm in stages
        ]
        surrogate = gradient_ratio * torch.stack(terms).sum()
        return surrogate - surrogate.detach()


def _create_head(input_width: int) -> nn.Sequential:
    return nn.Sequential(
        spectral_norm(nn.Conv2d(input_width, _DISCRIMINATOR_WIDTH, 3, stride=2, padding=1)),
        nn.LeakyReLU(0.2),
        spectral_norm(nn.Conv2d(_DISCRIMINATOR_WIDTH, _DISCRIMINATOR_WIDTH, 3, padding=1)),
        nn.LeakyReLU(0.2),
        nn.Conv2d(_DISCRIMINATOR_WIDTH, 1, 1),
    )
