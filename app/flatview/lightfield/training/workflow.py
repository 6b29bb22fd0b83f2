"""Training from directories of photographs and light fields to an ONNX model."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from flatview.io.images import IMAGE_SUFFIXES
from flatview.lightfield.aperture import format_code
from flatview.lightfield.formats import find_light_fields, list_input_paths
from flatview.lightfield.model import FORMAT_VERSION, LightFieldMetadata
from flatview.lightfield.training.pool import ScenePool
from flatview.lightfield.training.task import LightFieldTask, LightFieldTrainingConfig
from flatview.lightfield.warp import Layer
from flatview.training.export.onnx_file import export_onnx
from flatview.training.trainer import MODEL_NAME, RunConfig, TrainingStatus, train_task
from flatview.utils.errors import ParameterError
from flatview.utils.files import list_files
from flatview.utils.output import KEEP_EXISTING, OutputGuard


class _ExportWrapper(nn.Module):
    """Flattens a prediction into tensors. The attribute name is the prefix of the stored initializers."""

    def __init__(self, estimator: nn.Module) -> None:
        super().__init__()
        self.estimator = estimator

    def forward(self, *images: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensor for layer in self.estimator(*images).layers for tensor in layer)


def export_model(task: LightFieldTask, path: Path, guard: OutputGuard = KEEP_EXISTING) -> None:
    network, code = task.config.network, format_code(task.code.binarize().cpu().numpy())
    metadata = LightFieldMetadata(kind="lightfield", version=FORMAT_VERSION, network=network, code=code)
    input_names = ["coded", "true_centre"] if task.config.true_centre else ["coded"]
    inputs = {name: torch.rand(1, 3, 64, 96) for name in input_names}
    prefixes = [""] if network == "paper" else ["", "front_"]
    output_names = [prefix + field for prefix in prefixes for field in Layer._fields]
    axes = {name: {2: "height", 3: "width"} for name in input_names + output_names}
    wrapper = _ExportWrapper(task.estimator)
    export_onnx(wrapper, inputs, output_names, metadata.model_dump_json(), path, axes, guard)


def train_model(
    photo_directory: Path,
    light_field_path: Path | None,
    config: LightFieldTrainingConfig,
    run: RunConfig,
    report: Callable[[TrainingStatus], None],
) -> Path | None:
    """Train and export a model. Return its path in the exporting process, and None in the others."""
    photo_paths = list_files(photo_directory, IMAGE_SUFFIXES)
    real_paths = find_light_fields(light_field_path) if light_field_path else []
    input_paths = list_input_paths(photo_directory, light_field_path, config.start_path, *real_paths)
    run = replace(run, input_paths=tuple(input_paths))
    run.validate()
    if len(photo_paths) < 2:
        raise ParameterError(f"{photo_directory}: contains {len(photo_paths)} photographs; 2 are required")
    pool = ScenePool(photo_paths, real_paths, config.scene_count, config.scene_size, run.seed)
    torch.manual_seed(run.seed)
    task = LightFieldTask(config, pool.get_scenes, pool.held_out, run.seed)
    if not train_task(task, run, report):
        return None
    export_model(task, run.directory / MODEL_NAME, run.guard)
    return run.directory / MODEL_NAME
