"""Network architectures. Their attribute names are checkpoint keys and ONNX initializer names."""
