"""The training loop: seeded, resumable, in mixed precision, on one process or several."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from lightning_fabric import Fabric
from lightning_fabric.strategies import DDPStrategy
from torch import Tensor, nn
from torch.optim import Optimizer

from flatview.io.images import write_image
from flatview.training.checkpoint import Position, load_checkpoint, save_checkpoint
from flatview.training.history import append_history, plot_history, read_history
from flatview.utils.errors import FlatviewError, OutputPathError, ParameterError, format_error
from flatview.utils.output import OutputGuard

MAX_GRADIENT_NORM = 1.0
CHECKPOINT_NAME, HISTORY_NAME, CURVES_NAME = "checkpoint.safetensors", "history.jsonl", "curves.png"
MODEL_NAME, METADATA_NAME = "model.onnx", "model.json"
_CHECKPOINT_INTERVAL_SECONDS = 600
_REPORT_INTERVAL_SECONDS = 0.5  # reading a loss blocks until the GPU has finished its queue

LossTerm = tuple[Sequence[Optimizer], Tensor]


class RunExistsError(OutputPathError):
    """The run directory holds a checkpoint, and `resume` is not set."""


class ValidationResult(NamedTuple):
    scores: dict[str, float]
    sheet: np.ndarray  # RGB


class Step(NamedTuple):
    number: int
    progress: float  # completed fraction of the run
    rng: np.random.Generator  # seeded by (seed, number, rank), so a resumed run draws the same data
    device: torch.device
    rank: int = 0
    seed: int = 0


class TrainingStatus(NamedTuple):
    step: int
    progress: float
    loss: float
    remaining_seconds: float

    def describe(self) -> str:
        remaining_time = timedelta(seconds=round(self.remaining_seconds))
        return f"step {self.step}, loss {self.loss:.4f}, {remaining_time} left"


class Task(Protocol):
    """The network, data and losses of a run."""

    @property
    def network(self) -> nn.Module:
        """The module that holds every parameter and buffer of the checkpoint."""

    @property
    def optimizers(self) -> Sequence[Optimizer]: ...

    def get_learning_rate_factor(self, step: Step) -> float:
        """Return the multiplier of each optimizer's initial learning rate."""

    def compute_losses(self, step: Step) -> Iterator[LossTerm]:
        """Draw a batch and yield each loss with its optimizers, which step before the next is computed."""

    def validate(self, device: torch.device) -> ValidationResult: ...


@dataclass(frozen=True)
class RunConfig:
    """The directory, length and hardware of a run. It ends after `steps` or `minutes`, whichever is first."""

    directory: Path
    steps: int | None = None
    minutes: float | None = None
    seed: int = 0
    accelerator: str = "auto"
    devices: int = 1
    nodes: int = 1
    mixed_precision: bool = True
    checkpoint_count: int = 10
    resume: bool = False
    input_paths: Sequence[Path | None] = ()

    @cached_property
    def guard(self) -> OutputGuard:
        """The guard that protects `input_paths` and lets the run replace its own files."""
        return OutputGuard(self.input_paths, overwrite=True)

    def compute_progress(self, position: Position) -> float:
        step_fraction = position.step / self.steps if self.steps else 0
        time_fraction = position.seconds / (60 * self.minutes) if self.minutes else 0
        return min(max(step_fraction, time_fraction), 1)

    def validate(self) -> None:
        """Raise if the run cannot start. Call it before loading data, which is slow."""
        if not (self.steps or self.minutes) or not 0 <= (self.minutes or 0) < math.inf:
            raise ParameterError(
                f"steps is {self.steps} and minutes is {self.minutes}; expected a positive, finite length"
            )
        self.guard.check_directory(self.directory)
        results = [self.directory / name for name in (MODEL_NAME, HISTORY_NAME, CURVES_NAME)]
        results += self.directory.glob("validation-*.png")
        checkpoint_path = self.directory / CHECKPOINT_NAME
        for path in (checkpoint_path, self.directory / METADATA_NAME, *results):
            self.guard.check_file(path)
        if checkpoint_path.exists() and not self.resume:
            raise RunExistsError(
                f"{self.directory}: holds an earlier run; resume it or use another directory"
            )
        if not checkpoint_path.exists() and (existing := next(filter(Path.exists, results), None)):
            raise OutputPathError(f"{existing}: already exists; use another directory for the run")


def compute_cosine_factor(progress: float, warm_up: float = 0.02) -> float:
    """Return a learning rate factor that rises linearly until `warm_up` and decays to 0.01 on a cosine."""
    return min((progress + 1e-3) / warm_up, 1) * (0.505 + 0.495 * math.cos(math.pi * progress))


def train_task(task: Task, run: RunConfig, report: Callable[[TrainingStatus], None] = lambda _: None) -> bool:
    """Train `task.network` in place. Return True in the process of rank 0, which exports the model."""
    run.validate()
    fabric = _launch_fabric(run)
    torch.set_flush_denormal(True)  # denormal gradients slow a CPU several times over
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    try:
        _run_steps(fabric, task, run, report)
    finally:
        torch.set_flush_denormal(False)
    task.network.eval()
    return fabric.is_global_zero


class _LossModule(nn.Module):
    """Makes each loss of a task one forward pass, to which Fabric adds autocast and gradient averaging."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, terms: Iterator[LossTerm]) -> LossTerm | None:
        return next(terms, None)


def _launch_fabric(run: RunConfig) -> Fabric:
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    try:
        fabric = Fabric(
            accelerator=run.accelerator,
            # A loss need not depend on every parameter: networks alternate, or freeze during a run.
            strategy=DDPStrategy(find_unused_parameters=True) if run.devices * run.nodes > 1 else "auto",
            devices=run.devices,
            num_nodes=run.nodes,
            precision="bf16-mixed" if run.mixed_precision else "32-true",
        )
    except Exception as error:
        cause = format_error(error)
        raise ParameterError(f"cannot train on {run.devices} × {run.accelerator}: {cause}") from error
    fabric.launch()
    return fabric


def _run_steps(fabric: Fabric, task: Task, run: RunConfig, report: Callable[[TrainingStatus], None]) -> None:
    checkpoint_path = run.directory / CHECKPOINT_NAME
    optimize = partial(_optimize_losses, fabric, fabric.setup_module(_LossModule(task.network)), task)
    position = Position(0, 0.0)
    if checkpoint_path.exists():
        position = load_checkpoint(checkpoint_path, task.network, task.optimizers)
    groups = [
        (group, float(group["lr"])) for optimizer in task.optimizers for group in optimizer.param_groups
    ]
    start_time = time.monotonic() - position.seconds
    saved_seconds = reported_seconds = position.seconds
    unread_results: list[Tensor] = []
    losses: list[float] = []
    while (progress := run.compute_progress(position)) < 1:
        rng = np.random.default_rng([run.seed, position.step, fabric.global_rank])
        torch.manual_seed(rng.integers(2**32))
        step = Step(position.step, progress, rng, fabric.device, fabric.global_rank, run.seed)
        for group, initial_rate in groups:
            rate = initial_rate * task.get_learning_rate_factor(step)
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
        task.network.train()
        unread_results.append(optimize(step))
        position = Position(position.step + 1, fabric.broadcast(time.monotonic() - start_time))

        new_progress = run.compute_progress(position)
        should_validate = int(new_progress * run.checkpoint_count) > int(progress * run.checkpoint_count)
        should_save = should_validate or position.seconds - saved_seconds > _CHECKPOINT_INTERVAL_SECONDS
        should_report = new_progress == 1 or position.seconds - reported_seconds > _REPORT_INTERVAL_SECONDS
        if not (should_save or should_report):
            continue
        losses += _read_losses(unread_results, position.step - len(unread_results))
        unread_results, reported_seconds = [], position.seconds
        if should_save:
            saved_seconds = position.seconds
        if fabric.is_global_zero:
            remaining_seconds = position.seconds * (1 - new_progress) / new_progress
            report(TrainingStatus(position.step, new_progress, losses[-1], remaining_seconds))
            if should_save:
                save_checkpoint(checkpoint_path, task.network, task.optimizers, position)
            if should_validate:
                _record_validation(task, fabric.device, run, position, float(np.mean(losses)))
                losses.clear()


def _optimize_losses(fabric: Fabric, loss_module: nn.Module, task: Task, step: Step) -> Tensor:
    """Take one optimizer step for each loss. Return the first loss and the sum of the gradient norms."""
    terms = task.compute_losses(step)
    losses, norms = [], []
    while term := loss_module(terms):
        optimizers, loss = term
        task.network.zero_grad()
        fabric.backward(loss)
        groups = (group for optimizer in optimizers for group in optimizer.param_groups)
        parameters = [parameter for group in groups for parameter in group["params"]]
        norms.append(nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, foreach=True))
        losses.append(loss.detach())
        for optimizer in optimizers:
            optimizer.step()
    return torch.stack([losses[0], torch.stack(norms).sum()])


def _read_losses(results: list[Tensor], first_step: int) -> list[float]:
    """Copy (loss, gradient norm) pairs to the host, and raise if a gradient was not finite."""
    values = torch.stack(results).tolist()
    for number, (_, norm) in enumerate(values, first_step):
        if not math.isfinite(norm):
            raise FlatviewError(f"training diverged at step {number}; the last checkpoint is intact")
    return [loss for loss, _ in values]


def _record_validation(
    task: Task, device: torch.device, run: RunConfig, position: Position, mean_loss: float
) -> None:
    task.network.eval()
    with torch.no_grad():
        scores, sheet = task.validate(device)
    append_history(run.directory / HISTORY_NAME, position, {"loss": mean_loss, **scores})
    write_image(run.directory / f"validation-{position.step:06d}.png", sheet, run.guard)
    plot_history(read_history(run.directory / HISTORY_NAME), run.directory / CURVES_NAME, run.guard)
