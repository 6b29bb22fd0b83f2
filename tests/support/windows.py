"""Fixtures for tests of the live window."""

import threading

import pytest

TIMEOUT_MS = 60_000


@pytest.fixture
def wait_until(qtbot):
    """Return a function that processes Qt events until `condition()` is true."""
    return lambda condition: qtbot.waitUntil(lambda: bool(condition()), timeout=TIMEOUT_MS)


@pytest.fixture
def open_window(qtbot, wait_until, small_calibration_file):
    """Return a function that opens the window and waits for its first result. A leaked thread fails."""
    from flatview.gui.window import MainWindow
    from flatview.live.result import ViewOptions
    from flatview.live.session import LiveSession
    from flatview.live.settings import ViewerSettings
    from flatview.processing.pipeline import PipelineConfig
    from flatview.utils.threads import single_threaded_libraries

    windows, initial_threads = [], set(threading.enumerate())

    def create_window(source="sim:still", calibration=small_calibration_file, settings=None, fps=20):
        settings = settings or ViewerSettings()
        options = ViewOptions().replace_tikhonov_weight(settings.regularization_weight)
        window = MainWindow(LiveSession(source, PipelineConfig(calibration), fps, options), settings)
        windows.append(window)
        qtbot.addWidget(window)
        window.show()
        wait_until(lambda: window.state.result)
        return window

    with single_threaded_libraries:
        yield create_window
    for window in windows:
        window.close()
        window.state.session.close()
    for thread in set(threading.enumerate()) - initial_threads:
        thread.join(30)
        assert not thread.is_alive(), f"thread {thread.name} is still running after the window closed"


def drag_on_pane(pane, start_point, end_point=None):
    """Press, move and release the left button at (row, column) image coordinates."""
    from PyQt5.QtCore import QEvent, Qt
    from PyQt5.QtGui import QMouseEvent
    from PyQt5.QtWidgets import QApplication

    end_point = end_point or start_point
    for event_type, point in (
        (QEvent.MouseButtonPress, start_point),
        (QEvent.MouseMove, end_point),
        (QEvent.MouseButtonRelease, end_point),
    ):
        event = QMouseEvent(
            event_type, pane.map_to_widget(*point), Qt.LeftButton, Qt.LeftButton, Qt.NoModifier
        )
        QApplication.sendEvent(pane, event)
