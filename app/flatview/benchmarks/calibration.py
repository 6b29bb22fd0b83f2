"""Calibration times on the simulator: a quick run in real time, a fit of 12 pairs, and the full solve."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from flatview.benchmarks.timing import Metric, profile_command
from flatview.calibrate.capture.rig import create_virtual_rig, open_rig
from flatview.calibrate.config import CalibrationConfig
from flatview.calibrate.report import finish_run
from flatview.calibrate.workflow import CalibrationWorkflow
from flatview.camera.simulated import SimulatedCamera
from flatview.io.datasets import CAPTURE_DIRECTORY, IMAGE_DIRECTORY
from flatview.io.images import write_image, write_raw_image
from flatview.optics.calibration import DISPLAY_GAMMA, Calibration
from flatview.optics.frame import RawFrame
from flatview.simulation.masks import create_synthetic_calibration
from flatview.simulation.scenes import load_sample_scene
from flatview.simulation.sensor import add_sensor_defects, simulate_capture

_PAIR_COUNT = 12


def run_benchmark(data_directory: Path | None) -> Iterator[Metric]:
    ground_truth = add_sensor_defects(create_synthetic_calibration(1, slope=0.6, angle=-0.6, bayer="GRBG"))
    with TemporaryDirectory(prefix="flatview-bench-") as name:
        directory, start_time = Path(name), time.perf_counter()
        with open_rig(SimulatedCamera(ground_truth)) as rig:
            finish_run(
                CalibrationWorkflow(rig, CalibrationConfig(mode="quick"), directory / "quick").capture()
            )
        duration_s = time.perf_counter() - start_time
        yield Metric(
            "Quick run, capture to checked result", duration_s, "s", "simulated: 60 fps, 100 ms delay"
        )

        _write_pairs(ground_truth, directory / "pairs")
        profile = profile_command("calibrate", "fit", directory / "pairs", "--out", directory / "fit.mat")
        yield Metric(f"Fit of {_PAIR_COUNT} pairs", profile.duration_s, "s", "simulated; with start-up")

        rig = create_virtual_rig(SimulatedCamera(ground_truth))
        CalibrationWorkflow(rig, CalibrationConfig(mode="full"), directory / "full").capture()
        yield Metric("Full run's capture", rig.frame_source.get_time(), "s", "on the simulator's clock")
        profile = profile_command("calibrate", "solve", directory / "full", sample_interval_s=0.02)
        yield Metric(
            "Full solve and check", profile.duration_s, "s", "simulated: 1,024 captures; with start-up"
        )
        yield Metric("Full solve's peak memory", max(profile.memory_mb), "MB")


def _write_pairs(calibration: Calibration, directory: Path) -> None:
    for index in range(_PAIR_COUNT):
        name = ("astronaut", "chelsea", "rocket")[index % 3]
        scene = np.rot90(load_sample_scene(name, calibration.scene_shape[0]), index // 3)
        frame = RawFrame(simulate_capture(scene, calibration, seed=index))
        write_raw_image(directory / CAPTURE_DIRECTORY / f"{index}.png", frame)
        write_image(directory / IMAGE_DIRECTORY / f"{index}.png", scene ** (1 / DISPLAY_GAMMA))
