"""The calibration wizard: one page for each step of `CalibrationWorkflow`, which runs on a worker thread."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtWidgets import QLabel, QVBoxLayout, QWidget, QWizard

from flatview.calibrate.capture.alignment import Alignment
from flatview.calibrate.capture.controller import CancelledError, ProcedureController
from flatview.calibrate.capture.frame_source import FrameSource
from flatview.calibrate.capture.patterns import BLACK_IMAGE, create_chart_image
from flatview.calibrate.capture.rig import Rig
from flatview.calibrate.run_directory import CalibrationRun
from flatview.calibrate.workflow import CalibrationWorkflow, Step
from flatview.gui import theme
from flatview.gui.calibrate.alignment_page import AlignmentPage
from flatview.gui.calibrate.pages import ResultPage, StepPage, SummaryTable, set_thumbnail
from flatview.gui.calibrate.pattern_window import PatternWindow
from flatview.gui.calibrate.procedure_wizard import ProcedureWizard
from flatview.gui.calibrate.screen_page import ScreenPage
from flatview.gui.widgets import create_label
from flatview.processing.pipeline import Pipeline
from flatview.simulation.monitor import SimulatedMonitor
from flatview.utils.errors import FlatviewError, format_error

_PREVIEW_SIZE, _SIDE_PANEL_WIDTH = 160, 340
_SCREEN_PAGE_ID = 0  # the other page ids are the values of Step
_ESCAPE_HINT = "Esc returns to the wizard."
_CAPTURE_PAGE_TEXTS = {
    Step.EXPOSE: ("3. Expose", "Finding an unclipped exposure, and the monitor's delay, gamma and colours."),
    Step.REFERENCES: ("4. Dark and fixed pattern", "Measuring hot pixels and the gain of each pixel."),
    Step.PATTERNS: ("5. Capture", "Do not touch the bench. Captures are saved at once, so a run can resume."),
}


class CalibrationWizard(ProcedureWizard):
    """Shows patterns on the simulated `monitor` if there is one, else in a full-screen window.

    `pipeline` supplies the calibration that the result is compared with, and the device.
    """

    _call_posted = pyqtSignal(object)

    def __init__(
        self,
        frames: FrameSource,
        monitor: SimulatedMonitor | None,
        pipeline: Pipeline,
        parent: QWidget | None = None,
    ) -> None:
        rig, calibration = Rig(frames, self._display_image), pipeline.base_calibration
        super().__init__(parent)
        self.workflow = CalibrationWorkflow(
            rig, previous_calibration=calibration, device=pipeline.config.device
        )
        self._monitor = monitor
        self._tasks.failed.connect(self._handle_failure)
        self._call_posted.connect(self._run_posted_call)

        self.screen_page = ScreenPage(monitor is not None, calibration, self.workflow.describe_cost)
        self.alignment_page = AlignmentPage(monitor)
        self.result_page = ResultPage("6. Check", "Solving, and validating the result on held-out patterns.")
        self.step_pages: dict[int, StepPage] = {Step.ALIGN: self.alignment_page, Step.CHECK: self.result_page}
        for step, texts in _CAPTURE_PAGE_TEXTS.items():
            self.step_pages[step] = StepPage(*texts)
            self.step_pages[step].body.addStretch()
        self.setPage(_SCREEN_PAGE_ID, self.screen_page)
        for page_id, page in self.step_pages.items():
            self.setPage(page_id, page)
            page.setCommitPage(page is not self.result_page)
            page.retry_button.clicked.connect(self._start_step)
        self._pause_button = self.step_pages[Step.PATTERNS].pause_button
        self._pause_button.show()
        self._pause_button.toggled.connect(lambda is_paused: self._controller.set_paused(is_paused))
        self.screen_page.preview_requested.connect(self._preview_region)
        self.screen_page.resume_requested.connect(self.resume_run)
        self.currentIdChanged.connect(self._start_step)
        self._configure_ui()

    def resume_run(self, directory: Path) -> None:
        try:
            self.workflow.resume(CalibrationRun(directory))
        except FlatviewError as error:
            self.screen_page.error_label.setText(format_error(error))
        else:
            self.next()

    def nextId(self) -> int:
        return self.workflow.steps[0] if self.currentId() == _SCREEN_PAGE_ID else super().nextId()

    def _configure_ui(self) -> None:
        self.setWindowTitle("Calibrate" + " (SIMULATED: a rehearsal)" * (self._monitor is not None))
        self.setWizardStyle(QWizard.ClassicStyle)
        self.setButtonText(QWizard.CommitButton, self.buttonText(QWizard.NextButton))
        self.setButtonText(QWizard.FinishButton, "Use this calibration")
        self.button(QWizard.CancelButton).setFocusPolicy(Qt.FocusPolicy.NoFocus)  # Enter must not cancel
        self.preview, self.summary = QLabel(), SummaryTable()
        self.warning_label = create_label(wrap=True, colour=theme.WARNING)
        set_thumbnail(self.preview, BLACK_IMAGE, _PREVIEW_SIZE)
        layout = QVBoxLayout(side_panel := QWidget(self))
        for widget in (create_label("On the screen now"), self.preview, self.summary, self.warning_label):
            layout.addWidget(widget)
        layout.addStretch()
        side_panel.setFixedWidth(_SIDE_PANEL_WIDTH)
        self.setSideWidget(side_panel)
        self.resize(940, 660)

    def _start_step(self) -> None:
        page_id = self.currentId()
        if page_id not in (Step.REFERENCES, Step.PATTERNS):  # these reuse the previous step's pattern window
            self._stop_step()
        if page_id not in self.step_pages:
            return
        page = self.step_pages[page_id]
        page.reset_state()
        if self.workflow.run is None:
            self.workflow.config = self.screen_page.create_config()
        controller = self._controller = ProcedureController(
            partial(self._post_call, page.show_progress), partial(self._post_call, self._show_warning)
        )
        if page_id == Step.CHECK or self._open_pattern_window():
            job = partial(self._run_step, Step(page_id), controller)
            self._tasks.submit(job, partial(self._finish_step, controller))

    def _run_step(self, step: Step, controller: ProcedureController) -> dict[str, str] | None:
        """Run on the worker thread. Return the step's summary, or None if it was cancelled."""
        # Assigned here, so that the previous step sees its own cancelled controller until it returns.
        self.workflow.rig.controller = controller
        try:
            self.workflow.run_step(step, partial(self._post_call, self._show_alignment))
        except CancelledError:
            return None
        return self.workflow.summarize_step(step)

    def _finish_step(self, controller: ProcedureController, summary: dict[str, str] | None) -> None:
        page = self.step_pages.get(self.currentId())
        if controller is not self._controller or page is None:
            return
        if summary is None:
            page.show_stopped()
            return
        self.summary.update_values(summary)
        page.set_complete(True)
        if not (result := self.workflow.result):
            self.next()
            return
        self.result_page.show_result(result)
        if result.validation.is_worse_than_previous:
            self.setButtonText(QWizard.CancelButton, "Keep the calibration in use")
            self.setButtonText(QWizard.FinishButton, "Use the new one anyway")
            self.button(QWizard.FinishButton).setDefault(False)
        else:
            self.button(QWizard.FinishButton).setFocus()

    def _handle_failure(self, error_message: str) -> None:
        self._stop_step()
        if page := self.step_pages.get(self.currentId()):
            page.show_stopped(error_message)

    def _show_alignment(self, alignment: Alignment) -> None:
        self.alignment_page.show_alignment(alignment)
        self.summary.update_values(alignment.summarize())
        if self._pattern_window and self.currentId() == Step.ALIGN:
            lines = alignment.recommendations or ["Aligned."]
            self._pattern_window.caption = "\n".join([*lines, _ESCAPE_HINT])

    def _show_warning(self, message: str) -> None:
        if message not in self.warning_label.text():
            self.warning_label.setText(f"{self.warning_label.text()}\n{message}".strip())

    def _open_pattern_window(self) -> bool:
        """Open the window if the run needs one. Return False after reporting a failure."""
        if (region := self.workflow.config.region) is None or self._pattern_window:
            return True
        try:
            self._pattern_window = PatternWindow(region, self)
        except FlatviewError as error:
            self._handle_failure(format_error(error))
            return False
        self._pattern_window.closed.connect(self._stop_step)
        self._pattern_window.pause_toggled.connect(self._pause_button.toggle)
        self._pattern_window.show()
        return True

    def _preview_region(self) -> None:
        if self.screen_page.isComplete():
            self._stop_step()
            config = self.workflow.config = self.screen_page.create_config()
            if self._open_pattern_window() and self._pattern_window:
                self._pattern_window.caption = _ESCAPE_HINT
                self._pattern_window.set_image(create_chart_image(config.scene_size))

    def _display_image(self, image: np.ndarray) -> None:
        """Show a pattern. The rig calls this on the worker thread."""
        if self._monitor:
            self._monitor.show_image(image)
        elif window := self._pattern_window:
            window.display_image(image)
        else:
            raise CancelledError()
        self._post_call(set_thumbnail, self.preview, image, _PREVIEW_SIZE)

    def _post_call(self, function: Callable[..., object], *arguments: Any) -> None:
        """Schedule `function(*arguments)` on the GUI thread."""
        self._call_posted.emit(partial(function, *arguments))

    def _run_posted_call(self, call: Callable[[], object]) -> None:
        call()
