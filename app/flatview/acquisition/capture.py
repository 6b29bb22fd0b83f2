"""The capture thread, which is the only thread that accesses its camera."""

import enum
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from flatview.acquisition.sequencer import FrameSequencer
from flatview.camera.base import Camera, CameraInfo, CameraLostError, IncompleteFrameError
from flatview.camera.genicam.camera import GenICamCamera
from flatview.camera.genicam.device import Node
from flatview.camera.mode import FREE_RUNNING, SOFTWARE_TRIGGER, AcquisitionMode, TriggerableCamera
from flatview.optics.frame import CameraSettings, Frame
from flatview.utils.errors import CameraError, FlatviewError, ParameterError, format_error

logger = logging.getLogger(__name__)

READ_TIMEOUT_S = 0.1
SHORT_READ_TIMEOUT_S = 0.005  # bounds the latency of a software trigger and of queued jobs
RECONNECT_INTERVAL_S = 0.5
STALL_TIMEOUT_S = 2.0
REOPEN_TIMEOUT_S = 6.0  # some hosts report a disconnection only through read timeouts

_NO_FRAMES_MESSAGE = "No frames are arriving: close SpinView or any other program that uses the camera"
_INCOMPLETE_MESSAGE = "Every frame arrives incomplete: use USB 3 and a short cable; run flatview doctor"
_NODES_PER_JOB = 16  # frames are read between jobs, so the driver's buffers do not overflow

T = TypeVar("T")
FrameSink = Callable[[Frame], None]
ChangeListener = Callable[[str], None]


class CaptureState(enum.Enum):
    OPENING = "opening"
    STREAMING = "streaming"
    STALLED = "stalled"
    RECONNECTING = "reconnecting"
    FAILED = "failed"
    STOPPED = "stopped"


class CaptureThread:
    """Passes every frame to every sink, and reconnects a lost camera. Sinks must not block.

    `apply_settings`, `set_mode` and the node methods wait for this thread, so a sink must not call them.
    """

    def __init__(self, camera: Camera, mode: AcquisitionMode = FREE_RUNNING) -> None:
        self.camera = camera
        self.node_changes: list[str] = []  # a description of each `write_node`, in order
        self.change_listeners: list[ChangeListener] = []  # receive each change of the mode or of a node
        self._sequencer = FrameSequencer(mode)
        self._bracket_exposure_ms: float | None = None  # the one last applied
        self._unbracketed_exposure_ms: float | None = None
        self._new_trigger_count = 0
        self._jobs: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self.info: CameraInfo | None = None
        self.settings = CameraSettings()
        self.state = CaptureState.OPENING
        self.error_message = ""  # empty while streaming
        self.frame_count = self.lost_count = self.incomplete_count = self.reconnection_count = 0
        self._error: Exception | None = None
        self._sinks: tuple[FrameSink, ...] = ()
        self._pending_request = CameraSettings()
        self._lock = threading.Lock()
        self._open_finished, self._stop_requested = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="capture", daemon=True)

    @property
    def status_message(self) -> str:
        """`error_message`, extended while a reconnection is in progress."""
        is_reconnecting = self.state is CaptureState.RECONNECTING
        return self.error_message + ("; waiting for it to reconnect" if is_reconnecting else "")

    @property
    def mode(self) -> AcquisitionMode:
        return self._sequencer.mode

    @property
    def is_waiting_for_trigger(self) -> bool:
        is_streaming = self.state is CaptureState.STREAMING
        return is_streaming and bool(self.mode.trigger) and not self._sequencer.is_frame_pending

    def start(self) -> None:
        self._thread.start()

    def wait_until_open(self) -> CameraInfo:
        """Return the camera's description. Raises a FlatviewError if it failed to open."""
        self._open_finished.wait()
        if self.info is None:
            raise self._error if isinstance(self._error, FlatviewError) else CameraError(self.error_message)
        return self.info

    def stop(self) -> None:
        """Block until the camera is closed."""
        self._stop_requested.set()
        if self._thread.is_alive():
            self._thread.join()

    def add_sink(self, sink: FrameSink) -> None:
        with self._lock:
            self._sinks += (sink,)

    def remove_sink(self, sink: FrameSink) -> None:
        with self._lock:
            self._sinks = tuple(other for other in self._sinks if other != sink)

    def request_settings(self, settings: CameraSettings) -> None:
        """Apply `settings` before the next read. `Frame.settings` shows when they have taken effect.

        A new exposure ends a bracket.
        """
        with self._lock:
            self._pending_request = self._pending_request.merge(settings)

    def apply_settings(self, settings: CameraSettings) -> CameraSettings:
        """Like `request_settings`, but block until the camera has them, and return the applied settings."""

        def apply() -> CameraSettings:
            self.request_settings(settings)
            self._apply_pending_settings()
            return self.settings

        return self._submit_job(apply).result()

    def set_mode(self, mode: AcquisitionMode) -> None:
        """Apply `mode`, and discard queued triggers. If it raises a FlatviewError, the mode is unchanged."""
        mode.check_support(self.wait_until_open())
        self._submit_job(partial(self._apply_mode, mode)).result()

    def send_trigger(self, count: int = 1) -> None:
        """Queue `count` software triggers, for one frame each, after the settings requested so far."""
        if self.mode.trigger != SOFTWARE_TRIGGER:
            raise CameraError(f"the software trigger is not selected; the mode is: {self.mode.describe()}")
        with self._lock:
            self._new_trigger_count += count

    def read_nodes(self) -> list[Node]:
        """Return every GenICam feature of the camera."""
        camera = self._get_genicam_camera()
        names = camera.list_node_names()
        batches = (names[index : index + _NODES_PER_JOB] for index in range(0, len(names), _NODES_PER_JOB))
        futures: list[Future[list[Node]]] = [
            self._submit_job(partial(list, map(camera.read_node, batch))) for batch in batches
        ]
        return [node for future in futures for node in future.result()]

    def read_node(self, name: str) -> Node:
        return self._submit_job(partial(self._get_genicam_camera().read_node, name)).result()

    def write_node(self, name: str, value: object = None) -> Node:
        """Write a node until the camera closes, or execute a command. Return the node as read back."""
        camera = self._get_genicam_camera()

        def write() -> Node:
            node = camera.write_node(name, value)
            self.settings = camera.configure(CameraSettings())
            change = f"{name} executed" if node.kind == "Command" else f"{name} = {node.value}"
            self.node_changes.append(change)
            self._report_change(change + (" (the stream was restarted)" if node.requires_restart else ""))
            return node

        return self._submit_job(write).result()

    def _get_genicam_camera(self) -> GenICamCamera:
        if not isinstance(self.camera, GenICamCamera):
            raise ParameterError(f"{self.wait_until_open().identity} has no GenICam nodes")
        return self.camera

    def _submit_job(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self.state not in (CaptureState.STREAMING, CaptureState.STALLED):
                raise CameraError(self.status_message or "the camera is not open")
            self._jobs.append((job, future))
        return future

    def _run_job(self) -> None:
        job, future = self._jobs.popleft()
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)
            if isinstance(error, CameraLostError):
                raise

    def _leave_streaming_state(self, state: CaptureState, error_message: str) -> None:
        with self._lock:
            self.error_message, self.state = error_message, state
            while self._jobs:
                self._jobs.popleft()[1].set_exception(CameraError(error_message or "the camera was closed"))

    def _report_change(self, text: str) -> None:
        for listener in tuple(self.change_listeners):
            listener(text)

    def _apply_mode(self, mode: AcquisitionMode) -> None:
        previous_mode = self.mode
        self._apply_pending_settings()
        if isinstance(self.camera, TriggerableCamera):
            self.camera.set_trigger(mode)
        exposure_ms = self._unbracketed_exposure_ms if self.mode.bracket_ms else None
        self.settings = self.camera.configure(CameraSettings(exposure_ms))
        self._unbracketed_exposure_ms, self._bracket_exposure_ms = self.settings.exposure_ms, None
        with self._lock:
            self._sequencer, self._new_trigger_count = FrameSequencer(mode), 0
        if mode != previous_mode:
            self._report_change(mode.describe())

    def _apply_pending_settings(self) -> None:
        """Apply the requested settings, and the next exposure of a bracket."""
        request, sequencer = self._pop_request(), self._sequencer
        if request.exposure_ms is not None and self.mode.bracket_ms:
            sequencer.end_bracket()
            self._report_change(self.mode.describe())
        if sequencer.exposure_ms != self._bracket_exposure_ms:
            self._bracket_exposure_ms = sequencer.exposure_ms
            request = request.merge(CameraSettings(sequencer.exposure_ms))
        if request != CameraSettings():
            self.settings = self.camera.configure(request)

    def _control_camera(self) -> None:
        """Run one job, apply the settings and send a due trigger, unless a triggered frame is pending."""
        self._sequencer.expire_trigger(self.settings.exposure_ms or 0)
        if self._sequencer.is_frame_pending:
            return
        if self._jobs:
            self._run_job()
        with self._lock:  # before the settings, so that a trigger never overtakes an earlier request
            self._sequencer.queued_trigger_count += self._new_trigger_count
            self._new_trigger_count = 0
        self._apply_pending_settings()
        if self._sequencer.poll_trigger():
            cast(TriggerableCamera, self.camera).send_trigger()

    def _run_loop(self) -> None:
        try:
            while not self._stop_requested.is_set():
                self._connect_and_stream()
            self._leave_streaming_state(CaptureState.STOPPED, self.error_message)
        except Exception as error:
            self._error = error
            self._leave_streaming_state(CaptureState.FAILED, format_error(error))
            level = logging.ERROR if self.info else logging.INFO  # wait_until_open reports a failure to open
            is_unexpected = not isinstance(error, FlatviewError)
            logger.log(level, "Capture stopped: %s", self.error_message, exc_info=is_unexpected)
        finally:
            self._open_finished.set()

    def _connect_and_stream(self) -> None:
        try:
            if isinstance(self.camera, TriggerableCamera):
                self.camera.set_trigger(self.mode)
            info = self.camera.open()
            self.mode.check_support(info)
            self.settings = self.camera.configure(CameraSettings())
            self._unbracketed_exposure_ms = self._unbracketed_exposure_ms or self.settings.exposure_ms
            self._sequencer.retry_trigger()
            self._apply_pending_settings()
            self.info, self.state, self.error_message = info, CaptureState.STREAMING, ""
            self._open_finished.set()
            self._stream_frames()
            return
        except FlatviewError as error:
            if not self.info or not (self.info.kind == "camera" or isinstance(error, CameraLostError)):
                raise
            if self.state is not CaptureState.RECONNECTING:
                logger.warning("Lost the camera: %s", str(error))
                self.reconnection_count += 1
            self._leave_streaming_state(CaptureState.RECONNECTING, str(error))
        finally:
            self.camera.close()
        self._stop_requested.wait(RECONNECT_INTERVAL_S)

    def _stream_frames(self) -> None:
        expected_id: int | None = None
        discarded_count = 0
        last_frame_time, has_incomplete_frames = time.monotonic(), False
        while not self._stop_requested.is_set():
            if self.mode.trigger and not (self._sequencer.is_frame_pending or has_incomplete_frames):
                last_frame_time = time.monotonic()  # waiting for a trigger is not a stall
            self._control_camera()
            is_urgent = self._jobs or self.mode.trigger == SOFTWARE_TRIGGER
            try:
                frame = self.camera.read_frame(SHORT_READ_TIMEOUT_S if is_urgent else READ_TIMEOUT_S)
            except IncompleteFrameError:
                self.incomplete_count += 1
                expected_id = None if expected_id is None else expected_id + 1
                frame, has_incomplete_frames = None, True
                self._sequencer.retry_trigger()
            else:
                if self.mode.trigger not in (None, SOFTWARE_TRIGGER):
                    has_incomplete_frames = False
            if frame is None:
                self._check_stall(time.monotonic() - last_frame_time, has_incomplete_frames)
                continue
            self.state, self.error_message = CaptureState.STREAMING, ""
            last_frame_time, has_incomplete_frames = time.monotonic(), False
            if expected_id is not None:
                self.lost_count += max(frame.id - expected_id, 0)
            expected_id = frame.id + 1
            if not self._sequencer.accept_frame(frame, self.settings.exposure_ms or 0):
                discarded_count += 1
                continue
            self.frame_count += 1
            # A gap in the IDs means a lost frame, so discarded frames are not counted.
            self._dispatch_frame(replace(frame, id=frame.id - discarded_count) if discarded_count else frame)

    def _dispatch_frame(self, frame: Frame) -> None:
        for sink in self._sinks:
            try:
                sink(frame)
            except Exception:  # must not interrupt the other sinks, such as a recording
                logger.exception("A frame sink failed and was removed")
                self.remove_sink(sink)

    def _pop_request(self) -> CameraSettings:
        with self._lock:
            request, self._pending_request = self._pending_request, CameraSettings()
        return request

    def _check_stall(self, idle_time_s: float, has_incomplete_frames: bool) -> None:
        if not self.info or self.info.kind != "camera":
            return
        overdue_s = idle_time_s - 2 / (self.settings.fps or 1)
        if overdue_s > REOPEN_TIMEOUT_S and not has_incomplete_frames:
            raise CameraLostError("the camera stopped sending frames")
        if overdue_s > STALL_TIMEOUT_S:
            self.error_message = _INCOMPLETE_MESSAGE if has_incomplete_frames else _NO_FRAMES_MESSAGE
            self.state = CaptureState.STALLED
        elif self.mode.trigger:
            self.state, self.error_message = CaptureState.STREAMING, ""


def start_capture(camera: Camera, running: CaptureThread | None = None) -> CaptureThread:
    """Return a capture thread that streams from `camera`. Raises a FlatviewError if it fails to open.

    `running` is never disturbed. If it already streams from the same physical device, it is returned.
    """
    if (
        running
        and running.state not in (CaptureState.FAILED, CaptureState.STOPPED)
        and isinstance(camera, GenICamCamera)
        and camera.is_same_device(running.camera)
    ):
        return running
    capture = CaptureThread(camera)
    capture.start()
    try:
        capture.wait_until_open()
    except BaseException:
        capture.stop()
        raise
    return capture
