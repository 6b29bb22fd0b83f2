"""Inputs and polling for tests of the live session."""

import json

import pytest

from flatview.inference.models import resolve_model_path
from flatview.io.images import write_image
from flatview.simulation.sensor import simulate_capture
from support.cameras import create_small_calibration, load_scene


def wait_for_result(session, condition=lambda result: True):
    for _ in range(600):
        if (result := session.worker.get_result(timeout=0.1)) and condition(result):
            return result
    pytest.fail(f"no matching result; the worker's error is {session.worker.error_message!r}")


def write_stills(directory, scene_names=("astronaut", "chelsea", "coffee")):
    calibration = create_small_calibration()
    directory.mkdir()
    for name in scene_names:
        write_image(directory / f"{name}.png", simulate_capture(load_scene(calibration, name), calibration))
    return directory


def write_perceptual_model(path):
    """Write a copy of the live network that is marked as perceptual."""
    onnx = pytest.importorskip("onnx")
    model = onnx.load(resolve_model_path(None))
    entry = next(entry for entry in model.metadata_props if entry.key == "flatview")
    entry.value = json.dumps(json.loads(entry.value) | {"perceptual": True})
    onnx.save(model, path)
    return path
