"""Small widgets and widget factories that all windows use."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from PyQt5.QtCore import QSignalBlocker, Qt, pyqtSignal
from PyQt5.QtGui import QIcon, QKeySequence
from PyQt5.QtWidgets import (
    QAction,
    QComboBox,
    QDoubleSpinBox,
    QHBoxLayout,
    QLabel,
    QMenu,
    QSizePolicy,
    QSlider,
    QToolButton,
    QWidget,
)

from flatview.gui.icons import get_icon

_SLIDER_STEP_COUNT = 1000


def create_label(text: str = "", wrap: bool = False, colour: str = "") -> QLabel:
    """Return a plain-text label, so that file names and notes are never interpreted as HTML."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(wrap)
    label.setStyleSheet(colour and f"color: {colour}")
    label.setText(text)
    return label


def create_row(*widgets: QWidget) -> QHBoxLayout:
    """Return a horizontal layout of `widgets`, without margins."""
    layout = QHBoxLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def create_choice_box(titles: Mapping[Any, str], current_value: Any = None) -> QComboBox:
    """Return a combo box whose `currentData()` is a key of `titles`."""
    box = QComboBox()
    for value, title in titles.items():
        box.addItem(title, value)
    box.setCurrentIndex(list(titles).index(current_value) if current_value in titles else 0)
    return box


def create_action_button(action: QAction, show_text: bool = True) -> QToolButton:
    """Return a button that triggers `action` and mirrors its state."""
    button = QToolButton()
    button.setDefaultAction(action)
    if show_text:
        button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        button.setSizePolicy(QSizePolicy.Expanding, QSizePolicy.Fixed)
    return button


def add_action(
    menu: QMenu,
    text: str,
    slot: Callable[..., Any],
    shortcut: str = "",
    checked: bool | None = None,
    icon: str = "",
) -> QAction:
    """Append an action to `menu`. If `checked` is given, it is checkable and `slot` receives its state."""
    action = QAction(get_icon(icon) if icon else QIcon(), text, menu)
    action.setIconVisibleInMenu(checked is None)  # an icon would replace the check mark
    action.setShortcut(QKeySequence(shortcut))
    action.setToolTip(f"{action.iconText()} ({shortcut})" if shortcut else action.iconText())
    if checked is None:
        action.triggered.connect(lambda: slot())
    else:
        action.setCheckable(True)
        action.setChecked(checked)
        action.toggled.connect(slot)
    menu.addAction(action)
    return action


def set_action_availability(action: QAction, tool_tip: str, unsupported_reason: str) -> None:
    """Enable `action` with `tool_tip`, or disable it with `unsupported_reason` as its tool tip."""
    action.setToolTip(unsupported_reason or tool_tip)
    action.setEnabled(not unsupported_reason)


class NumberSlider(QWidget):
    """A linear or logarithmic slider with a spin box. `edited` is emitted for user input only."""

    edited = pyqtSignal(float)

    def __init__(
        self, minimum: float, maximum: float, suffix: str = "", decimals: int = 1, logarithmic: bool = False
    ) -> None:
        super().__init__()
        self._to_scale: Callable[[float], float] = math.log if logarithmic else float
        self._from_scale: Callable[[float], float] = math.exp if logarithmic else float
        self.slider, self.spin_box = QSlider(Qt.Orientation.Horizontal), QDoubleSpinBox()
        self.slider.setRange(0, _SLIDER_STEP_COUNT)
        self.slider.setSingleStep(_SLIDER_STEP_COUNT // 100)
        self.slider.setPageStep(_SLIDER_STEP_COUNT // 10)
        self.spin_box.setSuffix(suffix)
        self.spin_box.setKeyboardTracking(False)
        self.spin_box.setButtonSymbols(QDoubleSpinBox.NoButtons)
        self.spin_box.setFixedWidth(76)
        self.spin_box.editingFinished.connect(self.spin_box.clearFocus)  # re-enables single-key shortcuts
        self.setLayout(create_row(self.slider, self.spin_box))
        self.set_range(minimum, maximum, decimals)
        self.slider.valueChanged.connect(self._apply_slider_step)
        self.spin_box.valueChanged.connect(self._apply_typed_value)

    @property
    def value(self) -> float:
        return self.spin_box.value()

    def set_range(self, minimum: float, maximum: float, decimals: int | None = None) -> None:
        """Set the limits, and optionally the precision, without emitting `edited`."""
        self._scale_start = self._to_scale(minimum)
        self._scale_span = self._to_scale(maximum) - self._scale_start or 1
        with QSignalBlocker(self.spin_box):
            self.spin_box.setDecimals(self.spin_box.decimals() if decimals is None else decimals)
            self.spin_box.setRange(minimum, maximum)
        self._update_slider()

    def show_value(self, value: float) -> None:
        """Display `value` without emitting `edited`, unless the user is editing."""
        if not (self.slider.isSliderDown() or self.spin_box.hasFocus()):
            with QSignalBlocker(self.spin_box):
                self.spin_box.setValue(value)
            self._update_slider()

    def _update_slider(self) -> None:
        fraction = (self._to_scale(max(self.value, 1e-30)) - self._scale_start) / self._scale_span
        with QSignalBlocker(self.slider):
            self.slider.setValue(round(_SLIDER_STEP_COUNT * fraction))

    def _apply_slider_step(self, step: int) -> None:
        value = self._from_scale(self._scale_start + self._scale_span * step / _SLIDER_STEP_COUNT)
        with QSignalBlocker(self.spin_box):
            self.spin_box.setValue(value)
        self.edited.emit(self.value)

    def _apply_typed_value(self, value: float) -> None:
        self._update_slider()
        self.edited.emit(value)
