"""The public interface of the compiled graph."""

from typing import Any

import numpy as np

from flatview.api import arguments
from flatview.api.arguments import CalibrationLike, FrameLike, PathLike
from flatview.api.reconstruction import create_pipeline
from flatview.inference.session import Device
from flatview.optics.frame import Frame, RawFrame
from flatview.optics.separable import SeparableOperator
from flatview.processing.frame_graph import DisplayGraph
from flatview.processing.pipeline import Pipeline
from flatview.reconstruct.network import NetworkReconstructor
from flatview.utils.errors import OutputPathError, ParameterError, prefix_errors
from flatview.utils.output import OutputGuard, write_atomically

MAX_BATCH_SIZE = 64


class CompiledGraph:
    """One static ONNX graph from raw frames to both displayed images, which `flatview.compile_graph` creates.

    Attributes:
        device: "CUDA" or "CPU".
    """

    def __init__(self, pipeline: Pipeline, example: Frame, weight: float | None, batch_size: int) -> None:
        self.device, self._input_paths = pipeline.model.device, pipeline.input_paths
        if self.device == "CPU":
            pipeline = pipeline.replace(full_precision=True)
        methods = {
            "network": pipeline.create_method("network"),
            "tikhonov": pipeline.create_method("tikhonov", weight),
        }
        with prefix_errors(example.name or "the example"):
            operator = pipeline.prepare_frame(example).operator
        if not (isinstance(example, RawFrame) and isinstance(operator, SeparableOperator)):
            raise ParameterError("a graph needs a FlatCam calibration, and a Bayer mosaic as its example")
        if not isinstance(methods["network"], NetworkReconstructor):
            raise ParameterError(f"{pipeline.model_path}: a graph needs a compact or quality network")
        self._graph = DisplayGraph(example, operator, methods, pipeline.tone_mapper, self.device, batch_size)

    def __call__(self, frames: Any) -> dict[str, np.ndarray]:
        """Return the "network" and "tikhonov" images: uint8 RGB, shape (batch_size, height, width, 3).

        Args:
            frames: An array, or a sequence of arrays or of `Frame`s, of shape (batch_size, height, width),
                with the type and the scale of the example's `raw`.

        Raises:
            FlatviewError: The shape or the type differs.
        """
        if isinstance(frames, list | tuple):
            frames = [item.raw if isinstance(item, Frame) else item for item in frames]
        return self._graph(arguments.resolve_array("frames", frames))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the graph as an ONNX file, with the input "frames" and the calibration inside."""
        arguments.check_flags(overwrite=overwrite)
        guard, path = OutputGuard(self._input_paths, overwrite), arguments.resolve_path("path", path)
        with arguments.translate_os_errors(OutputPathError), write_atomically(path, guard) as temporary_path:
            temporary_path.write_bytes(self._graph.function.content)


def compile_graph(
    example: FrameLike,
    calibration: CalibrationLike | None = None,
    *,
    batch_size: int = 1,
    model: PathLike | None = None,
    lam: float | None = None,
    focus_mm: float | None = None,
    device: Device = "auto",
) -> CompiledGraph:
    """Return the fastest path on a GPU from raw frames to the images of the network and of Tikhonov.

    They are those of `reconstructor(..., output="display", remove_lamps=False)`, in 8 bits.

    Args:
        example: A frame of a lit scene. It sets the shape, type and Bayer order, and tests the graph.
        calibration: A FlatCam calibration or its path. The default is the bundled one.
        batch_size: The number of frames in each call, up to 64.
        model: The path of an ONNX model, or "quality". The default is the bundled live network.
        lam: λ of Tikhonov. The default follows the calibration.
        focus_mm: The distance of the scene. The default is the calibration's.
        device: "auto", "cpu" or "cuda".

    Raises:
        FlatviewError: An argument is invalid, or the example does not fit the calibration.
    """
    arguments.check_integer("batch_size", batch_size, 1, MAX_BATCH_SIZE)
    arguments.check_positive(lam=lam)
    pipeline = create_pipeline(calibration, focus_mm, model, device)
    frame = arguments.resolve_frame(example, pipeline.calibration)
    return CompiledGraph(pipeline, frame, lam and float(lam), int(batch_size or 1))
