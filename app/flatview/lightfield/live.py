"""Light-field reconstruction of a frame stream, and a simulated coded-aperture camera."""

import numpy as np

from flatview.acquisition.capture import start_capture
from flatview.camera.base import Camera, CameraInfo
from flatview.camera.factory import create_camera
from flatview.camera.rate_limiter import RateLimiter
from flatview.io.calibration_file import load_calibration
from flatview.lightfield.aperture import DEFAULT_NOISE, apply_code
from flatview.lightfield.model import LightFieldModel
from flatview.lightfield.scenes import render_demo_scene
from flatview.lightfield.views import VIEW_COUNT, LightField
from flatview.optics.bayer import convert_planes_to_rgb, convert_rgb_to_planes, interleave_planes
from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.optics.frame import FULL_SCALE, CameraSettings, Frame, RawFrame
from flatview.simulation.scenes import load_sample_scene
from flatview.utils.errors import ParameterError, ShapeError
from flatview.utils.images import to_float32, to_uint8
from flatview.utils.workers import LatestValueQueue, LatestValueWorker

DEFAULT_BAYER = "BGGR"
_VIEW_SIZE, _PAN_RADIUS = 256, 16


class SimulatedCodedCamera:
    """A lens camera with `code` in its aperture, which pans in a circle over a layered scene."""

    def __init__(self, code: np.ndarray, fps: float = 10) -> None:
        self._code, self._rate_limiter = code, RateLimiter(fps)
        self._settings = CameraSettings(fps=fps)
        self._rng = np.random.default_rng(0)
        self._frame_id = -1

    def open(self) -> CameraInfo:
        names = "astronaut", "coffee", "chelsea"
        photos = [to_uint8(load_sample_scene(name) ** (1 / DISPLAY_GAMMA)) for name in names]
        views = render_demo_scene(photos, _VIEW_SIZE + 2 * _PAN_RADIUS)
        linear_views = to_float32(views).reshape(VIEW_COUNT, -1) ** DISPLAY_GAMMA
        self._coded_image = apply_code(linear_views, self._code.ravel(), 0).reshape(views.shape[1:])
        model, shape = "Simulated coded aperture", (2 * _VIEW_SIZE, 2 * _VIEW_SIZE)
        return CameraInfo("simulated", model, shape=shape, bayer=DEFAULT_BAYER, simulated=True)

    def read_frame(self, timeout: float) -> Frame | None:
        if not self._rate_limiter.wait_for_frame(timeout):
            return None
        self._frame_id += 1
        top, left = (round(_PAN_RADIUS * (1 + wave(self._frame_id / 15))) for wave in (np.sin, np.cos))
        planes = convert_rgb_to_planes(self._coded_image[top : top + _VIEW_SIZE, left : left + _VIEW_SIZE])
        planes += 2 * DEFAULT_NOISE * np.sqrt(planes) * self._rng.standard_normal(planes.shape, np.float32)
        raw = interleave_planes((planes.clip(0, 1) * FULL_SCALE).astype(np.uint16), DEFAULT_BAYER)
        return RawFrame(raw, id=self._frame_id, settings=self._settings, bayer=DEFAULT_BAYER)

    def configure(self, request: CameraSettings) -> CameraSettings:
        return self._settings

    def close(self) -> None:
        """Do nothing: the simulator holds no resources."""


def create_coded_camera(source: str, code: np.ndarray, bit_depth: int | None = None) -> Camera:
    """Return the camera for `source` as `create_camera` does, except that "sim" simulates `code`."""
    if source.startswith("sim:"):
        raise ParameterError(f"{source}: the simulated coded-aperture camera has one scene; use `sim`")
    if source == "sim":
        return SimulatedCodedCamera(code)
    return create_camera(source, load_calibration(), bit_depth=bit_depth)


def convert_frame_to_rgb(frame: Frame) -> np.ndarray:
    """Return linear RGB with one pixel per Bayer tile. Demosaicing would add its blur to the code's PSF."""
    if not isinstance(frame, RawFrame):
        raise ShapeError(f"frame has cropped FlatCam planes {frame.raw.shape}; expected a raw Bayer mosaic")
    return convert_planes_to_rgb(to_float32(np.stack(frame.get_planes(DEFAULT_BAYER))))


class LightFieldStream:
    """Opens `camera`, and reconstructs its latest frame into `results` until it is stopped."""

    def __init__(self, camera: Camera, model: LightFieldModel) -> None:
        self.results: LatestValueQueue[LightField] = LatestValueQueue()
        self.is_paused = False
        self._model, self._worker = model, LatestValueWorker("light field", self._reconstruct_frame)
        self.capture = start_capture(camera)
        self.capture.add_sink(self._worker.submit)
        self._worker.start()

    @property
    def error_message(self) -> str:
        return self._worker.error_message or self.capture.status_message

    def stop(self) -> None:
        self.capture.stop()
        self._worker.stop()

    def _reconstruct_frame(self, frame: Frame) -> None:
        if not self.is_paused:
            self.results.put(self._model.reconstruct_light_field(convert_frame_to_rgb(frame), linear=True))
