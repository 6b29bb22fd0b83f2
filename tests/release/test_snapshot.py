"""A snapshot written by release 0.4.0: the mean of 8 simulated frames at 2% of full scale."""

import json
from pathlib import Path

import numpy as np

from flatview import open_frames
from flatview.live.session import LiveSession
from flatview.live.snapshot import save_snapshot
from flatview.processing.pipeline import PipelineConfig

DATA_DIRECTORY = Path(__file__).parent / "data" / "snapshot"


def test_raw_frame_opens_at_the_saved_level():
    raw = open_frames(DATA_DIRECTORY / "raw.png")[0].raw
    assert (raw.shape, raw.max(), raw.sum(dtype=np.int64)) == ((256, 320), 1368, 57_608_656)


def test_new_snapshot_keeps_the_files_and_keys_of_the_release(small_calibration_file, tmp_path):
    with LiveSession("sim:still", PipelineConfig(small_calibration_file), fps=20) as session:
        directory = save_snapshot(session.worker.get_result(timeout=60), session.info, tmp_path)
    assert {path.name for path in directory.iterdir()} >= {path.name for path in DATA_DIRECTORY.iterdir()}
    actual, expected = (json.loads((d / "snapshot.json").read_text()) for d in (directory, DATA_DIRECTORY))
    assert list(actual)[: len(expected)] == list(expected)
    for key in ("format", "source", "simulated", "bayer", "gain_db", "fps", "focus_mm"):
        assert actual[key] == expected[key]
