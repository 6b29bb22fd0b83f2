"""The training task: a light-field network and, optionally, its aperture code."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flatview.evaluation.sheets import create_contact_sheet
from flatview.lightfield.aperture import create_code
from flatview.lightfield.evaluation import SIGN_THRESHOLD
from flatview.lightfield.model import SIZE_MULTIPLE, LightFieldModel
from flatview.lightfield.training.batches import SceneBatch, augment_colours, encode_batch, sample_batch
from flatview.lightfield.training.code import LearnableCode, compute_sharpness
from flatview.lightfield.training.layers import Prediction
from flatview.lightfield.training.paper import PaperNetwork
from flatview.lightfield.training.sweep import BLOCK_COUNTS, SweepNetwork, compute_plane_weights
from flatview.lightfield.views import CENTRE_VIEW_INDEX, VIEW_COUNT
from flatview.training.checkpoint import load_weights, read_network_weights
from flatview.training.export.onnx_file import read_onnx_weights
from flatview.training.muon import create_muon_optimizers
from flatview.training.networks import residual
from flatview.training.trainer import CHECKPOINT_NAME, LossTerm, Step, ValidationResult, compute_cosine_factor
from flatview.utils.errors import ParameterError

# After this fraction of a run the code is binarised and frozen, as is the paper's REDNet.
JOINT_TRAINING_FRACTION = 0.7
# The paper's networks have no normalisation: with less weight decay, their activations diverge.
_WEIGHT_DECAY, _PAPER_WEIGHT_DECAY = 0.1, 0.25
# A converged model loses accuracy at the next-stage learning rate.
_INITIAL_RATE, _NEXT_STAGE_RATE, _FINE_TUNING_RATE, _CODE_RATE = 2e-3, 1e-3, 1.5e-4, 3e-3
_SHEET_COLUMNS = ("coded", "centre", "true centre", "disparity", "true disparity")


@dataclass(frozen=True)
class LightFieldTrainingConfig:
    network: str = "sweep"  # "sweep", "deep" or "paper"
    code: str = "comet"  # a name for `create_code`
    code_schedule: str | None = None  # "linear" or "quadratic"; None freezes the code
    true_centre: bool = False
    start_path: Path | None = None  # a model or run directory that supplies the initial weights and code
    batch_size: int = 6
    scene_count: int = 2500  # per process, over the run
    scene_size: int = 96

    def __post_init__(self) -> None:
        if self.true_centre and self.network != "paper":
            raise ParameterError(f"the true centre view requires network 'paper'; got {self.network!r}")
        if self.start_path and self.code != "comet":
            raise ParameterError(f"{self.start_path} supplies the code, so code {self.code!r} cannot be used")
        if self.scene_size % SIZE_MULTIPLE:
            raise ParameterError(f"scene size must be a multiple of {SIZE_MULTIPLE}; got {self.scene_size}")
        create_code(self.code)


def _compute_log_mse(error: Tensor) -> Tensor:
    """Weight the scenes as mean PSNR does, down to the noise floor of a real view."""
    return (error.square().mean((1, 2, 3)) + 1e-4).log().mean()


def _compute_disparity_loss(prediction: Prediction, disparity: Tensor) -> Tensor:
    """Supervise the visible surface, and the layers by the extreme disparities within four pixels."""
    coarse = disparity[..., ::2, ::2]
    targets = coarse, -F.max_pool2d(-coarse, 5, 1, 2), F.max_pool2d(coarse, 5, 1, 2)
    visible, far, near = map(F.cross_entropy, prediction.logits, map(compute_plane_weights, targets))
    return visible + (far + near) / 4 + 2 * F.mse_loss(prediction.disparity, disparity)


class LightFieldTask:
    """Implements `trainer.Task`. `get_scenes` returns the scenes that a step samples its batch from."""

    def __init__(
        self,
        config: LightFieldTrainingConfig,
        get_scenes: Callable[[Step], SceneBatch],
        held_out: dict[str, SceneBatch],
        seed: int = 0,
    ) -> None:
        self.config, self._get_scenes, self._held_out = config, get_scenes, held_out
        code = torch.from_numpy(create_code(config.code, seed))
        is_paper = config.network == "paper"
        self.code = LearnableCode(code)
        self.estimator = PaperNetwork() if is_paper else SweepNetwork(code, BLOCK_COUNTS[config.network])
        self.network = nn.ModuleDict({"code": self.code, "estimator": self.estimator})
        self._is_fine_tuning, learning_rate = False, _INITIAL_RATE
        if config.start_path and config.start_path.is_dir():
            path, learning_rate = config.start_path / CHECKPOINT_NAME, _NEXT_STAGE_RATE
            self._load_weights(read_network_weights(path), path)
        elif config.start_path:
            self._is_fine_tuning, learning_rate = True, _FINE_TUNING_RATE
            self._load_model(config.start_path)
        weight_decay = _PAPER_WEIGHT_DECAY if is_paper else _WEIGHT_DECAY
        self.optimizers = [
            *create_muon_optimizers(self.estimator, learning_rate, weight_decay),
            torch.optim.Adam(self.code.parameters(), _CODE_RATE),
        ]

    def _load_weights(self, weights: dict[str, Tensor], path: Path) -> None:
        load_weights(self.network, residual.add_missing_blocks(self.network, weights), path)

    def _load_model(self, path: Path) -> None:
        """Load an exported model, and estimate its folded batch norms from the held-out scenes."""
        code = torch.from_numpy(LightFieldModel(path, thread_count=1, device="cpu").code)
        weights = read_onnx_weights(path) | LearnableCode(code).state_dict(prefix="code.")
        residual.fold_blocks(self.network)
        self._load_weights(weights, path)
        if isinstance(self.estimator, SweepNetwork):
            views, rng = self._held_out["rendered"].views / 255, np.random.default_rng(0)
            residual.unfold_blocks(self.estimator, encode_batch(views, code.flatten(), rng))

    def get_learning_rate_factor(self, step: Step) -> float:
        return compute_cosine_factor(step.progress, warm_up=0.005)

    def compute_losses(self, step: Step) -> Iterator[LossTerm]:
        rng, config, joint_progress = step.rng, self.config, step.progress / JOINT_TRAINING_FRACTION
        code = self.code.binarize()
        if config.code_schedule and joint_progress < 1:
            code = self.code.compute_transmittance(compute_sharpness(config.code_schedule, joint_progress))
        if isinstance(self.estimator, PaperNetwork):
            self.estimator.rednet.requires_grad_(joint_progress < 1)
        residual.freeze_batch_norm(self.estimator, 1 if self._is_fine_tuning else step.progress)
        open_indices = code.flatten().nonzero().flatten().tolist()
        # One target view per scene: warping all 49 would cost ten times the rest of the step.
        target_indices = rng.integers(VIEW_COUNT, size=config.batch_size)
        view_indices = np.array([[*open_indices, CENTRE_VIEW_INDEX, index] for index in target_indices])
        # The quantisation error of bfloat16 would exceed the simulated noise.
        with torch.autocast(step.device.type, enabled=False):
            views, disparity = sample_batch(self._get_scenes(step), view_indices, rng)
            if augmented_count := rng.binomial(config.batch_size, 0.5):
                views[:augmented_count] = augment_colours(views[:augmented_count], rng)
            coded = encode_batch(views[:, :-2], code.flatten()[open_indices], rng)
        centre, target = views[:, -2], views[:, -1]
        prediction = self._predict_layers(coded, centre)
        error, centre_error = prediction.synthesize_views(target_indices) - target, prediction.centre - centre
        if prediction.logits:
            # The disparity loss dominates early, because the view loss is useful only once depth is known.
            weight = max(0.2, 0 if config.start_path else 1 / (0.5 + step.number / 3000))
            loss = weight * _compute_disparity_loss(prediction, disparity)
            loss = loss + _compute_log_mse(error) + _compute_log_mse(centre_error) / 4
        else:
            loss = error.abs().mean() + centre_error.abs().mean()
        yield self.optimizers, loss

    def _predict_layers(self, coded: Tensor, centre: Tensor) -> Prediction:
        return self.estimator(coded, centre) if self.config.true_centre else self.estimator(coded)

    def validate(self, device: torch.device) -> ValidationResult:
        """Score the PSNR gain in dB over the open-aperture image, and the disparity's sign accuracy."""
        scores: dict[str, float] = {}
        rows: list[list[np.ndarray]] = []
        for name, scenes in self._held_out.items():
            views, disparity = scenes.views.to(device) / 255, scenes.disparity.to(device)
            coded = encode_batch(views, self.code.binarize().flatten())
            prediction = self._predict_layers(coded, views[:, CENTRE_VIEW_INDEX])
            baseline, gains = views.mean(1), []
            for index in range(0, VIEW_COUNT, 5):
                estimates = baseline, prediction.synthesize_views(np.full(len(views), index))
                errors = [(x - views[:, index]).square().mean((1, 2, 3)) + 1e-5 for x in estimates]
                gains.append(10 * (errors[0] / errors[1]).log10().mean().item())
            has_correct_sign = (prediction.disparity * disparity > 0)[disparity.abs() > SIGN_THRESHOLD]
            scores[f"{name} gain"] = float(np.mean(gains))
            scores[f"{name} sign"] = has_correct_sign.sum().item() / max(len(has_correct_sign), 1)
            maps = [(d / 3 + 0.5).expand_as(coded) for d in (prediction.disparity, disparity)]
            images = torch.stack([coded, prediction.centre, views[:, CENTRE_VIEW_INDEX], *maps], 1)
            rows += map(list, images[:6].movedim(2, -1).contiguous().cpu().numpy())
        return ValidationResult(scores, create_contact_sheet(rows, _SHEET_COLUMNS, (144, 144)))
