"""A small simulated camera facing a simulated monitor, and accuracy metrics for estimated calibrations."""

from dataclasses import replace
from functools import cache

import numpy as np

from flatview.calibrate.capture.rig import create_virtual_rig
from flatview.calibrate.config import CalibrationConfig
from flatview.calibrate.workflow import CalibrationWorkflow
from flatview.camera.simulated import SimulatedCamera
from flatview.optics.measurement import measure
from flatview.optics.preprocessing import subtract_means
from flatview.optics.products import apply_separable
from flatview.optics.separable import SeparableOperator
from flatview.reconstruct.base import PreparedFrame
from flatview.reconstruct.tikhonov import TikhonovReconstructor
from flatview.simulation.sensor import add_sensor_defects, simulate_capture
from support.cameras import compute_correlation, create_small_calibration, load_scene

QUICK_CONFIG = CalibrationConfig(mode="quick", scene_size=64)
FULL_CONFIG = CalibrationConfig(mode="full", scene_size=64)


@cache
def create_ground_truth(seed=0, **changes):
    defaults = {"angle": 0.6, "bayer": "GRBG", "margins": (2, 2)}
    return add_sensor_defects(create_small_calibration(seed, **defaults | changes))


def create_rig(ground_truth=None, monitor_config=None, controller=None):
    return create_virtual_rig(
        SimulatedCamera(ground_truth or create_ground_truth()), monitor_config, controller
    )


def capture_run(rig, directory, config=QUICK_CONFIG):
    return CalibrationWorkflow(rig, config, directory).capture()


def get_monitor(rig):
    return rig.frame_source.camera.scene


def change_monitor(rig, **changes):
    monitor = get_monitor(rig)
    monitor.config = replace(monitor.config, **changes)


def call_before_image(rig, image_number, callback):
    """Call `callback` just before the rig displays its `image_number`-th next image, counted from 1."""
    show_image, shown_images = rig.show_image, []

    def show_and_count(image):
        shown_images.append(image)
        if len(shown_images) == image_number:
            callback()
        show_image(image)

    rig.show_image = show_and_count


def shift_camera(rig, pixel_count=1):
    camera = rig.frame_source.camera
    camera.calibration = replace(
        camera.calibration, right=np.roll(camera.calibration.right, pixel_count, axis=1)
    )


def compute_agreement(estimate, ground_truth):
    """Return the correlation between the two calibrations' Tikhonov solutions of one capture."""
    raw = simulate_capture(load_scene(ground_truth), ground_truth)
    solutions = (
        TikhonovReconstructor(SeparableOperator(calibration), 1e-3).solve(
            PreparedFrame(measure(raw, calibration))
        )
        for calibration in (estimate, ground_truth)
    )
    return compute_correlation(*solutions)


def compute_model_error(estimate, ground_truth):
    """Return the relative error of the measurement that `estimate` predicts, at the best-fitting gain."""
    scene = load_scene(ground_truth)[..., 1]
    predictions = (
        subtract_means(apply_separable(calibration.left, scene - scene.mean(), calibration.right))
        for calibration in (estimate, ground_truth)
    )
    return (1 - compute_correlation(*predictions) ** 2) ** 0.5
