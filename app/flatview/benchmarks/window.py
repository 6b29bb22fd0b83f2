"""The live window from launch to close, in each state of a 60 fps source. It records 2 GB temporarily."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from flatview.benchmarks.inputs import load_frames, write_frames
from flatview.benchmarks.timing import Metric, profile_command, time_function
from flatview.utils.errors import FlatviewError

DURATION_S = 12
_LED_PERCENT, _CLIPPING_LED_PERCENT = 5, 25
_MIN_CLIPPED_FRACTION = 0.08


def run_benchmark(data_directory: Path | None) -> Iterator[Metric]:
    yield Metric("flatview --help", time_function(lambda: profile_command("--help"), 1) / 1000, "s")
    frames, frame_label = load_frames(data_directory)
    # A temporary FLATVIEW_HOME gives the default settings, which include the temporal filter.
    with TemporaryDirectory(prefix="flatview-bench-") as name, patch.dict(os.environ, FLATVIEW_HOME=name):
        directory = Path(name)
        profile_command("live", "--source", "sim:still", "--seconds", 1)  # fills the per-user caches
        write_frames(frames, captures := directory / "captures")
        replay, simulator = ("--source", captures), ("--source", "sim")
        yield from _measure_window("Replay", frame_label, directory, replay)
        yield from _measure_window("Simulator", "moving scene", directory, simulator)
        yield from _measure_window("LED", "simulated", directory, (*simulator, "--led", _LED_PERCENT))
        options = (*simulator, "--led", _CLIPPING_LED_PERCENT)
        yield from _measure_window("Clipping LED", "simulated", directory, options, _MIN_CLIPPED_FRACTION)
        recording = (*replay, "--record", directory / "recording")
        yield from _measure_window("Recording", frame_label, directory, recording)


def _measure_window(
    label: str, note: str, directory: Path, options: tuple[object, ...], min_clipped_fraction: float = 0
) -> Iterator[Metric]:
    """Run `flatview live` with `options`. Raises FlatviewError if it is not in the expected state."""
    path = directory / f"{label}.json"
    profile = profile_command("live", *options, "--seconds", DURATION_S, "--stats", path)
    statistics = json.loads(path.read_text())
    if not statistics["drawn"]:
        raise FlatviewError(f"{label}: the window drew no frame in {DURATION_S} s")
    clipped_fraction = statistics["clipped_fraction"]
    if clipped_fraction < min_clipped_fraction:
        raise FlatviewError(
            f"{label}: {clipped_fraction:.1%} is clipped; expected {min_clipped_fraction:.0%} or more"
        )
    state = f"temporal filter {'on' if statistics['temporal'] else 'OFF'}; {clipped_fraction:.0%} clipped"
    yield Metric(f"{label}: first image", statistics["first_picture_time"] - profile.start_time, "s", note)
    yield Metric(f"{label}: captured", statistics["capture_fps"], "fps")
    yield Metric(f"{label}: drawn in both panes", statistics["display_fps"], "fps", state)
    yield Metric(f"{label}: p95 latency", statistics["latency_p95_ms"] or 0, "ms")
    for recording in statistics["recordings"]:
        yield Metric(f"{label}: missing", recording["missing"], "frames", f"{recording['frames']} stored")
    early_mb, late_mb = map(np.median, np.array_split(profile.memory_mb, 4)[1::2])
    yield Metric(f"{label}: memory", late_mb, "MB", f"{early_mb:.0f} MB half a run earlier")
