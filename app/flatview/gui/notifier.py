"""Non-modal messages: banners and status bar text."""

from PyQt5.QtCore import Qt, QTimer
from PyQt5.QtWidgets import QLabel, QStatusBar, QVBoxLayout, QWidget

from flatview.gui import theme
from flatview.gui.widgets import create_label

_STATUS_TIMEOUT_MS = 8000
_ERROR_TIMEOUT_MS = 10_000


class Notifier(QWidget):
    """A stack of banners, one per key. Unlike a dialog, it interrupts neither the view nor a recording."""

    def __init__(self, status_bar: QStatusBar) -> None:
        super().__init__()
        self._status_bar = status_bar
        self._labels: dict[str, QLabel] = {}
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(1)
        self._error_timer = QTimer(self)
        self._error_timer.setSingleShot(True)
        self._error_timer.timeout.connect(lambda: self.set_banner("error", ""))

    def show_status(self, text: str) -> None:
        """Show `text` in the status bar for a few seconds."""
        self._status_bar.showMessage(text, _STATUS_TIMEOUT_MS)

    def show_error(self, text: str) -> None:
        """Show `text` in the banner "error" for a few seconds."""
        self.set_banner("error", text, theme.ERROR)
        self._error_timer.start(_ERROR_TIMEOUT_MS)

    def get_banner(self, key: str) -> str:
        """Return the text of the banner `key`, or "" if it is hidden."""
        return self._labels[key].text() if key in self._labels else ""

    def set_banner(self, key: str, text: str, colour: str = theme.WARNING) -> None:
        """Show `text` in the banner `key` until it is replaced. An empty `text` hides the banner."""
        if text == self.get_banner(key):
            return
        if key not in self._labels:
            self._labels[key] = create_label(wrap=True)
            self._labels[key].setAlignment(Qt.AlignmentFlag.AlignCenter)
            self._layout.addWidget(self._labels[key])
        label, text_colour = self._labels[key], "white" if colour == theme.ERROR else "black"
        label.setStyleSheet(
            f"background: {colour}; color: {text_colour}; font-weight: bold; font-size: 10pt; padding: 4px;"
        )
        label.setText(text)
        label.setVisible(bool(text))
