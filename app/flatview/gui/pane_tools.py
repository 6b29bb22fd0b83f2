"""Exclusive selection of the tool that receives mouse drags on the panes."""

from collections.abc import Sequence

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QAction, QShortcut

from flatview.gui.pane import ImagePane, PaneTool


class ToolSelector:
    """At most one tool is active: the one whose action is checked. Escape unchecks it."""

    def __init__(self, panes: Sequence[ImagePane]) -> None:
        self._panes = panes
        self._actions: dict[PaneTool, QAction] = {}
        self.active_tool: PaneTool | None = None
        QShortcut(Qt.Key.Key_Escape, panes[0]).activated.connect(self._uncheck_active_tool)

    def add_tool(self, tool: PaneTool, action: QAction) -> None:
        """Make `tool` active while the checkable `action` is checked."""
        self._actions[tool] = action
        action.toggled.connect(lambda is_checked: self._select_tool(tool, is_checked))

    def _uncheck_active_tool(self) -> None:
        if self.active_tool:
            self._actions[self.active_tool].setChecked(False)

    def _select_tool(self, tool: PaneTool, is_checked: bool) -> None:
        if is_checked:
            self._uncheck_active_tool()
        self.active_tool = tool if is_checked else None
        for pane in self._panes:
            pane.tool = self.active_tool
            pane.setCursor(Qt.CursorShape.CrossCursor if is_checked else Qt.CursorShape.ArrowCursor)
