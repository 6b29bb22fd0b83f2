"""The shipped ONNX networks."""
