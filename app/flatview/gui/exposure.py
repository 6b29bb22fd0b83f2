"""The auto-exposure actions."""

from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.widgets import add_action
from flatview.live.session import LiveSession


class AutoExposureControls(Feature):
    """Start and stop the session's auto-exposure controller, and mirror its state."""

    def __init__(self, session: LiveSession, layout: WindowLayout) -> None:
        self._controller = controller = session.auto_exposure
        menu = layout.menus["Camera"]
        self.once_action = add_action(
            menu,
            "Auto-expose",
            lambda: controller.start(controller.is_continuous),
            "A",
            icon="brightness-auto",
        )
        self.continuous_action = add_action(
            menu, "Auto-expose continuously", self._set_continuous, "Shift+A", False
        )
        self.continuous_action.setIconText("Continuously")
        layout.toolbar.addAction(self.once_action)

    def refresh(self) -> None:
        self.continuous_action.setChecked(self._controller.is_continuous)

    def sync_source(self) -> None:
        for action in (self.once_action, self.continuous_action):
            action.setEnabled(self._controller.is_supported)

    def _set_continuous(self, enabled: bool) -> None:
        if enabled:
            self._controller.start(continuous=True)
        elif self._controller.is_continuous:
            self._controller.stop()
