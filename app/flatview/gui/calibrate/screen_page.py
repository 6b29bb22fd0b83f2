"""The wizard's first page: monitor, display region and run mode."""

from collections.abc import Callable
from pathlib import Path

from PyQt5.QtCore import pyqtSignal
from PyQt5.QtWidgets import (
    QComboBox,
    QFileDialog,
    QFormLayout,
    QPushButton,
    QRadioButton,
    QSpinBox,
    QWizardPage,
)

from flatview.calibrate.config import (
    SCENE_SIZES,
    CalibrationConfig,
    create_display_region,
    get_maximum_region_size,
)
from flatview.calibrate.run_directory import get_runs_directory
from flatview.gui import theme
from flatview.gui.application import get_application
from flatview.gui.calibrate.pattern_window import get_device_size
from flatview.gui.widgets import create_label, create_row
from flatview.optics.calibration import BaseCalibration
from flatview.optics.focus import FOCUS_RANGE_MM
from flatview.utils.errors import FlatviewError

_MAX_MONITOR_SIZE = 16384
_INSTRUCTIONS = (
    "Fix the camera squarely in front of a monitor, about 30 cm away, and dim the room. "
    "The square that the patterns fill becomes the camera's field of view. "
    "For a phase mask or a diffuser, choose Tools ▸ Calibrate a PSF instead."
)


class ScreenPage(QWizardPage):
    """Edits a `CalibrationConfig`. `describe_cost` gives a config's duration and disk space, or raises."""

    preview_requested = pyqtSignal()
    resume_requested = pyqtSignal(Path)

    def __init__(
        self,
        is_simulated: bool,
        calibration: BaseCalibration,
        describe_cost: Callable[[CalibrationConfig], str],
    ) -> None:
        super().__init__()
        self.setTitle("1. Screen")
        self._is_simulated, self._describe_cost = is_simulated, describe_cost
        self._monitors = get_application().screens()
        self.monitor_box, self.scene_size_box = QComboBox(), QComboBox()
        names = ["{}: {}×{} pixels".format(m.name(), *get_device_size(m)) for m in self._monitors]
        self.monitor_box.addItems(["Simulated monitor"] if is_simulated else names)
        self.monitor_box.setCurrentIndex(self.monitor_box.count() - 1)
        for size in SCENE_SIZES:
            self.scene_size_box.addItem(f"{size}×{size}", size)
        size = calibration.scene_shape[0]
        self.scene_size_box.setCurrentIndex(SCENE_SIZES.index(size if size in SCENE_SIZES else 256))
        self.size_box, self.left_box, self.top_box = (
            create_spin_box(0, _MAX_MONITOR_SIZE, " px", prefix) for prefix in ("Side ", "Left ", "Top ")
        )
        self.distance_box = create_spin_box(round(FOCUS_RANGE_MM[0]), round(FOCUS_RANGE_MM[1]), " mm")
        self.distance_box.setValue(round(calibration.focus_distance_mm))
        self.distance_box.setToolTip("From the mask to the screen. The focus control is relative to it.")
        self.quick_button = QRadioButton("Quick: 15 patterns, for a mask like the Rice prototype's")
        self.full_button = QRadioButton("Full: every Hadamard stripe, for any separable mask")
        self.quick_button.setChecked(True)
        self.cost_label, self.error_label = create_label(wrap=True), create_label("", True, theme.WARNING)
        self._create_layout()
        for combo_box in (self.monitor_box, self.scene_size_box):
            combo_box.currentIndexChanged.connect(self._centre_region)
        for spin_box in (self.size_box, self.left_box, self.top_box):
            spin_box.valueChanged.connect(self.completeChanged)
        self.full_button.toggled.connect(self.completeChanged)
        self._centre_region()

    def create_config(self) -> CalibrationConfig:
        scene_size, region = self.scene_size_box.currentData(), None
        if not self._is_simulated:
            monitor = self._monitors[self.monitor_box.currentIndex()]
            size, corner = self.size_box.value(), (self.left_box.value(), self.top_box.value())
            region = create_display_region(monitor.name(), get_device_size(monitor), scene_size, size, corner)
        return CalibrationConfig(
            mode="full" if self.full_button.isChecked() else "quick",
            scene_size=scene_size,
            distance_mm=self.distance_box.value(),
            region=region,
        )

    def isComplete(self) -> bool:
        cost = error_message = ""
        try:
            cost = self._describe_cost(self.create_config())
        except (FlatviewError, OSError) as error:
            error_message = str(error)
        self.cost_label.setText(cost)
        self.error_label.setText(error_message)
        return not error_message

    def _create_layout(self) -> None:
        preview_button, resume_button = QPushButton("Show the square"), QPushButton("Resume a run…")
        preview_button.clicked.connect(self.preview_requested)
        resume_button.clicked.connect(self._choose_run_directory)
        region_widgets = self.size_box, self.left_box, self.top_box, preview_button
        for widget in region_widgets:
            widget.setEnabled(not self._is_simulated)
        form, resume_row = QFormLayout(self), create_row(resume_button)
        resume_row.addStretch()
        form.setVerticalSpacing(10)
        form.addRow(create_label(_INSTRUCTIONS, wrap=True))
        form.addRow("Monitor", self.monitor_box)
        form.addRow("Image size", self.scene_size_box)
        form.addRow("Square", create_row(*region_widgets))
        form.addRow("Distance", self.distance_box)
        form.addRow("Run", self.quick_button)
        form.addRow("", self.full_button)
        form.addRow("Estimate", self.cost_label)
        form.addRow("", resume_row)
        form.addRow(self.error_label)

    def _centre_region(self) -> None:
        scene_size = self.scene_size_box.currentData()
        width, height = get_device_size(self._monitors[self.monitor_box.currentIndex()])
        self.size_box.setSingleStep(scene_size)
        self.size_box.setValue(size := get_maximum_region_size((width, height), scene_size))
        self.left_box.setValue((width - size) // 2)
        self.top_box.setValue((height - size) // 2)
        self.completeChanged.emit()

    def _choose_run_directory(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Resume a run", str(get_runs_directory())):
            self.resume_requested.emit(Path(name))


def create_spin_box(minimum: int, maximum: int, suffix: str, prefix: str = "") -> QSpinBox:
    spin_box = QSpinBox()
    spin_box.setRange(minimum, maximum)
    spin_box.setSuffix(suffix)
    spin_box.setPrefix(prefix)
    return spin_box
