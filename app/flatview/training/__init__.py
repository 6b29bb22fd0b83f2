"""Training, fine-tuning and ONNX export. Requires the `train` extra."""
