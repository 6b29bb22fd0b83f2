"""Adversarial training of the generator of Khan et al. 2019."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.optim import Adam

from flatview.training.data.batches import BatchSource
from flatview.training.data.paper_batches import PaperBatch
from flatview.training.losses import (
    PerceptualLoss,
    compute_adversarial_loss,
    compute_discriminator_loss,
    select_random_crop,
)
from flatview.training.networks.paper import Discriminator, Generator
from flatview.training.trainer import LossTerm, Step, ValidationResult
from flatview.training.validation import score_validation


@dataclass(frozen=True)
class PaperHyperparameters:
    """The defaults are the paper's. The last four fields are for much smaller compute budgets."""

    batch_size: int = 4
    learning_rate: float = 1e-4
    halving_interval: int = 5000  # steps
    perceptual_weight: float = 1.2
    adversarial_weight: float = 0.6
    inversion_learning_rate: float | None = None  # default: learning_rate
    warm_up_fraction: float = 0.0  # of the run, trained on MSE alone
    crop_size: int | None = None  # of the random square that the U-Net trains on
    perceptual_crop_size: int | None = None


class PaperTask:
    """L = MSE + 1.2 · perceptual + 0.6 · adversarial (equation 6), alternating with the discriminator."""

    def __init__(
        self, generator: Generator, source: BatchSource[PaperBatch], parameters: PaperHyperparameters
    ) -> None:
        self._generator, self._discriminator = generator, Discriminator(generator.config.width)
        self.network = nn.ModuleDict({"generator": generator, "discriminator": self._discriminator})
        rate = parameters.learning_rate
        groups: list[dict[str, Any]] = [
            {"params": generator.unet.parameters()},
            {"params": generator.inversion.parameters(), "lr": parameters.inversion_learning_rate or rate},
        ]
        self.optimizers = [Adam(groups, rate, fused=True), Adam(self._discriminator.parameters(), rate)]
        self._source, self._parameters = source, parameters
        # The authors do not standardise VGG's input, and their weight of 1.2 assumes that feature scale.
        weight, crop_size = parameters.perceptual_weight, parameters.perceptual_crop_size
        self._perceptual_loss = PerceptualLoss(weight, crop_size, standardise=False) if weight else None

    def get_learning_rate_factor(self, step: Step) -> float:
        return 0.5 ** (step.number // self._parameters.halving_interval)

    def compute_losses(self, step: Step) -> Iterator[LossTerm]:
        parameters, discriminator = self._parameters, self._discriminator
        inputs, ground_truth = (tensor.to(step.device) for tensor in self._source.draw_batch(step))
        rows, columns = select_random_crop(ground_truth.shape, parameters.crop_size)
        ground_truth = ground_truth[..., rows, columns]
        image = self._generator.unet(self._generator.inversion(inputs)[..., rows, columns])

        loss = functional.mse_loss(image, ground_truth)
        is_warmed_up = step.progress >= parameters.warm_up_fraction
        if is_warmed_up and self._perceptual_loss:
            loss = loss + self._perceptual_loss(image, ground_truth)
        if not (is_warmed_up and parameters.adversarial_weight):
            yield self.optimizers[:1], loss
            return
        adversarial_loss = compute_adversarial_loss(discriminator(image))
        yield self.optimizers[:1], loss + parameters.adversarial_weight * adversarial_loss
        real_logits, fake_logits = discriminator(ground_truth), discriminator(image.detach())
        yield self.optimizers[1:], compute_discriminator_loss(real_logits, fake_logits)

    def validate(self, device: torch.device) -> ValidationResult:
        batches = self._source.held_out
        images = [
            self._generator(batch.inputs.to(device))[0].permute(1, 2, 0).cpu().numpy() for batch in batches
        ]
        return score_validation(images, [batch.ground_truth[0].permute(1, 2, 0).numpy() for batch in batches])
