import json
from dataclasses import replace

import numpy as np
import pytest
from PyQt5.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PyQt5.QtGui import QDragEnterEvent, QDropEvent, QWheelEvent
from PyQt5.QtWidgets import QApplication
from scipy.io import savemat

from flatview import open_frames, save_calibration
from flatview.diagnose.tracking import SourceTracker
from flatview.gui.controls import CameraControls, ReconstructionControls
from flatview.gui.playback import PlaybackControls
from flatview.gui.readout import PixelReadout
from flatview.gui.simulator import SimulatorControls
from flatview.gui.snapshot import SnapshotFeature
from flatview.io.calibration_registry import SIMULATOR_IDENTITY, register_calibration
from flatview.io.images import read_image, write_image
from flatview.live.settings import ViewerSettings
from flatview.simulation.sensor import simulate_capture
from flatview.utils.directories import get_documents_directory
from support.cameras import create_small_calibration, load_scene


def drop_files(window, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    for event_type, position in ((QDragEnterEvent, QPoint(400, 300)), (QDropEvent, QPointF(400, 300))):
        QApplication.sendEvent(
            window, event_type(position, Qt.CopyAction, data, Qt.LeftButton, Qt.NoModifier)
        )


def get_weight(window):
    return window.state.result.views[1].regularization_weight


def test_window_draws_labels_simulation_and_fits_a_small_screen(open_window, wait_until):
    window = open_window()
    wait_until(lambda: window.state.statistics.drawn_count > 2)
    assert "SIMULATED" in window.notifier.get_banner("simulated")
    assert window.minimumSizeHint().width() <= window.width() <= 1366
    assert window.minimumSizeHint().height() <= window.height() <= 700


def test_shortcuts_are_unique(open_window):
    actions = [action for menu in open_window().window_layout.menus.values() for action in menu.actions()]
    shortcuts = [action.shortcut().toString() for action in actions if not action.shortcut().isEmpty()]
    assert len(set(shortcuts)) == len(shortcuts) > 15


def test_exposure_and_gain_are_applied_to_frames(open_window, wait_until):
    window = open_window()
    controls, state = window.get_feature(CameraControls), window.state
    controls.exposure.spin_box.setValue(2)
    controls.gain.spin_box.setValue(6)
    wait_until(
        lambda: (state.result.frame.settings.exposure_ms, state.result.frame.settings.gain_db) == (2, 6)
    )


def test_paused_frame_is_rendered_again_with_a_new_weight(open_window, wait_until):
    window = open_window()
    state, spin_box = window.state, window.get_feature(ReconstructionControls).weight.spin_box
    window.get_feature(PlaybackControls).pause_action.trigger()
    frame_count = state.session.capture.frame_count
    wait_until(lambda: state.session.capture.frame_count > frame_count + 3)
    spin_box.setValue(1e-4)
    wait_until(lambda: get_weight(window) == 1e-4)
    held = state.result
    spin_box.setValue(0.02)
    wait_until(lambda: get_weight(window) == 0.02)
    assert state.result.frame is held.frame
    assert state.result.views[1].reconstruction.planes.max() < held.views[1].reconstruction.planes.max()


def test_default_weight_and_slider_range_follow_the_operator_norm(open_window, wait_until, tmp_path):
    window, calibration = open_window(), create_small_calibration()
    controls, weight = window.get_feature(ReconstructionControls), get_weight(window)
    maximum = controls.weight.spin_box.maximum()
    save_calibration(replace(calibration, left=calibration.left / 100), tmp_path / "scaled.mat")
    drop_files(window, tmp_path / "scaled.mat")
    wait_until(lambda: get_weight(window) != weight and not window.state.tasks.pending_count)
    assert get_weight(window) == pytest.approx(weight / 1e4, rel=1e-3)
    assert controls.weight.value == pytest.approx(weight / 1e4, rel=0.01)
    assert controls.weight.spin_box.maximum() == pytest.approx(maximum / 1e4, rel=0.01)
    assert window.state.settings.regularization_weight is None


def test_stored_weight_is_used_until_it_is_reset(open_window, wait_until):
    window = open_window(settings=ViewerSettings(regularization_weight=500))
    controls = window.get_feature(ReconstructionControls)
    assert get_weight(window) == controls.weight.value == 500
    controls.reset_action.trigger()
    wait_until(lambda: get_weight(window) == pytest.approx(controls.weight.value, rel=0.01))
    assert get_weight(window) < 0.1
    assert window.state.settings.regularization_weight is None


def test_averaging_reduces_noise(open_window, wait_until):
    window = open_window()

    def estimate_noise():
        return np.diff(window.state.result.frame.raw[::2, ::2].astype(float), 4).std()

    single_frame_noise = estimate_noise()
    window.get_feature(ReconstructionControls).average.spin_box.setValue(8)
    wait_until(lambda: window.state.result.averaged_count == 8)
    assert estimate_noise() < 0.8 * single_frame_noise


def test_zoom_is_linked_and_keeps_the_pixel_under_the_cursor(open_window):
    window = open_window()
    left, right = window.panes.views
    point = left.map_to_widget(10, 50)
    wheel = QWheelEvent(
        point, point, QPoint(), QPoint(0, 600), Qt.NoButton, Qt.NoModifier, Qt.NoScrollPhase, False
    )
    QApplication.sendEvent(left, wheel)
    assert right.viewport.zoom > 3
    assert left.find_pixel(point) == (10, 50)
    result, label = window.state.result, window.get_feature(PixelReadout).label
    right.hovered.emit((10, 50))
    assert f"{result.views[0].render_file_image()[10, 50, 1]:.3f}" in label.text()
    window.panes.raw.hovered.emit((10, 50))
    assert f"Plane b: {result.frame.raw[10, 50]} " in label.text()


def test_simulated_led_adds_light(open_window, wait_until):
    window = open_window()
    initial_level = window.state.result.frame.raw.mean()
    window.get_feature(SimulatorControls).led_action.trigger()
    wait_until(lambda: window.state.result.frame.raw.mean() > 1.1 * initial_level)


def test_snapshots_store_the_exact_frame_in_distinct_directories(open_window, wait_until):
    window = open_window()
    result = window.state.result
    for _ in range(2):
        window.get_feature(SnapshotFeature).take_snapshot()
    wait_until(lambda: not window.state.tasks.pending_count)
    directory, _ = get_documents_directory().iterdir()
    np.testing.assert_array_equal(open_frames(directory / "raw.png")[0].raw, result.frame.raw)
    for name, view in zip(("network", "tikhonov"), result.views, strict=True):
        np.testing.assert_allclose(
            read_image(directory / f"{name}.png"), view.render_file_image(), atol=0.003
        )
    assert json.loads((directory / "snapshot.json").read_text())["simulated"] is True


@pytest.mark.parametrize("name", ["<b>é.png", "frame.mat"])
def test_dropped_files_are_opened_by_type(open_window, wait_until, tmp_path, name):
    window, calibration = open_window(), create_small_calibration(3)
    state, raw = window.state, simulate_capture(load_scene(calibration), calibration)
    if name.endswith(".mat"):
        savemat(tmp_path / name, {"frame": raw})
    else:
        write_image(tmp_path / name, raw)
    save_calibration(calibration, tmp_path / "other.mat")
    drop_files(window, tmp_path / "other.mat", tmp_path / name)
    wait_until(lambda: not state.tasks.pending_count and state.result)
    wait_until(lambda: np.array_equal(state.result.pipeline.calibration.left, calibration.left))
    assert state.result.frame.name == name
    assert window.notifier.get_banner("simulated") == ""


@pytest.mark.parametrize("name", ["bad.mat", "bad.onnx", "bad.png", "bad.txt"])
def test_invalid_file_is_named_and_the_view_continues(open_window, wait_until, tmp_path, name):
    window = open_window()
    (tmp_path / name).write_text("nonsense")
    drop_files(window, tmp_path / name)
    wait_until(lambda: name in window.notifier.get_banner("error"))
    drawn_count = window.state.statistics.drawn_count
    wait_until(lambda: window.state.statistics.drawn_count > drawn_count + 1)


def test_simulated_image_is_not_shown_as_that_of_the_next_source(open_window, wait_until, tmp_path):
    window = open_window()
    write_image(tmp_path / "tiny.png", np.zeros((8, 8), np.uint16))
    drop_files(window, tmp_path / "tiny.png")
    wait_until(
        lambda: "tiny.png" in window.notifier.get_banner("worker") and not window.state.tasks.pending_count
    )
    assert window.state.result is None
    assert all(pane.find_pixel(pane.get_image_rect().center()) is None for pane in window.panes.views)


@pytest.mark.parametrize("fault", ["calibration deleted", "calibration corrupt", "mask deleted"])
def test_unusable_registered_file_is_named_until_replaced(open_window, wait_until, tmp_path, fault):
    path, other_path = tmp_path / "registered.mat", tmp_path / "other.mat"
    for destination in (path, other_path):
        save_calibration(create_small_calibration(), destination)
    register_calibration(SIMULATOR_IDENTITY, *((other_path, path) if "mask" in fault else (path, None)))
    if "corrupt" in fault:
        path.write_text("nonsense")
    else:
        path.unlink()
    window = open_window(calibration=None, fps=5)
    assert str(path) in window.notifier.get_banner("calibration")
    drop_files(window, other_path)
    wait_until(lambda: not window.notifier.get_banner("calibration"))


def test_worker_exception_is_shown_and_logged_once(open_window, wait_until, caplog, monkeypatch):
    window = open_window()
    with monkeypatch.context() as patch:
        patch.setattr(SourceTracker, "track_sources", lambda *_: 1 / 0)
        wait_until(lambda: "ZeroDivisionError" in window.notifier.get_banner("worker"))
    assert sum(bool(record.exc_info) for record in caplog.records) == 1
    wait_until(lambda: not window.notifier.get_banner("worker"))


def test_raw_pane_shows_the_paused_frame(open_window, wait_until):
    window = open_window(fps=60)
    state = window.state
    wait_until(
        lambda: window.panes.raw.subtitle != f"#{state.result.frame.id}" or state.result.frame.id > 120
    )
    state.session.set_paused(True)
    wait_until(lambda: window.panes.raw.subtitle == f"#{state.result.frame.id}")
