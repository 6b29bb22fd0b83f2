"""Every invalid argument of the public interface raises FlatviewError, and the interface is discoverable."""

import inspect
import pydoc
import subprocess
import sys

import numpy as np
import pytest

import flatview
from support.cameras import create_small_calibration

CALIBRATION = create_small_calibration()
RAW, IMAGE = np.full((256, 320), 30_000, np.uint16), np.full((8, 8, 3), 0.5)
WRONG_TYPES = [object(), {"a": 1}, [object()], b"x", 1j, "missing\0"]
NUMBERS = [*WRONG_TYPES, "1", True, -1, np.nan, np.inf, 10**400, [1, 2], np.ones(2)]
FLAGS = [*WRONG_TYPES, "yes", 2.5, np.ones(2)]
PATHS = [*WRONG_TYPES, 3, "", "missing/file.mat", np.ones(2)]
ARRAYS = [*PATHS, None, [], [[1, 2], [3]], np.zeros((0, 0)), np.full((256, 320), np.nan), np.ones((2,) * 6)]
FRAMES = [*ARRAYS, RAW[:9], RAW.astype(complex), RAW > 0, [RAW, None], [RAW, RAW[:9]], np.ones((9, 9, 3))]
BIT_DEPTHS = [*NUMBERS, 7, 17, 10.5]
COMMON = {"calibration": PATHS}
CASES = {
    "load_calibration": ({}, {"path": PATHS}),
    "save_calibration": (
        {"calibration": CALIBRATION, "path": "out.mat"},
        {
            "calibration": [*PATHS, None],
            "path": [*WRONG_TYPES, None, ".", "raw.npy/a.mat"],
            "overwrite": FLAGS,
        },
    ),
    "open_frames": ({"path": "raw.npy"}, {"path": [*PATHS, None], "bit_depth": BIT_DEPTHS} | COMMON),
    "reconstructor": (
        {"calibration": CALIBRATION},
        {
            "method": [*PATHS, None],
            "output": [*PATHS, None],
            "model": PATHS,
            "device": PATHS,
            "lam": [*NUMBERS, 0],
        }
        | {"focus_mm": [*NUMBERS, 0], "temporal": FLAGS, "remove_lamps": FLAGS, "bit_depth": BIT_DEPTHS}
        | COMMON,
    ),
    "create_operator": ({"calibration": CALIBRATION}, {"focus_mm": NUMBERS} | COMMON),
    **{
        name: (
            {"frame": RAW, "calibration": CALIBRATION},
            {"frame": FRAMES, "bit_depth": BIT_DEPTHS} | COMMON,
        )
        for name in ("preprocess_frame", "diagnose_frame", "estimate_focus")
    },
    "simulate_frame": (
        {"image": IMAGE, "calibration": CALIBRATION},
        {"image": [*ARRAYS, -IMAGE, 255 * IMAGE, np.ones((8, 8, 2)), np.ones((8, 8), int)], "noise": NUMBERS}
        | {"level": [*NUMBERS, 0], "seed": [*NUMBERS, 0.5], "distance_mm": NUMBERS, "linear": FLAGS}
        | COMMON,
    ),
    "measure_mtf": (
        {"image": np.tri(64)},
        {
            "image": [*ARRAYS, IMAGE],
            "roi": [*PATHS, (0, 0, 99, 99), (-1, 0, 30, 30)],
            "channel": PATHS,
            "gamma": NUMBERS,
        },
    ),
    "predict_resolution": (
        {"calibration": CALIBRATION},
        {"method": PATHS, "lam": NUMBERS, "noise": NUMBERS, "grid_size": [*NUMBERS, 0, 99]} | COMMON,
    ),
    "open_camera": (
        {"source": "sim:covered", "calibration": CALIBRATION},
        {"source": [*PATHS, "sim:unknown"], "scene": PATHS, "bit_depth": BIT_DEPTHS} | COMMON,
    ),
}


def assert_rejected(function, valid_arguments, invalid_values):
    for name, values in invalid_values.items():
        for value in values:
            with pytest.raises(flatview.FlatviewError, match=r"\A[^\n]+\Z"):  # noqa: PT012
                function(**valid_arguments | {name: value})
                pytest.fail(f"{name}={value!r} was accepted")


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("raw.npy", RAW)


@pytest.mark.parametrize("name", CASES)
def test_function_rejects_invalid_arguments(name):
    assert_rejected(getattr(flatview, name), *CASES[name])


def test_reconstructor_rejects_invalid_frames_and_paths():
    reconstruct = flatview.reconstructor("tikhonov", CALIBRATION)
    assert_rejected(reconstruct, {}, {"frame": FRAMES})
    invalid_paths = [*WRONG_TYPES, None, "a.unknown", "raw.npy", "raw.npy/a.tiff"]
    valid_arguments = {"frame": "raw.npy", "path": "a.tiff", "overwrite": True}
    assert_rejected(reconstruct.save_image, valid_arguments, {"frame": [[RAW, RAW]], "path": invalid_paths})


def test_operator_rejects_invalid_operands():
    operator = flatview.create_operator(CALIBRATION)
    scene, measurement = np.zeros(operator.input_shape), np.zeros(operator.output_shape)
    scenes, measurements = [*ARRAYS, measurement, scene + np.nan], [*ARRAYS, scene]
    assert_rejected(operator.forward, {}, {"scene": scenes})
    assert_rejected(operator.convert_to_image, {}, {"scene": scenes})
    assert_rejected(operator.adjoint, {}, {"measurement": measurements})
    valid_arguments = {"scene": scene, "measurement": measurement, "step_size": 1}
    assert_rejected(
        operator.solve_proximal, valid_arguments, {"step_size": [*NUMBERS, None, 0], "scene": scenes}
    )


def test_camera_rejects_invalid_arguments():
    with flatview.open_camera("sim:covered", CALIBRATION) as camera:
        limits = {"frame_count": [*NUMBERS, 0, 1.5], "seconds": [*NUMBERS, 0]}
        assert_rejected(
            camera.configure, {}, dict.fromkeys(("exposure_ms", "gain_db", "fps"), (*NUMBERS, 1e5))
        )
        assert_rejected(camera.read_frame, {}, {"timeout": NUMBERS})
        assert_rejected(camera.stream_frames, {}, limits)
        assert_rejected(camera.read_bracket, {}, {"exposures_ms": [*PATHS[:-1], None, [], [1, -1], [np.nan]]})
        assert_rejected(
            camera.set_trigger, {"source": None}, dict.fromkeys(("source", "edge", "strobe"), PATHS)
        )
        assert_rejected(camera.write_node, {}, {"name": [*PATHS, "Gain"]})
        assert_rejected(camera.record, {"directory": "take"}, limits | {"notes": [None]})
        directories = {"directory": [*WRONG_TYPES, ".", "raw.npy", "raw.npy/take"], "notes": [None, 3]}
        assert_rejected(camera.record, {"directory": "take", "frame_count": 1}, directories)
        assert_rejected(camera.add_note, {}, {"text": [None, "no recording is in progress"]})
    assert_rejected(camera.read_frame, {}, {"timeout": [None]})


def test_frame_sequence_rejects_invalid_indices():
    invalid_indices = [*WRONG_TYPES, 1, -2, 0.0, slice("a"), slice(0, 1, 0)]
    assert_rejected(flatview.open_frames("raw.npy").__getitem__, {}, {"index": invalid_indices})


def test_help_shows_every_public_name_and_parameter():
    text = pydoc.render_doc(flatview, renderer=pydoc.plaintext)
    for name in flatview.__all__:
        member = getattr(flatview, name)
        assert name in dir(flatview)
        assert inspect.getdoc(member).splitlines()[0] in text
        if inspect.isfunction(member):
            assert [
                each for each in inspect.signature(member).parameters if f"{each}:" not in member.__doc__
            ] == []


def test_import_is_light_and_the_interface_needs_neither_qt_nor_torch():
    script = """
import sys, flatview
assert "numpy" not in sys.modules
from flatview import *
assert not {"torch", "PyQt5"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
