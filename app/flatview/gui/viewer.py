"""Runs the live window and collects its statistics."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from PyQt5.QtGui import QPixmap

from flatview.gui.application import get_application, run_window
from flatview.gui.recording import RecordControls
from flatview.gui.state import ViewerState
from flatview.gui.window import MainWindow
from flatview.live.session import LiveSession
from flatview.live.settings import ViewerSettings
from flatview.reconstruct.bright_sources.clipping import find_clipped_pixels


class ViewerRun(NamedTuple):
    """The state of the window at the moment when it closed."""

    report: dict[str, Any]  # the JSON object of `live --stats`
    screenshot: QPixmap


def run_viewer(
    session: LiveSession,
    settings: ViewerSettings,
    seconds: float | None = None,
    recording_directory: Path | None = None,
) -> ViewerRun:
    """Show the window until it closes or `seconds` have passed, recording if a directory is given."""
    get_application()
    window, runs = MainWindow(session, settings), []
    recording = window.get_feature(RecordControls)
    window.closing.connect(lambda: runs.append(ViewerRun(_create_report(window.state), window.grab())))
    try:
        if recording_directory:
            recording.start_recording(recording_directory)
        run_window(window, seconds)
    finally:
        window.close()
        window.deleteLater()
    runs[0].report["recordings"] = recording.reports
    return runs[0]


def _create_report(state: ViewerState) -> dict[str, Any]:
    session, statistics, result = state.session, state.statistics, state.result
    rates, first_image_time = statistics.compute_overall_rates(), statistics.first_image_time
    return {
        "capture_fps": rates.capture_fps,
        "display_fps": rates.display_fps,
        "latency_p50_ms": rates.latency_p50_ms,
        "latency_p95_ms": rates.latency_p95_ms,
        "seconds": time.time() - first_image_time if first_image_time else 0,
        "drawn": statistics.drawn_count,
        "skipped": session.worker.skipped_count,
        "lost": session.capture.lost_count,
        "incomplete": session.capture.incomplete_count,
        "device": session.pipeline.model.device,
        "source": session.info.identity,
        "simulated": session.info.simulated,
        "first_picture_time": first_image_time,
        "memory_mb": psutil.Process().memory_info().rss / 1e6,
        "problem": session.capture.status_message or session.worker.error_message,
        "temporal": result is not None and any(view.config.temporal for view in result.views),
        "clipped_fraction": float(find_clipped_pixels(result.frame.raw).mean()) if result else None,
    }
