"""Input frames for the benchmarks."""

from pathlib import Path

import numpy as np

from flatview.io.calibration_file import load_calibration
from flatview.io.frames import open_frames
from flatview.io.images import write_raw_image
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import RawFrame
from flatview.simulation.scenes import load_sample_scene
from flatview.simulation.sensor import simulate_capture


def simulate_frames(calibration: BaseCalibration) -> list[np.ndarray]:
    scenes = (
        load_sample_scene(name, calibration.scene_shape[0]) for name in ("astronaut", "chelsea", "rocket")
    )
    return [simulate_capture(scene, calibration, 0.4, seed) for seed, scene in enumerate(scenes)]


def load_frames(data_directory: Path | None) -> tuple[list[np.ndarray], str]:
    """Return frames for the bundled calibration, and a label that says whether they are real or simulated."""
    if data_directory is None:
        return simulate_frames(load_calibration()), "simulated frames"
    with open_frames(data_directory / "rice" / "captures") as frames:
        return [frame.raw for frame in frames], "real captures"


def write_frames(frames: list[np.ndarray], directory: Path) -> list[Path]:
    paths = [directory / f"{index}.png" for index in range(len(frames))]
    for path, raw in zip(paths, frames, strict=True):
        write_raw_image(path, RawFrame(raw))
    return paths
