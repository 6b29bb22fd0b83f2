"""The wizard's alignment page: advice, a diagram of the screen's pose, and the simulator's controls."""

from dataclasses import replace

from PyQt5.QtCore import QLineF, QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QPainter, QPaintEvent, QPen
from PyQt5.QtWidgets import QFormLayout, QGroupBox, QWidget

from flatview.calibrate.capture.alignment import CENTRING_TOLERANCE, Alignment
from flatview.gui import theme
from flatview.gui.calibrate.pages import StepPage, set_message
from flatview.gui.widgets import NumberSlider, create_label, create_row
from flatview.simulation.monitor import SimulatedMonitor

_DIAGRAM_SIZE, _REGION_SIZE = 320, 190
_ROTATION_MAGNIFICATION = 5  # a rotation near the tolerance would otherwise be invisible


class AlignmentDiagram(QWidget):
    """Draws the display region as the camera sees it, over the target pose and the offset tolerance."""

    def __init__(self) -> None:
        super().__init__()
        self.alignment: Alignment | None = None
        self.setFixedSize(_DIAGRAM_SIZE, _DIAGRAM_SIZE)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        half_size, tolerance = _REGION_SIZE / 2, _REGION_SIZE * CENTRING_TOLERANCE
        square = QRectF(-half_size, -half_size, _REGION_SIZE, _REGION_SIZE)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.Antialiasing)
            painter.fillRect(self.rect(), QColor(theme.BASE))
            painter.setPen(QPen(QColor(theme.MUTED), 1, Qt.PenStyle.DashLine))
            caption = f"Dashed: target. Rotation ×{_ROTATION_MAGNIFICATION}."
            painter.drawText(self.rect().adjusted(6, 0, 0, -4), Qt.AlignmentFlag.AlignBottom, caption)
            painter.translate(QRectF(self.rect()).center())
            painter.drawRects(square, QRectF(-tolerance, -tolerance, 2 * tolerance, 2 * tolerance))
            if not (alignment := self.alignment) or not alignment.is_separable:
                return  # without a separable capture, offset and rotation are meaningless
            painter.translate(QPointF(*alignment.offset[::-1]) * _REGION_SIZE)
            painter.rotate(-_ROTATION_MAGNIFICATION * alignment.rotation)  # Qt's angles are clockwise
            painter.setPen(QPen(QColor(theme.WARNING if alignment.recommendations else theme.GOOD), 2))
            painter.drawRect(square)
            painter.drawLines(QLineF(-4, 0, 4, 0), QLineF(0, -4, 0, 4))


class AlignmentPage(StepPage):
    def __init__(self, monitor: SimulatedMonitor | None) -> None:
        super().__init__("2. Align", "Move the camera as advised, then press Next. The readings repeat.")
        self.diagram, self.advice = AlignmentDiagram(), create_label(wrap=True)
        self.body.addLayout(create_row(self.diagram, self.advice))
        self.body.addStretch()
        if monitor:
            self.body.addWidget(_MonitorControls(monitor))

    def show_alignment(self, alignment: Alignment) -> None:
        self.set_progress_visible(False)
        self.diagram.alignment = alignment
        self.diagram.update()
        if alignment.recommendations:
            set_message(self.advice, "\n".join(alignment.recommendations), theme.WARNING)
        else:
            set_message(self.advice, "Aligned. Fix the camera in place, and press Next.", theme.GOOD)
        self.set_complete(True)


class _MonitorControls(QGroupBox):
    """Sets the pose of the simulated monitor."""

    def __init__(self, monitor: SimulatedMonitor) -> None:
        super().__init__("Move the simulated monitor")
        self._monitor, form = monitor, QFormLayout(self)
        self._sliders = {"Rotation": NumberSlider(-2, 2, "°", 2)}
        self._sliders |= {label: NumberSlider(-15, 15, " %") for label in ("Down", "Right")}
        values = monitor.config.rotation, *(100 * offset for offset in monitor.config.offset)
        for (label, slider), value in zip(self._sliders.items(), values, strict=True):
            form.addRow(label, slider)
            slider.show_value(value)
            slider.edited.connect(self._apply_pose)

    def _apply_pose(self) -> None:
        rotation, down, right = (slider.value for slider in self._sliders.values())
        self._monitor.config = replace(
            self._monitor.config, rotation=rotation, offset=(down / 100, right / 100)
        )
