"""The calibration sequence, which both the command line and the wizard run."""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from pathlib import Path

from flatview.calibrate.capture.alignment import Alignment, AlignmentMeter
from flatview.calibrate.capture.conditions import measure_conditions, measure_latency
from flatview.calibrate.capture.controller import Progress
from flatview.calibrate.capture.procedure import (
    capture_patterns,
    capture_references,
    estimate_capture_seconds,
)
from flatview.calibrate.capture.rig import Rig
from flatview.calibrate.config import CalibrationConfig
from flatview.calibrate.report import CalibrationResult, finish_run
from flatview.calibrate.run_directory import (
    CalibrationRun,
    check_new_run,
    create_run,
    estimate_run_bytes,
    generate_run_path,
    get_runs_directory,
)
from flatview.calibrate.solvers.sensor_maps import estimate_sensor_maps
from flatview.camera.simulated import SimulatedCamera
from flatview.inference.session import Device
from flatview.io.calibration_file import write_calibration
from flatview.io.recording.writer import get_free_bytes
from flatview.io.units import format_bytes, format_duration
from flatview.optics.calibration import BaseCalibration
from flatview.utils.errors import CalibrationError

AlignmentCallback = Callable[[Alignment], bool | None]  # returns True to end the alignment step
_TYPICAL_LATENCIES_SECONDS = (0.1, 0.3)
_TYPICAL_FPS = 30.0


class Step(IntEnum):
    ALIGN = 1
    EXPOSE = 2
    REFERENCES = 3
    PATTERNS = 4
    CHECK = 5


class CalibrationWorkflow:
    """Runs the steps of a calibration. Progress, warnings, pausing and cancellation use `rig.controller`.

    A failed step can be run again. `directory` defaults to a new one in the user's documents.
    """

    def __init__(
        self,
        rig: Rig,
        config: CalibrationConfig | None = None,
        directory: Path | None = None,
        previous_calibration: BaseCalibration | Path | None = None,
        device: Device = "auto",
    ) -> None:
        self.rig, self.config = rig, config or CalibrationConfig()
        self.run: CalibrationRun | None = None
        self.result: CalibrationResult | None = None
        self.retry_count = 0
        self._directory, self._previous_calibration, self._device = directory, previous_calibration, device

    @property
    def steps(self) -> list[Step]:
        """The steps in order. An existing run has no alignment, because the camera must not move."""
        last_step = Step.REFERENCES if self.config.mode == "collect" else Step.CHECK
        return [step for step in Step if (Step.EXPOSE if self.run else Step.ALIGN) <= step <= last_step]

    def describe_cost(self, config: CalibrationConfig) -> str:
        """Return the capture time and disk space of a run. Raise CalibrationError if it does not fit."""
        info, directory = self.rig.frame_source.info, self._directory or get_runs_directory()
        required, free = estimate_run_bytes(config, info.shape), get_free_bytes(directory)
        space = f"{format_bytes(required)} of disk space ({format_bytes(free)} free)"
        if required > free:
            raise CalibrationError(f"{directory}: the run needs {space}")
        fps = info.fps_range[1] if info.fps_range else _TYPICAL_FPS
        durations = (estimate_capture_seconds(config, fps, delay) for delay in _TYPICAL_LATENCIES_SECONDS)
        return f"{' to '.join(map(format_duration, durations))} of capture, and {space}"

    def resume(self, run: CalibrationRun) -> None:
        """Continue `run` with its own configuration. Raise CalibrationError for another mode or camera."""
        info = self.rig.frame_source.info
        if (run.config.mode == "collect") != (self.config.mode == "collect"):
            raise CalibrationError(f"{run.directory}: cannot be resumed as a {self.config.mode} run")
        if (info.identity, info.shape) != (run.camera_identity, run.sensor_shape):
            raise CalibrationError(
                f"{run.directory}: the run was started with another camera or frame shape: "
                f"{run.camera_identity} {run.sensor_shape}, not {info.identity} {info.shape}"
            )
        self.run, self.config = run, run.config

    def run_step(self, step: Step, on_alignment: AlignmentCallback = lambda alignment: True) -> None:
        """Run one step to its end. ALIGN repeats until `on_alignment` returns True or it is cancelled."""
        match step:
            case Step.ALIGN:
                self.rig.controller.report_progress(Progress("Finding the screen", 0.5))
                meter = AlignmentMeter(self.rig, self.config.scene_size)
                while not on_alignment(meter.measure_alignment()):
                    self.rig.controller.raise_if_cancelled()
            case Step.EXPOSE:
                self._start_run()
            case Step.REFERENCES:
                capture_references(self.rig, self._get_run())
            case Step.PATTERNS:
                self.retry_count = capture_patterns(self.rig, self._get_run())
            case Step.CHECK:
                self.result = finish_run(
                    self._get_run(),
                    self._previous_calibration,
                    device=self._device,
                    on_progress=self._report_solving,
                )

    def summarize_step(self, step: Step) -> dict[str, str]:
        """Return labelled values that a finished step measured."""
        match step:
            case Step.EXPOSE:
                return self._get_run().conditions.summarize()
            case Step.REFERENCES:
                return estimate_sensor_maps(self._get_run()).summarize()
            case Step.PATTERNS:
                return {"Retried captures": str(self.retry_count)}
        return self.result.validation.summarize() if self.result else {}

    def capture(self, on_start: Callable[[CalibrationRun], None] = lambda run: None) -> CalibrationRun:
        """Run the steps between ALIGN and CHECK. `on_start` receives the run once the exposure is set."""
        self.run_step(Step.EXPOSE)
        on_start(run := self._get_run())
        for step in self.steps:
            if Step.EXPOSE < step < Step.CHECK:
                self.run_step(step)
        return run

    def align_with_timeout(self, timeout: float, on_alignment: Callable[[Alignment], None]) -> None:
        """Run ALIGN until the alignment is within tolerance; after `timeout` seconds, warn and return."""
        get_time = self.rig.frame_source.get_time
        deadline = get_time() + timeout

        def is_finished(alignment: Alignment) -> bool:
            on_alignment(alignment)
            if has_timed_out := bool(alignment.recommendations) and get_time() > deadline:
                self.rig.controller.warn(f"The camera is not aligned after {timeout:g} s; continuing.")
            return has_timed_out or not alignment.recommendations

        self.run_step(Step.ALIGN, is_finished)

    def register_result(self) -> None:
        """Make the result of CHECK the camera's default calibration."""
        if self.result is None:
            raise CalibrationError("there is no result to register: run Step.CHECK first")
        self.result.register_calibration()

    def _get_run(self) -> CalibrationRun:
        if self.run is None:
            raise CalibrationError("there is no run: run Step.EXPOSE first")
        return self.run

    def _start_run(self) -> None:
        rig, camera = self.rig, self.rig.frame_source.camera
        if self.run:
            rig.controller.report_progress(Progress("Measuring the delay", 0))
            measure_latency(rig, rig.set_exposure(self.run.conditions.exposure_ms))
        else:
            check_new_run(directory := self._directory or generate_run_path(self.config.mode), self.config)
            self.run = create_run(directory, self.config, measure_conditions(rig), rig.frame_source.info)
        if isinstance(camera, SimulatedCamera) and not self.run.find_ground_truth():
            write_calibration(replace(camera.calibration, extra_fields={}), self.run.ground_truth_path)

    def _report_solving(self, fraction: float) -> None:
        self.rig.controller.raise_if_cancelled()
        self.rig.controller.report_progress(Progress("Solving", fraction))
