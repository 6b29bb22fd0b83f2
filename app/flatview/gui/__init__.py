"""Qt windows. This is the only package that imports Qt."""

# On Windows, ONNX Runtime's DLL fails to initialise once PyQt5 has loaded its older C++ runtime.
import onnxruntime  # noqa: F401
