"""`flatview reconstruct` on 100 and 1,000 files and on a recording, beside the rates of its stages."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from flatview.benchmarks.inputs import load_frames, write_frames
from flatview.benchmarks.timing import CommandProfile, Metric, profile_command, time_functions
from flatview.io.frames import open_frames
from flatview.io.images import write_image
from flatview.optics.frame import RawFrame
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.utils.output import REPLACE_EXISTING
from flatview.utils.threads import single_threaded_libraries

SMALL_COUNT, LARGE_COUNT = 100, 1000


def run_benchmark(data_directory: Path | None) -> Iterator[Metric]:
    frames, frame_label = load_frames(data_directory)
    with TemporaryDirectory(prefix="flatview-bench-") as name:
        single_file, small_set, large_set, recording = _write_inputs(frames, directory := Path(name))
        # The last item puts the frames in the same cache state for the read stage and for the command.
        cases: list[tuple[str, Path, Path, Callable[[], object]]] = [
            ("PNG files", large_set, small_set, partial(_measure_read_fps, single_file)),
            ("recorded frames in the cache", recording, recording, partial(_measure_read_fps, recording)),
        ]
        if sys.platform == "linux":
            cases.append(
                ("recorded frames on disk", recording, recording, partial(_evict_from_cache, recording))
            )
        for method in ("network", "tikhonov"):
            start_up_s = _profile_reconstruct(method, single_file).duration_s
            yield Metric(f"{method}, one file", start_up_s, "s", "nearly all start-up")
            peak_mb = 0.0
            for label, source, sample, set_cache_state in cases:
                set_cache_state()
                stages = {
                    "read": _measure_read_fps(sample),
                    **_measure_stage_fps(frames[0], method, directory),
                }
                set_cache_state()
                profile = _profile_reconstruct(method, source)
                peak_mb, fps = (
                    max(peak_mb, *profile.memory_mb),
                    LARGE_COUNT / (profile.duration_s - start_up_s),
                )
                note = f"{LARGE_COUNT / profile.duration_s:.0f} with start-up; {frame_label}"
                yield Metric(f"{method}, {LARGE_COUNT:,} {label}", fps, "fps", note)
                note = "one core: " + ", ".join(f"{stage} {rate:.0f} fps" for stage, rate in stages.items())
                yield Metric("  relative to its slowest stage", 100 * fps / min(stages.values()), "%", note)
            note = f"{max(_profile_reconstruct(method, small_set).memory_mb):.0f} MB on {SMALL_COUNT}"
            yield Metric(f"{method}, peak memory on {LARGE_COUNT:,}", peak_mb, "MB", note)


def _write_inputs(frames: list[np.ndarray], directory: Path) -> tuple[Path, Path, Path, Path]:
    """Return one file, directories of SMALL_COUNT and LARGE_COUNT files, and a recording of LARGE_COUNT."""
    originals = write_frames(frames, directory / "originals")
    small_set, large_set, recording = directory / "small", directory / "large", directory / "recording"
    for target, count in ((small_set, SMALL_COUNT), (large_set, LARGE_COUNT)):
        target.mkdir()
        for index in range(count):
            os.link(originals[index % len(originals)], target / f"{index}.png")
    profile_command(
        "record", "--source", small_set, "--out", recording, "--frames", LARGE_COUNT, "--fps", 240
    )
    return originals[0], small_set, large_set, recording


def _profile_reconstruct(method: str, source: Path) -> CommandProfile:
    with TemporaryDirectory(dir=source.parent) as output_directory:
        return profile_command("reconstruct", source, "--method", method, "--out", output_directory)


def _evict_from_cache(recording: Path) -> None:
    for path in recording.iterdir():
        with path.open("rb") as file:
            if sys.platform == "linux":
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@single_threaded_libraries
def _measure_read_fps(source: Path) -> float:
    with open_frames(source) as frames:
        start_time = time.perf_counter()
        deque(frames, maxlen=0)
        return len(frames) / (time.perf_counter() - start_time)


@single_threaded_libraries
def _measure_stage_fps(raw: np.ndarray, method: str, directory: Path) -> dict[str, float]:
    pipeline = Pipeline(PipelineConfig(thread_count=1))
    reconstructor = pipeline.create_reconstructor(method)

    def compute_image() -> np.ndarray:
        return pipeline.tone_mapper.render_image(pipeline.reconstruct_frame(RawFrame(raw), reconstructor))

    write = partial(write_image, directory / "image.png", compute_image(), REPLACE_EXISTING)
    return {
        stage: 1000 / ms
        for stage, ms in time_functions({"compute": compute_image, "write": write}, 1.2).items()
    }
