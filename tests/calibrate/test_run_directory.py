import json
import shutil

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from flatview.calibrate.run_directory import CalibrationRun
from flatview.io.frames import open_frames
from flatview.utils.errors import FileFormatError, FlatviewError
from support.rigs import capture_run, create_rig

FILE_NAMES = ["run.json", "patterns.npy", "shots/white.tif"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return capture_run(create_rig(), tmp_path_factory.mktemp("run"))


def read_modified_copy(run, directory, name, content):
    """Return the patterns and the white frame of a copy of `run` in which file `name` has `content`."""
    (directory / "shots").mkdir()
    for file_name in FILE_NAMES:
        shutil.copy(run.directory / file_name, directory / file_name)
    (directory / name).write_bytes(content)
    copy = CalibrationRun(directory)
    return copy.random_patterns, copy.read_frame("white").raw


@pytest.mark.parametrize("name", ["dark", "white"])
def test_stored_frame_carries_pixel_scale_and_bayer_order(run, name):
    with open_frames(run.directory / "shots" / f"{name}.tif") as frames:
        assert frames[0].bayer == "GRBG"
        np.testing.assert_allclose(frames[0].raw / 65535, run.read_frame(name).raw, atol=1e-6)


def test_newer_format_version_is_rejected(run, tmp_path):
    manifest = json.loads((run.directory / "run.json").read_text()) | {"format": 9}
    with pytest.raises(FileFormatError, match="format 9, from a newer flatview"):
        read_modified_copy(run, tmp_path, "run.json", json.dumps(manifest).encode())


@given(name=st.sampled_from(FILE_NAMES), fraction=st.floats(0, 0.999))
def test_truncated_file_is_rejected_by_name(run, tmp_path_factory, name, fraction):
    content = (run.directory / name).read_bytes()
    with pytest.raises(FileFormatError, match=name.removeprefix("shots/")):
        read_modified_copy(run, tmp_path_factory.mktemp("cut"), name, content[: int(fraction * len(content))])


@given(name=st.sampled_from(FILE_NAMES), offset=st.integers(0, 700), junk=st.binary(max_size=6))
@example(name="run.json", offset=0, junk=b"")
@example(name="shots/white.tif", offset=700, junk=b"pixels")
def test_corrupt_file_is_rejected_or_read_consistently(run, tmp_path_factory, name, offset, junk):
    original = (run.directory / name).read_bytes()
    content = original[:offset] + junk + original[offset + len(junk) :]
    pixel_offset = len(original) - 2 * run.read_frame("white").raw.size
    is_readable = content == original or (name == "shots/white.tif" and offset >= pixel_offset)
    try:
        patterns, white = read_modified_copy(run, tmp_path_factory.mktemp("corrupt"), name, content)
    except FlatviewError:
        assert not is_readable
        return
    assert (patterns.shape, white.shape) == ((7, 64, 64), (256, 320))
    assert np.count_nonzero(patterns != run.random_patterns) <= len(junk)
    if is_readable:
        assert np.count_nonzero(white != run.read_frame("white").raw) <= len(junk)
