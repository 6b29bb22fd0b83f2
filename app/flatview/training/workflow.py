"""The training workflow: from a configuration to a run directory, and from that directory to ONNX."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from flatview.inference.metadata import ModelMetadata, parse_model_metadata
from flatview.training.checkpoint import load_weights, read_network_weights, select_prefix
from flatview.training.config import Preset, TrainingConfig
from flatview.training.export.compact import export_compact, load_compact_checkpoint
from flatview.training.export.paper import export_generator
from flatview.training.export.psf import export_psf_checkpoint
from flatview.training.history import read_history
from flatview.training.networks.compact import CompactConfig
from flatview.training.networks.paper import Generator, GeneratorConfig
from flatview.training.tasks.compact_presets import create_compact_task
from flatview.training.tasks.paper_presets import create_paper_task
from flatview.training.tasks.psf import create_psf_task
from flatview.training.trainer import (
    CHECKPOINT_NAME,
    HISTORY_NAME,
    METADATA_NAME,
    MODEL_NAME,
    RunConfig,
    Task,
    train_task,
)
from flatview.utils.errors import (
    FileFormatError,
    OutputPathError,
    ParameterError,
    prefix_errors,
    translate_decode_errors,
)
from flatview.utils.output import OutputGuard, write_text


class TrainingResult(NamedTuple):
    model_path: Path
    initial_scores: dict[str, float] | None  # on the held-out images; None unless fine-tuning
    final_scores: dict[str, float]


def train_model(
    config: TrainingConfig, run: RunConfig, report: Callable[[float, str], None]
) -> TrainingResult | None:
    """Train and export a model, calling `report(progress, detail)`. Return None on every rank but 0."""

    def report_loading(fraction: float) -> None:
        report(0, f"reading pairs, {fraction:.0%}")

    run.validate()
    _check_metadata_path(run.directory / METADATA_NAME)
    torch.manual_seed(run.seed)
    checkpoint_path = run.directory / CHECKPOINT_NAME
    task: Task
    if config.preset.is_compact:
        task, metadata = create_compact_task(config, checkpoint_path, report_loading)
    elif config.preset is Preset.psf:
        task, metadata = create_psf_task(config, report_loading)
    else:
        task, metadata = create_paper_task(config, run.seed, report_loading)
    if checkpoint_path.exists() and _identify_model(_read_run_metadata(run.directory)) != _identify_model(
        metadata
    ):
        raise ParameterError(
            f"{run.directory}: was started with another preset, width or camera; resume it with those"
        )
    write_text(run.directory / METADATA_NAME, metadata.model_dump_json(), run.guard)
    with torch.no_grad():
        initial_scores = task.validate(torch.device("cpu")).scores if config.initial_model else None
    if not train_task(task, run, lambda status: report(status.progress, status.describe())):
        return None
    export_run(run.directory, run.directory / MODEL_NAME, overwrite=True)
    final_scores = read_history(run.directory / HISTORY_NAME)[-1]
    return TrainingResult(run.directory / MODEL_NAME, initial_scores, final_scores)


def export_run(directory: Path, output_path: Path, overwrite: bool = False) -> float:
    """Export the run's checkpoint, and return the maximum difference between ONNX Runtime and torch."""
    checkpoint_path, metadata_path = directory / CHECKPOINT_NAME, directory / METADATA_NAME
    guard = OutputGuard([checkpoint_path, metadata_path, directory / HISTORY_NAME], overwrite)
    guard.check_file(output_path)
    metadata = _read_run_metadata(directory)
    if metadata.input == "correction":
        return export_psf_checkpoint(checkpoint_path, output_path, metadata, guard)
    is_compact, design = metadata.input == "spectrum", metadata.design or {}
    with prefix_errors(metadata_path), translate_decode_errors("a network configuration"):
        architecture = CompactConfig(**design) if is_compact else Generator(GeneratorConfig(**design))
    if isinstance(architecture, Generator):
        weights = select_prefix(read_network_weights(checkpoint_path), "generator.")
        load_weights(architecture, weights, checkpoint_path)
        return export_generator(architecture, output_path, metadata, guard)
    return export_compact(
        load_compact_checkpoint(architecture, checkpoint_path), output_path, metadata, guard
    )


def _identify_model(metadata: ModelMetadata) -> dict[str, object]:
    """Return the fields that must not change when a run is resumed."""
    return metadata.model_dump(mode="json", include={"input", "name", "design", "camera", "geometry"})


def _check_metadata_path(path: Path) -> None:
    """Raise OutputPathError unless `path` is absent, or an earlier run wrote it."""
    try:
        if path.exists():
            parse_model_metadata(path.read_bytes())
    except FileFormatError as error:
        raise OutputPathError(f"{path}: already exists; use another directory for the run") from error


def _read_run_metadata(directory: Path) -> ModelMetadata:
    path = directory / METADATA_NAME
    if not (path.is_file() and (directory / CHECKPOINT_NAME).is_file()):
        raise FileFormatError(
            f"{directory}: is not a training run directory; expected {METADATA_NAME} and {CHECKPOINT_NAME}"
        )
    with prefix_errors(path):
        return parse_model_metadata(path.read_bytes())
