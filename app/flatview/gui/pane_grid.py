"""Arrangement of the reconstruction panes."""

import math
from collections.abc import Sequence

from PyQt5.QtCore import QEvent, QObject, Qt
from PyQt5.QtWidgets import QBoxLayout, QSizePolicy, QWidget

from flatview.gui.pane import TITLE_HEIGHT, ImagePane

_SPACING = 12
_MIN_SPARE_HEIGHT = 150


class PaneGrid(QWidget):
    """Places the visible panes side by side, in the number of columns that makes their images largest.

    If they leave enough height unused, `spare_pane` moves there from the top of `home_layout`.
    """

    def __init__(self, panes: Sequence[ImagePane], spare_pane: ImagePane, home_layout: QBoxLayout) -> None:
        super().__init__()
        self._panes, self._spare_pane, self._home_layout = panes, spare_pane, home_layout
        self._home_height_range = spare_pane.minimumHeight(), spare_pane.maximumHeight()
        self.setMinimumSize(400, 200)
        self.setSizePolicy(QSizePolicy.Expanding, QSizePolicy.Expanding)
        for pane in panes:
            is_hidden = pane.testAttribute(Qt.WidgetAttribute.WA_WState_ExplicitShowHide)
            pane.setParent(self)
            pane.setHidden(is_hidden)
            pane.setMinimumSize(1, 1)
            pane.installEventFilter(self)
            pane.reshaped.connect(self._arrange_panes)

    def resizeEvent(self, event: QEvent | None) -> None:
        self._arrange_panes()

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event and event.type() in (QEvent.Type.ShowToParent, QEvent.Type.HideToParent):
            self._arrange_panes()
        return False

    def _arrange_panes(self) -> None:
        panes = [pane for pane in self._panes if not pane.isHidden()]
        aspect_ratio = max(pane.image_shape[1] / pane.image_shape[0] for pane in panes)

        def get_cell_size(column_count: int) -> tuple[int, int]:
            row_count = math.ceil(len(panes) / column_count)
            width = (self.width() + _SPACING) // column_count - _SPACING
            height = min(self.height() // row_count - TITLE_HEIGHT, round(width / aspect_ratio))
            return min(width, round(height * aspect_ratio)), height + TITLE_HEIGHT

        column_count = max(range(len(panes), 0, -1), key=get_cell_size)
        width, height = get_cell_size(column_count)
        left = (self.width() + _SPACING - column_count * (width + _SPACING)) // 2
        spare_height = self.height() - math.ceil(len(panes) / column_count) * height
        top = 0 if self._place_spare_pane(spare_height) else spare_height // 2
        for index, pane in enumerate(panes):
            row, column = divmod(index, column_count)
            pane.setGeometry(left + column * (width + _SPACING), top + row * height, width, height)

    def _place_spare_pane(self, spare_height: int) -> bool:
        """Return whether the pane is below the others."""
        pane, is_below = self._spare_pane, spare_height >= _MIN_SPARE_HEIGHT
        if is_below:
            pane.setParent(self)
            pane.setFixedHeight(spare_height)
            pane.setGeometry(0, self.height() - spare_height, self.width(), spare_height)
        elif pane.parent() is self:
            pane.setMinimumHeight(self._home_height_range[0])
            pane.setMaximumHeight(self._home_height_range[1])
            self._home_layout.insertWidget(0, pane, 1)
        pane.show()
        return is_below
