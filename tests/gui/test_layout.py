import numpy as np
import pytest
from PyQt5.QtWidgets import QAction, QVBoxLayout, QWidget

from flatview.gui.application import get_application
from flatview.gui.layout import ViewerPanes
from flatview.gui.pane import PaneTool
from flatview.gui.pane_grid import PaneGrid
from support.windows import drag_on_pane


class RecordingTool(PaneTool):
    def __init__(self):
        self.points = []

    def begin_drag(self, pane, point):
        self.points.append(point)

    continue_drag = end_drag = begin_drag


def create_grid(qtbot, size, image_shape):
    panes = ViewerPanes()
    qtbot.addWidget(side_panel := QWidget())
    QVBoxLayout(side_panel).addWidget(panes.raw)
    qtbot.addWidget(grid := PaneGrid([*panes.views, panes.difference], panes.raw, side_panel.layout()))
    grid.side_panel = side_panel
    grid.resize(*size)
    grid.show()
    for pane in (*panes.views, panes.difference):
        pane.show_image(np.zeros(image_shape, np.uint8))
    return grid, panes


def test_only_the_active_tool_receives_drags_in_image_coordinates(qtbot):
    _grid, panes = create_grid(qtbot, (900, 500), (40, 60))
    tools, actions = (RecordingTool(), RecordingTool()), [QAction(checkable=True) for _ in range(2)]
    for tool, action in zip(tools, actions, strict=True):
        panes.tools.add_tool(tool, action)
        action.setChecked(True)
    panes.viewport.zoom_by(2)
    origin = panes.viewport.origin
    drag_on_pane(panes.views[1], (15.5, 20), (25, 500))
    assert not actions[0].isChecked()
    assert not tools[0].points
    assert panes.viewport.origin == origin
    np.testing.assert_allclose(tools[1].points, [(15.5, 20), (25, 59), (25, 59)], atol=1e-6)
    actions[1].setChecked(False)
    drag_on_pane(panes.views[1], (15, 20), (18, 25))
    assert len(tools[1].points) == 3
    assert panes.viewport.origin != origin


@pytest.mark.parametrize(
    ("size", "image_shape", "row_count"),
    [((1000, 600), (64, 64), 1), ((700, 900), (64, 64), 2), ((1000, 800), (210, 380), 2)],
)
def test_panes_take_the_arrangement_with_the_largest_images(qtbot, size, image_shape, row_count):
    grid, panes = create_grid(qtbot, size, image_shape)
    assert len({pane.y() for pane in panes.views}) == row_count
    panes.difference.show()
    rects = [pane.geometry() for pane in (*panes.views, panes.difference)]
    assert all(grid.rect().contains(rect) for rect in rects)
    assert not any(rects[index - 1].intersects(rect) for index, rect in enumerate(rects))


def test_raw_pane_fills_unused_height_and_returns(qtbot):
    grid, panes = create_grid(qtbot, (800, 650), (64, 64))
    assert (panes.raw.y(), panes.raw.geometry().bottom()) == (panes.views[0].height(), 649)
    grid.resize(800, 450)
    assert panes.raw.parent() is grid.side_panel


def test_every_toolbar_action_has_an_icon_and_fits_the_default_size(open_window):
    get_application()  # applies the theme and its font
    window = open_window()
    toolbar = window.window_layout.toolbar
    assert [action.text() for action in toolbar.actions() if action.text() and action.icon().isNull()] == []
    assert toolbar.sizeHint().width() <= 1340
