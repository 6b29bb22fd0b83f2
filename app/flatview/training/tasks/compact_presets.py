"""The presets `compact` and `quality`: trained on simulated cameras, or on the pairs of a real one."""

from functools import partial
from pathlib import Path
from typing import Any

from flatview.inference.metadata import CameraSignature, ModelMetadata
from flatview.training.config import Preset, TrainingConfig
from flatview.training.data.batches import create_simulated_source
from flatview.training.data.compact_pairs import PairProjector
from flatview.training.data.simulator import NOISE_FLOOR, CaptureSimulator
from flatview.training.export.compact import load_compact, load_compact_checkpoint
from flatview.training.networks.compact import LIVE_CONFIG, QUALITY_CONFIG, CompactFlatNet, add_upsampler
from flatview.training.tasks.compact import CompactHyperparameters, CompactTask
from flatview.utils.progress import ProgressCallback

_AXES_PER_BATCH_ELEMENT, _MAX_AXIS_COUNT, _HELD_OUT_AXIS_COUNT = 16, 768, 8
_FINE_TUNE_LEARNING_RATE = 5e-4


def create_compact_task(
    config: TrainingConfig, checkpoint_path: Path, progress: ProgressCallback
) -> tuple[CompactTask, ModelMetadata]:
    """Load the data of `config`, and return its task with the metadata of the model that it trains."""
    defaults: dict[str, Any] = {"learning_rate": _FINE_TUNE_LEARNING_RATE} if config.initial_model else {}
    parameters = CompactHyperparameters(**defaults | config.hyperparameters)
    is_perceptual = bool(parameters.lpips_weight)
    architecture = QUALITY_CONFIG if config.preset is Preset.quality else LIVE_CONFIG
    if config.initial_model:
        network, initial_metadata = load_compact(config.initial_model)
        is_perceptual |= initial_metadata.perceptual
        if architecture.upsampler_width and not network.config.upsampler_width:
            network = add_upsampler(network)
    elif checkpoint_path.exists():
        network = load_compact_checkpoint(architecture, checkpoint_path)
    else:
        network = CompactFlatNet(architecture)

    calibration, camera, batch_size = config.calibration, None, parameters.batch_size
    if config.pairs and calibration:
        source = PairProjector(calibration).create_source(config.pairs, batch_size, progress)
        camera = CameraSignature.from_calibration(calibration)
    else:
        simulator = CaptureSimulator(
            min(_AXES_PER_BATCH_ELEMENT * batch_size, _MAX_AXIS_COUNT), 0, calibration
        )
        held_out_simulator = CaptureSimulator(_HELD_OUT_AXIS_COUNT, 1, calibration)
        capture_held_out = partial(held_out_simulator, is_nominal=True)
        source = create_simulated_source(config.photographs, batch_size, simulator, capture_held_out)

    name = "Quality FlatNet" if network.config.upsampler_width else "Compact FlatNet"
    metadata = ModelMetadata(
        input="spectrum",
        name=f"{name}, fine-tuned" if config.initial_model else name,
        design=network.config.to_design(),
        camera=camera,
        perceptual=is_perceptual,
        noise_floor=NOISE_FLOOR,
    )
    return CompactTask(network, source, parameters), metadata
