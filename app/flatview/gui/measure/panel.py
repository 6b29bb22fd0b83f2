"""The content of the measuring dock: tool buttons, a plot and a table."""

from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PyQt5.QtCore import QSize, Qt
from PyQt5.QtGui import QColor
from PyQt5.QtWidgets import QAction, QGridLayout, QHBoxLayout, QHeaderView, QVBoxLayout, QWidget

from flatview.gui import theme
from flatview.gui.diagnostics.widgets import TextTable
from flatview.gui.widgets import create_action_button, create_label
from flatview.live.measuring import Mode, PaneMeasurement

_AXIS_LABELS: dict[Mode, tuple[str, str]] = {
    "profile": ("Distance from the filled end (pixels)", "Linear value"),
    "statistics": ("Linear value", "Relative count"),
    "edge": ("Frequency (cycles/pixel)", "MTF"),
}
_ROW_COUNT = 5
_TABLE_WIDTH = 400
_RANGE_PADDING = 0.08
_MIN_RANGE_FRACTION = 0.6  # the axes are kept while the data fill this much of them


class MeasurePanel(QWidget):
    """Shows one measurement for each pane, in the pane's colour out of `colours`."""

    def __init__(self, actions: Sequence[QAction], channel_box: QWidget, colours: Sequence[str]) -> None:
        super().__init__()
        self._colours, self._mode = colours, ""
        self.plot = pg.PlotWidget(background=theme.BASE, enableMenu=False)
        self.plot.setMouseEnabled(False, False)
        self.plot.hideButtons()
        self.plot.disableAutoRange()
        self.plot.getPlotItem().setContentsMargins(0, 6, 10, 0)
        for axis in map(self.plot.getAxis, ("left", "bottom")):
            axis.setPen(theme.BORDER)
            axis.setTextPen(theme.MUTED)
            axis.enableAutoSIPrefix(False)
            axis.setStyle(maxTickLevel=1, maxTextLevel=1)
        self.plot.getAxis("left").setWidth(56)
        self.curves = [pg.PlotCurveItem(pen=colour, antialias=True) for colour in colours]
        self._half_line = pg.InfiniteLine(0.5, 0, pg.mkPen(theme.DISABLED, style=Qt.PenStyle.DashLine))
        for item in (self._half_line, *self.curves):
            self.plot.addItem(item)
        self.table = TextTable(_ROW_COUNT, {"": "", "Left": "The left pane", "Right": "The right pane"})
        self.table.setFixedWidth(_TABLE_WIDTH)
        self.table.setSelectionMode(TextTable.NoSelection)
        self.table.horizontalHeader().setSectionResizeMode(0, QHeaderView.Fixed)
        self.table.setColumnWidth(0, 150)
        self.message_label = create_label(wrap=True, colour=theme.MUTED)
        self.message_label.setFixedSize(_TABLE_WIDTH, 3 * self.fontMetrics().lineSpacing())
        self.message_label.setAlignment(Qt.AlignmentFlag.AlignTop)

        controls, results, row = QGridLayout(), QVBoxLayout(), QHBoxLayout(self)
        controls.setSpacing(2)
        for widget in (
            *map(create_action_button, actions[:-1]),
            channel_box,
            create_action_button(actions[-1]),
        ):
            widget.setFixedWidth(140)
            controls.addWidget(widget)
        results.setSpacing(2)
        results.addWidget(self.table)
        results.addWidget(self.message_label)
        results.addStretch()
        row.setContentsMargins(8, 2, 8, 4)
        row.addLayout(controls)
        row.addWidget(self.plot, 1)
        row.addLayout(results)

    def sizeHint(self) -> QSize:
        return QSize(900, 180)

    def show_measurements(
        self, mode: Mode, titles: Sequence[str], measurements: Sequence[PaneMeasurement], message: str
    ) -> None:
        self.message_label.setText(message)
        if mode != self._mode:
            self._mode = mode
            for name, text in zip(("bottom", "left"), _AXIS_LABELS[mode], strict=True):
                self.plot.setLabel(name, text)
            self._half_line.setVisible(mode == "edge")
        names = [*next((item.values for item in measurements if item.values), ()), *[""] * _ROW_COUNT]
        for row, name in enumerate(names[:_ROW_COUNT]):
            self.table.set_row(
                row, [name, *(item.values.get(name, "") for item in measurements)], theme.MUTED
            )
        for index, (title, measurement) in enumerate(zip(titles, measurements, strict=True)):
            self.table.horizontalHeaderItem(index + 1).setText(title)
            for row in range(_ROW_COUNT):
                self.table.item(row, index + 1).setForeground(QColor(self._colours[index]))
            self.curves[index].setData(*measurement.curve or ([], []))
        if curves := [item.curve for item in measurements if item.curve]:
            x, y = (np.concatenate(values) for values in zip(*curves, strict=True))
            if mode == "edge":
                limit = 4 * max(item.edge.mtf50 for item in measurements if item.edge)
                x, y = (
                    np.array([0, min(limit, max(limit / 2, 0.5), x.max())]),
                    np.array([0, 1, y[x <= 0.5].max()]),
                )
            self._fit_axis(0, x.min(), x.max(), is_padded=mode == "statistics")
            self._fit_axis(1, min(y.min(), 0), y.max(), is_padded=True)

    def _fit_axis(self, axis: int, minimum: float, maximum: float, is_padded: bool) -> None:
        """Change the range only if the data leave it or shrink, so that noise does not shake the axes."""
        start, end = self.plot.viewRange()[axis]
        if not (
            start <= minimum and maximum <= end and maximum - minimum >= _MIN_RANGE_FRACTION * (end - start)
        ):
            set_range = self.plot.setYRange if axis else self.plot.setXRange
            set_range(float(minimum), float(maximum), padding=_RANGE_PADDING if is_padded else 0.01)
