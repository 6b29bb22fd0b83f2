"""Rates and counters in the status bar, and banners for errors of the session."""

import time

from flatview.acquisition.controller import RecordingController
from flatview.gui import theme
from flatview.gui.feature import Feature
from flatview.gui.layout import WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.state import ViewerState
from flatview.gui.widgets import create_label
from flatview.live.overload import OverloadDetector
from flatview.live.session import LiveSession
from flatview.live.statistics import Rates

_FULL_RATE_FRACTION = 0.95


class StatusFeature(Feature):
    def __init__(
        self, state: ViewerState, layout: WindowLayout, notifier: Notifier, recording: RecordingController
    ) -> None:
        self._session, self._statistics, self._notifier = state.session, state.statistics, notifier
        self._window, self._recording, self._overload = layout.dialog_parent, recording, OverloadDetector()
        self.overload_label = create_label(colour=theme.WARNING)
        self.overload_label.setMinimumWidth(1)
        self.overload_label.setToolTip(
            "Frames are skipped, never queued, so each image is of a recent frame.\n"
            "A faster method or model, or fewer other programs, raises the rate."
        )
        layout.add_status_widget(self.overload_label, permanent=True)
        self.overload_label.hide()
        self.label = create_label()
        self.label.setMinimumWidth(1)
        self.label.setToolTip(
            "Latency: from receiving a frame to drawing it, 95th percentile.\n"
            "Skipped: captured but not displayed; a recording still stores them.\n"
            "Lost: never received. Incomplete: received with missing data."
        )
        layout.add_status_widget(self.label, permanent=True)

    def sync_source(self) -> None:
        info = self._session.info
        self._overload.reset()
        self._notifier.set_banner("processed", "" if info.is_raw else " ".join(info.warnings))
        self._session.capture.add_sink(self._statistics.count_captured_frame)

    def sync_session(self) -> None:
        session = self._session
        mismatch = session.info.describe_calibration_mismatch(session.pipeline.base_calibration)
        self._notifier.set_banner("mismatch", mismatch)
        self._notifier.set_banner("calibration", session.calibration_error, theme.ERROR)

    def refresh(self) -> None:
        capture, worker = self._session.capture, self._session.worker
        rates = self._statistics.compute_recent_rates()
        rate_fields = [
            f"Capture {rates.capture_fps:.0f} fps",
            f"Display {rates.display_fps:.0f} fps",
            "Latency –" if rates.latency_p95_ms is None else f"Latency {rates.latency_p95_ms:.0f} ms",
        ]
        self._show_overload(rates)
        if self._session.is_paused:
            rate_fields = ["Stills" if self._session.is_stills else "Paused"]
        elif self._overload.is_overloaded:
            del rate_fields[:2]
        fields = (
            *rate_fields,
            f"Skipped {worker.skipped_count:,}",
            f"Lost {capture.lost_count:,}",
            f"Incomplete {capture.incomplete_count:,}",
            f"Network on {self._session.pipeline.model.device}",
        )
        self.label.setText("  ·  ".join(fields))
        message = capture.status_message
        self._notifier.set_banner("capture", message[:1].upper() + message[1:], theme.ERROR)
        self._notifier.set_banner("worker", worker.error_message, theme.ERROR)

    def _show_overload(self, rates: Rates) -> None:
        session, handle = self._session, self._window.windowHandle()
        is_drawing = handle is not None and handle.isExposed() and self._statistics.drawn_count > 0
        source_fps = max(rates.capture_fps, _get_simulator_fps(session))
        if is_drawing and not (session.is_paused or session.worker.error_message):
            self._overload.add_rates(source_fps, rates.display_fps, time.monotonic())
        else:
            self._overload.reset()
        self.overload_label.setVisible(self._overload.is_overloaded)
        if self._overload.is_overloaded:
            recorder, shown_fps = self._recording.recorder, min(rates.display_fps, source_fps)
            is_full_rate = rates.capture_fps >= _FULL_RATE_FRACTION * source_fps
            is_complete = recorder and not recorder.missing_count and is_full_rate
            self.overload_label.setText(
                f"Showing {shown_fps:.0f} of {source_fps:.0f} fps: this computer cannot keep up."
                + (" The recording gets every frame." if is_complete else "")
            )


def _get_simulator_fps(session: LiveSession) -> float:
    """Return the nominal rate of a free-running simulator, which slows down under load; otherwise 0."""
    settings = session.capture.settings
    if session.info.kind == "simulated" and settings.fps and settings.exposure_ms:
        return min(settings.fps, 1000 / settings.exposure_ms)
    return 0
