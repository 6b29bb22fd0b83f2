"""The live session: a source, its pipeline and the inference worker."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from flatview.acquisition.capture import CaptureThread, start_capture
from flatview.acquisition.exposure import AutoExposureController
from flatview.camera.base import Camera, CameraInfo
from flatview.camera.factory import create_camera
from flatview.camera.replay import ReplayCamera
from flatview.camera.simulated import SimulatedCamera
from flatview.io.calibration_file import get_bundled_calibration_path, load_calibration
from flatview.live.feed import FrameFeed, has_still_images
from flatview.live.pipelines import PaneOverride, PipelineState, create_pipeline_state
from flatview.live.result import ViewOptions
from flatview.live.worker import InferenceWorker
from flatview.optics.calibration import BaseCalibration
from flatview.optics.colour import ColourSettings
from flatview.optics.frame import Frame
from flatview.processing.pipeline import Pipeline, PipelineConfig, SourceDefaults
from flatview.simulation.scenes import LED_PERCENT_RANGE, create_led
from flatview.utils.errors import (
    CalibrationError,
    FileFormatError,
    FlatviewError,
    ParameterError,
    prefix_errors,
)

logger = logging.getLogger(__name__)

_RESERVED_CORE_COUNT = 2  # for capture, the worker's first stage and painting
_MAX_THREAD_COUNT = 4


class LiveSession:
    """Stream frames from a source through the inference worker, until `close`.

    The methods that change the source or the pipeline block, and change nothing if they raise. Call them
    from one thread at a time. `set_colour` and `set_paused` return at once, on any thread.

    Captures that are not a recording open paused, as stills, unless `fps` or `plays_stills` is given.

    Attributes:
        calibration_error: why the camera's registered calibration is not in use, or "".
        input_paths: every file that the session has opened, for an OutputGuard.
    """

    def __init__(
        self,
        source: str | Camera | None = None,
        config: PipelineConfig | None = None,
        fps: float | None = None,
        options: ViewOptions | None = None,
        bit_depth: int | None = None,
        plays_stills: bool = False,
    ) -> None:
        config, options = config or PipelineConfig(), options or ViewOptions()
        spare_core_count = (psutil.cpu_count(logical=False) or 1) - _RESERVED_CORE_COUNT
        thread_count = config.thread_count or min(max(spare_core_count, 1), _MAX_THREAD_COUNT)
        pipeline = Pipeline(replace(config, thread_count=thread_count))
        self._requested = pipeline if config.calibration else None  # holds the user's choice of calibration
        self._bit_depth = bit_depth
        self.input_paths: set[Path] = set()
        camera, error = self._create_camera(source, fps, plays_stills)
        self.capture = start_capture(camera)
        try:
            pipeline, self.calibration_error = _apply_source_defaults(pipeline, self.capture, error)
            # An uncalibrated camera opens whatever its frame shape, so that the user can calibrate it.
            if not self.calibration_error and (config.calibration or self.info.kind != "camera"):
                with prefix_errors(source if isinstance(source, str) else self.info.identity):
                    pipeline.calibration.check_frame_shape(self.info.shape)
            state = create_pipeline_state(pipeline, (PaneOverride(),) * len(options.panes))
        except BaseException:
            self.capture.stop()
            raise
        self.worker = InferenceWorker(state, options)
        self.auto_exposure = AutoExposureController(self.capture)
        self._connect_feed()
        self.worker.start()

    def __enter__(self) -> "LiveSession":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def info(self) -> CameraInfo:
        return self.capture.wait_until_open()

    @property
    def pipeline(self) -> Pipeline:
        """The pipeline of the session's calibration and model, with the colour settings in use."""
        return self.worker.pipeline

    @property
    def is_paused(self) -> bool:
        return self.worker.is_paused

    @property
    def is_stills(self) -> bool:
        return self.is_paused and has_still_images(self.capture.camera)

    def close(self) -> None:
        self.capture.stop()
        self.worker.stop()

    def set_paused(self, is_paused: bool) -> None:
        """Hold the current frame, to which later changes still apply. A recording continues."""
        self._feed.set_paused(is_paused)

    def set_colour(self, settings: ColourSettings | None) -> None:
        """Apply `settings` to both panes, until another calibration is loaded. None restores its own."""
        self.worker.set_colour(settings)

    def switch_on_led(self, percent: float) -> None:
        """Add an LED with `percent` of a white scene's light. Raises ParameterError without the simulator."""
        camera, (minimum, maximum) = self.capture.camera, LED_PERCENT_RANGE
        if not isinstance(camera, SimulatedCamera):
            raise ParameterError(f"only the simulator has an LED; the source is {self.info.identity}")
        if not minimum <= percent <= maximum:
            raise ParameterError(f"the LED's light is {percent:g}%; expected {minimum:g} to {maximum:g}")
        camera.led = create_led(camera.calibration.scene_shape, percent / 100)

    def open_source(self, source: str | Camera, fps: float | None = None) -> None:
        """Switch to `source` once it streams. A recording brings its own calibration, and focus if any."""
        camera, error = self._create_camera(source, fps)
        previous_capture, capture = self.capture, start_capture(camera, self.capture)
        if capture is previous_capture:
            return
        try:
            previous, defaults = self.worker.state.pipeline, _get_source_defaults(capture)
            requested = None if defaults.calibration_path else self._requested
            calibration = requested.config.calibration if requested else None
            changes: dict[str, Any] = {"focus_mm": None} if defaults.focus_mm else {}
            if calibration is not previous.config.calibration:
                changes["calibration"] = calibration
            pipeline, error = _apply_source_defaults(previous, capture, error, **changes)
            state = self._adapt_state(pipeline, capture.wait_until_open().shape)
        except BaseException:
            capture.stop()
            raise
        previous_capture.remove_sink(self._feed.forward_frame)
        self.worker.set_state(
            state, pipeline.base_calibration is previous.base_calibration, is_new_source=True
        )
        self.capture, self.calibration_error = capture, error
        self.auto_exposure.switch_capture(capture)
        previous_capture.stop()
        self._connect_feed()

    def load_calibration(self, path: Path | None) -> None:
        """Use the calibration at `path` (None: the bundled one), at its own focus distance and colour."""
        pipeline = self._replace_focus(None, calibration=path or get_bundled_calibration_path())
        self._set_state(self._adapt_state(pipeline, self.info.shape), keeps_colour=False)
        self._requested, self.calibration_error = pipeline if path else None, ""

    def adopt_calibration(self, calibration: BaseCalibration) -> None:
        """Use a modified copy of the current calibration, at the current focus distance."""
        self._set_pipeline(pipeline := self.worker.state.pipeline.replace(calibration=calibration))
        self._requested = pipeline

    def load_model(self, model: Path | str | None) -> None:
        """Use the model at a path, or with a bundled name. None selects the calibration's default."""
        self._set_pipeline(self.worker.state.pipeline.replace(model=model))

    def set_focus(self, distance_mm: float | None) -> None:
        """Refocus at `distance_mm` (None: the calibration's own distance)."""
        self._set_pipeline(self._replace_focus(distance_mm))

    def autofocus(self, frame: Frame) -> None:
        self._set_pipeline(self.worker.state.pipeline.autofocus(frame))

    def override_pane(self, index: int, **changes: Any) -> None:
        """Change the fields of the `PaneOverride` of pane `index`."""
        previous = self.worker.state
        overrides = list(previous.overrides)
        overrides[index] = override = replace(overrides[index], **changes)
        state = create_pipeline_state(previous.pipeline, tuple(overrides), previous.paused_model)
        if override.calibration:
            with prefix_errors(self.info.identity):
                state.running_pipelines[index].calibration.check_frame_shape(self.info.shape)
        self._set_state(state)

    def set_paused_model(self, model: Path | str | None) -> None:
        """Use `model` for paused frames and stills, in each pane that has no model of its own."""
        state = self.worker.state
        self._set_state(create_pipeline_state(state.pipeline, state.overrides, model))

    def _replace_focus(self, distance_mm: float | None, **changes: Path) -> Pipeline:
        pipeline = self.worker.state.pipeline
        return pipeline.replace(replace(pipeline.defaults, focus_mm=None), focus_mm=distance_mm, **changes)

    def _adapt_state(self, pipeline: Pipeline, frame_shape: tuple[int, ...]) -> PipelineState:
        """Return the state for a new source or calibration, without the choices that cannot apply to it."""
        state = self.worker.state
        if type(pipeline.calibration) is not type(state.pipeline.calibration):
            return create_pipeline_state(
                pipeline.replace(model=None, focus_mm=None), (PaneOverride(),) * len(state.overrides)
            )
        overrides = state.overrides
        if frame_shape != self.info.shape:
            overrides = tuple(replace(override, calibration=None) for override in overrides)
        return create_pipeline_state(pipeline, overrides, state.paused_model)

    def _set_pipeline(self, pipeline: Pipeline) -> None:
        state = self.worker.state
        self._set_state(create_pipeline_state(pipeline, state.overrides, state.paused_model))

    def _set_state(self, state: PipelineState, keeps_colour: bool = True) -> None:
        self.worker.set_state(state, keeps_colour)
        self._track_input_paths()

    def _connect_feed(self) -> None:
        self._track_input_paths()
        self._feed = FrameFeed(self.capture.camera, self.worker)
        self.capture.add_sink(self._feed.forward_frame)

    def _track_input_paths(self) -> None:
        camera, state = self.capture.camera, self.worker.state
        source_paths = camera.frames.input_paths if isinstance(camera, ReplayCamera) else ()
        pipelines = state.pipeline, *state.running_pipelines, *state.paused_pipelines
        self.input_paths = self.input_paths.union(source_paths, *(item.input_paths for item in pipelines))

    def _create_camera(
        self, source: str | Camera | None, fps: float | None, plays_stills: bool = False
    ) -> tuple[Camera, str]:
        """Return the camera, and an error message if the simulator's registered mask could not be used."""
        if not isinstance(source, str | None):
            return source, ""
        calibration = self._requested.base_calibration if self._requested else None
        try:
            camera = create_camera(source, calibration, fps, self._bit_depth)
        except (CalibrationError, FileFormatError) as error:
            if calibration or (source or "sim").partition(":")[0] != "sim":
                raise
            return create_camera(source, load_calibration(), fps), _report_fallback(error)
        if isinstance(camera, ReplayCamera) and has_still_images(camera):
            camera.is_playing = plays_stills or fps is not None
        return camera, ""


def describe_pipeline_changes(previous: Pipeline, current: Pipeline) -> Iterator[str]:
    """Yield one line per difference in calibration, colour, model and focus, for a recording's event log."""
    before, after, colour = (
        vars(previous.base_calibration),
        vars(current.base_calibration),
        current.calibration.colour_settings,
    )
    if any(after[name] is not before.get(name) for name in after.keys() - vars(colour).keys()):
        yield f"calibration {current.calibration_path.name if current.calibration_path else 'object'}"
    if colour != previous.calibration.colour_settings:
        yield ", ".join(f"{name} {value}" for name, value in vars(colour).items())
    if current.model.sha256 != previous.model.sha256:
        yield f"model {current.model.path.name}, SHA-256 {current.model.sha256}"
    if current.focus_mm != previous.focus_mm:
        yield f"focus {current.focus_mm:g} mm" if current.focus_mm else "focus at the calibration's distance"


def _get_source_defaults(capture: CaptureThread) -> SourceDefaults:
    if isinstance(capture.camera, ReplayCamera):
        return SourceDefaults.from_frames(capture.camera.frames)
    return SourceDefaults(camera_identity=capture.wait_until_open().identity)


def _apply_source_defaults(
    pipeline: Pipeline, capture: CaptureThread, calibration_error: str, **changes: object
) -> tuple[Pipeline, str]:
    """Return the pipeline for the source of `capture`, and why its registered calibration is not in use.

    An unusable registered calibration does not raise, because the user needs the window to recalibrate.
    """
    defaults = _get_source_defaults(capture)
    if not calibration_error:
        try:
            return pipeline.replace(defaults, **changes), ""
        except (CalibrationError, FileFormatError) as error:
            if not defaults.camera_identity or changes.get("calibration"):
                raise
            calibration_error = _report_fallback(error)
    return pipeline.replace(SourceDefaults(), **changes), calibration_error


def _report_fallback(error: FlatviewError) -> str:
    logger.warning("%s", message := f"{error}. Using the bundled calibration instead.")
    return message
