"""The options of the live view, and the result that the worker computes for one frame."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flatview.diagnose.tracking import TrackedSource
from flatview.optics.frame import CameraSettings, Frame
from flatview.processing.pipeline import Pipeline
from flatview.processing.tone import ToneMappedImage
from flatview.reconstruct.base import PreparedFrame, Reconstruction
from flatview.reconstruct.bright_sources.removal import force_subtraction

METHOD_TITLES = {"network": "Network", "tikhonov": "Tikhonov", "tv": "TV"}


@dataclass(frozen=True)
class PaneConfig:
    """The method of one pane. A `regularization_weight` of None selects the method's default."""

    method: str
    regularization_weight: float | None = None
    remove_sources: bool = False
    temporal: bool = False

    @classmethod
    def from_method(cls, method: str, regularization_weight: float | None = None) -> "PaneConfig":
        """Return the defaults of `method`: only the network removes sources and filters over time."""
        return cls(method, regularization_weight, method == "network", method == "network")

    @property
    def title(self) -> str:
        return METHOD_TITLES[self.method]


@dataclass(frozen=True)
class ViewOptions:
    """Options that can change between two frames."""

    panes: tuple[PaneConfig, ...] = (PaneConfig.from_method("network"), PaneConfig.from_method("tikhonov"))
    average_count: int = 1
    levels_locked: bool = False
    shows_difference: bool = False

    def replace_pane(self, index: int, **changes: Any) -> "ViewOptions":
        """Return a copy in which pane `index` has `changes` applied."""
        panes = list(self.panes)
        panes[index] = replace(panes[index], **changes)
        return replace(self, panes=tuple(panes))

    def replace_tikhonov_weight(self, weight: float | None) -> "ViewOptions":
        return self.replace_weight("tikhonov", weight)

    def replace_weight(self, method: str, weight: float | None) -> "ViewOptions":
        """Return a copy in which every pane that shows `method` has the regularization weight `weight`."""
        panes = (replace(p, regularization_weight=weight) if p.method == method else p for p in self.panes)
        return replace(self, panes=tuple(panes))


@dataclass(frozen=True, eq=False)
class PaneView:
    """One pane's reconstruction of a frame."""

    config: PaneConfig
    pipeline: Pipeline  # the pane's own, which may differ from the session's in model and calibration
    title: str
    subtitle: str  # the parameters and the processing that distinguish this image
    regularization_weight: float | None  # λ as applied; None for a method without one
    prepared: PreparedFrame
    reconstruction: Reconstruction
    image: ToneMappedImage
    pixels: np.ndarray  # `image` as uint8 RGB at the smoothed white level

    @property
    def has_linear_output(self) -> bool:
        return self.pipeline.tone_mapper.has_linear_output(self.reconstruction)

    def reconstruct_linear(self) -> Reconstruction:
        """Return `reconstruction`, or that of this one frame if a bright source was left in the image.

        A network preserves the light of a source only if it is subtracted first.
        """
        config, fit = self.config, self.prepared.source_fit
        if not (config.remove_sources and fit and fit.sources) or fit.is_subtracted:
            return self.reconstruction
        reconstructor = self.pipeline.create_reconstructor(config.method, config.regularization_weight, True)
        return reconstructor.reconstruct_frame(force_subtraction(self.prepared))

    def render_linear_image(self) -> np.ndarray:
        """Return float32 RGB that is proportional to the light. Requires `has_linear_output`."""
        return self.pipeline.tone_mapper.render_linear(self.reconstruct_linear())

    def render_file_image(self) -> np.ndarray:
        """Return the float32 RGB image in [0, 1] that `flatview reconstruct` would write."""
        return self.pipeline.tone_mapper.render_image(self.reconstruction)


@dataclass(frozen=True, eq=False)
class DifferenceView:
    """The absolute difference of the two panes' images."""

    title: str
    subtitle: str
    pixels: np.ndarray  # uint8 RGB


@dataclass(frozen=True, eq=False)
class LiveResult:
    """Everything that the panes and the diagnostics show, all of it computed from one frame."""

    generation: int  # incremented by each change of source, calibration, model or focus
    frame_index: int  # counts the frames submitted to the worker
    frame: Frame  # the mean of `averaged_count` frames, including the background
    averaged_count: int
    background: Frame | None  # subtracted from `prepared` and from every view
    pipeline: Pipeline
    options: ViewOptions
    prepared: PreparedFrame  # by `pipeline`
    sources: tuple[TrackedSource, ...]
    views: tuple[PaneView, ...]  # in the order of `options.panes`
    difference: DifferenceView | None  # None unless `options.shows_difference`

    @property
    def bayer(self) -> str:
        return self.frame.bayer or self.pipeline.calibration.bayer


def describe_settings(settings: CameraSettings) -> str:
    """Return the exposure and the gain as text, as far as they are known."""
    fields = ("exposure", settings.exposure_ms, "ms"), ("gain", settings.gain_db, "dB")
    return " · ".join(f"{name} {value:.4g} {unit}" for name, value, unit in fields if value is not None)
