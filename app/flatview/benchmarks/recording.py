"""One minute of recording with the window open. It writes 9.4 GB to a temporary directory."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from flatview.acquisition.disk_speed import FLEA3_FPS, FLEA3_FRAME_BYTES, measure_recording_fps
from flatview.benchmarks.timing import Metric, profile_command
from flatview.io.recording.reader import Recording
from flatview.io.recording.verify import verify_recording
from flatview.io.recording.writer import get_free_bytes
from flatview.io.units import format_bytes
from flatview.utils.errors import FlatviewError

DURATION_S = 60.0


def run_benchmark(data_directory: Path | None) -> Iterator[Metric]:
    """Record the simulator: the frames of a replay share memory, which would hide a growing queue."""
    with TemporaryDirectory(prefix="flatview-bench-") as name:
        directory, required_bytes = Path(name), 1.05 * DURATION_S * FLEA3_FPS * FLEA3_FRAME_BYTES
        if get_free_bytes(directory) < required_bytes:
            raise FlatviewError(
                f"this needs {format_bytes(required_bytes)} in {directory.parent}; set TMPDIR"
            )
        yield Metric("Fastest recording", measure_recording_fps(directory, 600, 5), "fps", "flushed to disk")
        outputs = "--record", directory / "recording", "--stats", directory / "stats.json"
        memory_mb = profile_command(
            "live", "--source", "sim:still", "--seconds", DURATION_S, *outputs
        ).memory_mb
        statistics = json.loads((directory / "stats.json").read_text())
        recording = Recording(directory / "recording")
        intervals = np.diff([recording.get_entry(index).time for index in range(len(recording))])
        start_time, report = time.perf_counter(), verify_recording(recording.path)
        verify_fps = report.frame_count / (time.perf_counter() - start_time)
    yield Metric("Frames recorded", report.frame_count, "frames", f"in {intervals.sum():.1f} s; simulated")
    yield Metric(
        "Recorded rate", 1 / intervals.mean(), "fps", "the simulator slows where a camera loses frames"
    )
    yield Metric("Longest interval between frames", 1000 * intervals.max(), "ms", "a camera buffers 1000")
    yield Metric("Frames missing", report.missing_count, "frames")
    yield Metric("Errors found by verify", len(report.errors), "errors")
    yield Metric("Longest queue for the disk", statistics["recordings"][0]["most_waiting"], "frames")
    yield Metric("Display while recording", statistics["display_fps"], "fps")
    yield Metric("Latency p95 while recording", statistics["latency_p95_ms"] or 0, "ms")
    early_mb, late_mb = map(np.median, np.array_split(memory_mb, 4)[1::2])
    yield Metric("Memory", late_mb, "MB", f"{early_mb:.0f} MB half a run earlier; peak {max(memory_mb):.0f}")
    yield Metric("verify", verify_fps, "fps", "partly from the system's cache")
