"""Float16 convolutions for a GPU. The inversion spans too many orders of magnitude, so it stays float32."""

import onnx
from onnx import TensorProto, helper

_CONVOLUTIONS = {"Conv", "ConvTranspose"}
# These run in float16 between convolutions, which saves casts. The value is the number of data inputs.
_PASS_THROUGH_OPERATORS = {"Relu": 1, "Resize": 1, "Add": 2, "Concat": None}


def convert_to_half_precision(serialized_model: bytes) -> bytes:
    """Return the model with float16 convolutions. Its inputs and outputs remain float32."""
    model = onnx.load_from_string(serialized_model)
    half_names: dict[str, str] = {}  # from a float32 tensor to its float16 version
    computed_in_half: set[str] = set()
    nodes = []
    for node in model.graph.node:
        data_inputs = [name for name in node.input[: _PASS_THROUGH_OPERATORS.get(node.op_type)] if name]
        passes_through = node.op_type in _PASS_THROUGH_OPERATORS and computed_in_half.issuperset(data_inputs)
        if not (passes_through or node.op_type in _CONVOLUTIONS):
            nodes.append(node)
            continue
        for index, name in enumerate(data_inputs):
            if name not in half_names:
                half_names[name] = f"{name}:half"
                nodes.append(helper.make_node("Cast", [name], [half_names[name]], to=TensorProto.FLOAT16))
            node.input[index] = half_names[name]
        output_name = node.output[0]
        node.output[0] = half_names[output_name] = f"{output_name}:half"
        computed_in_half.add(output_name)
        nodes += [node, helper.make_node("Cast", [node.output[0]], [output_name], to=TensorProto.FLOAT)]
    used_names = {name for node in nodes for name in node.input} | {
        output.name for output in model.graph.output
    }
    model.graph.ClearField("node")
    model.graph.node.extend(node for node in nodes if used_names.intersection(node.output))
    return model.SerializeToString()
