"""ONNX export that is verified against torch, and loading of exported weights back into torch."""

import copy
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from flatview.inference.session import METADATA_KEY, OnnxModel
from flatview.training.networks.residual import fold_blocks
from flatview.utils.errors import FlatviewError, prefix_errors, translate_decode_errors
from flatview.utils.output import KEEP_EXISTING, OutputGuard, write_atomically

TOLERANCE = 2e-3
_FLOAT16_SUFFIX = ".float16"


def export_onnx(
    network: nn.Module,
    example_inputs: Mapping[str, Tensor],
    output_names: Sequence[str],
    metadata: str,
    path: Path,
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
    guard: OutputGuard = KEEP_EXISTING,
    store_float16: bool = False,
) -> float:
    """Write `network` to `path`, and return the maximum difference between ONNX Runtime and torch.

    `example_inputs` names the arguments of `forward` in order. Nothing is written if the difference on them
    exceeds `TOLERANCE`. `store_float16` halves the size of the kernels on disk.
    """
    network = copy.deepcopy(network).cpu().eval()
    folded_network = copy.deepcopy(network)
    fold_blocks(folded_network)
    if store_float16:
        network = folded_network
        for kernel in (parameter for parameter in network.parameters() if parameter.ndim == 4):
            kernel.data = kernel.data.half().float()
    with write_atomically(path, guard) as temporary_path:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            logging.getLogger("torch.onnx").setLevel(logging.ERROR)
            # The tracing exporter takes a tenth of dynamo's time, and stores no source paths in the file.
            torch.onnx.export(
                folded_network,
                tuple(example_inputs.values()),
                temporary_path,
                input_names=list(example_inputs),
                output_names=list(output_names),
                dynamic_axes=dynamic_axes,
                opset_version=17,
                dynamo=False,
            )
        model = onnx.load(temporary_path, format="protobuf")
        if store_float16:
            _store_kernels_as_float16(model.graph)
        model.metadata_props.add(key=METADATA_KEY, value=metadata)
        onnx.save(model, temporary_path, format="protobuf")
        difference = _measure_difference(network, example_inputs, temporary_path)
        if not difference <= TOLERANCE:
            raise FlatviewError(f"{path}: not written, because ONNX and torch differ by {difference:.2g}")
    return difference


def _store_kernels_as_float16(graph: onnx.GraphProto) -> None:
    """Replace each 4-D initializer with a float16 one and a Cast, which ONNX Runtime folds at load."""
    for initializer in graph.initializer:
        if len(initializer.dims) == 4:
            name, values = initializer.name, onnx.numpy_helper.to_array(initializer).astype(np.float16)
            initializer.CopyFrom(onnx.numpy_helper.from_array(values, name + _FLOAT16_SUFFIX))
            graph.node.insert(
                0, onnx.helper.make_node("Cast", [initializer.name], [name], to=onnx.TensorProto.FLOAT)
            )


def _measure_difference(network: nn.Module, inputs: Mapping[str, Tensor], path: Path) -> float:
    with torch.no_grad():
        outputs = network(*inputs.values())
    model = OnnxModel(path, device="cpu")
    onnx_outputs = model.run({name: inputs[name].numpy() for name in model.input_shapes})
    pairs = zip([outputs] if isinstance(outputs, Tensor) else outputs, onnx_outputs, strict=True)
    return float(np.max([np.abs(expected.numpy() - actual).max() for expected, actual in pairs]))


def read_onnx_weights(path: Path) -> dict[str, Tensor]:
    """Return the initializers of an exported network, which are named like its torch parameters."""
    with prefix_errors(path), translate_decode_errors("an ONNX model"):
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        weights = {
            item.name.removesuffix(_FLOAT16_SUFFIX): torch.tensor(onnx.numpy_helper.to_array(item))
            for item in graph.initializer
        }
    # The exporter stores equal tensors once, and refers to them through Identity nodes.
    aliases = (node for node in graph.node if node.op_type == "Identity" and node.input[0] in weights)
    return weights | {node.output[0]: weights[node.input[0]] for node in aliases}
