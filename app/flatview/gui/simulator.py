"""Controls of the simulated camera, and the banner that labels simulated frames."""

from PyQt5.QtWidgets import QCheckBox, QComboBox

from flatview.camera.simulated import SimulatedCamera
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.widgets import NumberSlider, add_action
from flatview.live.session import LiveSession
from flatview.simulation.scenes import LED_PERCENT_RANGE, SCENES, Led, create_led

_CAMERA_BANNER = "SIMULATED CAMERA: these images do not come from a real FlatCam"
_RECORDING_BANNER = "SIMULATED RECORDING: these frames did not come from a real FlatCam"
_SCENE_LABELS = {
    "moving": "Moving photographs",
    "still": "Still photograph",
    "chart": "Resolution chart",
    "edge": "Slanted edges",
    "uniform": "Uniform light",
}


class SimulatorControls(Feature):
    def __init__(self, session: LiveSession, layout: WindowLayout, notifier: Notifier) -> None:
        self._session, self._notifier = session, notifier
        self._camera: SimulatedCamera | None = None
        self.scene_box, self.led_box = QComboBox(), QCheckBox("LED")
        for name in SCENES:
            self.scene_box.addItem(_SCENE_LABELS.get(name, name.capitalize()), name)
        self.scene_box.activated.connect(self._apply_scene)
        self.led_intensity = NumberSlider(*LED_PERCENT_RANGE, " %", decimals=1, logarithmic=True)
        self.led_intensity.setToolTip(
            "The LED's total light, relative to a white scene. The photographs have 20%."
        )
        self.led_intensity.show_value(100 * Led().light)
        self.led_intensity.edited.connect(self._apply_led)
        self.led_action = add_action(
            layout.menus["Camera"], "Simulated LED", self.led_box.setChecked, "L", False
        )
        self.led_box.toggled.connect(self._apply_led)
        self._form = layout.get_section("Simulator")
        self._form.addRow("Scene", self.scene_box)
        self._form.addRow(self.led_box, self.led_intensity)

    def sync_source(self) -> None:
        source, info = self._session.capture.camera, self._session.info
        self._camera = camera = source if isinstance(source, SimulatedCamera) else None
        banner = _RECORDING_BANNER if info.kind == "replay" else _CAMERA_BANNER
        self._notifier.set_banner("simulated", banner if info.simulated else "")
        self._form.parentWidget().setVisible(camera is not None)
        self.led_action.setEnabled(camera is not None)
        if camera and camera.led:
            self.led_intensity.show_value(100 * camera.led.light)
        self.led_box.setChecked(bool(camera and camera.led))
        if camera:
            self.scene_box.setCurrentIndex(self.scene_box.findData(getattr(camera.scene, "name", "")))

    def _apply_scene(self) -> None:
        if self._camera:
            self._camera.scene = SCENES[self.scene_box.currentData()]()

    def _apply_led(self) -> None:
        self.led_action.setChecked(self.led_box.isChecked())
        if self._camera:
            led = create_led(self._camera.calibration.scene_shape, self.led_intensity.value / 100)
            self._camera.led = led if self.led_box.isChecked() else None
