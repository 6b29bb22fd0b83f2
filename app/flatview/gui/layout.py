"""The live window's panes, and the containers that features add their controls to."""

from PyQt5.QtCore import QSize, Qt
from PyQt5.QtWidgets import (
    QDockWidget,
    QFormLayout,
    QGroupBox,
    QHBoxLayout,
    QLayout,
    QMainWindow,
    QMenu,
    QScrollArea,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from flatview.gui.pane import ImagePane, Viewport
from flatview.gui.pane_grid import PaneGrid
from flatview.gui.pane_tools import ToolSelector
from flatview.gui.widgets import add_action

_SIDE_PANEL_WIDTH = 290
_RAW_PANE_HEIGHT_RANGE = (176, 256)  # the tabs take the rest
_MENU_NAMES = ("File", "View", "Camera", "Tools", "Help")
_DEFAULT_TAB = "Reconstruction"
_TAB_SECTIONS = {
    "Camera": ("Camera", "Trigger", "Simulator"),
    _DEFAULT_TAB: (),
    "Colour": ("White balance", "Colour and tone"),
    "Sensor": ("Sensor correction",),
}


class ViewerPanes:
    """The raw frame's pane, and one pane per entry of `LiveResult.views`; the latter share `viewport`."""

    def __init__(self) -> None:
        self.viewport = Viewport()
        self.views = ImagePane("", self.viewport), ImagePane("", self.viewport)
        self.difference = ImagePane("Difference", self.viewport)
        self.difference.hide()
        self.raw = ImagePane("Raw frame")
        self.tools = ToolSelector(self.views)

    def update_views(self) -> None:
        """Schedule a repaint of the reconstruction panes, for example after an overlay has changed."""
        for pane in self.views:
            pane.update()


class WindowLayout:
    """Menus, toolbar, side panel, bars, docks and status bar of `window`."""

    def __init__(self, window: QMainWindow, panes: ViewerPanes, banners: QWidget) -> None:
        self._window = window
        self.dialog_parent: QWidget = window
        self.menus: dict[str, QMenu] = {name: window.menuBar().addMenu(f"&{name}") for name in _MENU_NAMES}
        self.toolbar = window.addToolBar("Toolbar")
        self.toolbar.setObjectName("toolbar")
        self.toolbar.setMovable(False)
        self.toolbar.layout().setContentsMargins(0, 0, 0, 0)
        self.toolbar.setIconSize(QSize(18, 18))
        self.toolbar.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        window.setTabPosition(Qt.DockWidgetArea.AllDockWidgetAreas, QTabWidget.North)
        window.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
        self.toolbar.toggleViewAction().setVisible(False)
        window.statusBar().setSizeGripEnabled(False)

        self._sections: dict[str, QFormLayout] = {}
        self.tabs = QTabWidget()
        self.tabs.setDocumentMode(True)
        self.tabs.setUsesScrollButtons(False)
        self.tabs.tabBar().setExpanding(True)
        self.tabs.tabBar().setDrawBase(False)
        self.tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._tab_columns = {title: self._add_tab(title) for title in _TAB_SECTIONS}
        self._docks: dict[Qt.DockWidgetArea, QDockWidget] = {}
        panes.raw.setMinimumHeight(_RAW_PANE_HEIGHT_RANGE[0])
        panes.raw.setMaximumHeight(_RAW_PANE_HEIGHT_RANGE[1])

        side_column, self._centre_column, body = (
            QVBoxLayout(side_panel := QWidget()),
            QVBoxLayout(),
            QHBoxLayout(),
        )
        side_panel.setFixedWidth(_SIDE_PANEL_WIDTH)
        side_column.setContentsMargins(0, 0, 0, 0)
        self.side_panel_action = add_action(
            self.menus["View"], "Side panel", side_panel.setVisible, "F9", True, "dock-left"
        )
        side_column.addWidget(panes.raw, 1)
        side_column.addWidget(self.tabs, 2)
        self._centre_column.addWidget(PaneGrid([*panes.views, panes.difference], panes.raw, side_column), 1)
        body.setContentsMargins(8, 0, 8, 6)
        body.setSpacing(8)
        body.addWidget(side_panel)
        body.addLayout(self._centre_column, 1)
        root = QVBoxLayout(central_widget := QWidget())
        root.setContentsMargins(0, 0, 0, 0)
        root.setSpacing(2)
        root.addWidget(banners)
        root.addLayout(body, 1)
        window.setCentralWidget(central_widget)
        panes.views[0].setFocus()

    def get_section(self, title: str) -> QFormLayout:
        """Return the side panel's form named `title`, creating it on first use."""
        if title not in self._sections:
            self._sections[title] = form = QFormLayout(group_box := QGroupBox(title))
            form.setContentsMargins(8, 4, 8, 6)
            form.setVerticalSpacing(3)
            tab = next((tab for tab, titles in _TAB_SECTIONS.items() if title in titles), _DEFAULT_TAB)
            self._tab_columns[tab].insertWidget(self._tab_columns[tab].count() - 1, group_box)
        return self._sections[title]

    def add_bar(self, row: QLayout) -> QWidget:
        """Add `row` below the reconstruction panes, and return the widget that contains it."""
        self._centre_column.addWidget(bar := QWidget())
        bar.setLayout(row)
        return bar

    def add_dock(self, title: str, name: str, below: bool = False) -> QDockWidget:
        """Add a hidden dock, as a tab of those on the right or below. `name` is its key in the settings."""
        dock = QDockWidget(title, self._window)
        dock.setObjectName(name)
        area = Qt.DockWidgetArea.BottomDockWidgetArea if below else Qt.DockWidgetArea.RightDockWidgetArea
        self._window.addDockWidget(area, dock)
        if self._docks.setdefault(area, dock) is not dock:
            self._window.tabifyDockWidget(self._docks[area], dock)
        dock.hide()
        dock.toggleViewAction().toggled.connect(lambda is_visible: is_visible and dock.raise_())
        return dock

    def add_status_widget(self, widget: QWidget, permanent: bool = False) -> None:
        """Add `widget` to the status bar. Status messages cover it unless it is `permanent`."""
        if permanent:
            self._window.statusBar().addPermanentWidget(widget)
        else:
            self._window.statusBar().addWidget(widget, 1)

    def _add_tab(self, title: str) -> QVBoxLayout:
        column = QVBoxLayout(page := QWidget())
        column.setContentsMargins(0, 0, 0, 0)
        column.addStretch()
        scroll_area = QScrollArea()
        scroll_area.setWidget(page)
        scroll_area.setWidgetResizable(True)
        scroll_area.setFrameShape(QScrollArea.NoFrame)
        scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.tabs.addTab(scroll_area, title)
        return column
