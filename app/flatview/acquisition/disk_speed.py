"""Measures the sustained recording rate of a disk."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from flatview.io.recording.schema import CameraRecord, RecordingHeader
from flatview.io.recording.writer import RecordingWriter
from flatview.optics.frame import RawFrame

FLEA3_SHAPE, FLEA3_FPS = (1024, 1280), 60
FLEA3_FRAME_BYTES = 2 * FLEA3_SHAPE[0] * FLEA3_SHAPE[1]
_FRAMES_PER_SYNC = 30


def measure_recording_fps(parent_directory: Path, frame_count: int, timeout: float) -> float:
    """Write and flush a temporary recording of `frame_count` Flea3 frames, for at most `timeout` seconds."""
    raw = np.random.default_rng(0).integers(2**16, size=FLEA3_SHAPE, dtype=np.uint16)
    camera = CameraRecord(kind="simulated", model="Noise", shape=FLEA3_SHAPE)
    with (
        tempfile.TemporaryDirectory(prefix=".flatview-speed-", dir=parent_directory) as directory,
        closing(RecordingWriter(Path(directory), RecordingHeader(camera=camera, simulated=True))) as writer,
    ):
        start_time = time.perf_counter()
        while writer.frame_count < frame_count and time.perf_counter() - start_time < timeout:
            writer.write_frame(RawFrame(raw, writer.frame_count))
            if writer.frame_count % _FRAMES_PER_SYNC == 0:
                writer.sync()
        writer.sync()
        return writer.frame_count / (time.perf_counter() - start_time)
