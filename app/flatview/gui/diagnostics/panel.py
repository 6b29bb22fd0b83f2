"""The diagnostics dock's pages: bright sources, and exposure with fit quality."""

from collections.abc import Sequence

import numpy as np
from PyQt5.QtCore import QSize, pyqtSignal
from PyQt5.QtWidgets import QAction, QFormLayout, QHeaderView, QTabWidget, QVBoxLayout, QWidget

from flatview.diagnose.diagnosis import format_percentage
from flatview.diagnose.exposure import BIN_COUNT
from flatview.diagnose.streaks import extract_line_profiles
from flatview.diagnose.tracking import TrackedSource
from flatview.gui import theme
from flatview.gui.diagnostics.overlays import get_source_colour
from flatview.gui.diagnostics.plots import LinePlot
from flatview.gui.diagnostics.widgets import TextTable, create_button
from flatview.gui.widgets import create_label, create_row
from flatview.live.diagnostics import DiagnosedResult, DiagnosisHistory, compute_streak_ratios
from flatview.live.result import LiveResult
from flatview.optics.bayer import MONOCHROME, PLANE_NAMES
from flatview.optics.frame import RGBFrame
from flatview.reconstruct.bright_sources.source import MAX_SOURCE_COUNT

Actions = Sequence[QAction]

_VIEW_COLOURS = (theme.ACCENT, theme.MUTED)
_PLANE_COLOURS = ("#5b8cff", "#4cc38a", "#b5d94c", "#ff6b6b")
_HISTORY_SECONDS = 60
_HISTOGRAM_DECADES = 4
_SOURCE_COLUMNS = {
    "#": "Constant while the source is in view",
    "x, y": "Column and row in the image",
    "Size": "Full width at half maximum, in image pixels",
    "Colour": "In the sensor's colour space",
    "Light": "Fraction of the total light on the sensor",
    "Stops": "Dynamic range that the rest of the scene loses",
}
_PLANE_COLUMNS = {"Plane": "Bayer plane", "Level": "Mean level", "Clipped": "Magenta in the raw pane"}


class DiagnosticsPanel(QTabWidget):
    """Only the visible page is updated."""

    selection_changed = pyqtSignal()

    def __init__(
        self, history: DiagnosisHistory, removal: Actions, tools: Actions, exposure: Actions
    ) -> None:
        super().__init__()
        self.sources_page, self.exposure_page = SourcesPage(history, removal, tools), ExposurePage(exposure)
        self.setDocumentMode(True)
        self.addTab(self.sources_page, "Bright sources")
        self.addTab(self.exposure_page, "Exposure and fit")
        self.currentChanged.connect(self.selection_changed)
        self.sources_page.table.clicked.connect(self.selection_changed)

    def minimumSizeHint(self) -> QSize:
        return super().minimumSizeHint().expandedTo(QSize(340, 0))

    def set_sources_availability(self, unsupported_reason: str) -> None:
        self.setTabEnabled(0, not unsupported_reason)
        self.setTabToolTip(0, unsupported_reason)

    def show_diagnosis(self, diagnosed: DiagnosedResult) -> None:
        (self.sources_page, self.exposure_page)[self.currentIndex()].show_diagnosis(diagnosed)


class SourcesPage(QWidget):
    """The table of sources, line profiles through the selected one, and the history of their light."""

    def __init__(self, history: DiagnosisHistory, removal_actions: Actions, tool_actions: Actions) -> None:
        super().__init__()
        self._history, self._selected_id = history, 0
        self.table = TextTable(MAX_SOURCE_COUNT, _SOURCE_COLUMNS)
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeToContents)
        self.table.horizontalHeader().setSectionResizeMode(1, QHeaderView.Stretch)
        self.table.cellClicked.connect(self._select_row)
        self._profile_title = create_label()
        self.streak_labels = [create_label(colour=colour) for colour in _VIEW_COLOURS]
        for label in self.streak_labels:
            label.setToolTip("Contrast of the source's row or column over that of the others; 1 is no streak")
        self.profile_plots = LinePlot((0, 255), (0, 1)), LinePlot((0, 255), (0, 1))
        self.history_plot = LinePlot((-_HISTORY_SECONDS, 0), (0, 100))
        layout = _create_page_layout(self)
        layout.addWidget(self.table)
        layout.addLayout(create_row(create_label("Remove from"), *map(create_button, removal_actions)))
        layout.addLayout(create_row(*self.streak_labels))
        titles = self._profile_title, create_label("Column profile"), create_label("Light (%), last minute")
        for title, plot in zip(titles, (*self.profile_plots, self.history_plot), strict=True):
            layout.addWidget(title)
            layout.addWidget(plot, 1)
        layout.addLayout(create_row(*map(create_button, tool_actions)))

    def show_diagnosis(self, diagnosed: DiagnosedResult) -> None:
        sources = diagnosed.diagnosis.sources
        for row, tracked in enumerate(sorted(sources, key=lambda tracked: tracked.id)):
            self.table.set_row(row, _format_source(tracked), get_source_colour(tracked.id))
        for row in range(len(sources), MAX_SOURCE_COUNT):
            self.table.set_row(row, [""] * len(_SOURCE_COLUMNS), theme.TEXT)
        selected = min(sources, key=lambda tracked: tracked.id != self._selected_id, default=None)
        self._show_profiles(diagnosed.result, selected)
        times, fractions = self._history.get_light_fractions(_HISTORY_SECONDS)
        self.history_plot.show_curves(times, {get_source_colour(i): 100 * f for i, f in fractions.items()})

    def _show_profiles(self, result: LiveResult, tracked: TrackedSource | None) -> None:
        self._profile_title.setText(f"Row profile of source {tracked.id}" if tracked else "No bright source")
        ratios = compute_streak_ratios(result, tracked) if tracked else [None] * len(result.views)
        for label, view, ratio in zip(self.streak_labels, result.views, ratios, strict=True):
            label.setText(f"{view.title} streak: {'–' if ratio is None else f'{ratio:.1f}×'}")
        scene_shape = result.pipeline.calibration.scene_shape
        profiles = {
            colour: extract_line_profiles(view.pixels, tracked.source)
            for colour, view in reversed(list(zip(_VIEW_COLOURS, result.views, strict=True)))
            if tracked and view.pixels.shape[:2] == scene_shape
        }
        for axis, length in enumerate(scene_shape[::-1]):
            plot = self.profile_plots[axis]
            plot.setXRange(0, length - 1, padding=0.03)
            plot.show_curves(
                np.arange(length), {colour: pair[axis] / 255 for colour, pair in profiles.items()}
            )

    def _select_row(self, row: int) -> None:
        self._selected_id = int(self.table.item(row, 0).text() or 0)


class ExposurePage(QWidget):
    """Histogram, level and clipping of each Bayer plane, and the calibration's fit."""

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self.histogram_plot = LinePlot((0, 100), (-_HISTOGRAM_DECADES, 0))
        self.histogram_plot.getAxis("left").setTicks([[(0, "1"), (-2, "10⁻²"), (-4, "10⁻⁴")]])
        self.histogram_plot.getAxis("left").setWidth(40)
        self.table = TextTable(len(PLANE_NAMES), _PLANE_COLUMNS)
        self.table.setSelectionMode(TextTable.NoSelection)
        self.snr_label, self.noise_label, self.residual_label = create_label(), create_label(), create_label()
        self.snr_label.setToolTip("Of the scene without its bright sources, in the dominant singular modes")
        self.residual_label.setToolTip(
            "Outside the operator's range. 1 is a perfect fit; a wrong calibration gives about 2."
        )
        form = QFormLayout()
        form.setHorizontalSpacing(12)
        form.addRow("Signal to noise", self.snr_label)
        form.addRow("Noise", self.noise_label)
        form.addRow("Residual", self.residual_label)
        layout = _create_page_layout(self)
        layout.addWidget(create_label("Fraction of the pixels at each level (% of full scale)"))
        layout.addWidget(self.histogram_plot, 1)
        layout.addWidget(self.table)
        layout.addLayout(create_row(*map(create_button, actions)))
        layout.addLayout(form)

    def show_diagnosis(self, diagnosed: DiagnosedResult) -> None:
        exposure, fit = diagnosed.diagnosis.exposure, diagnosed.diagnosis.fit_quality
        channels, curves = _list_channels(diagnosed.result), {}
        for row, (name, colour, planes) in enumerate(channels):
            histogram, level, clipped = (
                values[planes].mean(axis=0)
                for values in (exposure.histogram, exposure.levels, exposure.clipped_fractions)
            )
            curves[colour] = np.log10(np.maximum(histogram, 10.0**-_HISTOGRAM_DECADES))
            self.table.set_row(row, (name, f"{level:.0%}", format_percentage(clipped)), colour)
        for row in range(self.table.rowCount()):
            self.table.setRowHidden(row, row >= len(channels))
        self.histogram_plot.show_curves(np.linspace(0, 100, BIN_COUNT), curves)
        self.snr_label.setText(f"{diagnosed.diagnosis.snr_db:.1f} dB" if fit.has_signal else "no signal")
        self.noise_label.setText(f"{fit.noise:.2%} of full scale")
        verdict = "does not fit" if fit.is_wrong else "may be stale" if fit.is_stale else "fits"
        self.residual_label.setText(
            f"{fit.residual:.2f}× the noise" + (f": {verdict}" if fit.has_signal else "")
        )


def _list_channels(result: LiveResult) -> list[tuple[str, str, list[int]]]:
    """Return the name, the colour and the Bayer plane indices of each channel of the frame."""
    if isinstance(result.frame, RGBFrame):
        return [(name, _PLANE_COLOURS[index], [index]) for name, index in (("b", 0), ("g", 1), ("r", 3))]
    if result.bayer == MONOCHROME:
        return [("grey", theme.TEXT, [0, 1, 2, 3])]
    return [(name, _PLANE_COLOURS[index], [index]) for index, name in enumerate(PLANE_NAMES)]


def _create_page_layout(page: QWidget) -> QVBoxLayout:
    layout = QVBoxLayout(page)
    layout.setContentsMargins(6, 6, 6, 6)
    layout.setSpacing(4)
    return layout


def _format_source(tracked: TrackedSource) -> Sequence[str]:
    position, light = tracked.position_text.strip("()"), format_percentage(tracked.source.light_fraction)
    return (
        str(tracked.id),
        position,
        f"{tracked.size:.1f}",
        tracked.colour_name,
        light,
        f"{tracked.stops:.1f}",
    )
