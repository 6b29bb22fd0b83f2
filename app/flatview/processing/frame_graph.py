"""The per-frame path as one ONNX graph, traced from the code that the CPU runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flatview.inference.compiled import CompiledFunction
from flatview.optics.frame import Frame, RawFrame
from flatview.optics.measurement import measure
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import Ranks, SVDCoefficients, combine_ranks
from flatview.processing.accelerator import GraphMeasurement
from flatview.processing.tone import ToneMapper
from flatview.reconstruct.base import PreparedFrame, Reconstruction, Reconstructor
from flatview.utils.errors import FlatviewError, ShapeError, format_shape

_TOLERANCE = 0.03  # RMS difference from the staged path, relative to its RMS


class _FrameTracer:
    """Traces the projection of frames like `example`, in the basis of `operator`."""

    def __init__(self, example: RawFrame, operator: SeparableOperator, ranks: Ranks) -> None:
        self.example, self.operator, self._ranks = example, operator, ranks

    def prepare_frame(self, raw: Any) -> PreparedFrame:
        """Return the prepared frame for an array or a traced tensor."""
        measurement = measure(replace(self.example, raw=raw), self.operator.calibration)
        return PreparedFrame(measurement, self.operator.project(measurement, self._ranks), self.operator)


class DisplayGraph:
    """Maps raw frames to the uint8 RGB that each of `reconstructors` displays, without leaving the device.

    It is stateless: it neither removes bright sources nor filters over time.
    """

    def __init__(
        self,
        example: RawFrame,
        operator: SeparableOperator,
        reconstructors: Mapping[str, Reconstructor],
        tone_mapper: ToneMapper,
        device: str,
        batch_size: int = 1,
    ) -> None:
        tracer = _FrameTracer(
            example, operator, combine_ranks(*(item.ranks for item in reconstructors.values()))
        )

        def render_images(raw: Any) -> dict[str, Any]:
            frame = tracer.prepare_frame(raw)
            return {
                name: tone_mapper.map_image(reconstructor.reconstruct_frame(frame)).to_uint8()
                for name, reconstructor in reconstructors.items()
            }

        self._shape, self._dtype = (batch_size, *example.raw.shape), example.raw.dtype
        self.function = CompiledFunction(render_images, example.raw, batch_size, device)
        _check_agreement(self(np.broadcast_to(example.raw, self._shape)), render_images(example.raw))

    def __call__(self, frames: np.ndarray) -> dict[str, np.ndarray]:
        """Return each method's images, shape (batch_size, height, width, 3), for a full batch of frames."""
        if (frames.shape, frames.dtype) != (self._shape, self._dtype):
            raise ShapeError(
                f"frames are {format_shape(frames.shape)} of {frames.dtype}; "
                f"expected {format_shape(self._shape)} of {self._dtype}"
            )
        return self.function(frames)


class ReconstructionGraph:
    """Maps one raw frame to its coefficients and to the linear result of each of `reconstructors`.

    The host then searches the coefficients for sources, and tone-maps with its own white level and colour.
    """

    def __init__(
        self,
        example: RawFrame,
        operator: SeparableOperator,
        ranks: Ranks,
        reconstructors: Sequence[Reconstructor],
        device: str,
    ) -> None:
        self.operator, self._tracer = operator, _FrameTracer(example, operator, ranks)
        self._reconstructors = reconstructors
        self._function = CompiledFunction(self._compute_outputs, example.raw, 1, device)
        _check_agreement(self._function(example.raw[None]), self._compute_outputs(example.raw))

    def measure(self, frame: Frame) -> GraphMeasurement:
        outputs = {name: array[0] for name, array in self._function(frame.raw[None]).items()}
        reconstructions = {
            reconstructor: Reconstruction(
                outputs[f"planes_{index}"],
                hints._replace(minimum_white=float(outputs.get(f"white_{index}", hints.minimum_white))),
                float(outputs.get(f"confidence_{index}", 1)),
            )
            for index, (reconstructor, hints) in enumerate(
                zip(self._reconstructors, self._hints, strict=True)
            )
        }
        coefficients = SVDCoefficients(outputs["coefficients"])
        return GraphMeasurement(frame, self.operator, coefficients, outputs["levels"], reconstructions)

    def _compute_outputs(self, raw: Any) -> dict[str, Any]:
        frame = self._tracer.prepare_frame(raw)
        assert frame.coefficients is not None
        outputs: dict[str, Any] = {
            "coefficients": frame.coefficients.augmented,
            "levels": frame.measurement.mean_levels,
        }
        results = [reconstructor.reconstruct_frame(frame) for reconstructor in self._reconstructors]
        self._hints = [result.rendering for result in results]
        for index, result in enumerate(results):
            outputs[f"planes_{index}"] = result.planes
            outputs[f"white_{index}"] = result.rendering.minimum_white
            outputs[f"confidence_{index}"] = result.confidence
        return {name: value for name, value in outputs.items() if not isinstance(value, float)}


def _check_agreement(batches: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> None:
    """Raise FlatviewError unless the last image of each batch matches what the staged path computes."""
    for name, values in expected.items():
        reference = values.astype(float)
        error, size = (np.sqrt(np.mean(item**2)) for item in (batches[name][-1] - reference, reference))
        if not error <= _TOLERANCE * size:
            raise FlatviewError(f"the graph's output {name!r} has an RMS error of {error:.3g} in {size:.3g}")
