"""Comparison of the live result with a held one, as in figure 8 of Khan et al. 2019."""

import numpy as np
from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QGridLayout, QWidget

from flatview.gui.diagnostics.widgets import create_button
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.pane import ImagePane, Viewport
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action, create_label
from flatview.live.diagnostics import ReferenceFrame
from flatview.live.result import LiveResult
from flatview.utils.images import to_uint8

_DIFFERENCE_GAIN = 2
_REFRESHES_PER_COMPARISON = 2
_HINT = "Keep the scene static and switch the LED on. Brightness is matched, and the PSNR excludes the LED."
_WINDOW_SIZE = (860, 640)


class ComparisonFeature(Feature):
    """A tool window with one row per view: the held image, the current image and their difference."""

    def __init__(self, state: ViewerState, layout: WindowLayout, notifier: Notifier) -> None:
        self._state, self._notifier = state, notifier
        self._reference: ReferenceFrame | None = None
        self._refresh_count = 0
        self.hold_action = add_action(
            layout.menus["Tools"], "Hold and compare", self._hold_result, "H", icon="compare"
        )
        self._window = QWidget(layout.dialog_parent, Qt.WindowType.Tool)  # inherits the parent's shortcuts
        self._window.setWindowTitle("Hold and compare — flatview")
        self._window.resize(*_WINDOW_SIZE)
        grid, viewport = QGridLayout(self._window), Viewport()
        self.pane_rows = [
            [ImagePane("", viewport) for _ in range(3)] for _ in state.session.worker.options.panes
        ]
        for row, panes in enumerate(self.pane_rows):
            for column, pane in enumerate(panes):
                grid.addWidget(pane, row, column)
        grid.addWidget(create_label(_HINT, wrap=True), len(self.pane_rows), 0, 1, 2)
        grid.addWidget(create_button(self.hold_action), len(self.pane_rows), 2)

    def refresh(self) -> None:
        self._refresh_count += 1
        if (
            self._window.isVisible()
            and self._state.result
            and self._refresh_count % _REFRESHES_PER_COMPARISON == 0
        ):
            self._show_comparison(self._state.result)

    def shut_down(self) -> None:
        self._window.close()

    def _hold_result(self) -> None:
        if self._state.result is None:
            self._notifier.show_error("There is no image to hold yet")
            return
        self._reference = None
        self._show_comparison(self._state.result)
        self._window.show()

    def _show_comparison(self, result: LiveResult) -> None:
        if self._reference is None or not self._reference.is_comparable(result):
            self._reference = ReferenceFrame(result)
            for view, image, panes in zip(result.views, self._reference.images, self.pane_rows, strict=True):
                panes[0].title = f"{view.title}, held"
                panes[0].show_image(to_uint8(image))
        for index, (matched, psnr) in enumerate(self._reference.compare_result(result)):
            _, current, difference = self.pane_rows[index]
            current.title = f"{result.views[index].title}, current"
            current.show_image(to_uint8(matched))
            difference.title, difference.subtitle = f"Difference ×{_DIFFERENCE_GAIN}", f"PSNR {psnr:.1f} dB"
            difference.show_image(
                to_uint8(_DIFFERENCE_GAIN * np.abs(matched - self._reference.images[index]))
            )
