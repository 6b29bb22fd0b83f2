"""The pipeline: the one place that resolves calibration, focus, model and device."""

import dataclasses
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from flatview.inference.models import load_model, resolve_model_path
from flatview.inference.session import Device, OnnxModel, check_device, get_bundled_model_path
from flatview.io.calibration_file import get_bundled_calibration_path, load_calibration
from flatview.io.calibration_registry import find_calibration
from flatview.optics.calibration import BaseCalibration
from flatview.optics.colour import ColourSettings
from flatview.optics.focus import refocus_calibration
from flatview.optics.frame import Frame
from flatview.optics.measurement import Measurement, measure
from flatview.optics.svd import Ranks, combine_ranks
from flatview.processing.accelerator import create_accelerator
from flatview.processing.tone import ToneMapper
from flatview.reconstruct.base import PreparedFrame, Reconstruction, Reconstructor
from flatview.reconstruct.bright_sources.removal import SourceRemovalReconstructor
from flatview.reconstruct.forward_model import Capability
from flatview.reconstruct.registry import METHOD_NAMES, create_forward_model
from flatview.reconstruct.temporal import TemporalFilter, TemporalReconstructor
from flatview.utils.errors import ParameterError
from flatview.utils.threads import get_default_thread_count, single_blas_thread

if TYPE_CHECKING:
    from flatview.io.frames import FrameSequence

CalibrationOrigin = Literal["requested", "recording", "registry", "bundled"]


@dataclass(frozen=True)
class PipelineConfig:
    """What the user asked for. None selects the source's default, or else the bundled one."""

    calibration: BaseCalibration | Path | None = None
    model: Path | str | None = None
    focus_mm: float | None = None
    device: Device = "auto"
    thread_count: int | None = None  # for one frame; None is every physical core
    full_precision: bool = False  # run the network in float32, as linear output on the CPU does in any case


@dataclass(frozen=True)
class SourceDefaults:
    """The set-up that a recording stores, or the identity of a camera in the calibration registry."""

    calibration_path: Path | None = None
    focus_mm: float | None = None
    camera_identity: str = ""

    @classmethod
    def from_frames(cls, frames: "FrameSequence") -> "SourceDefaults":
        return cls(frames.calibration_path, frames.focus_mm)


class Pipeline:
    """A resolved set-up, from frames to reconstructions. It is immutable, and threads may share it.

    Attributes:
        base_calibration: the calibration as loaded.
        calibration: the calibration at `focus_mm`.
        calibration_path: None if the calibration was passed as an object.
    """

    def __init__(
        self, config: PipelineConfig = PipelineConfig(), defaults: SourceDefaults = SourceDefaults()
    ) -> None:
        check_device(config.device)
        self.config, self.defaults = config, defaults
        self._model: OnnxModel | None = None
        self._load_calibration()
        self._apply_focus()

    @property
    def model(self) -> OnnxModel:
        """The network, loaded on first use."""
        if self._model is None:
            config = self.config
            self._model = load_model(
                self.model_path, self._thread_count, config.device, not config.full_precision
            )
        return self._model

    @property
    def model_path(self) -> Path:
        return resolve_model_path(
            self.config.model or get_bundled_model_path(self._forward_model.default_model)
        )

    @property
    def input_paths(self) -> list[Path]:
        """The files that the pipeline reads, for an OutputGuard."""
        return [path for path in (self.calibration_path, self.model_path) if path]

    def replace(self, defaults: SourceDefaults | None = None, **config_changes: Any) -> "Pipeline":
        """Return a pipeline with these changes. A calibration or model that is named again is read again."""
        other = copy(self)
        other.config, other.defaults = (
            dataclasses.replace(self.config, **config_changes),
            defaults or self.defaults,
        )
        check_device(other.config.device)
        if "calibration" in config_changes or other._find_calibration() != self._calibration_source:
            other._load_calibration()
        unchanged = self.base_calibration, self.focus_mm, self._thread_count, self.config.device
        if (other.base_calibration, other.focus_mm, other._thread_count, other.config.device) != unchanged:
            other._apply_focus()
        if (
            config_changes.keys() & {"model", "device", "thread_count", "full_precision"}
            or other.model_path != self.model_path
        ):
            other._model = None
        return other

    @property
    def focus_mm(self) -> float | None:
        """None is the calibration's own distance."""
        return self.defaults.focus_mm if self.config.focus_mm is None else self.config.focus_mm

    def adjust_colour(self, settings: ColourSettings) -> "Pipeline":
        """Return a pipeline whose calibration has `settings`. Existing reconstructors remain valid."""
        other = copy(self)
        other.base_calibration = dataclasses.replace(self.base_calibration, **vars(settings))
        other.calibration = dataclasses.replace(self.calibration, **vars(settings))
        other.tone_mapper = ToneMapper(other.calibration)
        return other

    @single_blas_thread
    def autofocus(self, frame: Frame) -> "Pipeline":
        """Return a pipeline that is focused on the scene of `frame`."""
        unfocused = create_forward_model(self.base_calibration)
        return self.replace(focus_mm=unfocused.estimate_focus_distance(measure(frame, self.base_calibration)))

    @single_blas_thread
    def create_reconstructor(
        self,
        method: str = "network",
        regularization_weight: float | None = None,
        remove_sources: bool | None = None,
        temporal: bool | TemporalFilter = False,
        warm_start: bool = False,
    ) -> Reconstructor:
        """Return the named method. By default only the network removes sources: the others are baselines.

        With `temporal`, the reconstructor is stateful, and takes frames in order on one thread. Pass a
        TemporalFilter to continue or reset its history. `warm_start` has the same conditions, and only
        lets an iterative solver start from the previous solution.
        """
        reconstructor = self.create_method(method, regularization_weight, warm_start or bool(temporal))
        # The filter changes the planes, which a model that crops the mosaic itself does not read.
        if temporal and not getattr(reconstructor, "reads_raw_frame", False):
            history = TemporalFilter() if temporal is True else temporal
            reconstructor = TemporalReconstructor(reconstructor, self.operator, history)
        elif self._accelerator:
            reconstructor = self._accelerator.adapt_reconstructor(reconstructor)
        if method == "network" if remove_sources is None else remove_sources:
            return self._forward_model.add_source_removal(reconstructor)
        return reconstructor

    def create_method(
        self, method: str, regularization_weight: float | None = None, warm_start: bool = False
    ) -> Reconstructor:
        """Return the named method alone, without source removal or temporal filter."""
        if method == "network":
            return self._forward_model.create_network(self.model)
        if method == "tikhonov":
            return self._forward_model.create_tikhonov(regularization_weight)
        if method == "tv":
            return self._forward_model.create_tv(regularization_weight, warm_start)
        raise ParameterError(f"there is no method {method!r}; choose from {', '.join(METHOD_NAMES)}")

    def get_unsupported_reason(self, capability: Capability) -> str:
        """Return why this kind of camera lacks `capability`, or "" if it has it."""
        return self._forward_model.unsupported_reasons.get(capability, "")

    def prepare_frame(
        self,
        frame: Frame | Measurement,
        reconstructors: Sequence[Reconstructor] = (),
        fit_sources: bool = False,
        previous: PreparedFrame | None = None,
        minimum_ranks: Ranks | None = None,
    ) -> PreparedFrame:
        """Compute once what `reconstructors` share. `fit_sources` adds the source fit for diagnostics.

        The fit continues from that of `previous`, an earlier frame of the same stream, which is faster.
        """
        accelerator = self._accelerator if reconstructors and isinstance(frame, Frame) else None
        if not isinstance(frame, Measurement):
            measurement = accelerator.measure(frame, reconstructors) if accelerator else None
            frame = measurement or measure(frame, self.calibration, thread_count=self._thread_count)
        ranks = combine_ranks(minimum_ranks, *(item.ranks for item in reconstructors))
        fit_sources |= any(isinstance(item, SourceRemovalReconstructor) for item in reconstructors)
        prepared = self._forward_model.prepare_frame(
            frame, ranks if all(ranks) else None, fit_sources, previous
        )
        if accelerator:
            accelerator.update_graph(prepared, reconstructors)
        return prepared

    def reconstruct_frame(self, frame: Frame | Measurement, reconstructor: Reconstructor) -> Reconstruction:
        return reconstructor.reconstruct_frame(self.prepare_frame(frame, [reconstructor]))

    @property
    def _thread_count(self) -> int:
        return self.config.thread_count or get_default_thread_count()

    def _find_calibration(self) -> tuple[BaseCalibration | Path, CalibrationOrigin]:
        if self.config.calibration is not None:
            return self.config.calibration, "requested"
        if self.defaults.calibration_path:
            return self.defaults.calibration_path, "recording"
        if self.defaults.camera_identity and (path := find_calibration(self.defaults.camera_identity)):
            return path, "registry"
        return get_bundled_calibration_path(), "bundled"

    def _load_calibration(self) -> None:
        source, self.calibration_origin = self._calibration_source = self._find_calibration()
        self.calibration_path = None if isinstance(source, BaseCalibration) else Path(source)
        self.base_calibration = source if isinstance(source, BaseCalibration) else load_calibration(source)

    def _apply_focus(self) -> None:
        calibration, focus_mm = self.base_calibration, self.focus_mm
        self.calibration = calibration if focus_mm is None else refocus_calibration(calibration, focus_mm)
        self._forward_model = create_forward_model(self.calibration, self._thread_count)
        self.operator = self._forward_model.operator
        self.tone_mapper = ToneMapper(self.calibration)
        self._accelerator = create_accelerator(self.config.device)
