"""The protocol that ties a forward model's operator, frame preparation and methods together."""

from collections.abc import Mapping
from typing import ClassVar, Literal, Protocol

from flatview.inference.session import OnnxModel
from flatview.optics.measurement import Measurement
from flatview.optics.operators import LinearOperator
from flatview.optics.svd import Ranks
from flatview.reconstruct.base import PreparedFrame, Reconstructor

Capability = Literal["source_removal", "source_tracking"]


class ForwardModel(Protocol):
    """What the pipeline needs of one kind of camera. It is built from a calibration and a thread count."""

    unsupported_reasons: ClassVar[Mapping[Capability, str]]  # a sentence for each capability that it lacks

    @property
    def operator(self) -> LinearOperator: ...

    @property
    def default_model(self) -> str:
        """The file name of the bundled network."""

    def prepare_frame(
        self,
        measurement: Measurement,
        ranks: Ranks | None,
        fit_sources: bool,
        previous: PreparedFrame | None = None,
    ) -> PreparedFrame:
        """Compute what the methods share: coefficients up to `ranks`, and the source fit if supported.

        The fit may continue from that of `previous`, an earlier frame of the same stream, which is faster.
        """

    def create_tikhonov(self, regularization_weight: float | None) -> Reconstructor: ...

    def create_tv(self, regularization_weight: float | None, warm_start: bool = False) -> Reconstructor:
        """With `warm_start`, the solver may start from its solution for the previous frame."""

    def create_network(self, model: OnnxModel) -> Reconstructor: ...

    def add_source_removal(self, reconstructor: Reconstructor) -> Reconstructor:
        """Return `reconstructor` with bright sources fitted separately, or as is if that is unsupported."""

    def estimate_focus_distance(self, measurement: Measurement) -> float:
        """Return the scene's distance in mm. Raises ParameterError if that is unsupported."""
