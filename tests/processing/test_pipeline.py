from dataclasses import replace

import numpy as np
import pytest

import flatview
from flatview.io.calibration_registry import register_calibration
from flatview.optics.frame import RawFrame
from flatview.processing.pipeline import Pipeline, PipelineConfig, SourceDefaults
from flatview.reconstruct.registry import METHOD_NAMES
from flatview.simulation.scenes import Led
from flatview.simulation.sensor import simulate_capture
from support.cameras import create_small_calibration, load_scene, reconstruct_image

CALIBRATION = create_small_calibration()
RAW = simulate_capture(load_scene(CALIBRATION), CALIBRATION)


@pytest.mark.parametrize("method", METHOD_NAMES)
@pytest.mark.parametrize(
    "factors",
    [
        *({"left": -1}, {"right": -1}, {"left": [1, -1, 1, 1]}, {"left": 20}, {"right": -1e-3}),
        *({"left": factor, "right": factor} for factor in (1e-4, 1e3, 1e6)),  # 1e6: matrices in raw counts
    ],
    ids=str,
)
@pytest.mark.usefixtures("float32_network")
def test_image_is_independent_of_sign_and_scale_of_calibration(method, factors):
    changes = {
        name: getattr(CALIBRATION, name) * np.float32(f).reshape(-1, 1, 1) for name, f in factors.items()
    }
    actual = reconstruct_image(replace(CALIBRATION, **changes), RAW, method)
    np.testing.assert_allclose(actual, reconstruct_image(CALIBRATION, RAW, method), atol=0.01)


@pytest.mark.parametrize("method", ["network", "tikhonov"])
def test_negated_calibration_removes_clipping_source_identically(method):
    scene = load_scene(CALIBRATION) + Led(20, 40, light=0.15).render((64, 64))
    raw, negated = (
        simulate_capture(scene, CALIBRATION, level=0.7),
        replace(CALIBRATION, right=-CALIBRATION.right),
    )
    actual, expected = (
        reconstruct_image(item, raw, method, remove_lamps=True) for item in (negated, CALIBRATION)
    )
    assert np.abs(actual - expected).mean() < 0.005


@pytest.mark.parametrize("method", METHOD_NAMES)
@pytest.mark.parametrize("level", [0, 65535])
def test_constant_frame_gives_finite_image(method, level):
    image = reconstruct_image(CALIBRATION, np.full(RAW.shape, level, np.uint16), method, remove_lamps=True)
    assert image.dtype == np.float32
    assert 0 <= image.min() <= image.max() <= 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", METHOD_NAMES)
def test_nan_frame_raises_instead_of_returning_nan(method):
    with pytest.raises(flatview.FlatviewError, match="NaN"):
        reconstruct_image(CALIBRATION, RawFrame(np.full(RAW.shape, np.nan, np.float32)), method)


def test_sequence_of_frames_gives_batch():
    reconstruct = flatview.reconstructor("tikhonov", CALIBRATION)
    frames = [RAW, RawFrame(RAW[::-1].copy())]
    np.testing.assert_array_equal(reconstruct(frames), [reconstruct(frame) for frame in frames])


def test_calibration_precedence_is_requested_recording_registry_bundled(tmp_path):
    paths = {origin: tmp_path / f"{origin}.mat" for origin in ("requested", "recording", "registry")}
    for origin, path in paths.items():
        flatview.save_calibration(replace(CALIBRATION, provenance=origin), path)
    register_calibration("Camera 1", paths["registry"])
    pipeline = Pipeline(defaults=SourceDefaults(camera_identity="Camera 2"))
    assert pipeline.calibration_origin == "bundled"
    for origin, changes in (
        ("registry", {"defaults": SourceDefaults(camera_identity="Camera 1")}),
        ("recording", {"defaults": SourceDefaults(paths["recording"], camera_identity="Camera 1")}),
        ("requested", {"calibration": paths["requested"]}),
    ):
        pipeline = pipeline.replace(**changes)
        assert (pipeline.calibration_origin, pipeline.calibration.provenance) == (origin, origin)


def test_requested_focus_overrides_recorded_focus_and_reuses_model():
    pipeline = Pipeline(PipelineConfig(CALIBRATION), SourceDefaults(focus_mm=100))
    model, refocused = pipeline.model, pipeline.replace(focus_mm=50)
    assert (pipeline.calibration.distance_mm, refocused.operator.calibration.distance_mm) == (100, 50)
    assert refocused.model is model


def test_colour_matrix_applies_to_every_pane_but_not_to_tikhonov_file():
    swapped = replace(CALIBRATION, colour_matrix=np.eye(3, dtype=np.float32)[::-1])
    plain_mapper, swapped_mapper = (
        Pipeline(PipelineConfig(item)).tone_mapper for item in (CALIBRATION, swapped)
    )
    pipeline = Pipeline(PipelineConfig(CALIBRATION))
    for method in METHOD_NAMES:
        reconstruction = pipeline.reconstruct_frame(RawFrame(RAW), pipeline.create_reconstructor(method))
        expected = plain_mapper.map_image(reconstruction).rgb[..., ::-1]
        np.testing.assert_allclose(swapped_mapper.map_image(reconstruction).rgb, expected, atol=1e-4)
        files = [mapper.render_image(reconstruction) for mapper in (plain_mapper, swapped_mapper)]
        assert np.array_equal(*files) == (method == "tikhonov")
