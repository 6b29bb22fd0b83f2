"""The light-field window: rendered view, disparity map, epipolar slices and aperture controls."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from PyQt5.QtCore import Qt
from PyQt5.QtGui import QCloseEvent, QColor, QPainter, QPen
from PyQt5.QtWidgets import QCheckBox, QFormLayout, QGridLayout, QMainWindow, QWidget

from flatview.gui.lightfield.panes import AperturePane, SelectionPane, ViewPane
from flatview.gui.notifier import Notifier
from flatview.gui.pane import ImagePane, Viewport
from flatview.gui.tasks import TaskRunner
from flatview.gui.widgets import NumberSlider, add_action, create_label
from flatview.lightfield import render
from flatview.lightfield.render import FULL_APERTURE_RADIUS, MAX_FOCUS
from flatview.lightfield.views import GRID_CENTRE, LightField

_HINT = "Drag: viewpoint. Click, or hold the right button: focus. Scroll: zoom. Middle button: pan."
_COLOUR_SCALE_LIMITS = (0.5, 1, 1.5, 2.5, 5, MAX_FOCUS)
_ARROW_KEY_OFFSETS = {"Left": (0, -1), "Right": (0, 1), "Up": (-1, 0), "Down": (1, 0)}


class LightFieldWindow(QMainWindow):
    def __init__(self, code: np.ndarray) -> None:
        super().__init__()
        self.light_field: LightField | None = None
        self.lens, self.focus_point = render.VirtualLens(radius=1.5), (0, 0)
        self.tasks, self.notifier = TaskRunner(self), Notifier(self.statusBar())
        self.tasks.failed.connect(self.notifier.show_error)
        self._generation = 0  # identifies the latest render request
        self._colour_limit = _COLOUR_SCALE_LIMITS[0]
        viewport = Viewport()
        self.view_pane, self.disparity_pane = ViewPane("View", viewport), SelectionPane("Disparity", viewport)
        self.aperture_pane = AperturePane(code)
        self.slice_panes = ImagePane("Horizontal epipolar slice"), ImagePane("Vertical epipolar slice")
        self.focus_slider = NumberSlider(-3, 3, " px", decimals=2)
        self.radius_slider = NumberSlider(0, FULL_APERTURE_RADIUS, " views", decimals=2)
        self.follow_check_box = QCheckBox("Focus follows the mouse")
        self.file_menu, self.view_menu = self.menuBar().addMenu("&File"), self.menuBar().addMenu("&View")
        self._create_layout()
        self._connect_signals()
        self.update_lens()

    def show_light_field(self, light_field: LightField, is_next_frame: bool = False) -> None:
        """Show `light_field`. The next frame of a stream keeps the focus and never narrows the scale."""
        disparity, previous = light_field.disparity, self.light_field
        is_next_frame = is_next_frame and previous is not None and previous.disparity.shape == disparity.shape
        self.light_field, self._preview = light_field, render.PreviewRenderer(light_field.views)
        magnitude = min(float(np.quantile(np.abs(disparity[::4, ::4]), 0.98)), MAX_FOCUS)
        limit = next(limit for limit in _COLOUR_SCALE_LIMITS if limit >= magnitude)
        self._colour_limit = limit = max(limit, self._colour_limit) if is_next_frame else limit
        self.disparity_pane.subtitle = f"blue −{limit:g} to red +{limit:g} px per view"
        self.disparity_pane.show_image(render.apply_disparity_colour_map(disparity, limit))
        if is_next_frame:
            self._show_epipolar_slices(light_field)
            self.update_lens()
        else:
            self.focus_slider.set_range(-max(limit, 3), max(limit, 3))
            self.focus_at(disparity.shape[0] // 2, disparity.shape[1] // 2)

    def focus_at(self, y: int, x: int) -> None:
        if self.light_field:
            self.focus_point = y, x
            self._show_epipolar_slices(self.light_field)
            self.disparity_pane.update()
            focus = render.compute_local_disparity(self.light_field.disparity, y, x)
            self.update_lens(focus=float(np.clip(focus, -MAX_FOCUS, MAX_FOCUS)))

    def set_viewpoint(self, row: float, column: float) -> None:
        row, column = np.clip([row, column], -GRID_CENTRE, GRID_CENTRE).tolist()
        self.update_lens(row=row, column=column)

    def update_lens(self, **changes: float) -> None:
        """Apply `changes` to the lens. Render a preview at once, and the full size in the background."""
        lens = self.lens = replace(self.lens, **changes)
        self._generation += 1
        self.focus_slider.show_value(lens.focus)
        self.radius_slider.show_value(lens.radius)
        self.aperture_pane.show_lens(lens)
        self.view_pane.subtitle = f"from row {lens.row:+.1f}, column {lens.column:+.1f}"
        if self.light_field is None:
            return
        self.view_pane.show_image(self._preview.render_image(lens), self.light_field.disparity.shape)
        if self._preview.scale < 1:
            job = partial(render.render_image, self.light_field.views, lens)
            self.tasks.submit(job, partial(self._show_full_size_image, self._generation), "view")

    def closeEvent(self, event: QCloseEvent | None) -> None:
        self.tasks.shut_down()

    def _show_full_size_image(self, generation: int, image: np.ndarray) -> None:
        if generation == self._generation:
            self.view_pane.show_image(image)

    def _show_epipolar_slices(self, light_field: LightField) -> None:
        images = render.get_epipolar_images(light_field.views, *self.focus_point)
        for pane, image, axis, position in zip(self.slice_panes, images, "yx", self.focus_point, strict=True):
            pane.subtitle, length = f"{axis} = {position}", image.shape[1]
            pane.show_image(cv2.resize(image, (length, max(length // 5, 7))))

    def _handle_hover(self, pixel: tuple[int, int] | None) -> None:
        text = _HINT
        if pixel and self.light_field:
            text = f"y {pixel[0]}, x {pixel[1]}: {self.light_field.disparity[pixel]:+.2f} px per view"
            if self.follow_check_box.isChecked():
                self.focus_at(*pixel)
        self._hover_label.setText(text)

    def _move_viewpoint(self, row_offset: float, column_offset: float) -> None:
        self.set_viewpoint(self.lens.row + row_offset, self.lens.column + column_offset)

    def _paint_focus_point(self, painter: QPainter, pane: ImagePane) -> None:
        painter.setPen(QPen(QColor("white"), 1.5))
        painter.drawEllipse(pane.map_to_widget(*self.focus_point), 7, 7)

    def _connect_signals(self) -> None:
        for pane in (self.view_pane, self.disparity_pane):
            pane.pixel_selected.connect(self.focus_at)
            pane.hovered.connect(self._handle_hover)
            pane.overlays.append(self._paint_focus_point)
        self.view_pane.viewpoint_dragged.connect(self._move_viewpoint)
        self.aperture_pane.viewpoint_selected.connect(self.set_viewpoint)
        self.focus_slider.edited.connect(lambda focus: self.update_lens(focus=focus))
        self.radius_slider.edited.connect(lambda radius: self.update_lens(radius=radius))
        menu = self.view_menu
        add_action(
            menu,
            "Centre the viewpoint",
            partial(self.set_viewpoint, 0, 0),
            "C",
            icon="image-filter-center-focus",
        )
        for key, offset in _ARROW_KEY_OFFSETS.items():
            add_action(menu, f"One view {key.lower()}", partial(self._move_viewpoint, *offset), key)
        add_action(menu, "Pinhole", partial(self.update_lens, radius=0), "P", icon="circle-small")
        add_action(
            menu,
            "Full aperture",
            partial(self.update_lens, radius=FULL_APERTURE_RADIUS),
            "A",
            icon="camera-iris",
        )
        add_action(menu, "Focus follows the mouse", self.follow_check_box.toggle, "F")
        add_action(menu, "Reset zoom", self.view_pane.viewport.reset, "0", icon="fit-to-screen-outline")

    def _create_layout(self) -> None:
        form = QFormLayout()
        form.addRow("Focus", self.focus_slider)
        form.addRow("Radius (views)", self.radius_slider)
        form.addRow(self.follow_check_box)
        self._hover_label = create_label(_HINT)
        self._hover_label.setMinimumWidth(1)
        self.statusBar().addWidget(self._hover_label, 1)
        # Qt does not hide the label for a message that was set before the window is shown.
        self.statusBar().messageChanged.connect(lambda text: self._hover_label.setHidden(bool(text)))
        self.setCentralWidget(central_widget := QWidget())
        grid = QGridLayout(central_widget)
        grid.addWidget(self.notifier, 0, 0, 1, 3)
        for column, pane in enumerate((self.view_pane, self.disparity_pane)):
            grid.addWidget(pane, 1, column, 2, 1)
            grid.addWidget(self.slice_panes[column], 3, column)
            grid.setColumnStretch(column, 1)
            self.slice_panes[column].setFixedHeight(140)
        self.aperture_pane.setFixedSize(240, 264)
        grid.addWidget(self.aperture_pane, 1, 2, Qt.AlignmentFlag.AlignTop)
        grid.addLayout(form, 2, 2)
        grid.setRowStretch(2, 1)
        self.resize(1280, 740)
