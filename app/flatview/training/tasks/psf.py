"""The preset `psf`: the network for convolution cameras, trained in simulation or on pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from flatview.inference.metadata import ModelMetadata
from flatview.training.config import TrainingConfig
from flatview.training.data.batches import BatchSource
from flatview.training.data.psf_batches import create_pair_source, create_photograph_source
from flatview.training.data.psf_simulator import PsfBatch
from flatview.training.export.psf import load_psf_network
from flatview.training.muon import create_muon_optimizers
from flatview.training.networks.correction import BatchCorrector
from flatview.training.networks.psf import PsfConfig, PsfNetwork
from flatview.training.trainer import LossTerm, Step, ValidationResult
from flatview.training.validation import score_validation
from flatview.utils.errors import ParameterError
from flatview.utils.progress import ProgressCallback

_FINE_TUNE_LEARNING_RATE = 2e-4
_COARSE_LOSS_WEIGHT, _GAIN_LOSS_WEIGHT = 0.08, 2.0
_SSIM_WINDOW_SIZE, _SSIM_STRIDE = 6, 3


@dataclass(frozen=True)
class PsfHyperparameters:
    batch_size: int = 4
    learning_rate: float = 2e-3
    ssim_weight: float = 3.0


class PsfTask:
    """Minimizes log MSE + ssim_weight · (1 − SSIM) of the amplitude, after one least-squares gain."""

    def __init__(
        self, network: PsfNetwork, source: BatchSource[PsfBatch], parameters: PsfHyperparameters
    ) -> None:
        self.network, self._source, self._parameters = network, source, parameters
        self.optimizers = create_muon_optimizers(network, parameters.learning_rate)

    def get_learning_rate_factor(self, step: Step) -> float:
        return min((step.number + 1) / 50, 1, 0.01 + (1 - step.progress) / 0.8)

    def compute_losses(self, step: Step) -> Iterator[LossTerm]:
        (*coarse_images, images), ground_truth = self._reconstruct_passes(
            self._source.draw_batch(step), step.device
        )
        # Errors of the PSF's background make the overall gain ambiguous, so it is only weakly penalised.
        energy = images.square().mean((1, 2, 3), True) + 1e-5
        gain = (((images * ground_truth).mean((1, 2, 3), True) + 1e-5) / energy).clamp(0.5, 2)
        images = images * gain
        loss = _compute_log_error(images, ground_truth) + _GAIN_LOSS_WEIGHT * gain.log().square().mean()
        loss = loss + self._parameters.ssim_weight * (1 - _compute_ssim(images, ground_truth))
        coarse_truth = functional.avg_pool2d(ground_truth, 2, ceil_mode=True)
        for coarse_image in coarse_images:
            loss = loss + _COARSE_LOSS_WEIGHT * _compute_log_error(coarse_image * gain.detach(), coarse_truth)
        yield self.optimizers, loss

    def validate(self, device: torch.device) -> ValidationResult:
        results = [self._reconstruct_passes(batch, device) for batch in self._source.held_out]
        images, ground_truths = (
            [item[0].clamp(min=0).permute(1, 2, 0).contiguous().cpu().numpy() for item in items]
            for items in zip(*((passes[-1], truth.clamp(max=1)) for passes, truth in results), strict=True)
        )
        return score_validation(images, ground_truths)

    def _reconstruct_passes(self, batch: PsfBatch, device: torch.device) -> tuple[list[Tensor], Tensor]:
        """Return the square root of the light after each pass, and that of the ground truth."""
        kernel, measurement, light = (tensor.to(device) for tensor in batch)
        sensor_shape, scene_shape = ((item.shape[2], item.shape[3]) for item in (measurement, light))
        corrector = BatchCorrector(kernel, sensor_shape, scene_shape)
        amplitudes, scale = self.network.run_passes(corrector, measurement)
        return [amplitude * scale.sqrt() for amplitude in amplitudes], light.sqrt()


def _compute_log_error(images: Tensor, ground_truth: Tensor) -> Tensor:
    return 0.5 * ((images - ground_truth).square().mean((1, 2, 3)) + 1e-3).log().mean()


def _compute_ssim(x: Tensor, y: Tensor) -> Tensor:
    """Return the mean SSIM over half-overlapping uniform windows."""
    moments = torch.cat([x, y, x * y, x.square() + y.square()])
    mean_x, mean_y, mean_product, mean_squares = functional.avg_pool2d(
        moments, _SSIM_WINDOW_SIZE, _SSIM_STRIDE
    ).chunk(4)
    product_of_means, squared_means = mean_x * mean_y, mean_x.square() + mean_y.square()
    luminance = (2 * product_of_means + 1e-4) / (squared_means + 1e-4)
    return (
        luminance * (2 * (mean_product - product_of_means) + 9e-4) / (mean_squares - squared_means + 9e-4)
    ).mean()


def create_psf_task(config: TrainingConfig, progress: ProgressCallback) -> tuple[PsfTask, ModelMetadata]:
    """Load the data of `config`, and return its task with the metadata of the model that it trains."""
    if unused := config.hyperparameters.keys() - {field.name for field in fields(PsfHyperparameters)}:
        raise ParameterError(f"{min(unused)} does not apply to the preset psf")
    defaults: dict[str, Any] = {"learning_rate": _FINE_TUNE_LEARNING_RATE} if config.initial_model else {}
    parameters = PsfHyperparameters(**defaults | config.hyperparameters)
    network = load_psf_network(config.initial_model) if config.initial_model else PsfNetwork(PsfConfig())
    calibration, batch_size = config.psf_calibration, parameters.batch_size
    if config.pairs and calibration:
        source = create_pair_source(config.pairs, calibration, batch_size, progress)
    else:
        source = create_photograph_source(config.photographs, calibration, batch_size)
    name = "PSF network, fine-tuned" if config.initial_model else "PSF network"
    metadata = ModelMetadata(input="correction", name=name, design=network.config.model_dump())
    return PsfTask(network, source, parameters), metadata
