"""Selection of each pane's method, model and calibration, and the difference view."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QComboBox, QSizePolicy

from flatview.gui.controls import PANE_NAMES, ReconstructionControls
from flatview.gui.diagnostics.widgets import create_button
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.opening import CALIBRATION_FILTER, MODEL_FILTER, ask_input_path
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action, create_label, create_row, set_action_availability
from flatview.io.calibration_file import get_bundled_calibration_path
from flatview.live.result import METHOD_TITLES, PaneConfig
from flatview.optics.calibration import Calibration

_ASK = object()  # the value of an item that opens a file dialog
_AVERAGING_REASON = "The temporal filter is off while Average is above one frame"


class Choice(NamedTuple):
    text: str
    value: Any
    unsupported_reason: str = ""


class ChoiceBox(QComboBox):
    """A combo box of Python values, in which unsupported items are disabled with their reason."""

    def __init__(self, tool_tip: str) -> None:
        super().__init__()
        self.choices: list[Choice] = []
        self.setToolTip(tool_tip)
        self.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Fixed)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # with focus, it would consume single-key shortcuts

    def show_choices(self, choices: list[Choice], value: object) -> None:
        self.choices = choices
        self.clear()
        for index, choice in enumerate(choices):
            self.addItem(choice.text)
            self.setItemData(index, choice.unsupported_reason, Qt.ItemDataRole.ToolTipRole)
            self.model().item(index).setEnabled(not choice.unsupported_reason)
        self.setCurrentIndex([choice.value for choice in choices].index(value))
        self.view().setMinimumWidth(self.view().sizeHintForColumn(0) + 30)


class PaneControls(Feature):
    """The left pane's model is the session's. The right pane follows it, unless it is given its own."""

    def __init__(
        self, state: ViewerState, layout: WindowLayout, reconstruction: ReconstructionControls
    ) -> None:
        self._state, self._session, self._worker = state, state.session, state.session.worker
        self._reconstruction, self._parent = reconstruction, layout.dialog_parent
        self.method_boxes = [ChoiceBox("The method and the model of this pane") for _ in PANE_NAMES]
        self.calibration_boxes = [ChoiceBox("The calibration of this pane") for _ in PANE_NAMES]
        self.temporal_actions = []
        menu, form = layout.menus["View"], layout.get_section("Panes")
        menu.setToolTipsVisible(True)  # a disabled action gives its reason
        for index, (name, shortcut) in enumerate(zip(PANE_NAMES, ("T", "Shift+T"), strict=True)):
            slot, is_checked = partial(self._set_temporal, index), self._worker.options.panes[index].temporal
            action = add_action(menu, f"Temporal filter: {name.lower()} pane", slot, shortcut, is_checked)
            action.setIconText("Temporal")
            self.temporal_actions.append(action)
            form.addRow(name, self.method_boxes[index])
            form.addRow(
                row := create_row(
                    create_label("Calibration"), self.calibration_boxes[index], create_button(action)
                )
            )
            row.setSpacing(8)
            row.setStretch(1, 1)
            self.method_boxes[index].activated.connect(partial(self._select_method, index))
            self.calibration_boxes[index].activated.connect(partial(self._select_calibration, index))
        self.quality_action = add_action(menu, "Quality network when paused", self._set_quality, "Q", False)
        self.quality_action.setIconText("Quality when paused")
        self.difference_action = add_action(menu, "Difference", self._show_difference, "Ctrl+D", False)
        form.addRow(create_row(*map(create_button, (self.difference_action, self.quality_action))))
        state.tasks.failed.connect(self.sync_session)  # reverts the selection that failed

    def sync_session(self, *_: object) -> None:
        state, quality_reason = self._worker.state, self._get_model_reason("quality")
        for index, (config, override) in enumerate(
            zip(self._worker.options.panes, state.overrides, strict=True)
        ):
            model = override.model if index else state.pipeline.config.model
            selection = config.method, model if config.method == "network" else None
            self.method_boxes[index].show_choices(self._list_methods(index, model), selection)
            calibrations = [
                Choice("Current", None),
                Choice("Bundled", get_bundled_calibration_path()),
            ]
            if override.calibration and override.calibration != calibrations[1].value:
                calibrations.append(Choice(override.calibration.name, override.calibration))
            calibrations.append(Choice("Another…", _ASK))
            self.calibration_boxes[index].show_choices(calibrations, override.calibration)
        if not self._state.tasks.pending_count:
            self.quality_action.setChecked(state.paused_model is not None)
        tool_tip = "Show paused frames and stills with the larger, perceptual network (Q)"
        set_action_availability(self.quality_action, tool_tip, quality_reason)
        self.refresh()

    def refresh(self) -> None:
        options = self._worker.options
        reason = _AVERAGING_REASON if options.average_count > 1 else ""
        for action, config in zip(self.temporal_actions, options.panes, strict=True):
            action.setChecked(config.temporal)
            tool_tip = f"Average over time where the scene is still ({action.shortcut().toString()})"
            set_action_availability(action, tool_tip, reason)

    def _list_methods(self, index: int, model: Path | str | None) -> list[Choice]:
        choices = [Choice("Network", ("network", None))]
        for name, text in (("live", "Network: live"), ("quality", "Network: quality (perceptual)")):
            if index or name != "live":
                choices.append(Choice(text, ("network", name), self._get_model_reason(name)))
        if ("network", model) not in (choice.value for choice in choices):
            choices.append(Choice(f"Network: {Path(str(model)).name}", ("network", model)))
        choices.append(Choice("Network: another model…", ("network", _ASK)))
        return choices + [Choice(METHOD_TITLES[method], (method, None)) for method in ("tikhonov", "tv")]

    def _get_model_reason(self, name: str) -> str:
        if not isinstance(self._session.pipeline.calibration, Calibration):
            return f"The {name} network reconstructs only a FlatCam's separable mask"
        return ""

    def _select_method(self, index: int, item: int) -> None:
        method, model = self.method_boxes[index].choices[item].value
        if model is _ASK:
            self.sync_session()  # the previous selection remains if the user cancels
            if not (model := ask_input_path(self._parent, self._state, "Load model", MODEL_FILTER)):
                return
        if method == "network":
            self._state.tasks.submit(
                partial(self._load_model, index, model), lambda _: self._show_method(index, method)
            )
        else:
            self._show_method(index, method)

    def _load_model(self, index: int, model: Path | str | None) -> None:
        if index:
            self._session.override_pane(index, model=model)
        else:
            self._session.load_model(model)

    def _show_method(self, index: int, method: str) -> None:
        if method != self._worker.options.panes[index].method:
            config = PaneConfig.from_method(method, self._reconstruction.get_weight(method))
            self._worker.set_options(self._worker.options.replace_pane(index, **vars(config)))
        self._state.session_changed.emit("")

    def _select_calibration(self, index: int, item: int) -> None:
        path = self.calibration_boxes[index].choices[item].value
        if path is _ASK:
            self.sync_session()
            if not (
                path := ask_input_path(self._parent, self._state, "Load calibration", CALIBRATION_FILTER)
            ):
                return
        self._state.change_session(partial(self._session.override_pane, index, calibration=path))

    def _set_temporal(self, index: int, enabled: bool) -> None:
        self._worker.set_options(self._worker.options.replace_pane(index, temporal=enabled))

    def _set_quality(self, enabled: bool) -> None:
        if self._state.tasks.pending_count or enabled != (self._worker.state.paused_model is not None):
            self._state.change_session(
                partial(self._session.set_paused_model, "quality" if enabled else None)
            )

    def _show_difference(self, enabled: bool) -> None:
        self._worker.set_options(replace(self._worker.options, shows_difference=enabled))
