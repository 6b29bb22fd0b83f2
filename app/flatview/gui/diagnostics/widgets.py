"""Tables, and buttons that are bound to actions."""

from collections.abc import Mapping, Sequence

from PyQt5.QtCore import Qt
from PyQt5.QtGui import QColor
from PyQt5.QtWidgets import (
    QAbstractButton,
    QAction,
    QCheckBox,
    QHeaderView,
    QPushButton,
    QTableWidget,
    QTableWidgetItem,
)

_ROW_HEIGHT = 19


class TextTable(QTableWidget):
    """A compact read-only table. `columns` maps each header to its tool tip."""

    def __init__(self, row_count: int, columns: Mapping[str, str]) -> None:
        super().__init__(row_count, len(columns))
        self.setHorizontalHeaderLabels(columns)
        for column, tool_tip in enumerate(columns.values()):
            self.horizontalHeaderItem(column).setToolTip(tool_tip)
            for row in range(row_count):
                self.setItem(row, column, item := QTableWidgetItem())
                item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setEditTriggers(self.NoEditTriggers)
        self.setSelectionBehavior(self.SelectRows)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setShowGrid(False)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(_ROW_HEIGHT)
        self.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        self.horizontalHeader().setMinimumSectionSize(_ROW_HEIGHT)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.Stretch)
        self.setFixedHeight(self.horizontalHeader().sizeHint().height() + row_count * _ROW_HEIGHT + 4)

    def set_row(self, row: int, texts: Sequence[str], colour: str) -> None:
        """Set the cells of `row`, the first one in `colour`."""
        for column, text in enumerate(texts):
            self.item(row, column).setText(text)
        self.item(row, 0).setForeground(QColor(colour))


def create_button(action: QAction) -> QAbstractButton:
    """Return a push button, or for a checkable action a check box, that is synchronised with `action`."""
    button = (QCheckBox if action.isCheckable() else QPushButton)(action.iconText())

    def mirror_action() -> None:
        button.setChecked(action.isChecked())
        button.setToolTip(action.toolTip())
        button.setEnabled(action.isEnabled())

    button.clicked.connect(action.trigger)
    mirror_action()
    action.changed.connect(mirror_action)
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    return button
