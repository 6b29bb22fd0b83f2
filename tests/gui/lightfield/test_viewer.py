import numpy as np
import pytest
from PyQt5.QtCore import QEvent, Qt
from PyQt5.QtGui import QMouseEvent
from PyQt5.QtWidgets import QApplication, QFileDialog

from flatview.gui.lightfield.viewer import LightFieldViewer
from flatview.gui.lightfield.window import LightFieldWindow
from flatview.io.images import read_image, write_image
from flatview.lightfield.aperture import COMET_CODE
from flatview.lightfield.formats import read_views, write_mosaic
from flatview.lightfield.render import render_image
from flatview.lightfield.views import LightField
from support.commands import run_flatview
from support.light_fields import create_planar_views, load_bundled_model

TIMEOUT_MS = 120_000


@pytest.fixture
def light_field():
    """Disparity −1 in the left half and 2 in the right half."""
    views = np.concatenate([create_planar_views(-1, 48, 32), create_planar_views(2, 48, 32)], axis=3)
    return LightField(views, np.repeat(np.float32([[-1, 2]] * 48), 32, axis=1))


@pytest.fixture
def viewer(qtbot, light_field, tmp_path):
    viewer = LightFieldViewer(load_bundled_model())
    qtbot.addWidget(viewer.window)
    viewer.show_file(tmp_path / "opened.png", light_field)
    viewer.window.show()
    yield viewer
    viewer.stop_stream()


@pytest.fixture
def window(viewer):
    return viewer.window


def drag_mouse(pane, *pixels, button=Qt.LeftButton):
    """Press at the first of `pixels`, move through the others, and release."""
    types = [QEvent.MouseButtonPress, *[QEvent.MouseMove] * (len(pixels) - 1), QEvent.MouseButtonRelease]
    for event_type, pixel in zip(types, [*pixels, pixels[-1]], strict=True):
        buttons = Qt.NoButton if event_type == QEvent.MouseButtonRelease else button
        event = QMouseEvent(event_type, pane.map_to_widget(*pixel), button, buttons, Qt.NoModifier)
        QApplication.sendEvent(pane, event)


def get_displayed_image(window):
    return window.view_pane._pixels[..., 2::-1]


def trigger_save_actions(qtbot, monkeypatch, window, path, actions):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
    for action in actions:
        action.trigger()
    qtbot.waitUntil(lambda: not window.tasks.pending_count, timeout=TIMEOUT_MS)


def test_click_focuses_on_pixel(window, light_field):
    drag_mouse(window.view_pane, (20, 10))
    assert (window.lens.focus, window.focus_slider.value) == (-1, -1)
    assert window.slice_panes[1].subtitle == "x = 10"
    assert np.array_equal(get_displayed_image(window)[8:40, 8:20], light_field.views[3, 3, 8:40, 8:20])


def test_focus_follows_right_drag_and_hover(window):
    drag_mouse(window.view_pane, (20, 50), (20, 10), button=Qt.RightButton)
    assert window.lens.focus == -1
    window.follow_check_box.setChecked(True)
    window.view_pane.hovered.emit((20, 50))
    assert window.lens.focus == 2


def test_left_drag_moves_viewpoint_and_keeps_focus(window):
    drag_mouse(window.view_pane, (20, 60), (24, 40), (24, 5))
    assert (window.lens.row, window.lens.column, window.lens.focus) == (pytest.approx(-1, abs=0.01), 3, 2)


def test_pinhole_on_aperture_cell_shows_that_view(window, light_field):
    window.radius_slider.spin_box.setValue(0)
    window.focus_slider.spin_box.setValue(0)
    drag_mouse(window.aperture_pane, (12, 132))
    assert np.array_equal(get_displayed_image(window), light_field.views[0, 5])


def test_large_light_field_is_previewed_before_full_render(window, light_field, qtbot, monkeypatch):
    monkeypatch.setattr("flatview.lightfield.render.MAX_PREVIEW_PIXELS", 24 * 32)
    window.show_light_field(light_field)
    window.focus_at(20, 10)
    assert get_displayed_image(window).shape == (24, 32, 3)
    qtbot.waitUntil(lambda: not window.tasks.pending_count, timeout=TIMEOUT_MS)
    assert np.array_equal(get_displayed_image(window), render_image(light_field.views, window.lens))


def test_save_appends_suffix_and_keeps_unconfirmed_files(window, light_field, qtbot, monkeypatch, tmp_path):
    trigger_save_actions(qtbot, monkeypatch, window, tmp_path / "mine", window.file_menu.actions()[1:4] * 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine", "mine.gif", "mine.png"]
    assert np.array_equal(read_views(tmp_path / "mine" / "views.png"), light_field.views)
    assert "already exists" in window.notifier.get_banner("error")


def test_save_never_replaces_opened_file(window, qtbot, monkeypatch, tmp_path):
    write_image(path := tmp_path / "opened.png", np.zeros((4, 4, 3)))
    trigger_save_actions(qtbot, monkeypatch, window, path, window.file_menu.actions()[1:4:2])
    assert "is one of the inputs" in window.notifier.get_banner("error")
    assert read_image(path).shape == (4, 4, 3)


def test_simulated_camera_streams_changing_light_fields(viewer, window, qtbot):
    viewer.start_stream("sim")
    qtbot.waitUntil(lambda: window.light_field.views.shape[2] == 256, timeout=TIMEOUT_MS)
    first = window.light_field
    qtbot.waitUntil(lambda: window.light_field is not first, timeout=TIMEOUT_MS)
    assert not np.array_equal(window.light_field.views, first.views)
    assert window.notifier.get_banner("simulated") == "SIMULATED"


def test_replayed_frames_use_given_bit_depth(viewer, window, qtbot, tmp_path):
    write_image(tmp_path / "frames" / "a.png", np.full((32, 40), 1001, np.uint16))
    viewer.start_stream(str(tmp_path / "frames"), bit_depth=12)
    qtbot.waitUntil(lambda: window.light_field.disparity.shape == (16, 20), timeout=TIMEOUT_MS)
    assert window.light_field.views.mean() == pytest.approx(255 * (1001 / 4095) ** (1 / 2.2), abs=3)


def test_view_command_saves_screenshot(qapp, light_field, tmp_path):
    write_mosaic(tmp_path / "m.png", light_field.views)
    options = "--seconds", 0, "--screenshot", tmp_path / "s.png"
    assert run_flatview("lightfield", "view", tmp_path / "m.png", *options).exit_code == 0
    assert read_image(tmp_path / "s.png").std() > 0.1


def test_status_message_before_show_hides_hover_label(qtbot):
    qtbot.addWidget(window := LightFieldWindow(COMET_CODE))
    window.notifier.show_status("Opened coded.png")
    window.show()
    assert not window._hover_label.isVisible()
    window.statusBar().clearMessage()
    assert window._hover_label.isVisible()
