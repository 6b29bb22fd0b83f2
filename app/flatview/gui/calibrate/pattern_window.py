"""The full-screen window that displays patterns in unscaled device pixels."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import cv2
import numpy as np
from PyQt5.QtCore import QPointF, Qt, QTimer, pyqtSignal
from PyQt5.QtGui import QCloseEvent, QColor, QImage, QKeyEvent, QPainter, QPaintEvent, QScreen
from PyQt5.QtWidgets import QWidget

from flatview.calibrate.capture.controller import CancelledError, ProcedureController
from flatview.calibrate.capture.frame_source import FRAME_TIMEOUT_SECONDS
from flatview.calibrate.capture.rig import ShowImage
from flatview.calibrate.config import DisplayRegion, create_display_region
from flatview.gui.application import get_application, has_display, run_window
from flatview.utils.errors import CalibrationError, ParameterError

T = TypeVar("T")

_POLL_INTERVAL_SECONDS = 0.05
_CAPTION_COLOUR = QColor(110, 110, 110)


def get_device_size(monitor: QScreen) -> tuple[int, int]:
    """Return (width, height) in device pixels, independent of display scaling."""
    size = monitor.size() * monitor.devicePixelRatio()
    return size.width(), size.height()


def find_monitor(name: str | None) -> QScreen:
    """Find a monitor by name or one-based number. The default is the last: the first has the desktop."""
    monitors = get_application().screens()
    for number, monitor in enumerate(monitors, 1):
        if name in (monitor.name(), str(number)):
            return monitor
    if name is None:
        return monitors[-1]
    choices = ", ".join(f"{number} ({monitor.name()})" for number, monitor in enumerate(monitors, 1))
    raise ParameterError(f"there is no monitor {name!r}; choose from {choices}")


def choose_display_region(
    monitor_name: str | None, scene_size: int, size: int | None, corner: tuple[int, int] | None
) -> DisplayRegion:
    if not has_display():
        raise CalibrationError("showing patterns needs a display, and there is none; source `sim` needs none")
    monitor = find_monitor(monitor_name)
    return create_display_region(monitor.name(), get_device_size(monitor), scene_size, size, corner)


def create_square_qimage(image: np.ndarray, size: int) -> QImage:
    """Resize a uint8 grey or RGB `image` to `size`×`size`. Enlargement replicates pixels."""
    rgb = image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    interpolation = cv2.INTER_NEAREST_EXACT if size >= len(rgb) else cv2.INTER_AREA
    rgb = cv2.resize(rgb, (size, size), interpolation=interpolation)
    return QImage(rgb.data, size, size, 3 * size, QImage.Format_RGB888).copy()


class PatternWindow(QWidget):
    """Shows images in `region` on a black background. Esc closes it, and Space emits `pause_toggled`."""

    closed = pyqtSignal()
    pause_toggled = pyqtSignal()
    _image_requested = pyqtSignal(object, object)

    def __init__(self, region: DisplayRegion, parent: QWidget | None = None) -> None:
        super().__init__(parent, Qt.WindowType.Window)
        monitor = find_monitor(region.monitor)
        # The region of a resumed run may not fit the monitor's current resolution.
        corner = region.left, region.top
        self.region = create_display_region(region.monitor, get_device_size(monitor), 1, region.size, corner)
        self.caption = ""
        self._image = QImage()
        self._painted_event: threading.Event | None = None
        self._is_closed = False
        self.setWindowTitle("flatview patterns")
        self.setCursor(Qt.CursorShape.BlankCursor)
        self.setWindowFlag(Qt.WindowType.WindowStaysOnTopHint)
        self.setWindowState(Qt.WindowState.WindowFullScreen)
        self.winId()  # creates the native window, which setScreen requires
        self.windowHandle().setScreen(monitor)
        self.setGeometry(monitor.geometry())
        self._image_requested.connect(self.set_image)

    def display_image(self, image: np.ndarray) -> None:
        """Show `image` from any thread, and block until it is painted."""
        painted_event = threading.Event()
        self._image_requested.emit(image, painted_event)
        for _ in range(round(FRAME_TIMEOUT_SECONDS / _POLL_INTERVAL_SECONDS)):
            if self._is_closed:
                raise CancelledError()
            if painted_event.wait(_POLL_INTERVAL_SECONDS):
                return
        raise CalibrationError(f"the pattern window was not painted within {FRAME_TIMEOUT_SECONDS:g} s")

    def set_image(self, image: np.ndarray, painted_event: threading.Event | None = None) -> None:
        self._image, self._painted_event = create_square_qimage(image, self.region.size), painted_event
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        ratio = self.devicePixelRatioF()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), Qt.GlobalColor.black)
            self._image.setDevicePixelRatio(ratio)
            painter.drawImage(QPointF(self.region.left, self.region.top) / ratio, self._image)
            painter.setPen(_CAPTION_COLOUR)
            painter.drawText(self.rect().adjusted(12, 0, 0, -12), Qt.AlignmentFlag.AlignBottom, self.caption)
        if self._painted_event:
            self._painted_event.set()

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        if event and event.key() == Qt.Key.Key_Escape:
            self.close()
        elif event and event.key() == Qt.Key.Key_Space:
            self.pause_toggled.emit()

    def closeEvent(self, event: QCloseEvent | None) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.closed.emit()


def run_with_pattern_window(
    region: DisplayRegion, controller: ProcedureController, job: Callable[[ShowImage], T]
) -> T:
    """Run `job` on a worker thread, while this thread runs the window's event loop."""
    window = PatternWindow(region)
    window.closed.connect(controller.cancel)
    window.pause_toggled.connect(controller.toggle_pause)
    with ThreadPoolExecutor(1, "calibrate") as executor:
        future = executor.submit(job, window.display_image)
        timer = QTimer(window)
        timer.timeout.connect(lambda: future.done() and window.close())
        timer.start(round(1000 * _POLL_INTERVAL_SECONDS))
        run_window(window)
        return future.result()
