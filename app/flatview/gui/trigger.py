"""Controls of the trigger, the strobe output and the exposure bracket."""

import threading

from PyQt5.QtWidgets import QComboBox, QLineEdit, QWidget

from flatview.camera.mode import SOFTWARE_TRIGGER, TRIGGER_EDGES, AcquisitionMode, parse_bracket
from flatview.gui import theme
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action, create_action_button, create_choice_box
from flatview.utils.errors import ParameterError


class TriggerControls(Feature):
    """Edits the capture thread's `AcquisitionMode`, and shows the one in effect."""

    def __init__(self, state: ViewerState, layout: WindowLayout, notifier: Notifier) -> None:
        self._session, self._tasks, self._notifier = state.session, state.tasks, notifier
        self._pending_change: threading.Event | None = (
            None  # keeps the user's choice on screen until it is set
        )
        self.source_box, self.strobe_box, self.bracket_edit = QComboBox(), QComboBox(), QLineEdit()
        self.edge_box = create_choice_box({edge: edge.capitalize() for edge in TRIGGER_EDGES})
        self.source_box.setToolTip("The signal that starts each exposure")
        self.strobe_box.setToolTip("An output line that is active during each exposure")
        self.bracket_edit.setToolTip("Exposures in ms that consecutive frames cycle through")
        self.bracket_edit.setPlaceholderText("Off; or ms, such as 1, 4, 16")
        self.send_action = add_action(
            layout.menus["Camera"], "Send software trigger", self._send_trigger, "G", icon="flash-outline"
        )
        self._send_button = create_action_button(self.send_action)
        layout.get_section("Camera").addRow("Bracket", self.bracket_edit)
        self._form = layout.get_section("Trigger")
        for label, box in (
            ("Source", self.source_box),
            ("Edge", self.edge_box),
            ("Strobe", self.strobe_box),
        ):
            self._form.addRow(label, box)
            box.activated.connect(self._apply_mode)
        self._form.insertRow(self._form.rowCount() - 1, " ", self._send_button)
        self.bracket_edit.editingFinished.connect(self._apply_bracket)

    def sync_source(self) -> None:
        info = self._session.info
        for box, default_title, names in (
            (self.source_box, "Free-running", info.trigger_sources),
            (self.strobe_box, "Off", info.strobe_lines),
        ):
            box.clear()
            for name in (None, *names):
                box.addItem(name.capitalize() if name else default_title, name)
            self._show_row(box, bool(names))
        self._form.parentWidget().setVisible(bool(info.trigger_sources or info.strobe_lines))
        self._show_row(self.bracket_edit, info.exposure_range_ms is not None)
        self.refresh()

    def refresh(self) -> None:
        mode = self._session.capture.mode
        if self._pending_change and not self._pending_change.is_set():
            return
        values = {
            self.source_box: mode.trigger,
            self.edge_box: mode.trigger_edge,
            self.strobe_box: mode.strobe,
        }
        for box, value in values.items():
            if not box.view().isVisible():
                box.setCurrentIndex(max(box.findData(value), 0))
        if not self.bracket_edit.hasFocus():
            self.bracket_edit.setText(", ".join(f"{exposure_ms:g}" for exposure_ms in mode.bracket_ms))
        is_software = mode.trigger == SOFTWARE_TRIGGER
        self.send_action.setEnabled(is_software)
        self._show_row(self._send_button, is_software)
        self._show_row(self.edge_box, mode.trigger not in (None, SOFTWARE_TRIGGER))
        signal = "press G to send one" if is_software else f"a {mode.trigger_edge} edge on {mode.trigger}"
        text = f"Each frame waits for a trigger: {signal}" if mode.trigger else ""
        self._notifier.set_banner("trigger", text, theme.ACCENT)

    def _show_row(self, field: QWidget, is_visible: bool) -> None:
        for widget in (field, field.parentWidget().layout().labelForField(field)):
            widget.setVisible(is_visible)

    def _apply_bracket(self) -> None:
        if self.bracket_edit.isModified():
            self.bracket_edit.setModified(False)
            self._apply_mode()
        self.bracket_edit.clearFocus()  # re-enables single-key shortcuts

    def _apply_mode(self) -> None:
        trigger, edge, strobe = (
            box.currentData() for box in (self.source_box, self.edge_box, self.strobe_box)
        )
        try:
            mode = AcquisitionMode(trigger, edge, strobe, parse_bracket(self.bracket_edit.text()))
        except ParameterError as error:
            self._notifier.show_error(str(error))
            return
        if mode.bracket_ms:
            self._session.auto_exposure.stop()
        capture, self._pending_change = self._session.capture, (finished := threading.Event())

        def set_mode() -> None:
            try:
                capture.set_mode(mode)
            finally:
                finished.set()

        self._tasks.submit(set_mode)

    def _send_trigger(self) -> None:
        capture = self._session.capture
        if capture.mode.trigger == SOFTWARE_TRIGGER:
            capture.send_trigger(capture.mode.cycle_length)
