"""Training of the compact network, in its live and its quality configuration."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Adam

from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.optics.products import apply_separable
from flatview.reconstruct.inversion import COARSE_GRID_SIZE, GRID_SIZE, create_resampling_matrix
from flatview.training.data.batches import BatchSource
from flatview.training.data.photographs import SCENE_SIZE
from flatview.training.data.simulator import CompactBatch
from flatview.training.feature_losses import FeatureDiscriminator, FeatureLoss
from flatview.training.losses import compute_discriminator_loss, select_random_crop
from flatview.training.muon import create_muon_optimizers
from flatview.training.networks.compact import CompactFlatNet, Window, crop_window
from flatview.training.networks.residual import freeze_batch_norm
from flatview.training.trainer import LossTerm, Step, ValidationResult
from flatview.training.validation import score_validation
from flatview.utils.errors import ParameterError

_SSIM_WINDOW_SIZE = 7
_COARSE_LOSS_WEIGHT = 0.05
_DISCRIMINATOR_LEARNING_RATE = 3e-4
_VGG_STRIDE = 16
_UPSAMPLING_FACTOR = SCENE_SIZE // COARSE_GRID_SIZE
_LARGE_BATCH_SIZE = 32  # from here on, batch statistics are close enough to the running ones


@dataclass(frozen=True)
class CompactHyperparameters:
    batch_size: int = 8
    learning_rate: float = 2e-3
    ssim_weight: float = 12.0
    perceptual_weight: float = 0.0
    lpips_weight: float = 0.0
    adversarial_weight: float = 0.0  # the norm of the adversarial gradient, relative to that of LPIPS
    perceptual_crop_size: int | None = None
    use_compiler: bool = False
    upsampler_only: bool = False  # freeze the rest, and decode only the crop: about twice as fast on a CPU

    def __post_init__(self) -> None:
        if self.adversarial_weight and not self.lpips_weight:
            raise ParameterError("adversarial_weight is relative to LPIPS, but lpips_weight is 0")


class CompactTask:
    """Minimizes log MSE + ssim_weight · (1 − SSIM) at the scene's true brightness, plus feature losses."""

    def __init__(
        self, generator: CompactFlatNet, source: BatchSource[CompactBatch], parameters: CompactHyperparameters
    ) -> None:
        self._generator, self._source, self._parameters = generator, source, parameters
        self._resampling = torch.from_numpy(create_resampling_matrix(GRID_SIZE, SCENE_SIZE)).float()
        self.network: nn.Module = generator
        if parameters.upsampler_only:
            if not generator.config.upsampler_width:
                raise ParameterError("upsampler_only is set, but the network has no upsampler")
            generator.requires_grad_(False).head.requires_grad_(True)
        self.optimizers = create_muon_optimizers(generator, parameters.learning_rate)
        weights = parameters.perceptual_weight, parameters.lpips_weight
        self._feature_loss = FeatureLoss(*weights) if any(weights) else None
        self._discriminator = FeatureDiscriminator() if parameters.adversarial_weight else None
        if self._discriminator:
            self.network = nn.ModuleDict({"generator": generator, "discriminator": self._discriminator})
            self.optimizers.append(
                Adam(self._discriminator.parameters(), _DISCRIMINATOR_LEARNING_RATE, (0.5, 0.99))
            )
        if parameters.use_compiler:
            self._compute_distortion = torch.compile(self._compute_distortion, dynamic=False)  # type: ignore[method-assign]
            if self._feature_loss:
                self._feature_loss.compile(dynamic=False)

    def get_learning_rate_factor(self, step: Step) -> float:
        return min((step.number + 1) / 50, 1, 0.01 + (1 - step.progress) / 0.8)

    def compute_losses(self, step: Step) -> Iterator[LossTerm]:
        if self._parameters.batch_size < _LARGE_BATCH_SIZE:
            freeze_batch_norm(self._generator, step.progress)
        batch = self._move_batch(self._source.draw_batch(step), step.device)
        crop_size, window = self._parameters.perceptual_crop_size, None
        if crop_size and self._parameters.upsampler_only:
            window_size = min((crop_size + _VGG_STRIDE) // _UPSAMPLING_FACTOR, COARSE_GRID_SIZE)
            window, crop_size = select_random_crop(torch.Size([COARSE_GRID_SIZE] * 2), window_size), None
        loss, images, ground_truth = self._compute_distortion(batch, window)
        if not self._feature_loss:
            yield self.optimizers, loss
            return
        # A random offset keeps the network from adapting to the phase of VGG's pooling grid.
        top, left = step.rng.integers(_VGG_STRIDE + 1, size=2).tolist()
        size = images.shape[-1] - _VGG_STRIDE
        rows, columns = slice(top, top + size), slice(left, left + size)
        if crop_size:
            rows, columns = select_random_crop(images.shape, crop_size)
        crops = (item[..., rows, columns].contiguous() for item in (images, ground_truth))
        comparison = self._feature_loss.to(step.device)(*crops)
        if not self._discriminator:
            yield self.optimizers, loss + comparison.loss
            return
        adversarial_loss = self._discriminator.compute_generator_loss(
            comparison, self._parameters.adversarial_weight
        )
        yield self.optimizers[:-1], loss + comparison.loss + adversarial_loss
        real_logits, generated_logits = (
            self._discriminator([item.detach() for item in features])
            for features in (comparison.real_features, comparison.generated_features)
        )
        yield (
            self.optimizers[-1:],
            torch.stack(list(map(compute_discriminator_loss, real_logits, generated_logits))).sum(),
        )

    def validate(self, device: torch.device) -> ValidationResult:
        batches = self._source.held_out
        outputs = [self._reconstruct_stages(self._move_batch(batch, device))[-1] for batch in batches]
        images, ground_truths = (
            list(torch.cat(items).clamp(min=0).permute(0, 2, 3, 1).cpu().numpy())
            for items in (
                list(map(self._resize_to_scene, outputs)),
                [batch.ground_truth for batch in batches],
            )
        )
        return score_validation(images, ground_truths)

    def _move_batch(self, batch: CompactBatch, device: torch.device) -> CompactBatch:
        self._resampling = self._resampling.to(device)
        inputs = [tensor.to(device) for tensor in batch.inputs]
        return CompactBatch(inputs, batch.ground_truth.to(device), batch.white_level.to(device))

    def _reconstruct_stages(self, batch: CompactBatch, window: Window | None = None) -> list[Tensor]:
        """Return the image of every stage, in the units of the ground truth."""
        images, scale = self._generator.run_stages(*batch.inputs, window=window)
        return [image * (scale / batch.white_level) ** (1 / DISPLAY_GAMMA) for image in images]

    def _resize_to_scene(self, images: Tensor) -> Tensor:
        if self._generator.config.upsampler_width:
            return images
        return apply_separable(self._resampling, images, self._resampling)

    def _compute_distortion(
        self, batch: CompactBatch, window: Window | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the pixel losses, and the images and the ground truth that they compare."""
        *coarse_images, images = map(_compress_highlights, self._reconstruct_stages(batch, window))
        with torch.autocast(images.device.type, enabled=False):
            images, ground_truth = self._resize_to_scene(images), _compress_highlights(batch.ground_truth)
            coarse_truth = functional.avg_pool2d(ground_truth, _UPSAMPLING_FACTOR)
            ground_truth = crop_window(ground_truth, window, _UPSAMPLING_FACTOR)
            loss = _compute_log_error(images, ground_truth)
            loss = loss + self._parameters.ssim_weight * (1 - compute_tiled_ssim(images, ground_truth))
            for coarse_image in coarse_images:
                loss = loss + _COARSE_LOSS_WEIGHT * _compute_log_error(coarse_image, coarse_truth)
        return loss, images, ground_truth


def _compress_highlights(images: Tensor) -> Tensor:
    return images - 0.8 * functional.relu(images - 1.1)


def _compute_log_error(images: Tensor, ground_truth: Tensor) -> Tensor:
    return 0.5 * ((images - ground_truth).square().mean((1, 2, 3)) + 5e-4).log().mean()


def compute_tiled_ssim(images: Tensor, ground_truth: Tensor) -> Tensor:
    """Return scikit-image's SSIM over one tiling of its windows, at a random cyclic offset."""
    size = images.shape[-1]
    indices = torch.arange(size - size % _SSIM_WINDOW_SIZE, device=images.device)
    rows, columns = (indices + torch.randint(size, (2, 1), device=images.device)) % size
    x, y = (
        item.flatten(2).index_select(2, (rows[:, None] * size + columns).flatten())
        for item in (images, ground_truth)
    )
    mean_x, mean_y, mean_product, mean_squares = (
        functional.avg_pool2d(moment.unflatten(2, (len(rows), len(rows))), _SSIM_WINDOW_SIZE)
        for moment in (x, y, x * y, x.square() + y.square())
    )
    product_of_means, squared_means = mean_x * mean_y, mean_x.square() + mean_y.square()
    luminance = (2 * product_of_means + 1e-4) / (squared_means + 1e-4)
    structure = (2 * (mean_product - product_of_means) + 9e-4) / (mean_squares - squared_means + 9e-4)
    return (luminance * structure).mean()
