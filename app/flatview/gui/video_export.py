"""Export of the open recording as a video, with the window's calibration, model, focus and colour."""

from dataclasses import replace
from pathlib import Path

from PyQt5.QtWidgets import QDoubleSpinBox, QSpinBox, QWidget

from flatview.calibrate.capture.controller import ProcedureController, Progress
from flatview.camera.replay import ReplayCamera
from flatview.gui.dialogs import ask_output_path
from flatview.gui.feature import Feature
from flatview.gui.job_dialog import Job, JobDialog
from flatview.gui.layout import WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.recording import RecordControls
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action, create_choice_box, create_row
from flatview.live.result import METHOD_TITLES
from flatview.processing.export import ExportOptions, FrameExport
from flatview.processing.frame_processor import ReconstructionOptions
from flatview.utils.errors import OutputPathError, format_count

_FORMAT_TITLES = {".mp4": "MP4 (H.264)", ".webm": "WebM (VP9)", ".gif": "GIF"}
_SCOPE_TITLES = {None: "Network only", True: "Every method", False: "Off"}
_MAX_FPS = 600


class VideoExportFeature(Feature):
    """Exports the replayed frames or, with a live source, the latest recording of this window."""

    def __init__(
        self, state: ViewerState, layout: WindowLayout, notifier: Notifier, recording: RecordControls
    ) -> None:
        self._state, self._parent, self._notifier = state, layout.dialog_parent, notifier
        self._reports = recording.reports
        self.action = add_action(
            layout.menus["File"], "Export a video…", self._open_dialog, "Ctrl+Shift+E", icon="movie-outline"
        )
        self.action.setIconText("Video")
        layout.toolbar.addAction(self.action)

    def _open_dialog(self) -> None:
        if isinstance(camera := self._state.session.capture.camera, ReplayCamera):
            input_path, frame_count = camera.frames.path, len(camera.frames)
        elif self._reports and self._reports[-1]["frames"]:
            input_path, frame_count = Path(self._reports[-1]["folder"]), self._reports[-1]["frames"]
        else:
            self._notifier.show_error("A video is exported from a recording: make one (R), or open one")
            return
        dialog = VideoExportDialog(self._parent, self._state, input_path, frame_count)
        dialog.succeeded.connect(self._notifier.show_status)
        dialog.open()


class VideoExportDialog(JobDialog):
    def __init__(self, parent: QWidget, state: ViewerState, input_path: Path, frame_count: int) -> None:
        description = (
            f"{input_path.resolve().name}: {format_count(frame_count, 'frame')}. "
            "The calibration, model, focus, λ and colour are those of the window."
        )
        super().__init__(parent, "Export a video", description, "Export…", self._create_export_job)
        self._state, self._input_path = state, input_path
        left, right = state.session.worker.options.panes
        self.format_box = create_choice_box(_FORMAT_TITLES)
        self.left_box = create_choice_box(METHOD_TITLES, left.method)
        self.right_box = create_choice_box({None: "No second image", **METHOD_TITLES}, right.method)
        self.temporal_box, self.removal_box = (create_choice_box(_SCOPE_TITLES) for _ in range(2))
        self.first_box, self.last_box, self.step_box, self.fps_box = (
            QSpinBox(),
            QSpinBox(),
            QSpinBox(),
            QDoubleSpinBox(),
        )
        # Frames are numbered from 1, as in the playback bar.
        for box, prefix in (
            (self.first_box, "from "),
            (self.last_box, "to "),
            (self.step_box, "in steps of "),
        ):
            box.setRange(1, frame_count)
            box.setPrefix(prefix)
        self.last_box.setValue(frame_count)
        self.first_box.setKeyboardTracking(False)
        self.first_box.valueChanged.connect(self.last_box.setMinimum)
        self.fps_box.setRange(0, _MAX_FPS)
        self.fps_box.setDecimals(1)
        self.fps_box.setSuffix(" fps")
        self.fps_box.setSpecialValueText("As recorded")
        self.removal_box.setEnabled(not state.session.pipeline.get_unsupported_reason("source_removal"))
        self.form.addRow("Format", self.format_box)
        self.form.addRow("Methods", create_row(self.left_box, self.right_box))
        self.form.addRow("Temporal filter", self.temporal_box)
        self.form.addRow("Source removal", self.removal_box)
        self.form.addRow("Frames", create_row(self.first_box, self.last_box, self.step_box))
        self.form.addRow("Frame rate", self.fps_box)

    def _create_export_job(self) -> Job | None:
        session, suffix = self._state.session, self.format_box.currentData()
        suggested_path = self._state.settings.output_directory / f"{self._input_path.resolve().stem}{suffix}"
        name_filter = f"{_FORMAT_TITLES[suffix]} (*{suffix})"
        if not (
            choice := ask_output_path(
                self, "Export a video", suggested_path, session.input_paths, name_filter
            )
        ):
            return None
        (path, guard), pipeline = choice, session.pipeline
        methods = [box.currentData() for box in (self.left_box, self.right_box) if box.currentData()]
        indices = range(self.first_box.value() - 1, self.last_box.value(), self.step_box.value())
        options = ExportOptions(
            methods, indices.start, len(indices), indices.step, self.fps_box.value() or None
        )
        # The export has one λ, and those of Tikhonov and TV are not interchangeable.
        weights = {pane.method: pane.regularization_weight for pane in session.worker.options.panes}
        weighted_methods = set(methods) - {"network"}
        reconstruction = ReconstructionOptions(
            replace(
                pipeline.config,
                calibration=pipeline.base_calibration,
                focus_mm=pipeline.focus_mm,
                thread_count=1,
            ),
            weights.get(*weighted_methods) if len(weighted_methods) == 1 else None,
            self.removal_box.currentData(),
            temporal=self.temporal_box.currentData(),
        )

        def export_video(controller: ProcedureController) -> str:
            def report_progress(fraction: float) -> None:
                controller.raise_if_cancelled()
                controller.report_progress(Progress(path.name, fraction))

            if path.suffix.lower() not in _FORMAT_TITLES:
                raise OutputPathError(f"the suffix of {path.name} must be one of {', '.join(_FORMAT_TITLES)}")
            guard.check_file(path)
            result = FrameExport(self._input_path, path, options, reconstruction, guard.overwrite).run(
                report_progress
            )
            unreadable = f"; {result.failed_count} could not be read" if result.failed_count else ""
            return f"Saved {path}: {format_count(result.exported_count, 'frame')}{unreadable}"

        return export_video
