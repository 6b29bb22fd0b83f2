"""Batches, slices, paths and the temporal filter."""

import json

import numpy as np
import pytest

import flatview
from flatview.simulation.scenes import Led
from support.cameras import create_small_calibration, load_scene
from support.commands import run_flatview

CALIBRATION = create_small_calibration()
SCENE = load_scene(CALIBRATION)


@pytest.fixture(scope="module")
def stack():
    frames = (
        flatview.simulate_frame(SCENE, CALIBRATION, linear=True, noise=0.01, seed=seed) for seed in range(12)
    )
    return np.stack([frame.raw for frame in frames])


@pytest.fixture(scope="module")
def stack_path(stack, tmp_path_factory):
    path = tmp_path_factory.mktemp("stack") / "stack.npy"
    np.save(path, stack)
    return path


def test_every_form_of_a_batch_gives_the_same_images(stack, stack_path, small_calibration_file, tmp_path):
    reconstruct = flatview.reconstructor("tikhonov", str(small_calibration_file), output="linear")
    expected = np.stack([reconstruct(raw) for raw in stack[:4]])
    frames, paths = flatview.open_frames(stack_path), [tmp_path / f"{index}.npy" for index in range(4)]
    for path, raw in zip(paths, stack, strict=False):
        np.save(path, raw)
    for batch in (stack[:4], tuple(stack[:4]), iter(frames[:4]), frames[:8][:-4], paths, tmp_path):
        np.testing.assert_array_equal(reconstruct(batch), expected)
    for frame in (frames[0], str(paths[0]), stack[0].tolist()):
        np.testing.assert_array_equal(reconstruct(frame), expected[0])
    assert reconstruct(frames[:1]).shape == (1, 64, 64, 3)
    assert [frame.id for frame in frames[::-5]] == [11, 6, 1]


def test_arrays_of_a_batch_share_one_pixel_scale(stack):
    counts = np.uint16(stack[0] * 4095)
    dim, bright = flatview.reconstructor("tikhonov", CALIBRATION, output="linear")([counts // 4, counts])
    assert bright.sum() / dim.sum() == pytest.approx(4, rel=0.01)


def test_recording_brings_its_own_calibration(tmp_path):
    with flatview.open_camera("sim:still", CALIBRATION) as camera:
        frames = camera.record(tmp_path / "take", 2)
    expected = flatview.reconstructor("tikhonov", CALIBRATION)(list(frames))
    np.testing.assert_allclose(flatview.reconstructor("tikhonov")(tmp_path / "take"), expected, atol=1e-4)
    np.testing.assert_allclose(
        flatview.reconstructor("tikhonov", frames.path)(frames[1]), expected[1], atol=1e-4
    )
    assert len(flatview.diagnose_frame(frames[1:])) == 1


def test_temporal_filter_reduces_noise_and_restarts_with_each_input(
    stack, stack_path, small_calibration_file, tmp_path
):
    plain, temporal = (
        flatview.reconstructor("tikhonov", CALIBRATION, output="linear", temporal=flag)
        for flag in (False, True)
    )
    clean = plain(flatview.simulate_frame(SCENE, CALIBRATION, linear=True, noise=0))
    expected = np.concatenate([temporal(stack[:5]), temporal(stack[5:])])
    assert np.std(expected[-1] - clean) < 0.5 * np.std(plain(stack[-1]) - clean)
    temporal.reset_filter()
    np.testing.assert_array_equal(temporal(stack[0]), expected[0])
    paths = [tmp_path / f"{index}.npy" for index in range(3)]
    for path, raw in zip(paths, stack, strict=False):
        np.save(path, raw)
    options = "--calibration", small_calibration_file, "--method", "tikhonov", "--format", "npy", "--temporal"
    result = run_flatview("reconstruct", stack_path, stack_path, *paths, *options, "--out", tmp_path / "out")
    stored = [np.load(path) for path in result.stdout.splitlines()]
    np.testing.assert_allclose(stored, [*expected, *expected, *expected[:3]], atol=1e-4 * expected.max())
    assert json.loads((tmp_path / "out" / "stack_0011.json").read_text())["frames_averaged"] > 6


def test_diagnosis_equals_that_of_the_command(small_calibration_file, tmp_path):
    scene = SCENE + Led(20, 40).render(CALIBRATION.scene_shape)
    np.save(path := tmp_path / "led.npy", flatview.simulate_frame(scene, CALIBRATION, linear=True).raw)
    record = flatview.diagnose_frame(path, small_calibration_file)
    assert (record["sources"][0]["row"], record["sources"][0]["column"]) == pytest.approx((20, 40), abs=0.5)
    assert record == json.loads(
        run_flatview("diagnose", path, "--calibration", small_calibration_file, "--json").stdout
    )
