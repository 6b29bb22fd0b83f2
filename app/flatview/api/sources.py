"""Opening any source as a public camera."""

import bisect
import itertools
import logging
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from flatview.acquisition.capture import CaptureThread, start_capture
from flatview.acquisition.controller import RecordingController
from flatview.acquisition.headless import open_recording_controller
from flatview.api import arguments
from flatview.api.arguments import CalibrationLike, ImageLike, PathLike
from flatview.api.camera import Camera, has_settings
from flatview.api.optics import resolve_scene
from flatview.camera.factory import create_camera
from flatview.camera.replay import ReplayCamera
from flatview.camera.simulated import SimulatedCamera
from flatview.io.recording.reader import Recording
from flatview.optics.frame import CameraSettings, Frame
from flatview.processing.pipeline import Pipeline, PipelineConfig, SourceDefaults
from flatview.simulation.scenes import StillScene
from flatview.utils.errors import CameraError, ParameterError

logger = logging.getLogger(__name__)


class _FileCamera(Camera):
    """Stored frames, read in order and on demand. The capture thread runs only during a recording."""

    def __init__(self, capture: CaptureThread, pipeline: Pipeline, replay: ReplayCamera) -> None:
        super().__init__(capture, pipeline)
        capture.stop()
        self._replay, self._request, self._next_index = replay, CameraSettings(), 0
        self._indices = list(range(len(replay.frames)))

    @property
    def settings(self) -> CameraSettings:
        return self._replay.configure(CameraSettings()).merge(self._request)

    def close(self) -> None:
        with self._replay.frames:
            super().close()

    def _apply_settings(self, request: CameraSettings) -> CameraSettings:
        """Select the frames that were recorded with the requested exposure and gain, if there are any."""
        frames = self._replay.frames
        self._replay.configure(request)
        request = replace(self._request.merge(request), fps=None)
        entries = map(frames.get_entry, range(len(frames))) if isinstance(frames, Recording) else ()
        indices = [index for index, entry in enumerate(entries) if has_settings(entry, request)]
        if not indices and request != CameraSettings():
            logger.warning("%s holds no frame with %s; its frames are read as they are", frames.path, request)
        self._request = request if indices else CameraSettings()
        self._indices = indices or list(range(len(frames)))
        return self.settings

    def _iterate_frames(
        self, frame_count: int | None, seconds: float, timeout: float | None
    ) -> Iterator[Frame]:
        if seconds < math.inf:
            frame_count = min(math.ceil(seconds * (self.settings.fps or 0)), frame_count or sys.maxsize)
        for position in itertools.count() if frame_count is None else range(frame_count):
            self._check_open()
            offset = bisect.bisect_left(self._indices, self._next_index)
            if offset == len(self._indices) and frame_count is None and position:
                return
            self._next_index = self._indices[offset % len(self._indices)] + 1
            yield self._replay.frames[self._next_index - 1]

    def _read_exposures(self, exposures: tuple[float, ...], timeout: float | None) -> list[Frame]:
        raise ParameterError(f"{self._replay.frames.path}: the exposure of stored frames cannot be bracketed")

    def _open_controller(self) -> RecordingController:
        self._replay.seek_frame(self._next_index % len(self._replay.frames))
        return self._recording_context.enter_context(
            open_recording_controller(self._replay, CameraSettings())
        )


def open_camera(
    source: PathLike | None = None,
    calibration: CalibrationLike | None = None,
    *,
    scene: ImageLike | None = None,
    linear: bool = False,
    bit_depth: int | None = None,
) -> Camera:
    """Open a camera, the simulator or stored frames. Use the result in a `with` block.

    Args:
        source: "spinnaker[:SERIAL]", "basler[:SERIAL]", "webcam[:INDEX]", "sim[:SCENE]", or the path of
            captures or a recording. The default is an attached camera, else the simulator.
        calibration: A calibration or its path. It is the simulator's optics, and is stored in recordings.
        scene: An image for the simulator to view, as for `simulate_frame`.
        linear: `scene` holds linear light, where 1 is a monitor's white.
        bit_depth: The significant bits, 8 to 16, of files that declare no scale.

    Raises:
        FlatviewError: An argument is invalid, or the source cannot be opened.
    """
    arguments.check_integer("bit_depth", bit_depth, 8, 16)
    arguments.check_flags(linear=linear)
    if source is not None:
        path = arguments.resolve_path("source", source)
        source = source if isinstance(source, str) else str(path.absolute())
    requested = None if calibration is None else arguments.resolve_calibration(calibration)
    with arguments.translate_os_errors(CameraError):
        device = create_camera(source, requested, bit_depth=bit_depth)
    if scene is not None:
        if not isinstance(device, SimulatedCamera):
            raise ParameterError(f'scene applies only to the source "sim", not to {source!r}')
        device.scene = StillScene(resolve_scene(scene, device.calibration, linear))
    capture = start_capture(device)
    with ExitStack() as cleanup:
        cleanup.callback(capture.stop)
        info = capture.wait_until_open()
        replay = device if isinstance(device, ReplayCamera) else None
        defaults = (
            SourceDefaults.from_frames(replay.frames)
            if replay
            else SourceDefaults(camera_identity=info.identity)
        )
        pipeline = Pipeline(PipelineConfig(requested), defaults)
        if mismatch := info.describe_calibration_mismatch(pipeline.base_calibration):
            logger.warning("%s", mismatch)
        cleanup.pop_all()
    return _FileCamera(capture, pipeline, replay) if replay else Camera(capture, pipeline)
