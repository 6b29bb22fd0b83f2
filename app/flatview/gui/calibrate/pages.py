"""The wizard's progress and result pages. They only display state; the wizard runs the steps."""

import numpy as np
from PyQt5.QtCore import Qt
from PyQt5.QtGui import QPixmap
from PyQt5.QtWidgets import (
    QFormLayout,
    QGridLayout,
    QLabel,
    QProgressBar,
    QPushButton,
    QVBoxLayout,
    QWidget,
    QWizardPage,
)

from flatview.calibrate.capture.controller import Progress
from flatview.calibrate.report import CalibrationResult
from flatview.gui import theme
from flatview.gui.calibrate.pattern_window import create_square_qimage
from flatview.gui.widgets import create_label, create_row

_PROGRESS_MAXIMUM = 1000
_PANEL_SIZE = 224


def set_message(label: QLabel, text: str, colour: str) -> None:
    """Show `text` in bold `colour`. An empty `text` hides the label."""
    label.setStyleSheet(f"color: {colour}; font-weight: bold")
    label.setText(text)
    label.setVisible(bool(text))


def set_thumbnail(label: QLabel, image: np.ndarray, size: int) -> None:
    label.setPixmap(QPixmap.fromImage(create_square_qimage(image, size)))


class SummaryTable(QWidget):
    """Labelled values, in order of first insertion."""

    def __init__(self) -> None:
        super().__init__()
        self.labels: dict[str, QLabel] = {}
        self._form = QFormLayout(self)
        self._form.setContentsMargins(0, 0, 0, 0)
        self._form.setVerticalSpacing(2)

    def update_values(self, values: dict[str, str]) -> None:
        for name, value in values.items():
            if name not in self.labels:
                self.labels[name] = create_label()
                self._form.addRow(create_label(name, colour=theme.MUTED), self.labels[name])
            self.labels[name].setText(value)


class StepPage(QWizardPage):
    """The progress of one automatic step, which can be paused, and retried after a failure."""

    def __init__(self, title: str, description: str) -> None:
        super().__init__()
        self.setTitle(title)
        self._is_complete = False
        self.description_label, self.error_label = create_label(description, True), create_label(wrap=True)
        self.progress_bar, self.progress_label = QProgressBar(), create_label()
        self.progress_bar.setRange(0, _PROGRESS_MAXIMUM)
        self.pause_button, self.retry_button = QPushButton("Pause"), QPushButton("Try again")
        self.pause_button.setCheckable(True)
        self.pause_button.hide()
        self.body, buttons = QVBoxLayout(self), create_row(self.pause_button, self.retry_button)
        for widget in (self.description_label, self.progress_bar, self.progress_label, self.error_label):
            self.body.addWidget(widget)
        buttons.addStretch()
        self.body.addLayout(buttons)

    def reset_state(self) -> None:
        self.retry_button.hide()
        self.error_label.hide()
        self.pause_button.setChecked(False)
        self.set_progress_visible(True)
        self.set_complete(False)

    def set_progress_visible(self, is_visible: bool) -> None:
        self.progress_bar.setVisible(is_visible)
        self.progress_label.setVisible(is_visible)

    def show_progress(self, progress: Progress) -> None:
        self.progress_bar.setValue(round(progress.fraction * _PROGRESS_MAXIMUM))
        self.progress_label.setText(str(progress))

    def show_stopped(self, error_message: str = "") -> None:
        """Offer a retry after a cancellation, or after a failure with `error_message`."""
        if error_message:
            text = f"{error_message[0].upper()}{error_message[1:]}. The calibration in use is unchanged."
            set_message(self.error_label, text, theme.ERROR)
        self.progress_label.setText("Stopped.")
        self.retry_button.show()

    def set_complete(self, is_complete: bool) -> None:
        self._is_complete = is_complete
        self.completeChanged.emit()

    def isComplete(self) -> bool:
        return self._is_complete


class ResultPage(StepPage):
    def __init__(self, title: str, description: str) -> None:
        super().__init__(title, description)
        self.verdict_label, self._grid = create_label(wrap=True), QGridLayout()
        self.body.addWidget(self.verdict_label)
        self.body.addLayout(self._grid)
        self.body.addStretch()

    def show_result(self, result: CalibrationResult) -> None:
        self.description_label.setText(f"Saved as {result.path}")
        self.show_verdict(result.validation.verdict, result.validation.is_recommended, result.panels)

    def reset_state(self) -> None:
        super().reset_state()
        self.verdict_label.hide()
        while item := self._grid.takeAt(0):
            item.widget().deleteLater()

    def show_verdict(self, verdict: str, is_recommended: bool, panels: dict[str, np.ndarray]) -> None:
        self.set_progress_visible(False)
        set_message(self.verdict_label, verdict, theme.GOOD if is_recommended else theme.WARNING)
        for index, (title, panel) in enumerate(panels.items()):
            row, column = divmod(index, 2)
            set_thumbnail(thumbnail := QLabel(), panel, _PANEL_SIZE)
            self._grid.addWidget(create_label(title), 2 * row, column, Qt.AlignmentFlag.AlignHCenter)
            self._grid.addWidget(thumbnail, 2 * row + 1, column, Qt.AlignmentFlag.AlignHCenter)
