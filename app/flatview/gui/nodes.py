"""A searchable browser of the camera's GenICam nodes."""

from functools import partial
from html import escape

from PyQt5.QtGui import QColor
from PyQt5.QtWidgets import (
    QCheckBox,
    QComboBox,
    QLineEdit,
    QPushButton,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from flatview.camera.genicam.device import Node
from flatview.gui import theme
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.state import ViewerState
from flatview.gui.widgets import create_label, create_row, set_action_availability

_TITLE = "Camera nodes"
_MIN_WIDTH, _NAME_WIDTH = 320, 190


class NodeBrowser(Feature):
    """The capture thread reads the nodes when the dock opens, on request, and after each change."""

    def __init__(self, state: ViewerState, layout: WindowLayout, notifier: Notifier) -> None:
        self._session, self._tasks, self._notifier = state.session, state.tasks, notifier
        self._nodes: dict[str, Node] = {}
        self._selected_name, self._displayed_mode = "", state.session.capture.mode
        self.search_edit, self.writable_box, self.tree = QLineEdit(), QCheckBox("Writable"), QTreeWidget()
        self.search_edit.setPlaceholderText("Search")
        self.search_edit.setClearButtonEnabled(True)
        self.search_edit.textChanged.connect(self._fill_tree)
        self.writable_box.toggled.connect(self._fill_tree)
        self.tree.setHeaderLabels(["Node", "Value"])
        self.tree.setIndentation(12)
        self.tree.setColumnWidth(0, _NAME_WIDTH)
        self.tree.currentItemChanged.connect(self._select_item)
        self.details_label, self.value_box = create_label(wrap=True), QComboBox()
        self.value_box.setEditable(True)
        self.value_box.setInsertPolicy(QComboBox.NoInsert)
        self.value_box.lineEdit().returnPressed.connect(self._write_node)
        self.write_button, refresh_button = QPushButton("Set"), QPushButton("Refresh")
        self.write_button.clicked.connect(self._write_node)
        refresh_button.clicked.connect(self._read_nodes)

        column, value_row = QVBoxLayout(panel := QWidget()), create_row(self.value_box, self.write_button)
        value_row.setStretch(0, 1)
        column.addLayout(create_row(self.search_edit, self.writable_box, refresh_button))
        column.addWidget(self.tree, 1)
        column.addWidget(self.details_label)
        column.addLayout(value_row)
        panel.setMinimumWidth(_MIN_WIDTH)
        self.dock = layout.add_dock(_TITLE, "nodes")
        self.dock.setWidget(panel)
        self.toggle_action = self.dock.toggleViewAction()
        self.toggle_action.setShortcut("N")
        self.toggle_action.toggled.connect(self._read_nodes)
        layout.menus["Camera"].addAction(self.toggle_action)

    def sync_source(self) -> None:
        info = self._session.info
        reason = "" if info.has_nodes else f"{info.identity} has no GenICam nodes"
        set_action_availability(self.toggle_action, "Read and change the camera's GenICam nodes (N)", reason)
        self._show_nodes([])
        if reason:
            self.dock.hide()
        self._read_nodes()

    def refresh(self) -> None:
        if self._session.capture.mode != self._displayed_mode:
            self._read_nodes()

    def _read_nodes(self) -> None:
        capture = self._session.capture
        self._displayed_mode = capture.mode

        def show_nodes(nodes: list[Node]) -> None:
            if capture is self._session.capture:
                self._show_nodes(nodes)

        if self._session.info.has_nodes and self.toggle_action.isChecked():
            self._tasks.submit(capture.read_nodes, show_nodes, key="nodes")

    def _show_nodes(self, nodes: list[Node]) -> None:
        self._nodes = {node.name: node for node in nodes}
        scroll_position = self.tree.verticalScrollBar().value()
        self._fill_tree()
        self.tree.doItemsLayout()
        self.tree.verticalScrollBar().setValue(scroll_position)

    def _fill_tree(self) -> None:
        words, selected_name = self.search_edit.text().lower().split(), self._selected_name
        categories: dict[str, QTreeWidgetItem] = {}
        self.tree.clear()
        self._select_item(None)
        for node in self._nodes.values():
            text = f"{node.name} {node.category} {node.description}".lower()
            if (self.writable_box.isChecked() and node.read_only_reason) or any(w not in text for w in words):
                continue
            if node.category not in categories:
                categories[node.category] = QTreeWidgetItem(self.tree, [node.category])
                categories[node.category].setForeground(0, QColor(theme.ACCENT))
                categories[node.category].setExpanded(True)
            item = QTreeWidgetItem(
                categories[node.category], [node.name, f"{_format_value(node)} {node.unit}"]
            )
            item.setToolTip(0, f"<b>{escape(node.name)}</b><br>{escape(node.description)}")
            for column in range(2 if node.read_only_reason else 0):
                item.setForeground(column, QColor(theme.MUTED))
            if node.name == selected_name:
                self.tree.setCurrentItem(item)

    def _select_item(self, item: QTreeWidgetItem | None) -> None:
        node = self._nodes.get(item.text(0)) if item and item.parent() else None
        self._selected_name = node.name if node else ""
        is_writable = node is not None and not node.read_only_reason
        is_command = node is not None and node.kind == "Command"
        self.details_label.setText(
            _describe_node(node) if node else "Changes last until the camera is closed."
        )
        self.value_box.clear()
        self.value_box.setEnabled(is_writable and not is_command)
        self.write_button.setEnabled(is_writable)
        self.write_button.setText("Execute" if is_command else "Set")
        if node:
            self.value_box.addItems(("True", "False") if node.kind == "Boolean" else node.entries)
            self.value_box.setCurrentText(_format_value(node))

    def _write_node(self) -> None:
        def confirm(node: Node) -> None:
            outcome = "was executed" if node.kind == "Command" else f"is {_format_value(node)} {node.unit}"
            self._notifier.show_status(f"{node.name} {outcome}")

        value = self.value_box.currentText()
        self._tasks.submit(partial(self._session.capture.write_node, self._selected_name, value), confirm)
        self._read_nodes()  # a write may change other nodes


def _format_value(node: Node) -> str:
    return (
        f"{node.value:.8g}"
        if isinstance(node.value, float)
        else ""
        if node.value is None
        else str(node.value)
    )


def _describe_node(node: Node) -> str:
    lines = [node.description]
    if node.limits:
        lines.append(f"Range: {node.limits[0]:.10g} to {node.limits[1]:.10g} {node.unit}")
    if node.read_only_reason:
        lines.append(f"Read-only: {node.read_only_reason}.")
    if node.requires_restart:
        lines.append("Locked while streaming: a change restarts the stream, which leaves a gap in time.")
    return "\n".join(filter(None, lines))
