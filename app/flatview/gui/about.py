"""The Help menu and the Quit action."""

from importlib.metadata import version

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QMessageBox

from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.widgets import add_action
from flatview.live.session import LiveSession
from flatview.utils.directories import get_log_directory


class HelpFeature(Feature):
    def __init__(self, session: LiveSession, layout: WindowLayout) -> None:
        self._session, self._menus, self._parent = session, layout.menus, layout.dialog_parent
        self._menus["File"].addSeparator()
        add_action(self._menus["File"], "Quit", self._parent.close, "Ctrl+Q", icon="exit-to-app")
        add_action(self._menus["Help"], "Shortcuts", self._show_shortcuts, "F1", icon="keyboard-outline")
        add_action(self._menus["Help"], "About flatview", self._show_about, icon="information-outline")

    def _show_shortcuts(self) -> None:
        actions = [a for menu in self._menus.values() for a in menu.actions() if not a.shortcut().isEmpty()]
        rows = "\n".join(f"{action.shortcut().toString():<14}\t{action.text()}" for action in actions)
        self._show_message(
            "Shortcuts", rows, "On an image: scroll to zoom, drag to pan, double-click to reset."
        )

    def _show_about(self) -> None:
        pipeline = self._session.pipeline
        self._show_message(
            "About flatview",
            f"flatview {version('flatview')}, under the GNU GPL, version 3 or later",
            f"Calibration: {pipeline.calibration_path or 'unsaved'}\n{pipeline.base_calibration.provenance}",
            f"Model: {pipeline.model.path}",
            f"Log: {get_log_directory()}",
        )

    def _show_message(self, title: str, *paragraphs: str) -> None:
        box = QMessageBox(QMessageBox.NoIcon, title, "\n\n".join(paragraphs), QMessageBox.Close, self._parent)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        box.open()
