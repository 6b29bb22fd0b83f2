"""Kills a recorder with SIGKILL at random times, and checks what remains. Needs `os.fork`.

    python tests/io/recording/kill_trial.py DIRECTORY KILL_COUNT HEIGHT WIDTH

The recorder gets frames as fast as it writes them, and its segments are short, so that most kills fall
inside a write and some at a change of segment.
"""

import json
import logging
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile

from flatview.acquisition.recorder import Recorder
from flatview.io.recording import segment
from flatview.io.recording.reader import JsonLines, Recording
from flatview.io.recording.schema import CameraRecord, RecordingHeader
from flatview.io.recording.verify import verify_recording
from flatview.io.recording.writer import PAGE_OVERHEAD_BYTES, RecordingWriter
from flatview.optics.frame import RawFrame


class FailingHandler(logging.Handler):
    def emit(self, record):
        raise AssertionError(f"tifffile logged: {record.getMessage()}")


def record_until_killed(directory, base_pixels):
    header = RecordingHeader(camera=CameraRecord(kind="simulated", model="Noise", shape=base_pixels.shape))
    recorder = Recorder(writer := RecordingWriter(directory, header))
    for index in range(20_000):
        while index - writer.frame_count > 8:
            time.sleep(0.0001)
        recorder.submit_frame(RawFrame(base_pixels + np.uint16(index), index))


def kill_recorder(directory, base_pixels, frame_count, delay):
    if (child_pid := os.fork()) == 0:
        try:
            record_until_killed(directory, base_pixels)
        finally:
            os._exit(1)
    while (
        not (directory / "recording.json").exists()
        or len(JsonLines(directory / "frames.jsonl")) < frame_count
    ):
        assert os.waitpid(child_pid, os.WNOHANG) == (0, 0), "the recorder exited"
        time.sleep(0.0005)
    time.sleep(delay)
    os.kill(child_pid, signal.SIGKILL)
    assert os.WTERMSIG(os.waitpid(child_pid, 0)[1]) == signal.SIGKILL


def check_recording(directory, base_pixels):
    page_count = trailing_bytes = 0
    for path in sorted(directory.glob("*.tif")):
        with tifffile.TiffFile(path) as tiff:
            for page in tiff.pages:
                assert np.array_equal(page.asarray(), base_pixels + np.uint16(page_count)), "partial page"
                page_count += 1
            trailing_bytes = path.stat().st_size - page.dataoffsets[0] - base_pixels.nbytes
    recording = Recording(directory)
    assert all(
        np.array_equal(frame.raw, base_pixels + np.uint16(index)) for index, frame in enumerate(recording)
    )
    assert page_count - len(recording) in (0, 1)
    assert verify_recording(directory).errors == []
    if len(recording):
        entry = recording.get_entry(random.randrange(len(recording)))
        with (directory / entry.file).open("r+b") as file:
            position = file.seek(entry.offset + random.randrange(base_pixels.nbytes))
            byte = file.read(1)[0]
            file.seek(position)
            file.write(bytes([byte ^ 1]))
        assert verify_recording(directory).errors
    is_inside_page = trailing_bytes > PAGE_OVERHEAD_BYTES or any(directory.glob(".frames*"))
    return Counter(
        kills=1,
        frames=len(recording),
        inside_a_page=int(is_inside_page),
        unlogged=page_count - len(recording),
    )


def main(parent, kill_count, height, width):
    random.seed(0)
    logging.getLogger("tifffile").addHandler(FailingHandler())
    base_pixels = np.random.default_rng(0).integers(2**16, size=(height, width), dtype=np.uint16)
    segment.MAX_SEGMENT_BYTES = 7 * (base_pixels.nbytes + PAGE_OVERHEAD_BYTES)
    totals = Counter()
    for index in range(kill_count):
        directory = parent / f"kill-{index}"
        kill_recorder(
            directory, base_pixels, random.randrange(16), random.uniform(0, 0.001 + base_pixels.nbytes / 2e8)
        )
        totals.update(check_recording(directory, base_pixels))
        shutil.rmtree(directory)
    print(json.dumps(totals))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
