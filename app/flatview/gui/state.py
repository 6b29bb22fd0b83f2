"""The model of the live window: session, settings and current result, without widgets."""

from collections.abc import Callable

from PyQt5.QtCore import QObject, pyqtSignal

from flatview.gui.tasks import TaskRunner
from flatview.live.result import LiveResult
from flatview.live.session import LiveSession
from flatview.live.settings import ViewerSettings
from flatview.live.statistics import DisplayStatistics


class ViewerState(QObject):
    """The state that features share."""

    session_changed = pyqtSignal(str)  # the message passed to change_session

    def __init__(self, session: LiveSession, settings: ViewerSettings, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.session, self.settings = session, settings
        self.statistics = DisplayStatistics()
        self.result: LiveResult | None = None  # the one on screen
        self.tasks = TaskRunner(self)

    def change_session(self, job: Callable[[], object], message: str = "", key: str = "") -> None:
        """Run a blocking method of the session in the background, then emit `session_changed`."""
        self.tasks.submit(job, lambda _: self.session_changed.emit(message), key)

    def discard_stale_result(self) -> None:
        """Drop a result of the previous source, so that it is never shown or saved as the new source's."""
        if self.result and self.result.generation != self.session.worker.state.generation:
            self.result = None

    def poll_result(self) -> LiveResult | None:
        """Return the worker's new result, if any, and make it the current one."""
        if result := self.session.worker.get_result():
            self.result = result
        return result
