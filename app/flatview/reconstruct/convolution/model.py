"""The implementation of ForwardModel for phase-mask and diffuser cameras."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

from flatview.inference.session import OnnxModel
from flatview.optics.convolution.calibration import ConvolutionCalibration
from flatview.optics.convolution.operator import ConvolutionOperator
from flatview.optics.measurement import Measurement
from flatview.optics.svd import Ranks
from flatview.reconstruct.base import PreparedFrame, Reconstructor
from flatview.reconstruct.convolution.admm import AdmmReconstructor
from flatview.reconstruct.convolution.autofocus import estimate_focus_distance
from flatview.reconstruct.convolution.wiener import ConvolutionFrame, WienerReconstructor, WienerSolver
from flatview.reconstruct.forward_model import Capability

_REASON = "{} needs the separable mask of a FlatCam; this calibration is a PSF."


class ConvolutionModel:
    """The operator, frame preparation and methods of a convolution camera."""

    default_model = "psf.onnx"
    unsupported_reasons: ClassVar[Mapping[Capability, str]] = {
        "source_removal": _REASON.format("Bright-source removal"),
        "source_tracking": _REASON.format("Bright-source tracking"),
    }

    def __init__(self, calibration: ConvolutionCalibration, thread_count: int) -> None:
        self.operator, self._thread_count = ConvolutionOperator(calibration), thread_count

    @cached_property
    def _solver(self) -> WienerSolver:
        return WienerSolver(self.operator)

    def prepare_frame(
        self,
        measurement: Measurement,
        ranks: Ranks | None,
        fit_sources: bool,
        previous: PreparedFrame | None = None,
    ) -> PreparedFrame:
        """`fit_sources` announces diagnostics, which share the spectrum with the methods."""
        spectrum = self._solver.compute_spectrum(measurement.planes) if fit_sources else None
        return ConvolutionFrame(measurement, solver=self._solver, spectrum=spectrum)

    def create_tikhonov(self, regularization_weight: float | None) -> Reconstructor:
        return WienerReconstructor(self._solver, regularization_weight)

    def create_tv(self, regularization_weight: float | None, warm_start: bool = False) -> Reconstructor:
        return AdmmReconstructor(self._solver, regularization_weight, warm_start, self._thread_count)

    def create_network(self, model: OnnxModel) -> Reconstructor:
        from flatview.reconstruct.convolution.network import ConvolutionNetworkReconstructor

        return ConvolutionNetworkReconstructor(self._solver, model)

    def add_source_removal(self, reconstructor: Reconstructor) -> Reconstructor:
        return reconstructor

    def estimate_focus_distance(self, measurement: Measurement) -> float:
        return estimate_focus_distance(measurement, self._solver)
