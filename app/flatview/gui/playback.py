"""Pause, and the scrub bar for recordings and stills."""

import html
from contextlib import suppress
from functools import partial

from PyQt5.QtCore import QSignalBlocker, Qt
from PyQt5.QtGui import QMouseEvent
from PyQt5.QtWidgets import QSlider, QStyle

from flatview.camera.replay import ReplayCamera
from flatview.gui import theme
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action, create_action_button, create_label, create_row, get_icon
from flatview.io.recording.reader import Recording
from flatview.live.result import describe_settings
from flatview.utils.errors import FlatviewError, format_count

_WIDEST_LABEL = "8,888 of 8,888 · 888.88 s · exposure 88.88 ms · gain 88.8 dB"  # a file name is elided to fit


class ScrubBar(QSlider):
    """A slider whose handle jumps to the pointer, instead of moving by a page."""

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self.setSliderDown(True)
            self._move_handle(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.isSliderDown():
            self._move_handle(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.setSliderDown(False)

    def _move_handle(self, event: QMouseEvent) -> None:
        length = self.style().pixelMetric(QStyle.PM_SliderLength, None, self)
        position, span = event.x() - length // 2, self.width() - length
        self.setValue(QStyle.sliderValueFromPosition(self.minimum(), self.maximum(), position, span))


class PlaybackControls(Feature):
    """One Pause for every source. A replay of several frames also gets stepping and a scrub bar."""

    def __init__(self, state: ViewerState, layout: WindowLayout, notifier: Notifier) -> None:
        self._state, self._session, self._notifier = state, state.session, notifier
        self._replay: ReplayCamera | None = None
        menu = layout.menus["View"]
        self.pause_action = add_action(menu, "Pause", self._set_paused, "Space", checked=False)
        self.back_action = add_action(
            menu, "Previous frame", partial(self._step_frames, -1), ",", icon="chevron-left"
        )
        self.forward_action = add_action(
            menu, "Next frame", partial(self._step_frames, 1), ".", icon="chevron-right"
        )
        layout.toolbar.addAction(self.pause_action)
        self.slider, self.label = ScrubBar(Qt.Orientation.Horizontal), create_label()
        self.slider.setMinimumWidth(80)
        self.slider.valueChanged.connect(self._seek_frame)
        self.slider.sliderPressed.connect(partial(self.pause_action.setChecked, True))
        self.label.setFixedWidth(self.label.fontMetrics().horizontalAdvance(_WIDEST_LABEL))
        buttons = [
            create_action_button(action, show_text=False)
            for action in (self.back_action, self.forward_action)
        ]
        self.bar = layout.add_bar(create_row(*buttons, self.slider, self.label))

    def sync_source(self) -> None:
        camera = self._session.capture.camera
        self._replay = replay = camera if isinstance(camera, ReplayCamera) else None
        self.bar.setVisible(replay is not None)
        for control in (self.back_action, self.forward_action, self.slider):
            control.setEnabled(replay is not None and len(replay.frames) > 1)
        self._notifier.set_banner("unreadable", "")
        if replay:
            with QSignalBlocker(self.slider):
                self.slider.setRange(0, len(replay.frames) - 1)
                self.slider.setPageStep(max(len(replay.frames) // 10, 1))
            notes = replay.frames.header.notes if isinstance(replay.frames, Recording) else ""
            # A tool tip has no plain-text mode.
            self.label.setToolTip(notes and f"<p>{html.escape(notes)}</p>")
        self.pause_action.setChecked(self._session.is_paused)
        self._set_paused(self._session.is_paused)

    def refresh(self) -> None:
        if not (replay := self._replay):
            return
        index, skipped_frames = replay.frame_index, dict(replay.skipped_frames)
        if not self.slider.isSliderDown():
            with QSignalBlocker(self.slider):
                self.slider.setValue(index)
        detail = replay.frames.get_name(index)
        if isinstance(replay.frames, Recording):
            with suppress(FlatviewError):
                detail = f"{replay.frames.get_entry(index).time:.2f} s"
        settings = describe_settings(self._state.result.frame.settings) if self._state.result else ""
        position, metrics = f"{index + 1:,} of {len(replay.frames):,}", self.label.fontMetrics()
        available_width = self.label.width() - metrics.horizontalAdvance(f"{position} ·  · {settings}")
        detail = metrics.elidedText(detail, Qt.TextElideMode.ElideMiddle, available_width)
        self.label.setText(" · ".join(filter(None, (position, detail, settings))))
        if skipped_frames:
            message = skipped_frames.get(index) or next(iter(skipped_frames.values()))
            self._notifier.set_banner(
                "unreadable", f"Skipping {format_count(len(skipped_frames), 'frame')}. {message}"
            )

    def _set_paused(self, paused: bool) -> None:
        self._session.set_paused(paused)
        banner = "The view is paused: press Space to resume" if paused and not self._replay else ""
        self._notifier.set_banner("paused", banner, theme.ACCENT)
        self.pause_action.setIcon(get_icon("play" if paused else "pause"))
        self.pause_action.setIconText("Play" if paused else "Pause")
        self.refresh()

    def _step_frames(self, count: int) -> None:
        if self._replay:
            self.pause_action.setChecked(True)
            self._replay.step_frames(count)
            self.refresh()

    def _seek_frame(self, index: int) -> None:
        if self._replay:
            self._replay.seek_frame(index)
            self.refresh()
