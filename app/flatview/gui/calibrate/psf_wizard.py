"""The wizard that captures the PSF of a phase-mask or diffuser camera."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from PyQt5.QtCore import pyqtSignal
from PyQt5.QtWidgets import QFormLayout, QRadioButton, QWidget, QWizard, QWizardPage

from flatview.calibrate.capture.controller import CancelledError, ProcedureController
from flatview.calibrate.capture.frame_source import FrameSource
from flatview.calibrate.capture.rig import Rig
from flatview.calibrate.config import DisplayRegion
from flatview.calibrate.psf import capture
from flatview.calibrate.psf.workflow import PsfOptions
from flatview.camera.simulated import SimulatedCamera
from flatview.gui import theme
from flatview.gui.application import get_application
from flatview.gui.calibrate.pages import ResultPage, StepPage, SummaryTable, set_message
from flatview.gui.calibrate.pattern_window import PatternWindow, get_device_size
from flatview.gui.calibrate.procedure_wizard import ProcedureWizard
from flatview.gui.calibrate.screen_page import create_spin_box
from flatview.gui.widgets import create_choice_box, create_label
from flatview.optics.focus import FOCUS_RANGE_MM
from flatview.simulation.point_source import PointSourceScene
from flatview.utils.errors import CalibrationError

_DOT_IMAGE_SIZE = 256
_INSTRUCTIONS = (
    "For a phase mask or a diffuser. Darken the room, and put one small light in the middle of the view, at "
    "the distance of your scenes. Its position becomes the centre of the image."
)


class PsfSetupPage(QWizardPage):
    """The kind of source and its distance. The simulator has a point source only."""

    def __init__(self, is_simulated: bool, distance_mm: float) -> None:
        super().__init__()
        self.setTitle("1. Source")
        self.point_button = QRadioButton("A point source, such as an LED behind a pinhole: switch it on now")
        self.dot_button = QRadioButton("A dot on a monitor")
        self.point_button.setChecked(True)
        self.dot_button.setEnabled(not is_simulated)
        monitors = get_application().screens()
        titles = {m: "{}: {}×{} pixels".format(m.name(), *get_device_size(m)) for m in monitors}
        self.monitor_box = create_choice_box(titles, monitors[-1])
        self.diameter_box = create_spin_box(1, _DOT_IMAGE_SIZE // 2, " px")
        self.diameter_box.setValue(16)
        self.diameter_box.setToolTip("A larger dot gives a less noisy PSF, but a blurred one")
        self.distance_box = create_spin_box(round(FOCUS_RANGE_MM[0]), round(FOCUS_RANGE_MM[1]), " mm")
        self.distance_box.setValue(round(distance_mm))
        form = QFormLayout(self)
        form.setVerticalSpacing(10)
        form.addRow(create_label(_INSTRUCTIONS, wrap=True))
        form.addRow("Source", self.point_button)
        form.addRow("", self.dot_button)
        for label, widget in (("Monitor", self.monitor_box), ("Dot diameter", self.diameter_box)):
            form.addRow(label, widget)
            widget.setEnabled(False)
            self.dot_button.toggled.connect(widget.setEnabled)
        form.addRow("Distance", self.distance_box)

    def create_region(self) -> DisplayRegion:
        monitor = self.monitor_box.currentData()
        left, top = ((size - _DOT_IMAGE_SIZE) // 2 for size in get_device_size(monitor))
        return DisplayRegion(monitor=monitor.name(), left=left, top=top, size=_DOT_IMAGE_SIZE)


class PsfWizard(ProcedureWizard):
    """Captures the source and the background on a worker thread. `psf` holds the result."""

    _progress_reported = pyqtSignal(object, object)

    def __init__(self, frames: FrameSource, distance_mm: float, parent: QWidget | None = None) -> None:
        if frames.info.exposure_range_ms is None:
            raise CalibrationError(
                f"{frames.info.identity} has no exposure control, which the capture of a PSF requires"
            )
        super().__init__(parent)
        self.psf: capture.CapturedPsf | None = None
        self._frames = frames
        self._simulated_source = None
        if isinstance(frames.camera, SimulatedCamera):
            self._simulated_source = frames.camera.scene = PointSourceScene()
        self.setup_page = PsfSetupPage(frames.info.simulated, distance_mm)
        self.source_page = StepPage("2. Capture", "Averaging frames at several exposures.")
        self.result_page = ResultPage(
            "3. Background and score", "Repeating the exposures without the source."
        )
        self.prompt_label, self.summary = create_label(wrap=True), SummaryTable()
        self.source_page.body.addWidget(self.prompt_label)
        self.source_page.body.addStretch()
        self.result_page.body.insertWidget(self.result_page.body.count() - 1, self.summary)
        self.addPage(self.setup_page)
        for page in (self.source_page, self.result_page):
            self.addPage(page)
            page.retry_button.clicked.connect(self._start_step)
        self._progress_reported.connect(StepPage.show_progress)
        self._tasks.failed.connect(self._show_stopped)
        self.currentIdChanged.connect(self._start_step)
        self.setWindowTitle("Calibrate a PSF" + " (SIMULATED: a rehearsal)" * frames.info.simulated)
        self.setWizardStyle(QWizard.ClassicStyle)
        self.setButtonText(QWizard.FinishButton, "Use this calibration")
        self.button(QWizard.BackButton).clicked.disconnect()
        self.button(QWizard.BackButton).clicked.connect(self.restart)
        self.setButtonText(QWizard.BackButton, "Start again")
        self.resize(640, 600)

    def _start_step(self) -> None:
        self._controller.cancel()
        page, setup = self.currentPage(), self.setup_page
        if not isinstance(page, StepPage):
            self._stop_step()
            return
        page.reset_state()
        self.prompt_label.hide()
        self.summary.hide()
        if setup.dot_button.isChecked() and not self._pattern_window:
            self._pattern_window = PatternWindow(setup.create_region(), self)
            self._pattern_window.closed.connect(self._stop_step)
            self._pattern_window.show()
        self._controller = ProcedureController(partial(self._progress_reported.emit, page))
        rig = Rig(self._frames, self._display_image, self._controller)
        rig.latency_seconds *= setup.dot_button.isChecked()
        if page is self.source_page:
            dot = capture.create_dot_image(_DOT_IMAGE_SIZE, setup.diameter_box.value())
            self._submit_job(partial(capture.capture_source, rig, dot), self._finish_source)
        else:
            info = self._frames.info
            options = PsfOptions(distance_mm=setup.distance_box.value(), camera=info.identity)

            def complete_capture() -> capture.CapturedPsf:
                background = capture.capture_background(rig, self._bracket)
                return capture.create_captured_psf(self._bracket, background, info.bayer, options)

            self._submit_job(complete_capture, self._show_result)

    def _submit_job(self, job: Callable[[], Any], on_success: Callable[[Any], None]) -> None:
        """Run `job`, and discard its outcome if another step has started meanwhile."""
        controller = self._controller

        def run_job() -> Any:
            with suppress(CancelledError):
                return job()

        def deliver_value(value: Any) -> None:
            if controller is self._controller:
                self._show_stopped() if value is None else on_success(value)

        self._tasks.submit(run_job, deliver_value)

    def _finish_source(self, bracket: capture.Bracket) -> None:
        if self.currentPage() is not self.source_page:
            return
        self._bracket = bracket
        self.source_page.set_complete(True)
        if self.setup_page.dot_button.isChecked():
            self.next()
        else:
            self.source_page.set_progress_visible(False)
            prompt = "Switch the source off without moving anything, then press Next."
            set_message(self.prompt_label, prompt, theme.ACCENT)

    def _show_result(self, psf: capture.CapturedPsf) -> None:
        self._stop_step()
        self.psf = psf
        self.result_page.show_verdict(psf.warning or "The PSF is good.", not psf.warning, psf.render_panels())
        self.summary.update_values(psf.summarize())
        self.summary.show()
        self.result_page.set_complete(True)

    def _show_stopped(self, error_message: str = "") -> None:
        self._stop_step()
        if isinstance(page := self.currentPage(), StepPage):
            page.show_stopped(error_message)

    def _display_image(self, image: np.ndarray) -> None:
        """Show the dot, or switch the simulated source. The rig calls this on the worker thread."""
        if self._simulated_source:
            self._simulated_source.show_image(image)
        elif window := self._pattern_window:
            window.display_image(image)
