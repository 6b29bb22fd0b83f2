"""Base class of the calibration wizards."""

from PyQt5.QtWidgets import QWidget, QWizard

from flatview.calibrate.capture.controller import ProcedureController
from flatview.gui.calibrate.pattern_window import PatternWindow
from flatview.gui.tasks import TaskRunner


class ProcedureWizard(QWizard):
    """A wizard whose steps run on a worker thread, can be cancelled, and may open a pattern window."""

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._controller, self._tasks = ProcedureController(), TaskRunner(self)
        self._pattern_window: PatternWindow | None = None

    def done(self, result: int) -> None:
        self._stop_step()
        self._tasks.shut_down()
        super().done(result)

    def _stop_step(self) -> None:
        self._controller.cancel()
        if window := self._pattern_window:
            self._pattern_window = None
            window.close()
            window.deleteLater()
