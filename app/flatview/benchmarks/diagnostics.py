"""The cost of bright sources and diagnostics: for one frame, in a stream, and in the display rate."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from flatview.benchmarks.timing import Metric, time_functions
from flatview.camera.simulated import SimulatedCamera
from flatview.diagnose.diagnosis import diagnose_frame
from flatview.gui.application import get_application, run_window
from flatview.gui.diagnostics.feature import DiagnosticsFeature
from flatview.gui.window import MainWindow
from flatview.io.calibration_file import load_separable_calibration
from flatview.live.session import LiveSession
from flatview.live.settings import ViewerSettings
from flatview.optics.calibration import Calibration
from flatview.optics.frame import CameraSettings
from flatview.optics.measurement import Measurement, measure
from flatview.reconstruct.preparation import FramePreparer
from flatview.reconstruct.registry import create_operator
from flatview.simulation.scenes import SCENES, Led, load_sample_scene
from flatview.simulation.sensor import simulate_capture
from flatview.utils.threads import single_threaded_libraries

DURATION_S = 6.0
_ROUND_COUNT = 2
_FOUR_LEDS = Led(90, 170, 0.03), Led(40, 60, 0.02), Led(200, 100, 0.02), Led(150, 220, 0.02)
_FRAME_CASES = {  # the LEDs and the mean level
    "Searching for sources, with none there": ((), 0.4),
    "Removing one source": ((Led(light=0.06),), 0.4),
    "Removing four": (_FOUR_LEDS, 0.4),
    "Removing one that clips the frame": ((Led(light=0.25),), 0.7),
    "Repairing an overexposed frame": ((), 0.8),
}
_STREAM_FRAME_COUNT = 20  # the scene moves by a pixel in every second frame
_SETTLING_FRAME_COUNT = 4
_STREAM_ROUND_COUNT = 3


def run_benchmark(data_directory: Path | None) -> Iterator[Metric]:
    calibration = load_separable_calibration()
    with single_threaded_libraries:
        yield from _time_frames(calibration)
        for label, led in (("LED off", None), ("LED on", Led(light=0.04))):
            rates = [
                _measure_display_fps(calibration, led, is_open) for is_open in (False, True) * _ROUND_COUNT
            ]
            closed_fps, open_fps = statistics.mean(rates[0::2]), statistics.mean(rates[1::2])
            note = f"simulated; {closed_fps:.1f} fps closed, {open_fps:.1f} open"
            yield Metric(
                f"Display rate lost to the dock, {label}", 100 * (1 - open_fps / closed_fps), "%", note
            )


def _time_frames(calibration: Calibration) -> Iterator[Metric]:
    size = calibration.scene_shape[0]
    preparer, scene = FramePreparer(create_operator(calibration)), load_sample_scene("astronaut", size)
    note = "simulated; one thread; beyond one projection"
    diagnosis_times_ms = []
    for label, (leds, level) in _FRAME_CASES.items():
        sources = sum(led.render(calibration.scene_shape) for led in leds)
        scenes = (np.roll(scene, index // 2, axis=1) + sources for index in range(_STREAM_FRAME_COUNT))
        stream = [
            measure(simulate_capture(light, calibration, level, seed), calibration)
            for seed, light in enumerate(scenes)
        ]
        functions: dict[str, Callable[[], object]] = {
            "projection": partial(preparer.prepare, stream[0]),
            "fit": partial(preparer.prepare, stream[0], fit_sources=True),
            "diagnosis": partial(diagnose_frame, preparer.prepare(stream[0], fit_sources=True)),
        }
        times_ms = time_functions(functions, 0.6)
        yield Metric(label, times_ms["fit"] - times_ms["projection"], "ms", note)
        tracked_ms = _time_stream(preparer, stream)
        yield Metric(
            f"{label}, in a stream",
            float(tracked_ms.mean()),
            "ms",
            f"{note}; at most {tracked_ms.max():.1f} ms",
        )
        diagnosis_times_ms.append(times_ms["diagnosis"])
    yield Metric(
        "Exposure, noise and residual",
        max(diagnosis_times_ms),
        "ms",
        "simulated; one thread; the slowest of these frames",
    )


def _time_stream(preparer: FramePreparer, stream: Sequence[Measurement]) -> np.ndarray:
    """Return the time in ms that tracking adds to each settled frame, from the fastest of several rounds."""
    times_s = np.empty((_STREAM_ROUND_COUNT, len(stream), 2))
    for round_times in times_s:
        previous = None
        for measurement, frame_times in zip(stream, round_times, strict=True):
            start_time = time.perf_counter()
            preparer.prepare(measurement)
            projected_time = time.perf_counter()
            previous = preparer.prepare(measurement, fit_sources=True, previous=previous)
            frame_times[:] = projected_time - start_time, time.perf_counter() - projected_time
    projection_s, total_s = times_s.min(axis=0)[_SETTLING_FRAME_COUNT:].T
    return 1000 * (total_s - np.median(projection_s))


def _measure_display_fps(calibration: Calibration, led: Led | None, is_dock_open: bool) -> float:
    camera = SimulatedCamera(calibration, SCENES["still"]())
    camera.led = led
    camera.configure(CameraSettings(exposure_ms=6))
    get_application()
    with LiveSession(camera) as session:
        window = MainWindow(session, ViewerSettings())
        if is_dock_open:
            window.get_feature(DiagnosticsFeature).toggle_action.trigger()
        run_window(window, DURATION_S)
    window.deleteLater()
    return window.state.statistics.compute_overall_rates().display_fps
