"""The diagnostics feature: recommendation bar, overlays, dock and history."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PyQt5.QtGui import QColor, QPainter, QPalette

from flatview.diagnose.diagnosis import Recommendation, Severity
from flatview.gui import theme
from flatview.gui.controls import ReconstructionControls
from flatview.gui.diagnostics.comparison import ComparisonFeature
from flatview.gui.diagnostics.overlays import ClippingOverlay, SourceMarkerOverlay, WarningOverlay
from flatview.gui.dialogs import ask_output_path
from flatview.gui.exposure import AutoExposureControls
from flatview.gui.feature import Feature
from flatview.gui.layout import ViewerPanes, WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.pane import ImagePane
from flatview.gui.state import ViewerState
from flatview.gui.tasks import TaskRunner
from flatview.gui.widgets import add_action, create_label, create_row, get_icon, set_action_availability
from flatview.live.diagnostics import DiagnosedResult, DiagnosisHistory, diagnose_result, write_history
from flatview.live.result import LiveResult

if TYPE_CHECKING:
    from flatview.gui.diagnostics.panel import DiagnosticsPanel

Overlay = Callable[[QPainter, ImagePane], None]

_BACKGROUND_ONLY = Recommendation("background", Severity.OK, "No signal above the held background")
_SEVERITY_COLOURS = {Severity.OK: theme.GOOD, Severity.WARNING: theme.WARNING, Severity.FAULT: theme.ERROR}
_OVERLAY_TEXTS = {"no_signal": "No signal", "wrong_calibration": "The calibration does not fit"}
_REFRESHES_PER_PLOT = 2  # plots are the most expensive widgets to paint


class DiagnosticsFeature(Feature):
    """Diagnose the current result in the background, up to five times per second."""

    def __init__(
        self,
        state: ViewerState,
        layout: WindowLayout,
        panes: ViewerPanes,
        notifier: Notifier,
        reconstruction: ReconstructionControls,
        exposure: AutoExposureControls,
        comparison: ComparisonFeature,
    ) -> None:
        self._state, self._panes, self._notifier = state, panes, notifier
        self.history = DiagnosisHistory()
        self.panel: DiagnosticsPanel | None = None
        self._submitted: LiveResult | None = None
        self._diagnosed: DiagnosedResult | None = None
        self._plotted: DiagnosedResult | None = None
        self._refresh_count = 0
        self._tasks = TaskRunner(state)  # separate from state.tasks, where loading a calibration is slow
        self._tasks.failed.connect(notifier.show_error)

        self.markers, self.warning, self.clipping = SourceMarkerOverlay(), WarningOverlay(), ClippingOverlay()
        for index, pane in enumerate(panes.views):
            pane.overlays += [
                partial(self._paint_overlay, index, item) for item in (self.markers, self.warning)
            ]
        panes.raw.overlays.append(self.clipping)
        self.advice_label = label = create_label(wrap=True)
        font = label.font()
        font.setBold(True)
        label.setFont(font)
        label.setFixedHeight(
            2 * label.fontMetrics().lineSpacing()
        )  # so that its text never resizes the panes
        layout.add_bar(create_row(label))

        self.dock = layout.add_dock("Diagnostics", "diagnostics")
        self.dock.visibilityChanged.connect(self._populate_dock)
        self.toggle_action = self.dock.toggleViewAction()
        self.toggle_action.setShortcut("D")
        self.toggle_action.setIcon(get_icon("chart-histogram"))
        self.toggle_action.setIconVisibleInMenu(False)
        self.toggle_action.setToolTip("Bright sources, exposure and the calibration's fit (D)")
        layout.menus["View"].addAction(self.toggle_action)
        layout.toolbar.addAction(self.toggle_action)
        self.marker_action = add_action(
            layout.menus["View"], "Mark bright sources", self._show_markers, checked=True
        )
        self.export_action = add_action(
            layout.menus["File"],
            "Export the diagnostics history…",
            self._export_history,
            icon="file-delimited-outline",
        )
        self.export_action.setIconText("Export CSV…")
        self._panel_actions = (
            reconstruction.removal_actions,
            [comparison.hold_action, self.export_action],
            [exposure.once_action, exposure.continuous_action],
        )

    def show_result(self, result: LiveResult) -> None:
        self.markers.sources = result.sources

    def refresh(self) -> None:
        result = self._state.result
        if result is not None and result is not self._submitted and not self._tasks.pending_count:
            self._submitted = result
            self._tasks.submit(partial(diagnose_result, result), self._show_diagnosis)
        self._refresh_count += 1
        if self._diagnosed is not self._plotted and self._refresh_count % _REFRESHES_PER_PLOT == 0:
            self._update_panel()

    def sync_source(self) -> None:
        self.history.entries.clear()

    def sync_session(self) -> None:
        reason = self._state.session.pipeline.get_unsupported_reason("source_tracking")
        set_action_availability(self.marker_action, "Circle each bright source in the panes", reason)
        if self.panel:
            self.panel.set_sources_availability(reason)

    def shut_down(self) -> None:
        self._tasks.shut_down()

    def _paint_overlay(self, index: int, overlay: Overlay, painter: QPainter, pane: ImagePane) -> None:
        """Paint only on a pane that uses the diagnosed calibration."""
        result = self._state.result
        if result and result.views[index].pipeline.operator is result.pipeline.operator:
            overlay(painter, pane)

    def _show_diagnosis(self, diagnosed: DiagnosedResult) -> None:
        self._diagnosed = diagnosed
        self.history.add_diagnosis(diagnosed)
        advice = diagnosed.diagnosis.advice
        is_background_only = diagnosed.result.background and advice.status == "no_signal"
        self._show_recommendation(_BACKGROUND_ONLY if is_background_only else advice)
        self.clipping.update_marks(diagnosed, self._panes.raw)

    def _show_recommendation(self, recommendation: Recommendation) -> None:
        if recommendation.text != self.advice_label.text():
            palette = self.advice_label.palette()
            palette.setColor(QPalette.WindowText, QColor(_SEVERITY_COLOURS[recommendation.severity]))
            self.advice_label.setPalette(palette)
            self.advice_label.setText(recommendation.text)
        if (text := _OVERLAY_TEXTS.get(recommendation.status, "")) != self.warning.text:
            self.warning.text = text
            self._panes.update_views()

    def _show_markers(self, visible: bool) -> None:
        self.markers.is_visible = visible
        self._panes.update_views()

    def _update_panel(self) -> None:
        self._plotted = self._diagnosed
        if self._diagnosed and self.panel and self.dock.isVisible():
            self.panel.show_diagnosis(self._diagnosed)

    def _populate_dock(self, visible: bool) -> None:
        if visible and self.panel is None:
            # Importing pyqtgraph at start-up would delay the first image.
            from flatview.gui.diagnostics.panel import DiagnosticsPanel

            self.panel = DiagnosticsPanel(self.history, *self._panel_actions)
            self.panel.selection_changed.connect(self._update_panel)
            self.dock.setWidget(self.panel)
            self.sync_session()
        self._update_panel()

    def _export_history(self) -> None:
        state, entries = self._state, list(self.history.entries)
        suggested_path, input_paths = (
            state.settings.output_directory / "diagnostics.csv",
            state.session.input_paths,
        )
        if output := ask_output_path(
            self.advice_label, "Export the history", suggested_path, input_paths, "CSV (*.csv)"
        ):
            path, guard = output
            job = partial(write_history, path, entries, guard)
            state.tasks.submit(job, lambda _: self._notifier.show_status(f"Saved {path}"))
