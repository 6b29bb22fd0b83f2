"""The action that saves colour settings and sensor maps into a calibration file."""

from functools import partial

from flatview.gui.dialogs import ask_output_path
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action
from flatview.live.calibration_saving import save_session_calibration


class SaveCalibrationFeature(Feature):
    def __init__(self, state: ViewerState, layout: WindowLayout) -> None:
        self._state, self._parent = state, layout.dialog_parent
        self.action = add_action(
            layout.menus["File"], "Save into a calibration…", self._ask_path, icon="content-save-outline"
        )
        self.action.setIconText("Save…")
        self.action.setToolTip("Save the colour, dark frame and flat field into a new calibration file")

    def _ask_path(self) -> None:
        state, title = self._state, "Save into a calibration"
        suggested_path = state.settings.output_directory / "calibration.mat"
        if choice := ask_output_path(self._parent, title, suggested_path, (), "Calibrations (*.mat)"):
            path, guard = choice
            job = partial(save_session_calibration, state.session, path, guard.overwrite)
            state.change_session(job, f"Saved {path}, which is now in use")
