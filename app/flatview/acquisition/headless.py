"""One recording without a window, from opening the camera to closing it."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from flatview.acquisition.capture import CaptureThread
from flatview.acquisition.controller import RecordingController, RecordingStatus
from flatview.camera.base import Camera
from flatview.camera.genicam.camera import GenICamCamera
from flatview.camera.mode import FREE_RUNNING, SOFTWARE_TRIGGER, AcquisitionMode
from flatview.optics.frame import CameraSettings
from flatview.utils.errors import ParameterError

logger = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.1
_DEFAULT_TRIGGER_RATE = 60
_STARTUP_BUFFER_BYTES = 300_000_000


def create_recording_mode(
    mode: AcquisitionMode, interval_s: float | None, fps: float | None
) -> AcquisitionMode:
    """Return `mode` with the timer that sends its software triggers, every `interval_s` or else at `fps`.

    A time-lapse of brackets selects the software trigger, so that each interval has one whole bracket.
    """
    if interval_s and (mode.trigger or mode.bracket_ms):
        return replace(mode, trigger=mode.trigger or SOFTWARE_TRIGGER, trigger_interval_s=interval_s)
    if mode.trigger == SOFTWARE_TRIGGER:
        return replace(mode, trigger_interval_s=mode.cycle_length / (fps or _DEFAULT_TRIGGER_RATE))
    return mode


@contextmanager
def open_recording_controller(
    camera: Camera,
    settings: CameraSettings,
    mode: AcquisitionMode = FREE_RUNNING,
    node_values: Sequence[tuple[str, str]] = (),
) -> Iterator[RecordingController]:
    """Open `camera` with `settings`, and buffer its frames so that a recording starts with the first one.

    `node_values` are (name, value) pairs to write before the first frame. On exit, close the camera and
    wait until the recording is on disk.
    """
    if node_values and not isinstance(camera, GenICamCamera):
        raise ParameterError("the source has no GenICam nodes")
    camera.configure(settings)
    # No frame is exposed while the nodes are written.
    capture = CaptureThread(camera, AcquisitionMode(SOFTWARE_TRIGGER) if node_values else mode)
    controller = RecordingController(capture)
    controller.pre_trigger_bytes = _STARTUP_BUFFER_BYTES
    capture.start()
    try:
        info = capture.wait_until_open()
        if node_values:
            for name, value in node_values:
                capture.write_node(name, value)
            capture.set_mode(mode)
        for name, requested in vars(settings).items():
            applied = getattr(capture.settings, name)
            if requested is None:
                continue
            if applied is None or not math.isclose(applied, requested, rel_tol=0.02, abs_tol=0.01):
                applied_text = "fixed" if applied is None else f"{applied:.4g}"
                logger.warning("%s is %s on this source, not %g", name, applied_text, requested)
        if not info.is_raw and info.warnings:
            logger.warning("%s", info.warnings[0])
        yield controller
    finally:
        capture.stop()
        controller.close("interrupted")


def supervise_recording(
    controller: RecordingController,
    interrupt: threading.Event,
    report_status: Callable[[RecordingStatus], None],
) -> None:
    """Block until the started recording is on disk, stopping it on `interrupt`. Log each new warning."""
    controller.pre_trigger_bytes = 0
    previous_warnings: dict[str, str] = {}
    while not controller.poll():
        if status := controller.get_status():
            capture_message = controller.capture.status_message
            warnings = status.warnings | {capture_message: capture_message}
            for kind, message in warnings.items():
                if message and kind not in previous_warnings:
                    logger.warning("%s", message)
            previous_warnings = warnings
            report_status(status)
        if interrupt.is_set():
            controller.stop("interrupted")
        time.sleep(_POLL_INTERVAL_S)
