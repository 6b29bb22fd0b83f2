import json
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from flatview import load_calibration, open_frames, reconstructor, save_calibration
from flatview.camera.simulated import SimulatedCamera
from flatview.io.calibration_registry import SIMULATOR_IDENTITY, register_calibration
from flatview.live.diagnostics import ReferenceFrame
from flatview.live.result import PaneConfig, ViewOptions
from flatview.live.session import LiveSession
from flatview.live.snapshot import save_snapshot
from flatview.optics.colour import ColourSettings
from flatview.optics.frame import CameraSettings
from flatview.processing.pipeline import PipelineConfig
from flatview.simulation.scenes import Led
from flatview.utils.errors import FlatviewError
from support.cameras import compute_correlation, create_small_calibration
from support.sessions import wait_for_result, write_stills


@pytest.fixture
def open_session(small_calibration_file):
    with ExitStack() as stack:

        def create_session(calibration=small_calibration_file, **options):
            session = LiveSession("sim:still", PipelineConfig(calibration), 20, ViewOptions(**options))
            return stack.enter_context(session)

        yield create_session


def test_panes_can_be_swapped_without_changing_their_images(open_session):
    session = open_session()
    session.worker.set_options(ViewOptions((PaneConfig("tikhonov"), PaneConfig("network", None, True))))
    swapped = wait_for_result(session, lambda result: result.views[0].config.method == "tikhonov")
    pipeline = swapped.pipeline
    for view in swapped.views:
        method = pipeline.create_reconstructor(view.config.method, None, view.config.remove_sources)
        expected = pipeline.tone_mapper.map_image(pipeline.reconstruct_frame(swapped.frame, method))
        np.testing.assert_allclose(view.image.rgb, expected.rgb, atol=2e-3)


def test_two_panes_can_use_one_method_with_different_weights(open_session, tmp_path):
    session = open_session(panes=(PaneConfig("tikhonov", 1e-5), PaneConfig("tikhonov", 1e-2)))
    result = wait_for_result(session)
    sharp, smooth = (np.diff(view.image.to_float32(), axis=0).std() for view in result.views)
    assert sharp > smooth
    assert len(list(save_snapshot(result, session.info, tmp_path).glob("tikhonov*.png"))) == 2


def test_both_panes_get_the_colour_matrix(open_session):
    red_only = np.array([[1.0, 0, 0], [0, 0, 0], [0, 0, 0]])
    session = open_session()
    session.adopt_calibration(replace(create_small_calibration(), colour_matrix=red_only))
    result = wait_for_result(session)
    for view in result.views:
        assert view.pixels[..., 0].mean() > 50
        assert view.pixels[..., 1:].max() <= 1


def test_colour_applies_to_a_paused_frame_and_survives_a_change_of_focus(
    open_session, small_calibration_file
):
    session, grey = open_session(), ColourSettings(saturation=0)
    wait_for_result(session)
    session.set_paused(True)
    session.set_colour(grey)
    session.set_focus(200)
    result = wait_for_result(session, lambda result: result.pipeline.focus_mm == 200)
    assert session.pipeline.base_calibration.colour_settings == grey
    assert [np.ptp(view.pixels, axis=2).max() <= 1 for view in result.views] == [True, True]
    session.load_calibration(small_calibration_file)
    assert session.pipeline.base_calibration.saturation == 1


def test_adopted_calibration_keeps_the_focus_and_survives_the_next_file(open_session, tmp_path):
    session = open_session()
    session.set_focus(200)
    session.adopt_calibration(modified := replace(session.pipeline.base_calibration, gamma=1.0))
    session.open_source(str(write_stills(tmp_path / "stills", ["coffee"])))
    pipeline = wait_for_result(session).pipeline
    assert (pipeline.base_calibration, pipeline.focus_mm) == (modified, 200)


@pytest.mark.parametrize("options", [{"fps": 30}, {"plays_stills": True}])
def test_stills_play_on_request(small_calibration_file, tmp_path, options):
    stills = str(write_stills(tmp_path / "stills"))
    with LiveSession(stills, PipelineConfig(small_calibration_file), **options) as session:
        assert not session.is_paused
        wait_for_result(session, lambda result: result.frame.name == "coffee.png")


def test_uncalibrated_camera_of_another_size_opens_unless_a_calibration_is_requested():
    class AttachedCamera(SimulatedCamera):
        def open(self):
            return replace(super().open(), kind="camera", model="Attached")

    with LiveSession(AttachedCamera(create_small_calibration())) as session:
        assert "256×320" in session.info.describe_calibration_mismatch(session.pipeline.calibration)
    with pytest.raises(FlatviewError, match="256×320"):
        LiveSession(AttachedCamera(create_small_calibration()), PipelineConfig(load_calibration()))


def test_linear_snapshot_is_proportional_to_the_exposure(open_session, tmp_path):
    session, means = open_session(), []
    for exposure_ms in (2, 8):
        session.capture.request_settings(CameraSettings(exposure_ms=exposure_ms))
        result = wait_for_result(
            session, lambda r, expected=exposure_ms: r.frame.settings.exposure_ms == expected
        )
        directory = save_snapshot(result, session.info, tmp_path)
        means.append(
            [tifffile.imread(directory / f"{name}-linear.tiff").mean() for name in ("tikhonov", "network")]
        )
        tikhonov, network = (
            json.loads((directory / f"{name}-linear.json").read_text()) for name in ("tikhonov", "network")
        )
        assert (tikhonov["exposure_ms"], tikhonov["lambda"]) == (
            exposure_ms,
            result.views[1].regularization_weight,
        )
        assert network["model_sha256"] == session.pipeline.model.sha256
    tikhonov_ratio, network_ratio = np.divide(means[1], means[0])
    assert tikhonov_ratio == pytest.approx(4, rel=0.03)
    assert network_ratio == pytest.approx(4, rel=0.1)


def test_linear_image_subtracts_a_source_that_the_display_leaves_in(open_session):
    session = open_session()
    session.capture.camera.led = Led(20, 40, 0.1)
    view = wait_for_result(session, lambda result: result.sources).views[0]
    prepared = replace(view.prepared, source_fit=replace(view.prepared.source_fit, is_subtracted=False))
    reconstruction = view.pipeline.create_reconstructor("network").reconstruct_frame(prepared)
    assert not reconstruction.sources
    actual = replace(view, prepared=prepared, reconstruction=reconstruction).render_linear_image()
    expected = reconstructor("network", view.pipeline.calibration, output="linear")(
        prepared.measurement.frame
    )
    assert actual.sum() == pytest.approx(expected.sum(), rel=0.02)
    assert actual.max() == pytest.approx(expected.max(), rel=0.05)


def test_comparison_of_a_result_with_itself_shows_no_loss(open_session):
    session = open_session()
    session.capture.request_settings(CameraSettings(exposure_ms=7))  # the smoothed white level lags behind
    result = wait_for_result(session, lambda result: result.frame.settings.exposure_ms == 7)
    assert [comparison.psnr for comparison in ReferenceFrame(result).compare_result(result)] == [100, 100]


def test_dim_averaged_snapshot_reopens_at_the_saved_level(open_session, tmp_path):
    session = open_session(create_small_calibration(bayer="RGGB"), average_count=4)
    session.capture.request_settings(CameraSettings(exposure_ms=0.3))
    result = wait_for_result(session, lambda r: r.averaged_count == 4 and r.frame.settings.exposure_ms == 0.3)
    assert result.frame.raw.max() < 4096
    frame = open_frames(save_snapshot(result, session.info, tmp_path) / "raw.png")[0]
    np.testing.assert_array_equal(frame.raw, result.frame.raw)
    assert frame.bayer == "RGGB"


def test_skipped_count_excludes_frames_that_are_rendered_again(open_session):
    session = open_session()
    first = wait_for_result(session)
    session.capture.stop()
    session.worker.submit_frame(replace(first.frame, id=-1))
    last = wait_for_result(session, lambda result: result.frame.id == -1)
    skipped_count = session.worker.skipped_count
    for weight in (1e-5, 1e-4, 1e-3):
        session.worker.set_options(session.worker.options.replace_tikhonov_weight(weight))
    again = wait_for_result(session, lambda result: result.views[1].regularization_weight == 1e-3)
    assert (again.frame, session.worker.skipped_count) == (last.frame, skipped_count)


def test_simulator_keeps_its_mask_after_calibration_and_restart(
    open_session, small_calibration_file, tmp_path
):
    estimate_path = tmp_path / "estimate.mat"
    mask = create_small_calibration()
    save_calibration(replace(mask, left=2 * mask.left), estimate_path)
    before = wait_for_result(open_session())
    register_calibration(SIMULATOR_IDENTITY, estimate_path, small_calibration_file)
    after = wait_for_result(session := open_session(None))
    np.testing.assert_array_equal(session.capture.camera.calibration.left, mask.left)
    assert after.pipeline.calibration_path == estimate_path
    assert compute_correlation(after.views[0].image.rgb, before.views[0].image.rgb) > 0.95


def test_loading_a_calibration_again_reads_the_changed_file(open_session, tmp_path):
    save_calibration(create_small_calibration(), path := tmp_path / "mine.mat")
    session = open_session(path)
    save_calibration(create_small_calibration(3), path, overwrite=True)
    session.load_calibration(path)
    np.testing.assert_array_equal(session.pipeline.calibration.left, load_calibration(path).left)


@pytest.mark.parametrize("method", ["load_calibration", "load_model", "open_source"])
def test_failed_change_leaves_the_session_running(open_session, tmp_path, method):
    session = open_session()
    capture, pipeline, missing_path = session.capture, session.pipeline, tmp_path / "missing"
    with pytest.raises((FlatviewError, OSError), match="missing"):
        getattr(session, method)(str(missing_path) if method == "open_source" else missing_path)
    assert (session.capture, session.pipeline) == (capture, pipeline)
    frame_count = capture.frame_count
    wait_for_result(session, lambda result: result.frame_index > frame_count + 1)
