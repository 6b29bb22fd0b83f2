"""Temporary use of a live session's camera for a calibration run."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from flatview.calibrate.capture.frame_source import FrameSource, LiveFrameSource
from flatview.camera.simulated import SimulatedCamera
from flatview.live.session import LiveSession
from flatview.simulation.monitor import SimulatedMonitor


@contextmanager
def reserve_camera(session: LiveSession) -> Iterator[tuple[FrameSource, SimulatedMonitor | None]]:
    """Yield the session's frames, and the monitor that a simulated camera faces (else None).

    Reconstruction is paused meanwhile. The camera's settings and simulated scene are restored on exit.
    """
    session.auto_exposure.stop()
    camera, monitor = session.capture.camera, None
    with ExitStack() as stack:

        def override_attributes(target: object, **values: object) -> None:
            for name, value in values.items():
                stack.callback(setattr, target, name, getattr(target, name))
                setattr(target, name, value)

        frame_source = stack.enter_context(closing(LiveFrameSource(session.capture)))
        stack.callback(session.set_paused, session.is_paused)
        session.set_paused(True)
        if isinstance(camera, SimulatedCamera):
            monitor = SimulatedMonitor()
            override_attributes(camera, scene=monitor, led=None, distance_mm=None)
        yield frame_source, monitor
