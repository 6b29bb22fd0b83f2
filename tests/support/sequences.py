"""Simulated frame sequences, reconstructed with and without the temporal filter."""

import cv2
import numpy as np

from flatview.evaluation.metrics import apply_fitted_gain
from flatview.optics.frame import RawFrame
from flatview.simulation.optics import OpticsSimulator
from flatview.simulation.sensor import create_sensor
from support.cameras import load_scene


def shift_scene(scene, offset):
    transform = np.float32([[1, 0, offset], [0, 1, offset / 3]])
    return cv2.warpAffine(scene, transform, scene.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


def add_moving_square(scene, step, light):
    size, scene = len(scene) // 16, scene.copy()
    left = size + step * size // 4
    scene[8 * size : 9 * size, left : left + size] = light
    return scene


# Each maps a scene and the number of frames since the motion began to a scene and an exposure factor.
MOTIONS = {
    "still": lambda scene, step: (scene, 1),
    "pan": lambda scene, step: (shift_scene(scene, 2 * step), 1),
    "slow pan": lambda scene, step: (shift_scene(scene, 0.3 * step), 1),
    "drift": lambda scene, step: (shift_scene(scene, 0.05 * step), 1),
    "cut": lambda scene, step: (np.rot90(scene).copy(), 1),
    "bright object": lambda scene, step: (add_moving_square(scene, step, 0.9), 1),
    "dark object": lambda scene, step: (add_moving_square(scene, step, 0.05), 1),
    "exposure change": lambda scene, step: (scene, 0.4 if step < 10 else 1.3),
}


def simulate_sequence(calibration, motion, frame_count, still_count=0):
    """Yield the scene and the raw frame: `still_count` frames of a still scene, and then `motion`."""
    optics, sensor, still = OpticsSimulator(calibration), create_sensor(calibration), load_scene(calibration)
    still_light = optics.render_mosaic(still, precise=False)
    for index in range(frame_count):
        scene, factor = (still, 1) if index < still_count else MOTIONS[motion](still, index - still_count + 1)
        light = still_light if scene is still else optics.render_mosaic(scene, precise=False)
        yield scene, sensor.capture(light, factor * 0.45 / still_light.mean())


def compare_sequence(pipeline, motion, frame_count, still_count=0, method="network"):
    """Return the images without and with the filter, and each frame's gain in PSNR."""
    reconstructors = [pipeline.create_reconstructor(method, temporal=temporal) for temporal in (False, True)]
    images, errors = [], []
    for scene, raw in simulate_sequence(pipeline.calibration, motion, frame_count, still_count):
        frame, ground_truth = (
            pipeline.prepare_frame(RawFrame(raw), reconstructors),
            np.minimum(scene, 1) ** (1 / 2.2),
        )
        for reconstructor in reconstructors:
            image = pipeline.tone_mapper.map_image(reconstructor.reconstruct_frame(frame)).to_float32()
            images.append(apply_fitted_gain(image, ground_truth))
            errors.append(np.mean(np.square(images[-1] - ground_truth)))
    return (
        np.array(images[0::2]),
        np.array(images[1::2]),
        10 * np.log10(np.divide(errors[0::2], errors[1::2])),
    )


def compute_flicker(images):
    """Return the RMS deviation of each pixel from its mean over time."""
    return float(np.sqrt(images.var(axis=0).mean()))
