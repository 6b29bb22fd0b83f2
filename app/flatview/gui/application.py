"""Creation of the QApplication, and the event loop of a top-level window."""

import gc
import logging
import os
import signal
import sys
from pathlib import Path
from types import TracebackType

from PyQt5.QtCore import Qt, QTimer
from PyQt5.QtGui import QImageWriter, QPixmap
from PyQt5.QtWidgets import QApplication, QWidget

from flatview.gui.icons import create_application_icon
from flatview.gui.theme import apply_theme
from flatview.utils.errors import OutputPathError, format_error
from flatview.utils.output import OutputGuard, write_atomically

logger = logging.getLogger(__name__)

_SIGNAL_POLL_INTERVAL_MS = 100
_MAX_TIMER_INTERVAL_MS = 2**31 - 1
_applications: list[QApplication] = []  # Python would destroy an unreferenced QApplication


def has_display() -> bool:
    """Return whether Qt can show a window on a screen."""
    if platform := os.environ.get("QT_QPA_PLATFORM"):
        return not platform.startswith(("offscreen", "minimal"))
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def get_application() -> QApplication:
    """Return the QApplication, creating it on first use (offscreen if there is no display)."""
    if not isinstance(app := QApplication.instance(), QApplication):
        if not has_display():
            os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
            os.environ.setdefault("QT_LOGGING_RULES", "default.warning=false")
        # Importing OpenCV's GUI build points these at its own copy of Qt, whose plugins abort PyQt5.
        for name in ("QT_QPA_PLATFORM_PLUGIN_PATH", "QT_QPA_FONTDIR"):
            if "cv2" in Path(os.environ.get(name, "")).parts:
                del os.environ[name]
        # Without a resource name, each X11 window reads Qt's argv, which PyQt5 5.15.13 leaves dangling.
        os.environ.setdefault("RESOURCE_NAME", "flatview")
        QApplication.setAttribute(Qt.ApplicationAttribute.AA_EnableHighDpiScaling)
        QApplication.setAttribute(Qt.ApplicationAttribute.AA_UseHighDpiPixmaps)
        # Qt 5 otherwise rounds a display scale of 150% to 200%.
        QApplication.setHighDpiScaleFactorRoundingPolicy(Qt.HighDpiScaleFactorRoundingPolicy.PassThrough)
        _applications.append(app := QApplication(["flatview"]))
    if not app.styleSheet():
        apply_theme(app)
        app.setWindowIcon(create_application_icon())
    return app


def get_switch_interval() -> float:
    """Return the GIL switch interval in seconds: short, so that painting does not stall the workers.

    Windows truncates the interval to whole milliseconds, and 0 makes waiting threads spin.
    """
    return 0.001 if sys.platform == "win32" else 0.0005


def run_window(window: QWidget, seconds: float | None = None) -> None:
    """Show `window` until it closes. SIGINT, SIGTERM, SIGHUP and the timeout `seconds` close it cleanly."""
    app = get_application()

    def close_windows() -> None:
        for widget in app.topLevelWidgets():
            if widget.isModal():
                widget.close()
        window.close()

    def log_exception(
        error_type: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        logger.error("%s", format_error(error), exc_info=(error_type, error, trace))

    timer = QTimer(window)  # signal handlers run only while the interpreter executes Python code
    timer.timeout.connect(lambda: None)
    timer.start(_SIGNAL_POLL_INTERVAL_MS)
    if seconds is not None:
        timeout_ms = round(min(seconds * 1000, _MAX_TIMER_INTERVAL_MS))
        QTimer.singleShot(timeout_ms, Qt.TimerType.PreciseTimer, close_windows)
    signals = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    previous_handlers = [signal.signal(s, lambda *_: QTimer.singleShot(0, close_windows)) for s in signals]
    previous_hook, sys.excepthook = sys.excepthook, log_exception  # PyQt5 aborts under the default hook
    previous_interval = sys.getswitchinterval()
    sys.setswitchinterval(get_switch_interval())
    gc.freeze()  # a full collection of the start-up objects would stop every thread for several frames
    try:
        window.show()
        app.exec_()
    finally:
        gc.unfreeze()
        sys.excepthook = previous_hook
        sys.setswitchinterval(previous_interval)
        for number, handler in zip(signals, previous_handlers, strict=True):
            signal.signal(number, handler)


def check_screenshot_path(path: Path, guard: OutputGuard) -> None:
    """Raise OutputPathError if `guard` refuses `path`, or Qt has no encoder for its suffix."""
    guard.check_file(path)
    if path.suffix[1:].lower().encode() not in QImageWriter.supportedImageFormats():
        raise OutputPathError(f"{path}: unsupported image suffix {path.suffix!r}; expected .png or .jpg")


def save_screenshot(pixmap: QPixmap, path: Path, guard: OutputGuard) -> None:
    """Write `pixmap` in the format of the suffix of `path`."""
    check_screenshot_path(path, guard)
    with write_atomically(path, guard) as temporary_path:
        if not pixmap.save(str(temporary_path), path.suffix[1:]):
            raise OutputPathError(f"{path}: the screenshot could not be written")
