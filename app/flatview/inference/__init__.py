"""ONNX Runtime sessions, devices, precision and model metadata."""
