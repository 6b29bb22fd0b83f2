import threading
from dataclasses import replace

import pytest
from PyQt5.QtCore import QPoint, QRectF, Qt
from PyQt5.QtWidgets import QCheckBox, QFileDialog

from flatview import save_calibration
from flatview.gui.controls import ReconstructionControls
from flatview.gui.diagnostics.feature import DiagnosticsFeature
from flatview.gui.figure import FigureFeature, create_figure
from flatview.gui.opening import OpenFeature
from flatview.gui.pane_controls import PaneControls
from flatview.gui.playback import PlaybackControls
from flatview.gui.readout import PixelReadout
from flatview.gui.recording import RecordControls
from flatview.inference.models import BUNDLED_MODELS
from flatview.io.images import read_image
from flatview.live.choices import restore_choices
from flatview.live.session import LiveSession
from flatview.live.settings import ViewerSettings, load_settings, save_settings
from flatview.processing.pipeline import PipelineConfig
from flatview.reconstruct.tv import TVReconstructor
from support.cameras import compute_correlation, create_small_calibration
from support.psf_cameras import (
    ROI,
    SHAPE,
    create_psf_test_calibration,
    crop_roi,
    load_ground_truth,
    render_capture,
    write_samples,
)
from support.sessions import write_perceptual_model, write_stills


@pytest.fixture
def select_item(monkeypatch):
    """Return a function that selects a combo box item as a user does, and answers its dialog with `path`."""

    def select(box, text, path=""):
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
        box.setCurrentText(text)
        assert box.currentText() == text
        box.activated.emit(box.currentIndex())

    return select


def test_window_responds_while_tv_runs(open_window, wait_until, select_item, monkeypatch):
    window, started, released = open_window(), threading.Event(), threading.Event()
    state, solve = window.state, TVReconstructor.solve
    monkeypatch.setattr(
        TVReconstructor, "solve", lambda *args: (started.set(), released.wait(60), solve(*args))[2]
    )
    select_item(window.get_feature(PaneControls).method_boxes[1], "TV")
    wait_until(started.is_set)
    controls, frame_count = window.get_feature(ReconstructionControls), state.session.capture.frame_count
    skipped_count = state.session.worker.skipped_count
    controls.tv_weight.spin_box.setValue(3)
    wait_until(lambda: state.session.capture.frame_count > frame_count + 6)
    assert window.panes.views[1].title == "Tikhonov"
    released.set()
    wait_until(lambda: (window.panes.views[1].title, window.panes.views[1].subtitle) == ("TV", "λ = 3"))
    assert state.session.worker.skipped_count >= skipped_count + 3
    assert controls.weight.isHidden()


def test_two_calibrations_are_labelled_and_compared(open_window, wait_until, select_item, tmp_path):
    window = open_window()
    state, controls = window.state, window.get_feature(PaneControls)
    select_item(controls.method_boxes[0], "Tikhonov")
    controls.difference_action.trigger()
    wait_until(lambda: window.panes.difference.subtitle == "PSNR 100.0 dB")
    assert window.panes.difference.isVisible()
    assert not state.result.difference.pixels.any()
    save_calibration(create_small_calibration(3, scene_size=48), tmp_path / "other.mat")
    select_item(controls.calibration_boxes[1], "Another…", tmp_path / "other.mat")
    wait_until(lambda: "other.mat" in window.panes.views[1].subtitle and not state.tasks.pending_count)
    assert "small.mat" in window.panes.views[0].subtitle
    assert [view.pixels.shape[0] for view in state.result.views] == [64, 48]
    assert state.result.difference.pixels.mean() > 50
    assert controls.calibration_boxes[1].currentText() == "other.mat"
    assert tmp_path / "other.mat" in state.session.input_paths


def test_unusable_selection_is_reported_and_reverted(open_window, wait_until, select_item, tmp_path):
    window = open_window()
    controls = window.get_feature(PaneControls)
    (tmp_path / "bad.onnx").write_text("nonsense")
    for box, text, path, message in (
        (controls.method_boxes[1], "Network: another model…", tmp_path / "bad.onnx", "bad.onnx"),
        (controls.calibration_boxes[0], "Bundled", "", "256×320"),
        (controls.calibration_boxes[0], "Another…", "", ""),
    ):
        expected_text = box.currentText()
        select_item(box, text, path)
        wait_until(lambda: not window.state.tasks.pending_count)
        assert message in window.notifier.get_banner("error")
        assert box.currentText() == expected_text


def test_temporal_filter_follows_its_switch_and_average(open_window, wait_until):
    window = open_window()
    state, pane = window.state, window.panes.views[0]
    switch = window.get_feature(PaneControls).temporal_actions[0]
    wait_until(lambda: state.result.views[0].reconstruction.temporal_depth > 4)
    assert f"temporal: {round(state.result.views[0].reconstruction.temporal_depth)} frames" in pane.subtitle
    assert state.result.views[1].reconstruction.temporal_depth == 1
    average = window.get_feature(ReconstructionControls).average.spin_box
    average.setValue(2)
    wait_until(lambda: "mean of 2" in pane.subtitle and not switch.isEnabled())
    assert "temporal" not in pane.subtitle
    average.setValue(1)
    wait_until(lambda: "temporal" in pane.subtitle and switch.isEnabled())
    switch.trigger()
    wait_until(lambda: "temporal" not in pane.subtitle)


def test_quality_network_replaces_the_live_one_while_paused(open_window, wait_until, tmp_path, monkeypatch):
    monkeypatch.setitem(BUNDLED_MODELS, "quality", str(write_perceptual_model(tmp_path / "quality.onnx")))
    window = open_window()
    state, pane, pause = (
        window.state,
        window.panes.views[0],
        window.get_feature(PlaybackControls).pause_action,
    )
    window.get_feature(PaneControls).quality_action.trigger()
    wait_until(
        lambda: (
            state.session.worker.state.paused_model
            and state.result.generation == state.session.worker.state.generation
        )
    )
    wait_until(lambda: state.result.views[0].reconstruction.temporal_depth > 4)
    assert pane.title == "Network"
    pause.trigger()
    wait_until(lambda: pane.title == "Network (perceptual)")
    assert "quality.onnx" in pane.subtitle
    assert state.result.views[0].reconstruction.temporal_depth > 4
    pause.trigger()
    wait_until(lambda: pane.title == "Network")


def test_background_is_labelled_and_discarded_with_the_source(open_window, wait_until):
    window = open_window()
    state, action = window.state, window.get_feature(ReconstructionControls).background_action
    before = state.result.views[1].render_linear_image().mean()
    action.trigger()
    wait_until(lambda: "background subtracted" in window.panes.views[1].subtitle)
    assert abs(state.result.views[1].render_linear_image().mean()) < 0.05 * before
    window.get_feature(OpenFeature).open_source("sim:chart")
    wait_until(lambda: not action.isChecked() and state.result and state.result.background is None)


def test_background_cannot_be_held_without_an_image(open_window):
    window = open_window()
    action, window.state.result = window.get_feature(ReconstructionControls).background_action, None
    check_box = next(box for box in window.findChildren(QCheckBox) if box.text() == action.iconText())
    check_box.click()
    assert (action.isChecked(), check_box.isChecked(), window.state.session.worker.background) == (
        False,
        False,
        None,
    )


def test_figure_holds_the_images_and_never_replaces_an_input(open_window, wait_until, tmp_path, monkeypatch):
    stills = write_stills(tmp_path / "stills", ["astronaut"])
    window = open_window(str(stills), fps=None)
    expected, original = window.state.result.views[0].pixels, (stills / "astronaut.png").read_bytes()
    for path in (tmp_path / "figure.png", tmp_path / "figure.pdf", stills / "astronaut.png"):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, name=str(path): (name, ""))
        window.get_feature(FigureFeature).action.trigger()
        wait_until(lambda: not window.state.tasks.pending_count)
    assert "is one of the inputs" in window.notifier.get_banner("error")
    assert (stills / "astronaut.png").read_bytes() == original
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    figure = read_image(tmp_path / "figure.png")
    is_image_row = (figure[:, 24:1048] < 0.99).any(axis=2).mean(axis=1) > 0.8
    top = int(is_image_row.argmax())
    assert compute_correlation(figure[top + 8 : top + 1024 : 16, 32:1048:16], expected) > 0.98
    assert figure[0, 0].tolist() == [1, 1, 1]


def test_figure_is_marked_only_if_simulated(open_window):
    state = open_window().state
    simulated, real = (
        create_figure(
            state.result, replace(state.session.info, simulated=flag), QRectF(0, 0, 0.5, 0.5)
        ).caption
        for flag in (True, False)
    )
    assert simulated.startswith("SIMULATED")
    assert real == "Simulated FlatCam · exposure 8 ms · gain 0 dB · detail ×2.0"


def test_stills_open_paused_and_a_click_on_the_scrub_bar_jumps(open_window, wait_until, qtbot, tmp_path):
    window = open_window()
    state, playback = window.state, window.get_feature(PlaybackControls)
    window.get_feature(ReconstructionControls).average.spin_box.setValue(4)
    window.get_feature(OpenFeature).open_paths(write_stills(tmp_path / "stills"))
    wait_until(lambda: playback.pause_action.isChecked() and state.result)
    first = state.result
    wait_until(lambda: state.session.capture.frame_count > 4)
    assert (state.result.frame_index, first.frame.name) == (first.frame_index, "astronaut.png")
    qtbot.mouseClick(playback.slider, Qt.LeftButton, pos=QPoint(playback.slider.width() - 2, 5))
    wait_until(lambda: state.result.frame.name == "coffee.png")
    playback.back_action.trigger()
    wait_until(lambda: state.result.frame.name == "chelsea.png")
    assert state.result.averaged_count == 1
    playback.pause_action.trigger()
    wait_until(lambda: state.result.frame.name == "astronaut.png")


def test_replay_shows_exposure_and_restarts_the_filter_on_a_seek(open_window, wait_until, tmp_path):
    window = open_window()
    state, playback = window.state, window.get_feature(PlaybackControls)
    recording = window.get_feature(RecordControls)
    recording.start_recording(tmp_path / "take")
    wait_until(lambda: recording.controller.recorder.writer.frame_count > 10)
    recording.toggle_recording()
    wait_until(lambda: recording.reports)
    window.get_feature(OpenFeature).open_paths(tmp_path / "take")
    wait_until(lambda: "exposure 8 ms · gain 0 dB" in playback.label.text())
    assert not playback.pause_action.isChecked()
    playback.pause_action.trigger()
    for index in (0, 1, 2):
        playback.slider.valueChanged.emit(index)
        wait_until(lambda name=f"{index:06}.tif": state.result.frame.name.endswith(name))
    assert state.result.views[0].reconstruction.temporal_depth > 1.5
    playback.slider.setValue(8)
    wait_until(lambda: state.result.frame.name.endswith("000008.tif"))
    assert state.result.views[0].reconstruction.temporal_depth == 1


def test_model_and_focus_survive_the_next_file_and_a_restart(
    open_window, wait_until, select_item, tmp_path, small_calibration_file
):
    window, model_path = open_window(), write_perceptual_model(tmp_path / "mine.onnx")
    state = window.state
    select_item(window.get_feature(PaneControls).method_boxes[0], "Network: another model…", model_path)
    state.change_session(lambda: state.session.set_focus(200))
    window.get_feature(OpenFeature).open_paths(write_stills(tmp_path / "stills", ["coffee"]))
    wait_until(
        lambda: not state.tasks.pending_count and state.result and state.result.frame.name == "coffee.png"
    )
    assert "mine.onnx · focus 200 mm" in window.panes.views[0].subtitle
    save_settings(state.settings)

    def restart_session(**config):
        with LiveSession("sim:still", PipelineConfig(small_calibration_file, **config), 1) as session:
            restore_choices(session, load_settings())
            return session.pipeline.model_path.name, session.pipeline.focus_mm

    assert restart_session() == ("mine.onnx", 200)
    assert restart_session(model="live", focus_mm=500) == ("flatnet.onnx", 500)
    model_path.unlink()
    assert restart_session() == ("flatnet.onnx", 200)


@pytest.mark.parametrize(
    ("pattern", "readout", "channel_count"), [("RGB", "Linear RGB", 3), ("MONO", "Level", 1)]
)
def test_window_switches_to_a_convolution_camera(
    open_window, wait_until, tmp_path, pattern, readout, channel_count
):
    window, expected = (
        open_window(settings=ViewerSettings(regularization_weight=1e-5)),
        load_ground_truth("astronaut"),
    )
    state, diagnostics = window.state, window.get_feature(DiagnosticsFeature)
    save_calibration(create_psf_test_calibration(pattern=pattern), tmp_path / "psf.mat")
    capture_path = write_samples(tmp_path / "capture.png", render_capture(expected**2.2, pattern=pattern))
    window.get_feature(OpenFeature).open_paths(capture_path, tmp_path / "psf.mat")
    wait_until(
        lambda: not state.tasks.pending_count and state.result and state.result.frame.name == "capture.png"
    )
    wait_until(lambda: state.result.views[1].regularization_weight == 1)
    assert state.settings.regularization_weight == 1e-5
    assert [pane.image_shape for pane in (*window.panes.views, window.panes.raw)] == [ROI[2:], ROI[2:], SHAPE]
    assert (
        compute_correlation(state.result.views[1].pixels.mean(axis=2), crop_roi(expected).mean(axis=2)) > 0.7
    )
    window.panes.raw.hovered.emit((100, 140))
    assert readout in window.get_feature(PixelReadout).label.text()
    diagnostics.toggle_action.trigger()
    table = diagnostics.panel.exposure_page.table
    wait_until(lambda: sum(not table.isRowHidden(row) for row in range(4)) == channel_count)
    removal_action = window.get_feature(ReconstructionControls).removal_actions[0]
    for action in (
        removal_action,
        diagnostics.marker_action,
        window.get_feature(PaneControls).quality_action,
    ):
        assert not action.isEnabled()
        assert "FlatCam" in action.toolTip()
    assert window.notifier.get_banner("error") == window.notifier.get_banner("worker") == ""
