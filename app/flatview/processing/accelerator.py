"""Moves a stream of frames onto one compiled graph, once its methods have stopped changing."""

import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from flatview.inference.session import Device, is_cuda_driver_installed
from flatview.optics.frame import Frame, RawFrame
from flatview.optics.measurement import Measurement, measure
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import SVDCoefficients
from flatview.reconstruct.base import PreparedFrame, Reconstruction, Reconstructor
from flatview.reconstruct.bright_sources.removal import SourceRemovalReconstructor
from flatview.reconstruct.network import NetworkReconstructor
from flatview.reconstruct.tikhonov import TikhonovReconstructor
from flatview.utils.errors import FlatviewError, format_error

if TYPE_CHECKING:
    from flatview.processing.frame_graph import ReconstructionGraph

logger = logging.getLogger(__name__)

COMPILE_FRAME_COUNT = 16  # consecutive frames with the same methods, after which compiling pays


class GraphMeasurement(Measurement):
    """A frame that a graph has projected and reconstructed. Its planes are extracted on first use."""

    def __init__(
        self,
        frame: Frame,
        operator: SeparableOperator,
        coefficients: SVDCoefficients,
        mean_levels: np.ndarray,
        reconstructions: Mapping[Reconstructor, Reconstruction],
    ) -> None:
        self._calibration, self.reconstructions = operator.calibration, reconstructions
        self.frame: Frame = replace(frame, bayer=frame.bayer or self._calibration.bayer)
        self.is_interpolated, self.is_difference, self.mean_levels = True, False, mean_levels
        self.coefficients, self.projection = coefficients, (operator, coefficients)

    @cached_property
    def planes(self) -> np.ndarray:  # type: ignore[override]
        return measure(self.frame, self._calibration).planes


class GraphReconstructor:
    """Returns the graph's result for an unmodified frame, and runs `reconstructor` on any other."""

    def __init__(self, reconstructor: Reconstructor) -> None:
        self.reconstructor, self.ranks = reconstructor, reconstructor.ranks

    def reconstruct_frame(self, frame: PreparedFrame) -> Reconstruction:
        measurement = frame.measurement
        if (
            isinstance(measurement, GraphMeasurement)
            and frame.coefficients is measurement.coefficients
            and self.reconstructor in measurement.reconstructions
        ):
            return measurement.reconstructions[self.reconstructor]
        return self.reconstructor.reconstruct_frame(frame)


class FrameAccelerator:
    """Holds the graph for the latest methods and frame format on `device`. Threads may share it."""

    def __init__(self, device: str) -> None:
        self._device, self._lock = device, threading.Lock()
        self._key, self._frame_count = object(), 0
        self._graph: ReconstructionGraph | None = None
        self._has_failed = False

    def adapt_reconstructor(self, reconstructor: Reconstructor) -> Reconstructor:
        """Return `reconstructor`, marked for inclusion in the graph if it can be traced."""
        is_traceable = isinstance(reconstructor, NetworkReconstructor | TikhonovReconstructor)
        return GraphReconstructor(reconstructor) if is_traceable else reconstructor

    def measure(self, frame: Frame, reconstructors: Sequence[Reconstructor]) -> Measurement | None:
        """Return the graph's measurement, or None if the staged path must process `frame`."""
        with self._lock:
            if (key := _create_key(frame, reconstructors)) != self._key:
                self._key, self._frame_count, self._graph = key, 0, None
            self._frame_count += 1
            try:
                return self._graph.measure(frame) if self._graph else None
            except FlatviewError:  # not finite: the staged path continues in float32, or names the cause
                self._frame_count, self._graph = 0, None
                return None

    def update_graph(self, prepared: PreparedFrame, reconstructors: Sequence[Reconstructor]) -> None:
        """Compile the graph, with `prepared` as its example, if enough frames like it have passed."""
        frame, operator, coefficients = prepared.measurement.frame, prepared.operator, prepared.coefficients
        if not (isinstance(frame, RawFrame) and isinstance(operator, SeparableOperator) and coefficients):
            return
        with self._lock:
            is_current = self._graph and self._graph.operator is operator
            if is_current or self._has_failed or self._frame_count < COMPILE_FRAME_COUNT:
                return
            from flatview.processing.frame_graph import ReconstructionGraph  # imports onnx, which is slow

            methods = [
                item.reconstructor
                for item in map(_unwrap, reconstructors)
                if isinstance(item, GraphReconstructor)
            ]
            try:
                self._graph = ReconstructionGraph(frame, operator, coefficients.ranks, methods, self._device)
            except Exception as error:
                self._graph, self._has_failed = None, True
                logger.info("Frames are projected on the CPU: %s", format_error(error)[:200])


def create_accelerator(device: Device) -> FrameAccelerator | None:
    """Return an accelerator if `device` may be a GPU. On the CPU, the staged path is faster."""
    return FrameAccelerator("CUDA") if device != "cpu" and is_cuda_driver_installed() else None


def _create_key(frame: Frame, reconstructors: Sequence[Reconstructor]) -> object:
    return type(frame), frame.raw.shape, frame.raw.dtype, frame.bayer, tuple(reconstructors)


def _unwrap(reconstructor: Reconstructor) -> Reconstructor:
    return (
        reconstructor.reconstructor
        if isinstance(reconstructor, SourceRemovalReconstructor)
        else reconstructor
    )
