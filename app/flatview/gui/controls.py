"""Side panel controls of the camera and of the reconstruction."""

import math
from dataclasses import replace
from functools import partial

from flatview.gui.diagnostics.widgets import create_button
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.state import ViewerState
from flatview.gui.widgets import NumberSlider, add_action, set_action_availability
from flatview.live.averaging import MAX_AVERAGE_COUNT
from flatview.live.result import METHOD_TITLES
from flatview.optics.calibration import Calibration
from flatview.optics.frame import CameraSettings
from flatview.processing.frame_processor import get_regularization_weight

PANE_NAMES = ("Left", "Right")
_THIRD_STOP = 2 ** (1 / 3)
_STORED_WEIGHT_KEY = (Calibration, "tikhonov")
_WEIGHT_RANGE_FACTORS = (1 / 300, 1000 / 3)  # times the default λ: 1e-6 to 0.1 around 3e-4


class CameraControls(Feature):
    """Exposure, gain and frame rate, as far as the source supports them."""

    def __init__(self, state: ViewerState, layout: WindowLayout) -> None:
        self._session, self._stored_exposures = state.session, state.settings.exposures
        self._capture = state.session.capture
        self.exposure = NumberSlider(0.01, 1000, " ms", decimals=2, logarithmic=True)
        self.gain = NumberSlider(0, 18, " dB")
        self.fps = NumberSlider(1, 60, " fps", logarithmic=True)
        self._sliders = {"exposure_ms": self.exposure, "gain_db": self.gain, "fps": self.fps}
        self._form = layout.get_section("Camera")
        for label, (field, slider) in zip(("Exposure", "Gain", "Rate"), self._sliders.items(), strict=True):
            self._form.addRow(label, slider)
            slider.edited.connect(partial(self._request_setting, field))
        add_action(
            layout.menus["Camera"],
            "Longer exposure",
            partial(self._scale_exposure, _THIRD_STOP),
            "]",
            icon="brightness-7",
        )
        add_action(
            layout.menus["Camera"],
            "Shorter exposure",
            partial(self._scale_exposure, 1 / _THIRD_STOP),
            "[",
            icon="brightness-5",
        )

    def sync_source(self) -> None:
        info, self._capture = self._session.info, self._session.capture
        ranges = info.exposure_range_ms, info.gain_range_db, info.fps_range
        for slider, limits in zip(self._sliders.values(), ranges, strict=True):
            for widget in (slider, self._form.labelForField(slider)):
                widget.setVisible(limits is not None)
            if limits:
                slider.set_range(*limits)
        if info.kind == "camera" and info.identity in self._stored_exposures:
            self._capture.request_settings(CameraSettings(*self._stored_exposures[info.identity]))
        self.refresh()

    def refresh(self) -> None:
        info, settings = self._capture.info, self._capture.settings
        for field, slider in self._sliders.items():
            if (value := getattr(settings, field)) is not None:
                slider.show_value(value)
        if info and info.kind == "camera":
            self._stored_exposures[info.identity] = settings.exposure_ms, settings.gain_db

    def _request_setting(self, field: str, value: float) -> None:
        self._capture.request_settings(CameraSettings(**{field: value}))

    def _scale_exposure(self, factor: float) -> None:
        if self._session.info.exposure_range_ms:
            self.exposure.spin_box.setValue(self.exposure.value * factor)


class ReconstructionControls(Feature):
    """Regularization weights, frame averaging, background, white level lock and bright source removal."""

    def __init__(self, state: ViewerState, layout: WindowLayout) -> None:
        self._state, self._worker, self._settings = state, state.session.worker, state.settings
        # The user's λ by calibration type and method: its scale differs between forward models.
        self._weights: dict[tuple[type, str], float | None] = {
            _STORED_WEIGHT_KEY: state.settings.regularization_weight
        }
        self._form, menu = layout.get_section("Reconstruction"), layout.menus["View"]
        self.weight, self.tv_weight = (NumberSlider(1e-6, 0.1, logarithmic=True) for _ in range(2))
        self._weight_sliders = {"tikhonov": self.weight, "tv": self.tv_weight}
        for method, slider in self._weight_sliders.items():
            slider.setToolTip(
                "The regularization weight, which has no unit: higher is smoother, lower is sharper"
            )
            slider.edited.connect(partial(self._set_weight, method))
            self._form.addRow(f"{METHOD_TITLES[method]} λ", slider)
        self.average = NumberSlider(1, MAX_AVERAGE_COUNT, " frames", decimals=0, logarithmic=True)
        self.average.setToolTip("Reduces noise for a static scene. Recordings store the original frames.")
        self.average.spin_box.setSpecialValueText("1 frame")
        self.average.show_value(self._worker.options.average_count)
        self.average.edited.connect(self._set_average_count)
        self._form.addRow("Average", self.average)
        self.background_action = add_action(
            menu, "Subtract this frame as background", self._hold_background, "B", False
        )
        self.background_action.setToolTip(
            "Hold the current frame, and subtract its light from later ones (B)"
        )
        self._form.addRow(create_button(self.background_action))

        self.reset_action = add_action(menu, "Default λ", self._reset_weights, icon="lambda")
        self.lock_action = add_action(menu, "Lock levels", self._lock_levels, "K", False, "lock-outline")
        self.lock_action.setToolTip("Let the brightness of the images follow exposure and gain (K)")
        self.lock_action.setChecked(self._settings.levels_locked)
        layout.toolbar.addAction(self.lock_action)
        self.removal_actions = []
        for index, name in enumerate(PANE_NAMES):
            text, slot = (
                f"Remove bright sources: {name.lower()} pane",
                partial(self._set_source_removal, index),
            )
            self.removal_actions.append(add_action(menu, text, slot, checked=False))
            self.removal_actions[-1].setIconText(f"{name} pane")

    def get_weight(self, method: str) -> float | None:
        """Return the λ that the user has set for `method`, or None for its default."""
        return self._weights.get((type(self._worker.pipeline.calibration), method))

    def sync_source(self) -> None:
        self.background_action.setChecked(False)

    def sync_session(self) -> None:
        """Scale the range of each λ with its default, widened if necessary to include the user's value."""
        pipeline = self._worker.pipeline
        for method, slider in self._weight_sliders.items():
            self._set_weight(method, self.get_weight(method))
            is_shown = any(config.method == method for config in self._worker.options.panes)
            for widget in (slider, self._form.labelForField(slider)):
                widget.setVisible(is_shown)
            if is_shown:
                default = get_regularization_weight(pipeline.create_reconstructor(method)) or 1
                weight = self.get_weight(method) or default
                minimum, maximum = (factor * default for factor in _WEIGHT_RANGE_FACTORS)
                minimum, maximum = min(minimum, weight), max(maximum, weight)
                slider.set_range(minimum, maximum, decimals=max(math.ceil(round(-math.log10(minimum), 2)), 0))
                slider.show_value(weight)
        reason = pipeline.get_unsupported_reason("source_removal")
        for action, config in zip(self.removal_actions, self._worker.options.panes, strict=True):
            action.setChecked(config.remove_sources)
            set_action_availability(action, "Fit bright sources separately from the scene", reason)

    def _set_weight(self, method: str, weight: float | None) -> None:
        self._weights[type(self._worker.pipeline.calibration), method] = weight
        self._settings.regularization_weight = self._weights[_STORED_WEIGHT_KEY]
        self._worker.set_options(self._worker.options.replace_weight(method, weight))

    def _reset_weights(self) -> None:
        for method in self._weight_sliders:
            self._set_weight(method, None)
        self.sync_session()

    def _set_average_count(self, count: float) -> None:
        self._worker.set_options(replace(self._worker.options, average_count=int(count)))

    def _hold_background(self, enabled: bool) -> None:
        self._worker.set_background(self._state.result.frame if enabled and self._state.result else None)
        self.background_action.setChecked(self._worker.background is not None)

    def _lock_levels(self, locked: bool) -> None:
        self._settings.levels_locked = locked
        self._worker.set_options(replace(self._worker.options, levels_locked=locked))

    def _set_source_removal(self, pane_index: int, enabled: bool) -> None:
        self._worker.set_options(self._worker.options.replace_pane(pane_index, remove_sources=enabled))
