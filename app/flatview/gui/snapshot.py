"""The snapshot action, and the choice of the output directory."""

from functools import partial

from PyQt5.QtWidgets import QFileDialog

from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action
from flatview.live.snapshot import save_snapshot


class SnapshotFeature(Feature):
    def __init__(self, state: ViewerState, layout: WindowLayout, notifier: Notifier) -> None:
        self._state, self._notifier, self._parent = state, notifier, layout.dialog_parent
        layout.toolbar.addAction(
            add_action(layout.menus["File"], "Snapshot", self.take_snapshot, "S", icon="camera-outline")
        )
        add_action(
            layout.menus["File"],
            "Choose the output directory…",
            self._ask_output_directory,
            icon="folder-edit-outline",
        )

    def take_snapshot(self) -> None:
        state = self._state
        if state.result is None:
            self._notifier.show_error("There is no image to save yet")
            return
        job = partial(save_snapshot, state.result, state.session.info, state.settings.output_directory)
        state.tasks.submit(job, lambda directory: self._notifier.show_status(f"Saved {directory}"))

    def _ask_output_directory(self) -> None:
        settings = self._state.settings
        name = QFileDialog.getExistingDirectory(
            self._parent, "Output directory", str(settings.output_directory)
        )
        settings.save_directory = name or settings.save_directory
