"""Phase-mask and diffuser cameras, simulated at the frame sizes of the PhlatCam and the DiffuserCam."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np

from flatview.benchmarks.timing import Metric, time_functions
from flatview.calibrate.psf.workflow import PsfOptions, create_psf_calibration
from flatview.optics.frame import RGBFrame
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.reconstruct.base import Reconstructor
from flatview.simulation.psfs import create_contour_psf, create_diffuser_psf
from flatview.simulation.scenes import load_sample_scene
from flatview.simulation.sensor import simulate_capture
from flatview.utils.images import resize_image

_CAMERAS = {
    "Diffuser": (partial(create_diffuser_psf, (270, 480), cell_size=32), (60, 62, 210, 380)),
    "Phase mask": (partial(create_contour_psf, (640, 704), aperture=0.55), (224, 256, 192, 192)),
}


def _render_next_frame(pipeline: Pipeline, reconstructor: Reconstructor, frames: Iterator[RGBFrame]) -> None:
    pipeline.tone_mapper.render_image(pipeline.reconstruct_frame(next(frames), reconstructor))


def run_benchmark(data_directory: Path | None) -> Iterator[Metric]:
    for name, (create_psf, roi) in _CAMERAS.items():
        psf = create_psf()
        calibration = create_psf_calibration(
            RGBFrame(np.dstack([0.9 / psf.max() * psf] * 3)), PsfOptions(roi)
        )
        scene = resize_image(load_sample_scene("coffee"), calibration.scene_shape)
        frames = cycle([RGBFrame(simulate_capture(scene, calibration, 0.15, seed)) for seed in range(2)])
        pipeline = Pipeline(PipelineConfig(calibration))
        reconstructors = {
            method: pipeline.create_reconstructor(method) for method in ("tikhonov", "tv", "network")
        }
        reconstructors["tv, warm start"] = pipeline.create_reconstructor("tv", warm_start=True)
        functions = {
            method: partial(_render_next_frame, pipeline, each, frames)
            for method, each in reconstructors.items()
        }
        for method, time_ms in time_functions(functions, 1.5).items():
            yield Metric(f"{name}: {method}", time_ms, "ms", "from a simulated RGB frame to the image")
