"""One pass of the PSF network as an ONNX file for any image size, and loading it back into torch."""

from pathlib import Path

import torch

from flatview.inference.metadata import ModelMetadata, read_model_metadata
from flatview.inference.session import OnnxModel
from flatview.training.checkpoint import load_weights, read_network_weights
from flatview.training.export.onnx_file import export_onnx, read_onnx_weights
from flatview.training.networks.psf import PsfConfig, PsfNetwork
from flatview.utils.errors import FileFormatError, prefix_errors, translate_decode_errors
from flatview.utils.output import OutputGuard


def export_psf_checkpoint(
    checkpoint_path: Path, path: Path, metadata: ModelMetadata, guard: OutputGuard
) -> float:
    """Write the checkpoint's network to `path`, and return the difference between ONNX Runtime and torch."""
    with translate_decode_errors("the checkpoint of a PSF network"):
        network = PsfNetwork(PsfConfig(**metadata.design or {}))
    load_weights(network, read_network_weights(checkpoint_path), checkpoint_path)
    inputs = {
        "amplitude": torch.rand(1, 3, 32, 48),
        "correction": torch.randn(1, 3, 32, 48) / 4,
        "coverage": torch.rand(1, 1, 32, 48),
        "state": torch.rand(1, network.config.widths[0], 8, 12) / 4,
        "pass_index": torch.ones(1),
    }
    dynamic_axes = {name: {2: "height", 3: "width"} for name in ("amplitude", "correction", "coverage")}
    dynamic_axes["state"] = {2: "state_height", 3: "state_width"}
    output_names = ["next_amplitude", "next_state", "weight_factors"]
    return export_onnx(
        network,
        inputs,
        output_names,
        metadata.model_dump_json(),
        path,
        dynamic_axes,
        guard,
        store_float16=True,
    )


def load_psf_network(path: Path) -> PsfNetwork:
    """Return the network of an ONNX file, whose initializers are named like its parameters."""
    metadata = read_model_metadata(OnnxModel(path, thread_count=1, device="cpu"))
    weights = read_onnx_weights(path)
    with prefix_errors(path), translate_decode_errors("a PSF network of this version of flatview"):
        if metadata.input != "correction":
            raise FileFormatError("is a FlatCam model, which the preset psf cannot fine-tune")
        network = PsfNetwork(PsfConfig(**metadata.design or {}))
        network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network
