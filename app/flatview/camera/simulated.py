"""A simulated FlatCam."""

import math
import time
from collections.abc import Hashable
from dataclasses import astuple, replace

import cv2
import numpy as np

from flatview.camera.base import CameraInfo
from flatview.camera.mode import SOFTWARE_TRIGGER, AcquisitionMode
from flatview.camera.rate_limiter import RateLimiter
from flatview.optics.calibration import BaseCalibration, Calibration
from flatview.optics.focus import refocus_calibration
from flatview.optics.frame import CameraSettings, Frame, create_frame
from flatview.simulation.optics import OpticsSimulator
from flatview.simulation.scenes import Led, MovingScene, Scene
from flatview.simulation.sensor import Photocurrent, create_sensor
from flatview.utils.cache import LastValueCache

EXPOSURE_RANGE_MS = (0.016, 1000.0)
GAIN_RANGE_DB = (0.0, 18.0)
FPS_RANGE = (1.0, 60.0)
_SATURATION_EXPOSURE_MS = 4.8  # at which a white scene reaches full scale, whatever the calibration's scale


class SimulatedCamera:
    """Renders `scene` through the optics of `calibration` onto a noisy sensor.

    `scene`, `led`, `distance_mm` and `calibration` may be replaced from any thread.
    """

    def __init__(self, calibration: BaseCalibration, scene: Scene | None = None, seed: int = 0) -> None:
        self.calibration = calibration
        self.scene: Scene = scene or MovingScene()
        self.led: Led | None = None
        self.distance_mm: float | None = None  # of the scene; None is the calibration's distance
        self._seed = seed
        self._settings = CameraSettings(exposure_ms=8.0, gain_db=0.0, fps=60.0)
        self._rate_limiter = RateLimiter(60.0)
        self._next_id = 0
        self._is_triggered = False
        self._exposure_end_time = math.inf  # of the frame that a trigger started
        self._optics: LastValueCache[OpticsSimulator] = LastValueCache()
        self._scene_light: LastValueCache[np.ndarray] = LastValueCache()
        self._led_light: LastValueCache[np.ndarray] = LastValueCache()
        self._photocurrent: LastValueCache[Photocurrent] = LastValueCache()

    @property
    def _bayer(self) -> str | None:
        """None for demosaiced frames."""
        return self.calibration.bayer if self.calibration.raw_shape == self.calibration.frame_shape else None

    def open(self) -> CameraInfo:
        self.sensor = create_sensor(self.calibration, self._seed)
        # Reused, because the page faults of a new array cost as much as the arithmetic that fills it.
        self._scene_buffer, self._sum_buffer = np.empty((2, *self.calibration.raw_shape), np.float32)
        return CameraInfo(
            kind="simulated",
            model="Simulated FlatCam"
            if isinstance(self.calibration, Calibration)
            else "Simulated PSF camera",
            shape=self.calibration.frame_shape,
            bayer=self._bayer,
            is_raw=self._bayer is not None,
            simulated=True,
            exposure_range_ms=EXPOSURE_RANGE_MS,
            gain_range_db=GAIN_RANGE_DB,
            fps_range=FPS_RANGE,
            trigger_sources=(SOFTWARE_TRIGGER,),
        )

    def configure(self, request: CameraSettings) -> CameraSettings:
        minima, maxima = zip(EXPOSURE_RANGE_MS, GAIN_RANGE_DB, FPS_RANGE, strict=True)
        exposure_ms, gain_db, fps = np.clip(astuple(self._settings.merge(request)), minima, maxima).tolist()
        self._settings = CameraSettings(exposure_ms, gain_db, fps)
        self._rate_limiter.fps = min(fps, 1000 / exposure_ms)
        return self._get_applied_settings()

    def _get_applied_settings(self) -> CameraSettings:
        return replace(self._settings, fps=None) if self._is_triggered else self._settings

    def set_trigger(self, mode: AcquisitionMode) -> None:
        self._is_triggered, self._exposure_end_time = mode.trigger is not None, math.inf

    def send_trigger(self) -> None:
        self._exposure_end_time = time.perf_counter() + (self._settings.exposure_ms or 0) / 1000

    def read_frame(self, timeout: float) -> Frame | None:
        if not self._is_triggered:
            is_due = self._rate_limiter.wait_for_frame(timeout)
        else:
            remaining_s = self._exposure_end_time - time.perf_counter()
            time.sleep(min(max(remaining_s, 0), timeout))
            if is_due := remaining_s <= timeout:
                self._exposure_end_time = math.inf
        return self.expose_frame(time.perf_counter()) if is_due else None

    def expose_frame(self, end_time: float) -> Frame:
        """Return, without waiting, the frame whose exposure ends at the `perf_counter` time `end_time`."""
        settings = self._get_applied_settings()
        exposure_ms, gain_db = settings.exposure_ms or 0, settings.gain_db or 0
        scene, led, optics = self.scene, self.led, self._get_optics()
        state = scene.get_state(end_time - exposure_ms / 1000, end_time)
        current = self._photocurrent.get_value(
            (scene, state, led, optics, self.sensor),
            lambda: self.sensor.convert_light(
                self._render_light(scene, state, led, optics), self._sum_buffer
            ),
        )
        exposure = exposure_ms / _SATURATION_EXPOSURE_MS / optics.white_level
        raw = self.sensor.read_out(current, exposure, 10 ** (gain_db / 20))
        self._next_id += 1
        return create_frame(
            raw, id=self._next_id - 1, settings=settings, bayer=self._bayer, camera_time=end_time
        )

    def _render_light(
        self, scene: Scene, state: Hashable, led: Led | None, optics: OpticsSimulator
    ) -> np.ndarray:
        """Return the light on the sensor. The optics are linear, so scene and LED are rendered separately."""
        shape = optics.calibration.scene_shape
        light = self._scene_light.get_value(
            (scene, state, optics),
            lambda: optics.render_into(scene.render(state, shape), self._scene_buffer, not scene.is_moving),
        )
        if led is None:
            return light
        unit_led = replace(led, light=1.0)
        led_light = self._led_light.get_value(
            (unit_led, optics), lambda: optics.render_mosaic(unit_led.render(shape))
        )
        return cv2.scaleAdd(led_light, led.light, light, self._sum_buffer)

    def _get_optics(self) -> OpticsSimulator:
        calibration, distance_mm = key = self.calibration, self.distance_mm
        return self._optics.get_value(
            key,
            lambda: OpticsSimulator(
                refocus_calibration(calibration, distance_mm) if distance_mm else calibration
            ),
        )

    def close(self) -> None:
        for cache in (self._scene_light, self._led_light, self._photocurrent):
            cache.clear()
