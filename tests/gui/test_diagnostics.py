from unittest import mock

import pytest

from flatview.gui.controls import ReconstructionControls
from flatview.gui.diagnostics.comparison import ComparisonFeature
from flatview.gui.diagnostics.feature import DiagnosticsFeature
from flatview.gui.exposure import AutoExposureControls
from flatview.optics.frame import CameraSettings
from flatview.simulation.scenes import SCENES, Led


@pytest.fixture
def window(open_window):
    return open_window()


@pytest.fixture
def diagnostics(window):
    return window.get_feature(DiagnosticsFeature)


def switch_led_on(window):
    window.state.session.capture.request_settings(CameraSettings(exposure_ms=4))
    window.state.session.capture.camera.led = Led(20, 40, 0.1)


def export_history(diagnostics, path):
    with mock.patch("PyQt5.QtWidgets.QFileDialog.getSaveFileName", return_value=(str(path), "")):
        diagnostics.export_action.trigger()


def test_led_is_marked_listed_and_exported(window, diagnostics, wait_until, tmp_path):
    assert diagnostics.panel is None
    diagnostics.toggle_action.trigger()
    wait_until(lambda: diagnostics.advice_label.text().startswith("All is well"))
    switch_led_on(window)
    page = diagnostics.panel.sources_page
    wait_until(lambda: page.table.item(0, 1).text() == "40, 20")
    assert diagnostics.advice_label.text().startswith("An LED at (40, 20)")
    assert page.streak_labels[1].text().startswith("Tikhonov")
    assert page.streak_labels[1].text().endswith("×")
    assert [len(plot.listDataItems()) for plot in (*page.profile_plots, page.history_plot)] == [2, 2, 1]

    marked_image = window.panes.views[1].grab().toImage()
    diagnostics.markers.is_visible = False
    assert window.panes.views[1].grab().toImage() != marked_image

    export_history(diagnostics, csv_path := tmp_path / "history.csv")
    wait_until(csv_path.exists)
    assert "All is well" in csv_path.read_text("utf-8")
    assert "An LED at" in csv_path.read_text("utf-8")


def test_export_does_not_replace_an_input(window, diagnostics, wait_until, small_calibration_file):
    original = small_calibration_file.read_bytes()
    export_history(diagnostics, small_calibration_file)
    wait_until(lambda: "one of the inputs" in window.notifier.get_banner("error"))
    assert small_calibration_file.read_bytes() == original


def test_comparison_shows_the_benefit_of_source_removal(window, diagnostics, wait_until):
    comparison = window.get_feature(ComparisonFeature)

    def get_psnr(view_index):
        return float(comparison.pane_rows[view_index][2].subtitle.split()[1])

    comparison.hold_action.trigger()
    assert get_psnr(0) == get_psnr(1) == 100
    switch_led_on(window)
    wait_until(lambda: "An LED" in diagnostics.advice_label.text() and get_psnr(1) + 3 < get_psnr(0) < 40)
    psnr_with_removal = get_psnr(0)
    window.get_feature(ReconstructionControls).removal_actions[0].setChecked(False)
    wait_until(lambda: get_psnr(0) < psnr_with_removal - 2)


def test_clipping_is_marked_and_removed_by_auto_exposure(window, diagnostics, wait_until):
    diagnostics.toggle_action.trigger()
    page, state = diagnostics.panel.exposure_page, window.state
    diagnostics.panel.setCurrentWidget(page)
    state.session.capture.request_settings(CameraSettings(exposure_ms=28))
    wait_until(lambda: diagnostics.clipping.argb is not None and page.table.item(3, 2).text() == "100%")
    assert "shorten the exposure" in diagnostics.advice_label.text()
    window.get_feature(AutoExposureControls).once_action.trigger()
    wait_until(
        lambda: diagnostics.clipping.argb is None and 0.8 < state.result.frame.raw.max() / 65535 < 0.99
    )


def test_covered_camera_shows_a_warning_overlay(window, diagnostics, wait_until):
    window.state.session.capture.camera.scene = SCENES["covered"]()
    wait_until(lambda: diagnostics.warning.text == "No signal")
    assert not window.grab().isNull()
