"""Conversion between torch networks and ONNX files."""
