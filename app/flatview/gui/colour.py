"""White balance, saturation, gamma and black level of both panes."""

from dataclasses import replace
from functools import partial

from PyQt5.QtWidgets import QAction

from flatview.gui.feature import Feature
from flatview.gui.layout import ViewerPanes, WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.pane import ImagePane, ImagePoint, PaneTool
from flatview.gui.state import ViewerState
from flatview.gui.widgets import NumberSlider, add_action, create_action_button, create_row
from flatview.optics.colour import (
    BLACK_LEVEL_RANGE,
    GAMMA_RANGE,
    SATURATION_RANGE,
    WHITE_BALANCE_RANGE,
    ColourSettings,
)
from flatview.utils.errors import ParameterError, format_error


def _to_percent(limits: tuple[float, float]) -> tuple[float, float]:
    return 100 * limits[0], 100 * limits[1]


class ColourControls(Feature, PaneTool):
    """The sliders, and the tool that takes the white balance from a click on something grey."""

    def __init__(
        self,
        state: ViewerState,
        layout: WindowLayout,
        panes: ViewerPanes,
        notifier: Notifier,
        save_action: QAction,
    ) -> None:
        self._state, self._session, self._panes, self._notifier = state, state.session, panes, notifier
        self.gains = [NumberSlider(*WHITE_BALANCE_RANGE, "×", decimals=2, logarithmic=True) for _ in range(3)]
        self.saturation = NumberSlider(*_to_percent(SATURATION_RANGE), " %", decimals=0)
        self.gamma = NumberSlider(*GAMMA_RANGE, decimals=2, logarithmic=True)
        self.gamma.setToolTip("Displayed values are the light to the power 1 / γ. Higher lifts the shadows.")
        self.black_level = NumberSlider(*_to_percent(BLACK_LEVEL_RANGE), " %")
        self.black_level.setToolTip("The light that is displayed as black, in percent of white")
        menu = layout.menus["View"]
        menu.addSeparator()
        self.pick_action = add_action(
            menu, "White balance from a grey point", self._show_hint, "W", False, "eyedropper-variant"
        )
        self.reset_action = add_action(
            menu, "Reset colour and tone", partial(self._set_colour, None), icon="restore"
        )
        menu.addSeparator()
        self.pick_action.setIconText("Pick grey")
        self.reset_action.setIconText("Reset")
        self.reset_action.setToolTip("Restore the calibration's own colour and tone")
        panes.tools.add_tool(self, self.pick_action)

        form = layout.get_section("White balance")
        for index, (label, slider) in enumerate(zip(("Red", "Green", "Blue"), self.gains, strict=True)):
            form.addRow(label, slider)
            slider.edited.connect(partial(self._set_gain, index))
        form.addRow(create_action_button(self.pick_action))
        form = layout.get_section("Colour and tone")
        for label, field, scale in (
            ("Saturation", "saturation", 100),
            ("Gamma γ", "gamma", 1),
            ("Black level", "black_level", 100),
        ):
            form.addRow(label, slider := getattr(self, field))
            slider.edited.connect(partial(self._set_field, field, scale))
        form.addRow(create_row(*map(create_action_button, (self.reset_action, save_action))))

    @property
    def _settings(self) -> ColourSettings:
        return self._session.pipeline.base_calibration.colour_settings

    def sync_session(self) -> None:
        settings = self._settings
        values = (
            *settings.white_balance,
            100 * settings.saturation,
            settings.gamma,
            100 * settings.black_level,
        )
        sliders = *self.gains, self.saturation, self.gamma, self.black_level
        for slider, value in zip(sliders, values, strict=True):
            slider.show_value(value)
        for control in (*self.gains, self.saturation, self.pick_action):
            control.setEnabled(not self._session.pipeline.calibration.is_monochrome)

    def end_drag(self, pane: ImagePane, point: ImagePoint) -> None:
        if not (result := self._state.result):
            return
        view, (row, column) = result.views[self._panes.views.index(pane)], map(round, point)
        try:
            gains = view.pipeline.tone_mapper.estimate_white_balance(view.reconstruction, row, column)
        except ParameterError as error:
            self._notifier.show_error(f"White balance is unchanged: {format_error(error)}")
            return
        self._set_colour(replace(self._settings, white_balance=gains))
        self._notifier.show_error("")
        self.pick_action.setChecked(False)
        self._notifier.show_status("White balance: red {:.2f}×, green {:.2f}×, blue {:.2f}×".format(*gains))

    def _show_hint(self, is_picking: bool) -> None:
        self._notifier.show_status("Click something grey or white in either pane" if is_picking else "")

    def _set_gain(self, index: int, gain: float) -> None:
        gains = list(self._settings.white_balance)
        gains[index] = gain
        self._session.set_colour(replace(self._settings, white_balance=tuple(gains)))

    def _set_field(self, field: str, scale: float, value: float) -> None:
        self._session.set_colour(replace(self._settings, **{field: value / scale}))  # type: ignore[arg-type]

    def _set_colour(self, settings: ColourSettings | None) -> None:
        self._session.set_colour(settings)
        self.sync_session()
