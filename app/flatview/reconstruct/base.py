"""The input and the output of every reconstruction method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from flatview.optics.bayer import convert_planes_to_rgb
from flatview.optics.measurement import Measurement
from flatview.optics.operators import DiagonalizableOperator
from flatview.optics.svd import Ranks, SVDCoefficients
from flatview.utils.errors import FlatviewError

if TYPE_CHECKING:
    from flatview.reconstruct.bright_sources.source import BrightSource, SourceFit


@dataclass(frozen=True, eq=False)
class PreparedFrame:
    """What the methods and diagnostics share for one frame, computed once."""

    measurement: Measurement
    coefficients: SVDCoefficients | None = None
    operator: DiagonalizableOperator | None = None  # the one that projected `coefficients`
    source_fit: "SourceFit | None" = None  # None if sources were not searched for

    def get_coefficients(
        self, operator: DiagonalizableOperator, ranks: Ranks | None = None
    ) -> SVDCoefficients:
        """Return the leading coefficients in the basis of `operator`. Project again only if necessary."""
        ranks = ranks or operator.truncation_ranks
        if self.operator:
            operator = operator.with_polarity(self.operator.polarity)
        if self.coefficients and operator is self.operator and self.coefficients.has_ranks(ranks):
            return self.coefficients.truncate(ranks)
        return operator.project(self.measurement, ranks)


class RenderingHints(NamedTuple):
    """How to display a method's output.

    White is min(maximum, headroom · the `white_quantile` of the image), and at least `minimum_white`.
    """

    white_quantile: float = 1.0
    headroom: float = 1.0  # a factor on tone-mapped values
    minimum_white: float = 1e-6
    is_display_referred: bool = False  # colour and tone were learned, so the calibration's do not apply
    is_saved_linear: bool = False  # files hold the paper's rendering: linear, and scaled to the maximum


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """The linear light of a scene in the camera's colours, neither clipped nor normalized."""

    planes: np.ndarray  # float32, (channel_count, height, width); the grid may be coarser than the scene's
    rendering: RenderingHints = field(default_factory=RenderingHints)
    confidence: float = 1.0  # from 0 to 1; fades the display of a frame that contains only noise
    sources: "tuple[BrightSource, ...]" = ()  # subtracted before reconstruction, so absent from `planes`
    temporal_depth: float = 1.0  # the effective number of frames that the temporal filter averaged
    recompute: Callable[[], np.ndarray] | None = None  # gives `planes` in float32, if they came from int8

    def __post_init__(self) -> None:
        if isinstance(self.planes, np.ndarray) and not np.isfinite(np.vdot(self.planes, self.planes)):
            raise FlatviewError(
                "the reconstruction contains NaN or infinite values; check the frame and the model"
            )

    @property
    def image(self) -> np.ndarray:
        """Linear RGB, shape (height, width, 3)."""
        return convert_planes_to_rgb(self.planes)


class Reconstructor(Protocol):
    """A reconstruction method. Threads may share one, unless it filters over time."""

    @property
    def ranks(self) -> Ranks | None:
        """The ranks of the coefficients that it reads, or None if it reads the measurement's planes."""

    def reconstruct_frame(self, frame: PreparedFrame) -> Reconstruction: ...


class FilteringReconstructor(ABC):
    """Modifies each frame, and runs another reconstructor on the result."""

    def __init__(self, reconstructor: Reconstructor) -> None:
        self.reconstructor, self.ranks = reconstructor, reconstructor.ranks

    @abstractmethod
    def filter_frame(self, frame: PreparedFrame) -> tuple[PreparedFrame, dict[str, Any]]:
        """Return the modified frame, and the fields of `Reconstruction` that describe the modification."""

    def reconstruct_frame(self, frame: PreparedFrame) -> Reconstruction:
        return defer_reconstruction(self, frame)()


def defer_reconstruction(reconstructor: Reconstructor, frame: PreparedFrame) -> Callable[[], Reconstruction]:
    """Apply the filters of `reconstructor` now. Return a function, for any thread, that runs its method."""
    fields: dict[str, Any] = {}
    while isinstance(reconstructor, FilteringReconstructor):
        (frame, new_fields), reconstructor = reconstructor.filter_frame(frame), reconstructor.reconstructor
        fields |= new_fields
    reconstruct = partial(reconstructor.reconstruct_frame, frame)
    return (lambda: replace(reconstruct(), **fields)) if fields else reconstruct
