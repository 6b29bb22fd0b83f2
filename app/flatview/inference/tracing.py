"""Tracing of NumPy code to ONNX: a `Tensor` stands in for an array, and records the operations on it.

The traced code is written for one frame. Every tensor has a hidden batch axis in front of its `shape`.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper, numpy_helper

Shape = tuple[int, ...]
Axes = int | tuple[int, ...] | None

_OPSET, _IR_VERSION = 17, 8
_ELEMENTWISE_OPERATORS: dict[np.ufunc, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.maximum: "Max",
    np.minimum: "Min",
    np.sqrt: "Sqrt",
    np.absolute: "Abs",
    np.rint: "Round",
}


class Graph:
    """An ONNX graph under construction, with static shapes."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self._inputs: list[Tensor] = []
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._names = (f"t{index}" for index in itertools.count())

    def add_input(self, name: str, shape: Shape, dtype: Any) -> "Tensor":
        self._inputs.append(Tensor(self, name, shape, dtype))
        return Tensor(self, name, shape, dtype)  # a copy, because in-place operations rename a tensor

    def add_node(
        self, operator: str, inputs: Sequence[Any], shape: Shape, dtype: Any = np.float32, **attributes: Any
    ) -> "Tensor":
        """Apply an ONNX operator to tensors and constant arrays, and return its first output."""
        outputs = [next(self._names) for _ in range(2 if operator == "TopK" else 1)]
        self._nodes.append(
            helper.make_node(operator, list(map(self._get_name, inputs)), outputs, **attributes)
        )
        return Tensor(self, outputs[0], shape, dtype)

    def add_model(self, content: bytes, inputs: Mapping[str, Any]) -> list[Any]:
        """Inline a serialized model. The traced code gives its inputs and outputs a batch axis of 1."""
        prefix = f"{next(self._names)}/"
        model = onnx.compose.add_prefix(onnx.load_from_string(content), prefix)
        graph, example_inputs = model.graph, {}
        for name, value in inputs.items():
            source = value[0] if isinstance(value, Tensor) else value
            self._nodes.append(helper.make_node("Identity", [self._get_name(source)], [prefix + name]))
            example_inputs[prefix + name] = value.shape
        self._nodes += graph.node
        self._initializers += graph.initializer
        return [
            Tensor(self, name, shape[1:], np.float32)[None]
            for name, shape in _infer_output_shapes(model, example_inputs).items()
        ]

    def serialize(self, outputs: Mapping[str, "Tensor"]) -> bytes:
        """Return the model that computes `outputs`, without the nodes that they do not depend on."""
        nodes = [helper.make_node("Identity", [item.name], [name]) for name, item in outputs.items()]
        used_names = {item.name for item in outputs.values()}
        for node in reversed(self._nodes):
            if used_names.intersection(node.output):
                used_names.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            "flatview",
            [self._describe_tensor(item.name, item) for item in self._inputs],
            list(itertools.starmap(self._describe_tensor, outputs.items())),
            [item for item in self._initializers if item.name in used_names],
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()

    def _get_name(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return value.name
        self._initializers.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return self._initializers[-1].name

    def _describe_tensor(self, name: str, tensor: "Tensor") -> onnx.ValueInfoProto:
        element_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        return helper.make_tensor_value_info(name, element_type, (self.batch_size, *tensor.shape))


def _infer_output_shapes(model: onnx.ModelProto, input_shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    for item in model.graph.input:
        for dimension, size in zip(item.type.tensor_type.shape.dim, input_shapes[item.name], strict=True):
            dimension.dim_value = size
    for item in model.graph.output:
        item.type.tensor_type.ClearField("shape")
    outputs = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph.output
    return {item.name: tuple(axis.dim_value for axis in item.type.tensor_type.shape.dim) for item in outputs}


class Tensor(NDArrayOperatorsMixin):
    """A value in a `Graph`, with part of the interface of an array. Arithmetic is in float32."""

    def __init__(self, graph: Graph, name: str, shape: Shape, dtype: Any) -> None:
        self.graph, self.name, self.shape, self.dtype = graph, name, tuple(shape), np.dtype(dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("the traced code branches on a value that depends on the frame")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("the traced code calls a function that has no traced form")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> "Tensor":
        if ufunc is np.square:
            ufunc, operands = np.multiply, operands * 2
        if method != "__call__" or not (ufunc is np.matmul or ufunc in _ELEMENTWISE_OPERATORS):
            return NotImplemented
        shapes = [np.shape(item) for item in operands]
        if ufunc is np.matmul:
            left, right = shapes
            shape = (*np.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1])
        else:
            shape = np.broadcast_shapes(*shapes)
        inputs = [
            item.astype(np.float32).reshape((1,) * (len(shape) - item.ndim) + item.shape)
            if isinstance(item, Tensor)
            else np.asarray(item, np.float32)
            for item in operands
        ]
        result = self.graph.add_node(_ELEMENTWISE_OPERATORS.get(ufunc, "MatMul"), inputs, shape)
        for output in options.get("out", ()):
            output.name = result.name
        return result

    def __getitem__(self, key: Any) -> "Tensor":
        indices = self._select_indices(key)
        if np.array_equal(indices.ravel(), np.arange(self.size)):
            return self.reshape(indices.shape)
        return self.graph.add_node("Gather", [self.ravel(), indices], indices.shape, self.dtype, axis=1)

    def __setitem__(self, key: Any, values: "Tensor") -> None:
        indices = np.tile(self._select_indices(key).ravel(), (self.graph.batch_size, 1))
        inputs = self.ravel(), indices, values.ravel()
        scattered = self.graph.add_node("ScatterElements", inputs, (self.size,), self.dtype, axis=1)
        self.name = scattered.reshape(self.shape).name

    def _select_indices(self, key: Any) -> np.ndarray:
        return np.asarray(np.arange(self.size, dtype=np.int32).reshape(self.shape)[key])

    def astype(self, dtype: Any, copy: bool = True) -> "Tensor":
        if self.dtype == dtype:
            return Tensor(self.graph, self.name, self.shape, dtype)
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.add_node("Cast", [self], self.shape, dtype, to=element_type)

    def reshape(self, shape: Shape) -> "Tensor":
        if shape == self.shape:
            return self.astype(self.dtype)
        batch_shape = np.array([self.graph.batch_size, *shape], np.int64)
        return self.graph.add_node("Reshape", [self, batch_shape], shape, self.dtype)

    def ravel(self) -> "Tensor":
        return self.reshape((self.size,))

    def transpose(self, *axes: int) -> "Tensor":
        shape, permutation = tuple(self.shape[axis] for axis in axes), [0, *(axis + 1 for axis in axes)]
        return self.graph.add_node("Transpose", [self], shape, self.dtype, perm=permutation)

    def max(self, axis: Axes = None) -> "Tensor":
        return self._reduce("ReduceMax", axis)

    def min(self, axis: Axes = None) -> "Tensor":
        return self._reduce("ReduceMin", axis)

    def mean(self, axis: Axes = None) -> "Tensor":
        return self._reduce("ReduceMean", axis)

    def sum(self, axis: Axes = None) -> "Tensor":
        mean = self.mean(axis)
        return mean * (self.size // mean.size)

    def _reduce(self, operator: str, axis: Axes) -> "Tensor":
        axes = np.arange(self.ndim) if axis is None else np.atleast_1d(axis) % self.ndim
        shape = tuple(np.delete(self.shape, axes).tolist())
        return self.graph.add_node(operator, [self], shape, axes=(axes + 1).tolist(), keepdims=0)
