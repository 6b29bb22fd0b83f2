"""The measuring feature: three tools, their overlays, the dock and the export."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from PyQt5.QtCore import Qt
from PyQt5.QtGui import QColor, QPainter, QPen

from flatview.diagnose.regions import CHANNEL_WEIGHTS
from flatview.gui import theme
from flatview.gui.dialogs import ask_output_path
from flatview.gui.feature import Feature
from flatview.gui.icons import get_icon
from flatview.gui.layout import ViewerPanes, WindowLayout
from flatview.gui.measure.tool import SelectionTool
from flatview.gui.notifier import Notifier
from flatview.gui.pane import ImagePane
from flatview.gui.state import ViewerState
from flatview.gui.tasks import TaskRunner
from flatview.gui.widgets import add_action, create_action_button, create_choice_box
from flatview.live.measuring import (
    Mode,
    PaneMeasurement,
    Selection,
    create_export_rows,
    find_edge_selections,
    measure_panes,
)
from flatview.live.result import LiveResult
from flatview.processing.measurements import write_rows

if TYPE_CHECKING:
    from flatview.gui.measure.panel import MeasurePanel

_PANE_COLOURS = theme.ACCENT, theme.WARNING
_REFRESHES_PER_MEASUREMENT = 2
_NO_EDGE_MESSAGE = "Found no straight edge between two uniform areas. Drag a rectangle across one."


class _ToolDescription(NamedTuple):
    text: str
    short_text: str
    shortcut: str
    icon: str
    hint: str


_TOOLS: dict[Mode, _ToolDescription] = {
    "profile": _ToolDescription("Line profile", "Profile", "1", "vector-line", "Drag a line on either pane."),
    "statistics": _ToolDescription(
        "Region statistics", "Region", "2", "select", "Drag a rectangle on either pane."
    ),
    "edge": _ToolDescription(
        "Slanted-edge MTF",
        "Edge MTF",
        "3",
        "chart-bell-curve-cumulative",
        "Drag a rectangle across one straight edge that is tilted by about 5°.",
    ),
}


class MeasureFeature(Feature):
    """Measure the selection in both panes, in the background, while the dock is open."""

    def __init__(
        self, state: ViewerState, layout: WindowLayout, panes: ViewerPanes, notifier: Notifier
    ) -> None:
        self._state, self._panes, self._notifier = state, panes, notifier
        self.mode: Mode = "profile"
        self.panel: MeasurePanel | None = None
        self.measured: tuple[LiveResult, list[PaneMeasurement]] | None = None
        self._request: tuple[object, ...] = ()  # the arguments of the latest job
        self._refresh_count = 0
        self._edge_index = -1  # among the edges that the search finds
        self._tasks = TaskRunner(state)
        self._tasks.failed.connect(notifier.show_error)

        self.dock = layout.add_dock("Measure", "measure", below=True)
        self.toggle_action = self.dock.toggleViewAction()
        self.toggle_action.setShortcut("M")
        self.toggle_action.setIcon(get_icon("ruler"))
        self.toggle_action.setIconVisibleInMenu(False)
        self.toggle_action.setToolTip("Line profile, region statistics and slanted-edge MTF (M)")
        self.toggle_action.toggled.connect(self._apply_visibility)
        layout.menus["View"].addAction(self.toggle_action)
        layout.toolbar.addAction(self.toggle_action)
        self.tools = {mode: SelectionTool(mode == "profile", self._apply_selection) for mode in _TOOLS}
        self.actions, menu = {}, layout.menus["Tools"]
        for mode, (text, short_text, shortcut, icon, _) in _TOOLS.items():
            self.actions[mode] = add_action(
                menu, text, partial(self._select_mode, mode), shortcut, False, icon
            )
            self.actions[mode].setIconText(short_text)
            panes.tools.add_tool(self.tools[mode], self.actions[mode])
            layout.toolbar.addWidget(create_action_button(self.actions[mode], show_text=False))
        self.find_action = add_action(
            menu, "Find the next edge", self._find_edge, "4", icon="image-search-outline"
        )
        self.find_action.setIconText("Find edge")
        menu.addSeparator()
        self.export_action = add_action(
            layout.menus["File"], "Export the measurement…", self._export, icon="file-delimited-outline"
        )
        self.export_action.setIconText("Export CSV…")
        self.export_action.setEnabled(False)
        self.channel_box = create_choice_box({name: name.capitalize() for name in CHANNEL_WEIGHTS})
        self.channel_box.currentIndexChanged.connect(self._apply_selection)
        for index, pane in enumerate(panes.views):
            pane.overlays.append(partial(self._paint_overlay, index))

    def refresh(self) -> None:
        self._refresh_count += 1
        if self._refresh_count % _REFRESHES_PER_MEASUREMENT == 0:
            self._submit_measurement()

    def shut_down(self) -> None:
        self._tasks.shut_down()

    def _apply_visibility(self, is_open: bool) -> None:
        if is_open and self.panel is None:
            # Importing pyqtgraph at start-up would delay the first image.
            from flatview.gui.measure.panel import MeasurePanel

            actions = [*self.actions.values(), self.find_action, self.export_action]
            self.panel = MeasurePanel(actions, self.channel_box, _PANE_COLOURS)
            self.dock.setWidget(self.panel)
        self.actions[self.mode].setChecked(is_open)
        self._clear_measurement(_TOOLS[self.mode].hint)

    def _select_mode(self, mode: Mode, is_checked: bool) -> None:
        if is_checked:
            self.mode = mode
            self.dock.show()
            self._clear_measurement(_TOOLS[mode].hint)
            if mode == "edge" and not self.tools[mode].selection:
                self._find_edge()
            self._submit_measurement()

    def _find_edge(self) -> None:
        self.actions["edge"].setChecked(True)
        if result := self._state.result:
            job = partial(find_edge_selections, result, self.channel_box.currentData())
            self._tasks.submit(job, partial(self._select_next_edge, self.tools["edge"].selection), "search")

    def _select_next_edge(self, previous: Selection | None, selections: list[Selection]) -> None:
        tool = self.tools["edge"]
        if tool.selection is not previous or self.mode != "edge":  # the user has acted in the meantime
            return
        if not selections:
            (self._notifier.show_status if previous else self._clear_measurement)(_NO_EDGE_MESSAGE)
            return
        self._edge_index += 1
        tool.selection = selections[self._edge_index % len(selections)]
        self._apply_selection()

    def _apply_selection(self) -> None:
        self._panes.update_views()
        self._submit_measurement()

    def _submit_measurement(self) -> None:
        result, selection = self._state.result, self.tools[self.mode].selection
        if not (result and selection and self.dock.isVisible()) or self._tasks.pending_count:
            return
        request = result, self.mode, selection, self.channel_box.currentData()
        if request != self._request:
            self._request = request
            self._tasks.submit(
                partial(measure_panes, *request), partial(self._show_measurement, result, self.mode)
            )

    def _show_measurement(self, result: LiveResult, mode: Mode, measurements: list[PaneMeasurement]) -> None:
        if not self.panel or mode != self.mode or not self.dock.isVisible():
            return
        self.measured = result, measurements
        self.export_action.setEnabled(any(item.curve for item in measurements))
        messages = {
            item.error_message or "the model's output is not proportional to the light": view.title
            for view, item in zip(result.views, measurements, strict=True)
            if item.error_message or not view.has_linear_output
        }
        is_shared = len(messages) == 1 and all(item.error_message for item in measurements)
        text = " ".join(
            f"{'Both panes' if is_shared else title}: {message}." for message, title in messages.items()
        )
        self.panel.show_measurements(mode, [view.title for view in result.views], measurements, text)
        if self._state.result is result:  # otherwise the next frame repaints the overlay
            self._panes.update_views()

    def _clear_measurement(self, message: str) -> None:
        self.measured, self._request = None, ()
        self.export_action.setEnabled(False)
        self._panes.update_views()
        if self.panel:
            titles = [pane.title for pane in self._panes.views]
            self.panel.show_measurements(self.mode, titles, [PaneMeasurement()] * len(titles), message)

    def _paint_overlay(self, index: int, painter: QPainter, pane: ImagePane) -> None:
        if not self.dock.isVisible():
            return
        if self.measured and (edge := self.measured[1][index].edge):
            painter.setPen(QPen(QColor(_PANE_COLOURS[index]), 1, Qt.PenStyle.DashLine))
            painter.drawLine(*(pane.map_to_widget(*point) for point in edge.endpoints))
        self.tools[self.mode].paint_selection(painter, pane, _PANE_COLOURS[index])

    def _export(self) -> None:
        if not self.measured:
            return
        state, rows = self._state, create_export_rows(*self.measured)
        suggested_path = (
            state.settings.output_directory / f"{'mtf' if self.mode == 'edge' else self.mode}.csv"
        )
        if output := ask_output_path(
            self.dock, "Export the measurement", suggested_path, state.session.input_paths, "CSV (*.csv)"
        ):
            path, guard = output
            state.tasks.submit(
                partial(write_rows, path, rows, guard), lambda _: self._notifier.show_status(f"Saved {path}")
            )
