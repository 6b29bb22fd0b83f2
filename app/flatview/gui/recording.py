"""The recording bar: record button, progress, notes and pre-trigger."""

from pathlib import Path
from typing import Any

from PyQt5.QtWidgets import QDoubleSpinBox, QLineEdit, QSizePolicy

from flatview.acquisition.controller import (
    MAX_NOTES_LENGTH,
    RecordingController,
    RecordingMetadata,
    get_recording_directory,
)
from flatview.acquisition.recorder import Recorder
from flatview.gui import theme
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action, create_action_button, create_label, create_row, get_icon
from flatview.io.units import format_bytes, format_duration
from flatview.live.session import describe_pipeline_changes
from flatview.utils.cache import LastValueCache
from flatview.utils.errors import FlatviewError, format_count, format_error

_MAX_PRE_TRIGGER_SECONDS = 30
_PRE_TRIGGER_KEY = "pre_trigger_seconds"
_ACTIVE_STYLE = f"background: {theme.ERROR}; color: white; font-weight: bold"


class RecordControls(Feature):
    """The view of a `RecordingController` that follows the session's source."""

    def __init__(self, state: ViewerState, layout: WindowLayout, notifier: Notifier) -> None:
        self._session, self._settings, self._notifier = state.session, state.settings, notifier
        self._directory_cache: LastValueCache[Path] = LastValueCache()
        self.controller = RecordingController(state.session.capture)
        self.reports: list[dict[str, Any]] = []  # one per finished recording
        self._logged_note, self._logged_pipeline = "", state.session.pipeline
        self.action = add_action(layout.menus["File"], "Record", self.toggle_recording, "R")
        self.action.setAutoRepeat(False)
        self._button = create_action_button(self.action)
        self._button.setFixedWidth(84)
        self._show_button(False)
        self.progress_label, self.memory_label = create_label(), create_label()
        self.progress_label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Preferred)
        self.notes = QLineEdit()
        self.notes.setPlaceholderText("Notes")
        self.notes.setToolTip(
            "Stored with the recording. While it runs, Enter logs a note at the current frame."
        )
        self.notes.setMaxLength(MAX_NOTES_LENGTH)
        self.notes.returnPressed.connect(self._log_note)
        self.notes.returnPressed.connect(self.notes.clearFocus)  # re-enables single-key shortcuts
        self.pre_trigger = _create_pre_trigger_box(state.settings.features.get(_PRE_TRIGGER_KEY))
        row = create_row(self._button, self.progress_label, self.notes, self.pre_trigger, self.memory_label)
        row.setStretch(1, 3)
        row.setStretch(2, 1)
        layout.add_bar(row)

    @property
    def _parent_directory(self) -> Path:
        settings = self._settings  # resolving the default directory reads a configuration file
        return self._directory_cache.get_value(
            settings.save_directory, lambda: settings.output_directory / "recordings"
        )

    def start_recording(self, directory: Path | None = None) -> None:
        """Start at once, on the GUI thread: a background task could wait behind slower ones."""
        self._follow_capture()
        pipeline = self._logged_pipeline = self._session.pipeline
        notes = self._logged_note = self.notes.text()
        metadata = RecordingMetadata(
            pipeline.base_calibration, pipeline.model.sha256, pipeline.focus_mm, notes
        )
        self.controller.start(directory or get_recording_directory(self._parent_directory), metadata)
        self._notifier.set_banner("recording failed", "")

    def toggle_recording(self) -> None:
        if self.controller.recorder:
            self._log_note()
            self.controller.stop()
        else:
            try:
                self.start_recording()
            except (FlatviewError, OSError) as error:
                self._notifier.show_error(f"Not recording: {format_error(error)}")
        self.refresh()

    def sync_session(self) -> None:
        self.refresh()
        previous, self._logged_pipeline = self._logged_pipeline, self._session.pipeline
        for change in describe_pipeline_changes(previous, self._logged_pipeline):
            self.controller.add_note(change, "setup")

    def refresh(self) -> None:
        self._follow_capture()
        self._update_pre_trigger()
        self._report_finished(self.controller.poll())
        status = self.controller.get_status()
        if self._shows_recording != (status is not None):
            self._show_button(status is not None)
        self._notifier.set_banner(
            "recording", f"Recording: {status.warning}" if status and status.warning else ""
        )
        if status:
            fields = (
                format_duration(status.duration_s),
                format_count(status.frame_count, "frame"),
                format_bytes(status.byte_count),
            )
            self.progress_label.setText(
                "  ·  ".join((*fields, f"disk: {format_duration(status.disk_time_s)} left"))
            )
        else:
            self.progress_label.setText(self._describe_idle_state())

    def _show_button(self, is_recording: bool) -> None:
        self._shows_recording = is_recording
        self.action.setText("Stop recording" if is_recording else "Record")
        self.action.setIconText("Stop" if is_recording else "Record")
        self.action.setIcon(get_icon("stop") if is_recording else get_icon("record-circle", theme.ERROR))
        self._button.setStyleSheet(_ACTIVE_STYLE if is_recording else "")

    def shut_down(self) -> None:
        self._log_note()
        self._report_finished(self.controller.close("the window was closed"))

    def _follow_capture(self) -> None:
        if self.controller.capture is not self._session.capture:
            self._log_note()
            self.controller.switch_capture(self._session.capture)

    def _log_note(self) -> None:
        if (recorder := self.controller.recorder) and self.notes.text() not in ("", self._logged_note):
            self._logged_note = self.notes.text()
            recorder.add_note(self._logged_note)
            self._notifier.show_status(f"Note logged at frame {recorder.writer.frame_count:,}")

    def _update_pre_trigger(self) -> None:
        self._settings.features[_PRE_TRIGGER_KEY] = requested_s = self.pre_trigger.value()
        granted = self.controller.set_pre_trigger(requested_s)
        limit = f" (limited to {granted.duration_s:.1f} s)" if granted.duration_s < requested_s else ""
        self.memory_label.setText(
            f"{format_bytes(granted.byte_count)} of memory{limit}" if granted.byte_count else ""
        )

    def _describe_idle_state(self) -> str:
        if self.controller.is_flushing:
            return "Writing the last frames…"
        try:
            return self.controller.describe_disk_budget(self._parent_directory)
        except OSError as error:  # for example, the disk was removed
            return format_error(error)

    def _report_finished(self, recorders: list[Recorder]) -> None:
        for recorder in recorders:
            self.reports.append(recorder.get_report())
            if recorder.error_message:
                text = f"{recorder.writer.directory}: {recorder.failure_message}"
                self._notifier.set_banner("recording failed", text, theme.ERROR)
            else:
                self._notifier.show_status(f"Recorded {recorder.summary}")


def _create_pre_trigger_box(stored_value: object) -> QDoubleSpinBox:
    box = QDoubleSpinBox()
    box.setToolTip(
        "Each recording includes this much time before its start. The frames are buffered in memory."
    )
    box.setRange(0, _MAX_PRE_TRIGGER_SECONDS)
    box.setDecimals(1)
    box.setPrefix("Pre-trigger ")
    box.setSuffix(" s")
    box.setSpecialValueText("No pre-trigger")
    box.setKeyboardTracking(False)
    box.setValue(stored_value if isinstance(stored_value, float) else 0)
    box.editingFinished.connect(box.clearFocus)
    return box
