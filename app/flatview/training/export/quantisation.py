"""The int8 version of an exported compact network. Only its U-Nets are quantised."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

from flatview.inference.int8 import SOURCE_HASH_KEY, get_int8_path
from flatview.inference.session import OnnxModel
from flatview.utils.output import OutputGuard, write_atomically

# The stems and heads span the image's dynamic range, and would lose 0.1 dB.
_QUANTISED_MODULES = ("body", "hint")
_QUANTISED_OPERATORS = ("Conv", "Relu", "Add", "Resize")


class _InputReader(CalibrationDataReader):
    def __init__(self, samples: Iterable[Mapping[str, np.ndarray]]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Mapping[str, np.ndarray] | None:
        return next(self._samples, None)


def write_int8_model(path: Path, samples: Iterable[Mapping[str, np.ndarray]], guard: OutputGuard) -> None:
    """Write the int8 version beside the model at `path`, with the activation ranges that `samples` reach."""
    model = onnx.load(path, format="protobuf")
    weights = {item.name: to_array(item) for item in model.graph.initializer}
    names = [
        node.name
        for node in model.graph.node
        if node.op_type in _QUANTISED_OPERATORS
        and any(f"/{name}" in node.name for name in _QUANTISED_MODULES)
    ]
    with write_atomically(get_int8_path(path), guard) as temporary_path:
        logging.disable(logging.WARNING)  # the library logs advice to the root logger
        try:
            quantize_static(
                model,
                temporary_path,
                _InputReader(samples),
                QuantFormat.QDQ,
                per_channel=True,
                reduce_range=True,  # 7-bit weights, with which AVX2's sums of two products cannot overflow
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                nodes_to_quantize=names,
                calibration_providers=["CPUExecutionProvider"],
            )
        finally:
            logging.disable(logging.NOTSET)
        model = onnx.load(temporary_path, format="protobuf")
        _round_kernels(model.graph, weights)
        _add_load_output(model.graph)
        onnx.helper.set_model_props(model, {SOURCE_HASH_KEY: OnnxModel(path, 1, "cpu").sha256})
        onnx.save(model, temporary_path, format="protobuf")


def _round_kernels(graph: onnx.GraphProto, weights: Mapping[str, np.ndarray]) -> None:
    """Round the quantised kernels again, so that each keeps its sum over the taps to within half a step.

    Features are smooth, so the errors of the taps then cancel. That halves the loss of PSNR.
    """
    initializers = {item.name: item for item in graph.initializer}
    for name, kernels in weights.items():
        if kernels.ndim == 4 and (quantised := initializers.get(f"{name}_quantized")):
            exact = (
                kernels.reshape(*kernels.shape[:2], -1)
                / to_array(initializers[f"{name}_scale"])[:, None, None]
            )
            errors = exact - np.rint(exact)
            deficits = np.rint(errors.sum(axis=-1, keepdims=True))
            ranks = np.argsort(-errors * np.sign(deficits)).argsort()
            rounded = np.rint(exact) + np.sign(deficits) * (ranks < np.abs(deficits))
            limit = np.abs(to_array(quantised)).max()
            values = rounded.clip(-limit, limit).reshape(kernels.shape).astype(np.int8)
            quantised.CopyFrom(from_array(values, quantised.name))


def _add_load_output(graph: onnx.GraphProto) -> None:
    """Add a last output: the largest value that enters a U-Net, relative to the range of its int8 code."""
    make_node, names = onnx.helper.make_node, []
    for node in list(graph.node):
        if node.op_type == "QuantizeLinear" and "/stem/" in node.input[0]:
            name = f"{node.name}/load"
            graph.node.extend(
                [
                    make_node("Abs", node.input[:1], [f"{name}/abs"]),
                    make_node("ReduceMax", [f"{name}/abs"], [f"{name}/max"], keepdims=0),
                    make_node("Div", [f"{name}/max", node.input[1]], [name]),
                ]
            )
            names.append(name)
    graph.initializer.append(from_array(np.array(128, np.float32), "half_range"))
    graph.node.extend(
        [make_node("Max", names, ["steps"]), make_node("Div", ["steps", "half_range"], ["load"])]
    )
    graph.output.append(onnx.helper.make_tensor_value_info("load", onnx.TensorProto.FLOAT, []))
