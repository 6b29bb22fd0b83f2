"""The live window: creates the services and the features, and calls the features' hooks."""

from typing import TypeVar

from PyQt5.QtCore import QByteArray, QSize, Qt, QTimer, pyqtSignal
from PyQt5.QtGui import QCloseEvent
from PyQt5.QtWidgets import QMainWindow

from flatview.acquisition.capture import CaptureThread
from flatview.gui.application import has_display
from flatview.gui.feature import Feature
from flatview.gui.features import create_features
from flatview.gui.layout import ViewerPanes, WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.state import ViewerState
from flatview.live.session import LiveSession
from flatview.live.settings import ViewerSettings

_REFRESH_INTERVAL_MS = 200
_DEFAULT_SIZE = QSize(1340, 690)  # fits a 1366×768 screen with a title bar and a task bar
_DEFAULT_SCREEN_FRACTION = 0.88  # on a larger screen

FeatureT = TypeVar("FeatureT", bound=Feature)


class MainWindow(QMainWindow):
    """Display `session`. The caller closes the session after the window has closed."""

    closing = pyqtSignal()
    _result_ready = pyqtSignal()

    def __init__(self, session: LiveSession, settings: ViewerSettings) -> None:
        super().__init__()
        self.state = ViewerState(session, settings, self)
        self.notifier = Notifier(self.statusBar())
        self.panes = ViewerPanes()
        self.window_layout = WindowLayout(self, self.panes, self.notifier)
        self.features = create_features(self.state, self.window_layout, self.panes, self.notifier)
        self._capture: CaptureThread | None = None
        self._is_closed = False
        self.state.tasks.failed.connect(self.notifier.show_error)
        self.state.session_changed.connect(self._sync_features)
        self._sync_features()
        screen_size = self.screen().availableSize()
        size = _DEFAULT_SIZE.expandedTo(screen_size * _DEFAULT_SCREEN_FRACTION)
        self.resize(size.boundedTo(screen_size) if has_display() else size)
        self.restoreGeometry(QByteArray.fromHex(settings.geometry.encode()))
        self.restoreState(QByteArray.fromHex(settings.window_state.encode()))
        self._refresh_timer = QTimer(self)
        self._refresh_timer.timeout.connect(self._refresh_features)
        self._refresh_timer.start(_REFRESH_INTERVAL_MS)
        self._result_ready.connect(self._dispatch_result, Qt.ConnectionType.QueuedConnection)  # type: ignore[call-arg]
        session.worker.notify_result = self._result_ready.emit
        self._result_ready.emit()  # a paused session may already have its only result

    def get_feature(self, feature_type: type[FeatureT]) -> FeatureT:
        return next(feature for feature in self.features if isinstance(feature, feature_type))

    def closeEvent(self, event: QCloseEvent | None) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self.closing.emit()
        self._refresh_timer.stop()
        self.state.session.worker.notify_result = lambda: None
        self.state.settings.geometry = self.saveGeometry().toHex().data().decode()
        self.state.settings.window_state = self.saveState().toHex().data().decode()
        self.state.tasks.shut_down()
        for feature in self.features:
            feature.shut_down()

    def _dispatch_result(self) -> None:
        if not self._is_closed and (result := self.state.poll_result()):
            for feature in self.features:
                feature.show_result(result)

    def _refresh_features(self) -> None:
        for feature in self.features:
            feature.refresh()

    def _sync_features(self, message: str = "") -> None:
        session = self.state.session
        self.notifier.show_error("")
        if session.capture is not self._capture:
            self._capture = session.capture
            self.state.discard_stale_result()
            self.setWindowTitle(f"{session.info.identity} — flatview")
            for feature in self.features:
                feature.sync_source()
        for feature in self.features:
            feature.sync_session()
        self.notifier.show_status(message)
