"""A dialog that runs one cancellable job in the background."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtWidgets import QDialog, QDialogButtonBox, QFormLayout, QProgressBar, QVBoxLayout, QWidget

from flatview.calibrate.capture.controller import ProcedureController, Progress
from flatview.gui import theme
from flatview.gui.tasks import TaskRunner
from flatview.gui.widgets import create_label

_WIDTH = 440

Job = Callable[[ProcedureController], Any]


class JobDialog(QDialog):
    """Instructions, a `form` of options, progress and errors. Closing it cancels the job.

    `create_job` runs on the GUI thread for each press of `start_button`, and may return None to do nothing.
    After a failure the user can try again. After a success the dialog emits `succeeded` and closes.
    """

    succeeded = pyqtSignal(object)
    _progress_reported = pyqtSignal(object)

    def __init__(
        self, parent: QWidget, title: str, description: str, verb: str, create_job: Callable[[], Job | None]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self._create_job, self._controller, self._tasks = create_job, ProcedureController(), TaskRunner(self)
        self.form = QFormLayout(options := QWidget())
        self.form.setContentsMargins(0, 0, 0, 0)
        self.progress_bar, self.error_label = QProgressBar(), create_label(wrap=True, colour=theme.ERROR)
        buttons = QDialogButtonBox(QDialogButtonBox.Cancel)
        self.start_button = buttons.addButton(verb, QDialogButtonBox.AcceptRole)
        description_label = create_label(description, wrap=True)
        description_label.setMinimumWidth(_WIDTH)
        layout = QVBoxLayout(self)
        layout.setSizeConstraint(QVBoxLayout.SetFixedSize)
        layout.setSpacing(10)
        for widget in (description_label, options, self.progress_bar, self.error_label, buttons):
            layout.addWidget(widget)
        buttons.accepted.connect(self._start_job)
        buttons.rejected.connect(self.reject)
        self._progress_reported.connect(self._show_progress)
        self._tasks.failed.connect(partial(self._show_state, False))
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._show_state(is_running=False)

    def done(self, result: int) -> None:
        self._controller.cancel()
        self._tasks.shut_down()
        super().done(result)

    def _start_job(self) -> None:
        if job := self._create_job():
            self._controller = ProcedureController(self._progress_reported.emit)
            self._show_progress(Progress("Starting", 0))
            self._show_state(is_running=True)
            self._tasks.submit(partial(job, self._controller), self._finish_job)

    def _finish_job(self, value: object) -> None:
        self.succeeded.emit(value)
        self.accept()

    def _show_progress(self, progress: Progress) -> None:
        self.progress_bar.setValue(round(100 * progress.fraction))
        self.progress_bar.setFormat(f"{progress}  %p%")

    def _show_state(self, is_running: bool, error_message: str = "") -> None:
        self.form.parentWidget().setEnabled(not is_running)
        self.start_button.setEnabled(not is_running)
        self.start_button.setFocus()
        self.progress_bar.setVisible(is_running)
        self.error_label.setText(error_message and f"{error_message[0].upper()}{error_message[1:]}.")
        self.error_label.setVisible(bool(error_message))
