"""The bench application for the FlatCam, and its Python interface.

    calibration = flatview.load_calibration("mine.mat")
    reconstruct = flatview.reconstructor("tikhonov", calibration, output="linear")
    with flatview.open_camera("sim", calibration) as camera:
        camera.configure(exposure_ms=4.0)
        image = reconstruct(camera.read_frame())

Calibrations, frames, images and models may be given as paths. Every invalid argument raises a FlatviewError.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from flatview.utils.errors import (
    CalibrationError,
    CameraError,
    FileFormatError,
    FlatviewError,
    OutputPathError,
    ParameterError,
    ShapeError,
)
from flatview.utils.version import __version__ as __version__

if TYPE_CHECKING:
    from flatview.api.camera import Camera
    from flatview.api.files import load_calibration, open_frames, save_calibration
    from flatview.api.graph import CompiledGraph, compile_graph
    from flatview.api.optics import Operator, create_operator, preprocess_frame, simulate_frame
    from flatview.api.reconstruction import FrameReconstructor, diagnose_frame, estimate_focus, reconstructor
    from flatview.api.resolution import measure_mtf, predict_resolution
    from flatview.api.sources import open_camera
    from flatview.io.sequence import FrameSequence
    from flatview.optics.calibration import Calibration
    from flatview.optics.convolution.calibration import ConvolutionCalibration
    from flatview.optics.frame import CameraSettings, Frame

__all__ = [
    "Calibration",
    "CalibrationError",
    "Camera",
    "CameraError",
    "CameraSettings",
    "CompiledGraph",
    "ConvolutionCalibration",
    "FileFormatError",
    "FlatviewError",
    "Frame",
    "FrameReconstructor",
    "FrameSequence",
    "Operator",
    "OutputPathError",
    "ParameterError",
    "ShapeError",
    "compile_graph",
    "create_operator",
    "diagnose_frame",
    "estimate_focus",
    "load_calibration",
    "measure_mtf",
    "open_camera",
    "open_frames",
    "predict_resolution",
    "preprocess_frame",
    "reconstructor",
    "save_calibration",
    "simulate_frame",
]

# ONNX Runtime reads this when it initializes. Without it, it stores a device ID and uploads usage data.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Imported on first use, so that `flatview --help` does not load NumPy.
_EXPORTS = {
    "api.camera": ("Camera",),
    "api.resolution": ("measure_mtf", "predict_resolution"),
    "api.sources": ("open_camera",),
    "api.files": ("load_calibration", "open_frames", "save_calibration"),
    "api.graph": ("CompiledGraph", "compile_graph"),
    "api.optics": ("Operator", "create_operator", "preprocess_frame", "simulate_frame"),
    "api.reconstruction": ("FrameReconstructor", "diagnose_frame", "estimate_focus", "reconstructor"),
    "io.sequence": ("FrameSequence",),
    "optics.calibration": ("Calibration",),
    "optics.convolution.calibration": ("ConvolutionCalibration",),
    "optics.frame": ("CameraSettings", "Frame"),
}


def __getattr__(name: str) -> Any:
    for module_name, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"flatview.{module_name}"), name)
    raise AttributeError(f"module 'flatview' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
