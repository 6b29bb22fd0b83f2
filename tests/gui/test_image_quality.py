"""Colour controls, sensor correction and saving into a calibration."""

import numpy as np
import pytest
from PyQt5.QtWidgets import QFileDialog

from flatview import load_calibration
from flatview.gui.calibrate.saving import SaveCalibrationFeature
from flatview.gui.calibrate.sensor_correction import SensorCorrectionControls
from flatview.gui.colour import ColourControls
from flatview.gui.job_dialog import JobDialog
from flatview.optics.colour import ColourSettings
from flatview.simulation.scenes import SCENES, StillScene
from support.windows import drag_on_pane


def get_calibration(window):
    return window.state.result.pipeline.base_calibration


def save_calibration_as(window, monkeypatch, path):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
    window.get_feature(SaveCalibrationFeature).action.trigger()


def test_grey_picker_neutralises_both_panes_and_refuses_black(open_window, wait_until):
    window = open_window()
    light = np.zeros((64, 64, 3), np.float32)
    light[:, 24:] = 0.5, 0.35, 0.25
    window.state.session.capture.camera.scene = StillScene(light)
    controls, pane = window.get_feature(ColourControls), window.panes.views[0]

    def compute_colour_casts():
        colours = [view.pixels[24:40, 36:52].mean(axis=(0, 1)) for view in window.state.result.views]
        return [np.ptp(colour) / colour.max() for colour in colours]

    wait_until(lambda: window.state.result.views[0].pixels[:, :16].mean() < 25)
    assert min(compute_colour_casts()) > 0.2
    controls.pick_action.trigger()
    drag_on_pane(pane, (32, 8))
    assert "too dark" in window.notifier.get_banner("error")
    assert controls.pick_action.isChecked()
    drag_on_pane(pane, (32, 44))
    assert not controls.pick_action.isChecked()
    assert controls.gains[0].value < 0.8
    wait_until(lambda: max(compute_colour_casts()) < 0.06)


def test_colour_is_saved_into_a_new_file_that_is_then_used(
    open_window, wait_until, monkeypatch, tmp_path, small_calibration_file
):
    window = open_window()
    controls, session = window.get_feature(ColourControls), window.state.session
    sliders = controls.gains[2], controls.saturation, controls.gamma, controls.black_level
    for slider, value in zip(sliders, (1.5, 0, 1.8, 2), strict=True):
        slider.spin_box.setValue(value)
    expected = ColourSettings((1, 1, 1.5), 0, 1.8, 0.02)
    wait_until(lambda: get_calibration(window).colour_settings == expected)
    assert all(np.ptp(view.pixels, axis=2).max() <= 1 for view in window.state.result.views)

    original_bytes = small_calibration_file.read_bytes()
    save_calibration_as(window, monkeypatch, small_calibration_file)
    wait_until(lambda: window.notifier.get_banner("error"))
    assert small_calibration_file.read_bytes() == original_bytes

    session.set_focus(150)
    save_calibration_as(window, monkeypatch, tmp_path / "mine")
    wait_until(lambda: window.state.tasks.pending_count == 0)
    assert (session.pipeline.calibration_path, session.pipeline.focus_mm) == (tmp_path / "mine.mat", 150)
    saved = load_calibration(tmp_path / "mine.mat")
    assert (saved.gamma, saved.black_level, saved.white_balance[2]) == pytest.approx((1.8, 0.02, 1.5))
    controls.gamma.spin_box.setValue(3)
    controls.reset_action.trigger()
    assert controls.gamma.value == 1.8


def test_dark_frame_is_refused_until_covered_then_applied_saved_and_removed(
    open_window, wait_until, monkeypatch, tmp_path
):
    monkeypatch.setattr("flatview.calibrate.sensor_correction._MAX_BATCH_SIZE", 1)
    window = open_window(fps=60)
    controls, capture = window.get_feature(SensorCorrectionControls), window.state.session.capture
    settings = capture.settings
    controls.capture_actions[0].trigger()
    dialog = window.findChild(JobDialog)
    dialog.start_button.click()
    wait_until(lambda: "cover the camera" in dialog.error_label.text())
    wait_until(lambda: capture.settings == settings)
    capture.camera.scene = SCENES["covered"]()
    wait_until(lambda: window.state.result.frame.raw.mean() < 500)
    dialog.start_button.click()
    wait_until(lambda: "level" in controls.dark_label.text() and capture.settings == settings)
    save_calibration_as(window, monkeypatch, tmp_path / "dark.mat")
    wait_until(lambda: window.state.tasks.pending_count == 0)
    assert load_calibration(tmp_path / "dark.mat").dark.shape == (256, 320)
    controls.remove_action.trigger()
    wait_until(lambda: controls.dark_label.text() == "none" and get_calibration(window).dark is None)
