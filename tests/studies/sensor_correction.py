"""Print the PSNR of temporally filtered images on the simulator, with and without sensor correction."""

from collections import defaultdict

import numpy as np

from flatview.calibrate.capture.controller import ProcedureController
from flatview.calibrate.capture.frame_source import VirtualFrameSource
from flatview.calibrate.sensor_correction import capture_dark_frame, capture_flat_field
from flatview.camera.simulated import SimulatedCamera
from flatview.evaluation.metrics import compute_scores
from flatview.io.calibration_file import load_calibration
from flatview.optics.frame import CameraSettings
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.simulation.scenes import SCENES, StillScene, load_sample_scene

SCENE_NAMES, FRAME_COUNT = ("astronaut", "coffee", "chelsea", "rocket"), 60
METHODS = ("network", "tikhonov")


def main():
    original = corrected = load_calibration()
    source = VirtualFrameSource(camera := SimulatedCamera(original))
    for scene_name, procedure in (("covered", capture_dark_frame), ("uniform", capture_flat_field)):
        camera.scene = SCENES[scene_name]()
        source.request_settings(CameraSettings(exposure_ms=8.0))
        corrected = procedure(source, corrected, ProcedureController())
    pipelines = {
        label: Pipeline(PipelineConfig(calibration, thread_count=1))
        for label, calibration in (("uncorrected", original), ("corrected", corrected))
    }
    source.request_settings(CameraSettings(exposure_ms=8.0))
    scores = defaultdict(list)
    for scene_name in SCENE_NAMES:
        camera.scene = StillScene(light := load_sample_scene(scene_name, 256))
        ground_truth = (light / light.max()) ** (1 / original.gamma)
        frames = [source.read_frame_after(0) for _ in range(FRAME_COUNT)]
        for label, pipeline in pipelines.items():
            reconstructors = {name: pipeline.create_reconstructor(name, temporal=True) for name in METHODS}
            for frame in frames:
                prepared = pipeline.prepare_frame(frame, reconstructors.values())
                results = {name: each.reconstruct_frame(prepared) for name, each in reconstructors.items()}
            for name, result in results.items():
                image = pipeline.tone_mapper.map_image(result).to_float32()
                scores[name, label].append(compute_scores(image, ground_truth))
    for (name, label), values in sorted(scores.items()):
        print("{}, {}: {:.2f} dB, SSIM {:.3f}".format(name, label, *np.mean(values, axis=0)))


if __name__ == "__main__":
    main()
