"""A small, non-interactive line plot."""

import numpy as np
import pyqtgraph as pg
from PyQt5.QtCore import QSize

from flatview.gui import theme


class LinePlot(pg.PlotWidget):
    """Its axis ranges are fixed, so that new data does not trigger a layout pass."""

    def __init__(self, x_range: tuple[float, float], y_range: tuple[float, float]) -> None:
        super().__init__(background=theme.BASE, enableMenu=False)
        self._curves: dict[str, pg.PlotCurveItem] = {}
        self.setMouseEnabled(False, False)
        self.hideButtons()
        self.setRange(xRange=x_range, yRange=y_range, padding=0.03)
        self.setMinimumHeight(64)
        self.getPlotItem().setContentsMargins(0, 6, 4, 0)  # margin for the top tick label
        for axis in map(self.getAxis, ("left", "bottom")):
            axis.setPen(theme.BORDER)
            axis.setTextPen(theme.MUTED)
            axis.setStyle(maxTickLevel=0, maxTextLevel=0)
        self.getAxis("left").setWidth(30)
        self.getAxis("left").setTicks([[(value, f"{value:g}") for value in np.linspace(*y_range, 3)]])

    def sizeHint(self) -> QSize:
        return QSize(300, 110)

    def show_curves(self, x: np.ndarray, curves: dict[str, np.ndarray]) -> None:
        """Replace the plot's content with `curves`, which maps a colour to y values."""
        for colour in self._curves.keys() - curves.keys():
            self.removeItem(self._curves.pop(colour))
        for colour, y in curves.items():
            if colour not in self._curves:
                self._curves[colour] = pg.PlotCurveItem(pen=colour, skipFiniteCheck=True)
                self.addItem(self._curves[colour])
            self._curves[colour].setData(x, y)
