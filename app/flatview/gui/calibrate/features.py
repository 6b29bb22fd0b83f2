"""Features of the live window: the calibration wizards and the focus controls."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from PyQt5.QtWidgets import QWizard

from flatview.camera.simulated import SimulatedCamera
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.state import ViewerState
from flatview.gui.widgets import NumberSlider, add_action
from flatview.live.calibration_saving import save_psf_calibration, suggest_psf_path
from flatview.live.calibration_setup import reserve_camera
from flatview.optics.focus import FOCUS_RANGE_MM
from flatview.utils.errors import FlatviewError, format_error


class CalibrationFeature(Feature):
    """Opens a wizard on the session's camera, and loads the calibration that the user accepts.

    The wizards are imported on use, because their solvers are slow to import.
    """

    def __init__(self, state: ViewerState, layout: WindowLayout, notifier: Notifier) -> None:
        self._state, self._session, self._notifier = state, state.session, notifier
        self._dialog_parent, menu = layout.dialog_parent, layout.menus["Tools"]
        self.wizard: QWizard | None = None
        menu.addSeparator()
        action = add_action(menu, "Calibrate…", self.open_wizard, "Ctrl+K", icon="checkerboard")
        layout.toolbar.addAction(action)
        add_action(menu, "Calibrate a PSF…", self.open_psf_wizard, "Ctrl+Shift+K", icon="flare")

    def open_wizard(self) -> None:
        from flatview.gui.calibrate.wizard import CalibrationWizard

        def apply_result(wizard: CalibrationWizard) -> None:
            if result := wizard.workflow.result:
                self._session.load_calibration(result.path)
                wizard.workflow.register_result()

        self._run_wizard(
            partial(CalibrationWizard, pipeline=self._session.pipeline, parent=self._dialog_parent),
            apply_result,
            f"The new calibration is in use, and is registered for {self._session.info.identity}",
        )

    def open_psf_wizard(self) -> None:
        from flatview.gui.calibrate.psf_wizard import PsfWizard

        distance_mm, path = self._session.pipeline.calibration.focus_distance_mm, suggest_psf_path()
        self._run_wizard(
            lambda frames, _: PsfWizard(frames, distance_mm, self._dialog_parent),
            lambda wizard: save_psf_calibration(self._session, wizard.psf.calibration, path),
            f"Saved {path}, which is now in use",
        )

    def shut_down(self) -> None:
        if self.wizard:
            self.wizard.reject()

    def _run_wizard(
        self, create_wizard: Callable[..., QWizard], apply_result: Callable[[Any], None], message: str
    ) -> None:
        """Reserve the camera while the wizard is open. `apply_result(wizard)` runs in the background."""
        try:
            with ExitStack() as stack:
                wizard = create_wizard(*stack.enter_context(reserve_camera(self._session)))
                reservation = stack.pop_all()
        except FlatviewError as error:
            self._notifier.show_error(format_error(error))
            return

        def handle_finished(is_accepted: int) -> None:
            reservation.close()
            self.wizard = None
            wizard.deleteLater()
            if is_accepted:
                self._state.change_session(partial(apply_result, wizard), message)

        self.wizard = wizard
        wizard.finished.connect(handle_finished)
        wizard.open()


class FocusControls(Feature):
    """The focus distance of the reconstruction, and the scene distance of the simulator."""

    def __init__(self, state: ViewerState, layout: WindowLayout, notifier: Notifier) -> None:
        self._state, self._notifier = state, notifier
        self.focus_slider, self.distance_slider = (
            NumberSlider(*FOCUS_RANGE_MM, " mm", decimals=0, logarithmic=True) for _ in range(2)
        )
        self.focus_slider.setToolTip("The scene's distance. It matters most below the calibration distance.")
        self.focus_slider.edited.connect(self.set_focus)
        self.distance_slider.edited.connect(self._set_simulated_distance)
        layout.get_section("Reconstruction").addRow("Focus", self.focus_slider)
        layout.get_section("Simulator").addRow("Distance", self.distance_slider)
        menu = layout.menus["View"]
        menu.addSeparator()
        layout.toolbar.addAction(add_action(menu, "Autofocus", self.run_autofocus, "F", icon="focus-auto"))
        self.reset_action = add_action(
            menu,
            "Focus as calibrated",
            partial(self.set_focus, None),
            "Shift+F",
            icon="image-filter-center-focus",
        )
        menu.addSeparator()

    def sync_session(self) -> None:
        pipeline, camera = self._state.session.pipeline, self._state.session.capture.camera
        if self._state.tasks.pending_count == 0:
            self.focus_slider.show_value(pipeline.focus_mm or pipeline.base_calibration.focus_distance_mm)
        self.reset_action.setEnabled(pipeline.focus_mm is not None)
        if isinstance(camera, SimulatedCamera):
            self.distance_slider.show_value(camera.distance_mm or camera.calibration.focus_distance_mm)

    def set_focus(self, distance_mm: float | None) -> None:
        self._state.change_session(partial(self._state.session.set_focus, distance_mm), key="focus")

    def run_autofocus(self) -> None:
        if result := self._state.result:
            self._notifier.show_status("Focusing…")
            self._state.change_session(partial(self._state.session.autofocus, result.frame), key="focus")

    def _set_simulated_distance(self, distance_mm: float) -> None:
        if isinstance(camera := self._state.session.capture.camera, SimulatedCamera):
            camera.distance_mm = distance_mm
