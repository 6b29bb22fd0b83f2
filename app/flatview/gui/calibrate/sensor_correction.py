"""Dark-frame and flat-field capture."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from PyQt5.QtWidgets import QAction

from flatview.calibrate import sensor_correction
from flatview.calibrate.capture.controller import ProcedureController
from flatview.calibrate.capture.frame_source import FrameSource, LiveFrameSource
from flatview.gui.feature import Feature
from flatview.gui.job_dialog import JobDialog
from flatview.gui.layout import WindowLayout
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action, create_action_button, create_label, create_row
from flatview.optics.calibration import BaseCalibration

_DARK_INSTRUCTIONS = (
    "Cover the camera so that no light reaches it. Keep the exposure and gain that you will work with."
)
_FLAT_INSTRUCTIONS = (
    "Put a diffuser or white paper against the camera, in steady white light, and expose to about half of "
    "full scale. Capture the dark frame first."
)

Procedure = Callable[[FrameSource, BaseCalibration, ProcedureController], BaseCalibration]


class SensorCorrectionControls(Feature):
    """Captures each map in a dialog, and applies it until another calibration is loaded."""

    def __init__(self, state: ViewerState, layout: WindowLayout, save_action: QAction) -> None:
        self._state, self._session, self._parent = state, state.session, layout.dialog_parent
        menu, form = layout.menus["Camera"], layout.get_section("Sensor correction")
        menu.addSeparator()
        self.dark_label, self.flat_label = create_label(), create_label()
        self.capture_actions: list[QAction] = []
        for name, label, icon, instructions, procedure in (
            (
                "dark frame",
                self.dark_label,
                "camera-off-outline",
                _DARK_INSTRUCTIONS,
                sensor_correction.capture_dark_frame,
            ),
            ("flat field", self.flat_label, "blur", _FLAT_INSTRUCTIONS, sensor_correction.capture_flat_field),
        ):
            slot = partial(self._open_dialog, name, instructions, procedure)
            self.capture_actions.append(action := add_action(menu, f"Capture a {name}…", slot, icon=icon))
            action.setIconText(action.text())
            form.addRow(name.capitalize(), label)
            form.addRow(create_action_button(action))
        self.remove_action = add_action(menu, "Remove the sensor correction", self._remove_maps, icon="close")
        self.remove_action.setIconText("Remove")
        menu.addSeparator()
        form.addRow(create_row(*map(create_action_button, (self.remove_action, save_action))))

    def sync_session(self) -> None:
        info, calibration = self._session.info, self._session.pipeline.base_calibration
        dark, gain = calibration.dark, calibration.gain
        self.dark_label.setText("none" if dark is None else f"level {dark[::8, ::8].mean():.2%}")
        self.flat_label.setText("none" if gain is None else f"spread {gain[::8, ::8].std():.2%}")
        self.remove_action.setEnabled(any(item is not None for item in (dark, gain, calibration.hot_pixels)))
        for action in self.capture_actions:
            action.setEnabled(info.exposure_range_ms is not None and info.is_raw)
            reason = "" if action.isEnabled() else ": requires a camera that delivers raw frames"
            action.setToolTip(action.text().rstrip("…") + reason)

    def _open_dialog(self, name: str, instructions: str, procedure: Procedure) -> None:
        def run_procedure(controller: ProcedureController) -> BaseCalibration:
            with closing(LiveFrameSource(self._session.capture)) as source:
                return procedure(source, self._session.pipeline.base_calibration, controller)

        self._session.auto_exposure.stop()
        if self._session.info.simulated:
            instructions += "\n\nOn the simulator, choose the scene Covered or Uniform light beforehand."
        dialog = JobDialog(self._parent, f"Capture a {name}", instructions, "Capture", lambda: run_procedure)
        message = f"The {name} is in use. To keep it, choose File ▸ Save into a calibration"
        dialog.succeeded.connect(partial(self._adopt_calibration, message))
        dialog.open()

    def _remove_maps(self) -> None:
        calibration = sensor_correction.remove_sensor_correction(self._session.pipeline.base_calibration)
        self._adopt_calibration("The sensor correction is removed", calibration)

    def _adopt_calibration(self, message: str, calibration: BaseCalibration) -> None:
        self._state.change_session(partial(self._session.adopt_calibration, calibration), message)
