"""The compact network as an ONNX file that accepts any calibration, and loading it back into torch."""

from pathlib import Path

import numpy as np
import torch

from flatview.inference.int8 import get_int8_path
from flatview.inference.metadata import ModelMetadata, read_model_metadata
from flatview.inference.session import OnnxModel
from flatview.optics.measurement import measure
from flatview.optics.separable import SeparableOperator
from flatview.reconstruct.inversion import build_frame_inputs, build_operator_inputs
from flatview.simulation.masks import create_synthetic_calibration
from flatview.simulation.scenes import load_sample_scene
from flatview.simulation.sensor import simulate_capture
from flatview.training.checkpoint import load_weights, read_network_weights, select_prefix
from flatview.training.export.onnx_file import export_onnx, read_onnx_weights
from flatview.training.export.quantisation import write_int8_model
from flatview.training.networks.compact import CompactConfig, CompactFlatNet
from flatview.training.networks.residual import fold_blocks
from flatview.utils.errors import FileFormatError, prefix_errors, translate_decode_errors
from flatview.utils.output import KEEP_EXISTING, OutputGuard

_SAMPLE_SCENES = ("astronaut", "coffee", "rocket", "motorcycle_left")
_RANK_AXES = {"rotation": (2, 3), "energy": (2,), "synthesis": (3,), "analysis": (2,)}


def export_compact(
    network: CompactFlatNet, path: Path, metadata: ModelMetadata, guard: OutputGuard = KEEP_EXISTING
) -> float:
    """Write `network` to `path`, and return the maximum difference between ONNX Runtime and torch.

    A network with an upsampler is large, so its kernels are stored as float16. Any other is for live use,
    and gets an int8 version.
    """
    is_large, samples = bool(network.config.upsampler_width), create_sample_inputs()
    if not is_large:
        guard.check_file(get_int8_path(path))
    inputs = {name: torch.from_numpy(array) for name, array in samples[0].items()}
    dynamic_axes = {"spectrum": {2: "left_rank", 3: "right_rank"}}
    for side in ("left", "right"):
        dynamic_axes |= {
            f"{side}_{name}": dict.fromkeys(axes, f"{side}_rank") for name, axes in _RANK_AXES.items()
        }
    arguments = inputs, ["picture", "scale"], metadata.model_dump_json()
    difference = export_onnx(network, *arguments, path, dynamic_axes, guard, is_large)
    if not is_large:
        write_int8_model(path, samples, guard)
    return difference


def create_sample_inputs() -> list[dict[str, np.ndarray]]:
    """Return the network's inputs for simulated captures of a few photographs."""
    calibration = create_synthetic_calibration()
    operator = SeparableOperator(calibration)
    matrices, samples = build_operator_inputs(operator), []
    for name in _SAMPLE_SCENES:
        measurement = measure(simulate_capture(load_sample_scene(name, 256), calibration), calibration)
        arrays = build_frame_inputs(operator.project(measurement)) | matrices
        samples.append({key: np.array(array[None]) for key, array in arrays.items()})
    return samples


def load_compact(path: Path) -> tuple[CompactFlatNet, ModelMetadata]:
    """Return the folded network of an ONNX file, whose initializers are named like its parameters."""
    metadata = read_model_metadata(OnnxModel(path, thread_count=1, device="cpu"))
    weights = read_onnx_weights(path)
    with prefix_errors(path), translate_decode_errors("a compact network of this version of flatview"):
        if metadata.input != "spectrum" or metadata.design is None:
            raise FileFormatError("only a compact network that records its design can be fine-tuned")
        network = CompactFlatNet(CompactConfig(**metadata.design))
        fold_blocks(network)
        network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network, metadata


def load_compact_checkpoint(config: CompactConfig, path: Path) -> CompactFlatNet:
    """Return the network of a checkpoint. That of a fine-tuning run is folded."""
    network, weights = CompactFlatNet(config), read_network_weights(path)
    weights = select_prefix(weights, "generator.") or weights
    if not any(".norm." in name for name in weights):
        fold_blocks(network)
    load_weights(network, weights, path)
    return network
