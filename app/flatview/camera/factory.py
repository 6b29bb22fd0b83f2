"""Creates a camera from a source specification."""

import importlib.util
import logging
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flatview.camera.base import Camera
from flatview.camera.genicam.basler import BaslerDevice
from flatview.camera.genicam.camera import GenICamCamera
from flatview.camera.genicam.device import Device, list_devices
from flatview.camera.genicam.spinnaker import SpinnakerDevice
from flatview.camera.replay import ReplayCamera
from flatview.camera.simulated import SimulatedCamera
from flatview.camera.webcam import WEBCAM_MODEL, WebcamCamera
from flatview.io.calibration_file import load_calibration
from flatview.io.calibration_registry import find_calibration, find_simulator_calibration
from flatview.io.frames import open_frames
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import CameraSettings
from flatview.simulation.scenes import SCENES
from flatview.utils.errors import CameraError, FlatviewError, ParameterError

logger = logging.getLogger(__name__)

# Source prefix: (the SDK's module name, its adapter).
VENDORS: dict[str, tuple[str, Callable[[], Device]]] = {
    "spinnaker": ("PySpin", SpinnakerDevice),
    "basler": ("pypylon", BaslerDevice),
}


def create_camera(
    source: str | None,
    calibration: BaseCalibration | None = None,
    fps: float | None = None,
    bit_depth: int | None = None,
) -> Camera:
    """Return an unopened camera for `spinnaker[:SERIAL]`, `basler[:SERIAL]`, `webcam[:INDEX]`, `sim[:SCENE]`
    or a path.

    `source=None` selects an attached GenICam camera, else the simulator. `calibration` defines the
    simulator's optics, a webcam's resolution and the shape of headerless files; it defaults to the bundled
    one, or for the simulator to the optics that it had when it was last calibrated. `bit_depth` applies to
    files that do not state their own.
    """
    if fps is not None and not 0 < fps < math.inf:
        raise ParameterError(f"the frame rate must be a positive number, not {fps:g}")
    if source is None:
        source = find_attached_source() or "sim"
    prefix, _, argument = source.partition(":")
    if prefix in VENDORS:
        return GenICamCamera(VENDORS[prefix][1], argument or None, fps)
    if prefix == "webcam":
        if not re.fullmatch("[0-9]{0,2}", argument):
            raise ParameterError(f"{source}: the webcam index is {argument!r}; expected 0 to 99")
        index = int(argument or 0)
        if calibration is None:
            with suppress(FlatviewError):  # the pipeline reports an unusable registered calibration
                path = find_calibration(f"{WEBCAM_MODEL} {index}")
                calibration = load_calibration(path) if path else None
        return WebcamCamera(index, calibration.frame_shape if calibration else None, fps)
    if prefix == "sim":
        if argument and argument not in SCENES:
            raise ParameterError(f"{source}: unknown scene; the simulator's scenes are {', '.join(SCENES)}")
        calibration = calibration or load_calibration(find_simulator_calibration())
        camera = SimulatedCamera(calibration, SCENES[argument or "moving"]())
        camera.configure(CameraSettings(fps=fps))
        return camera
    if not os.path.lexists(source):
        raise ParameterError(
            f"{source}: no such file or directory; a source is spinnaker[:SERIAL], basler[:SERIAL], "
            "webcam[:INDEX], sim[:SCENE], or a path to captures or a recording"
        )
    calibration = calibration or load_calibration()
    return ReplayCamera(open_frames(Path(source), bit_depth=bit_depth, calibration=calibration), fps)


def find_attached_source() -> str | None:
    """Return the source specification of the first physical camera that an installed SDK lists."""
    for prefix, (module_name, create_device) in VENDORS.items():
        try:
            devices = list_devices(create_device()) if importlib.util.find_spec(module_name) else []
        except CameraError as error:
            logger.warning("Could not enumerate %s cameras: %s", prefix, error)
            continue
        for device in devices:
            if not device.is_emulated:
                return f"{prefix}:{device.serial}"
    return None
