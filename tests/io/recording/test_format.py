import errno
import json
import os
import shutil
import subprocess
import sys
import zlib
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageSequence

from flatview.io.calibration_file import load_calibration, save_calibration
from flatview.io.frames import open_frames
from flatview.io.recording import segment, writer
from flatview.io.recording.reader import Recording
from flatview.io.recording.verify import verify_recording
from flatview.io.recording.writer import RecordingDeletedError, RecordingWriter
from flatview.optics.frame import CameraSettings, RawFrame
from flatview.processing.file_info import describe_path
from flatview.utils.errors import FileFormatError, FlatviewError, OutputPathError
from support.recordings import (
    create_header,
    create_minimal_calibration,
    create_pixels,
    create_test_frame,
    write_recording,
)

EXPECTED_PIXELS = [create_pixels(index) for index in range(5)]


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(segment, "MAX_SEGMENT_BYTES", 3000)


@pytest.fixture
def directory(tmp_path):
    return write_recording(tmp_path / "prise é 1", focus_mm=250)


def read_tiff_pages(directory):
    pages = []
    for path in sorted(directory.glob("*.tif")):
        with tifffile.TiffFile(path) as tiff:
            pages += [page.asarray() for page in tiff.pages]
    return pages


def test_other_tiff_readers_get_the_same_pixels(directory, caplog):
    segments = sorted(directory.glob("*.tif"))
    assert len(segments) == 2
    assert all(path.stat().st_size <= segment.MAX_SEGMENT_BYTES for path in segments)
    assert np.array_equal(np.concatenate([tifffile.imread(path) for path in segments]), EXPECTED_PIXELS)
    with Image.open(segments[0]) as stack:
        assert np.array_equal([np.array(page) for page in ImageSequence.Iterator(stack)], EXPECTED_PIXELS[:3])
    lines = [json.loads(line) for line in (directory / "frames.jsonl").read_text().splitlines()]
    assert [int(line["crc32"], 16) for line in lines] == [
        zlib.crc32(raw.tobytes()) for raw in EXPECTED_PIXELS
    ]
    assert not caplog.records


def test_frame_metadata_and_calibration_round_trip(directory):
    recording = Recording(directory / "recording.json")
    frame = recording[-1]
    assert (frame.id, frame.settings, frame.bayer, frame.camera_time) == (
        4,
        CameraSettings(8, 1.5, 50),
        "BGGR",
        0.08,
    )
    assert frame.name == "prise é 1_000004.tif"
    assert (recording.focus_mm, recording.fps, recording.damage) == (250, pytest.approx(50), [])
    assert np.array_equal(
        load_calibration(recording.calibration_path).left, create_minimal_calibration().left
    )


def test_segment_opened_alone_keeps_its_scale(tmp_path):
    with closing(RecordingWriter(tmp_path, create_header())) as output:
        output.write_frame(RawFrame(create_pixels(0) >> 6))
    assert np.array_equal(open_frames(tmp_path / "frames_0000.tif")[0].raw, create_pixels(0) >> 6)


def test_gap_does_not_lower_the_frame_rate(tmp_path):
    with closing(RecordingWriter(tmp_path, create_header())) as output:
        for index in range(10):
            output.write_frame(replace(create_test_frame(index), received_time=index / 50 + 30 * (index > 4)))
    assert Recording(tmp_path).fps == pytest.approx(50)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 8))
def test_any_shape_and_length_round_trips(tmp_path_factory, height, width, frame_count):
    directory, shape = tmp_path_factory.mktemp("recording"), (height, width)
    with closing(RecordingWriter(directory, create_header(shape))) as output:
        for index in range(frame_count):
            output.write_frame(create_test_frame(index, shape))
    expected = [create_pixels(index, shape) for index in range(frame_count)]
    assert np.array_equal(read_tiff_pages(directory), expected)
    assert np.array_equal([frame.raw for frame in Recording(directory)], expected)
    assert verify_recording(directory).errors == []


def test_writer_never_overwrites(directory, tmp_path):
    contents = {path: path.read_bytes() for path in directory.iterdir()}
    for path, cause in (
        (directory, "never overwritten"),
        (tmp_path, "not empty"),
        (directory / "frames.jsonl", "a file"),
    ):
        with pytest.raises(OutputPathError, match=cause):
            RecordingWriter(path, create_header())
    assert contents == {path: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("name", "step"),
    [("frames_0001.tif", 7), ("frames.jsonl", 7), ("recording.json", 7), ("calibration.mat", 499)],
)
def test_verify_detects_a_flipped_bit_anywhere(directory, name, step):
    content = (directory / name).read_bytes()
    for position in [*range(0, len(content), step), len(content) - 1]:
        (directory / name).write_bytes(
            content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
        )
        with suppress(FileFormatError):
            assert verify_recording(directory).errors, position


@pytest.mark.parametrize("name", ["frames_0000.tif", "frames.jsonl", "calibration.mat", "events.jsonl"])
def test_every_reader_reports_a_missing_file(directory, caplog, name):
    (directory / name).unlink()
    open_frames(directory)
    assert name in caplog.text
    assert name in verify_recording(directory).errors[0]
    assert name in describe_path(directory)["damage"][0]


def test_every_reader_reports_a_replaced_calibration(directory, caplog):
    save_calibration(create_minimal_calibration(seed=1), directory / "calibration.mat", overwrite=True)
    assert len(open_frames(directory)) == 5
    assert "calibration.mat: has changed" in caplog.text
    assert verify_recording(directory).errors == describe_path(directory)["damage"] == caplog.messages


@pytest.mark.parametrize("is_closed", [True, False])
@pytest.mark.parametrize(
    "edit_lines",
    [
        lambda lines: lines[:1],
        lambda lines: [],
        lambda lines: [*lines[:2], lines[2][:30]],
        lambda lines: lines[:1] + lines[2:],
        lambda lines: [lines[1], lines[0], *lines[2:]],
        lambda lines: lines + lines[-2:],
        lambda lines: [line.replace("frames_0000", "../frames_0000") for line in lines],
    ],
    ids=[
        "truncated",
        "empty",
        "partial line",
        "line removed",
        "swapped",
        "repeated",
        "outside the directory",
    ],
)
def test_frames_of_a_damaged_log_are_recovered_and_reported(directory, caplog, edit_lines, is_closed):
    log_path, events_path = directory / "frames.jsonl", directory / "events.jsonl"
    log_path.write_text("".join(edit_lines(log_path.read_text().splitlines(keepends=True))))
    if not is_closed:
        events_path.write_text(events_path.read_text().splitlines(keepends=True)[0])
    assert np.array_equal([frame.raw for frame in open_frames(directory)], EXPECTED_PIXELS)
    (message,) = caplog.messages
    assert "frames.jsonl" in message
    assert verify_recording(directory).errors == describe_path(directory)["damage"] == [message]


def test_frames_lost_from_log_and_segments_count_as_missing(directory):
    (directory / "frames.jsonl").unlink()
    (directory / "frames_0001.tif").unlink()
    description = describe_path(directory)
    assert (description["frames"], description["missing"]) == (3, 2)


def test_truncated_segment_leaves_other_frames_readable(directory):
    path = directory / "frames_0001.tif"
    path.write_bytes(path.read_bytes()[:-500])
    recording = Recording(directory)
    assert recording.damage == [f"{path}: is truncated"]
    assert np.array_equal(recording[3].raw, create_pixels(3))
    with pytest.raises(FileFormatError, match=r"frames_0001\.tif: is truncated before the end of frame 4"):
        recording[4]


def test_newer_format_is_refused(directory):
    (directory / "recording.json").write_text('{"format_version": 3}')
    with pytest.raises(FileFormatError, match="format 3, from a newer flatview"):
        Recording(directory)


def test_log_entry_cannot_name_a_file_outside_the_directory(directory):
    log_path = directory / "frames.jsonl"
    log_path.write_text(log_path.read_text().replace("frames_0000", "../frames_0000"))
    with pytest.raises(FileFormatError, match="line 1: file"):
        Recording(directory).read_log_entry(0)


def test_text_files_resaved_on_windows_are_readable(directory):
    log_path, header_path = directory / "frames.jsonl", directory / "recording.json"
    log_path.write_bytes(b"\xef\xbb\xbf" + log_path.read_bytes().replace(b"\n", b"\r\n"))
    header_path.write_text(header_path.read_text(), encoding="utf-16")
    assert np.array_equal([frame.raw for frame in Recording(directory)], EXPECTED_PIXELS)


@settings(max_examples=150)
@given(
    st.integers(0, 5),
    st.floats(0, 1),
    st.integers(0, 40) | st.integers(200, 300),
    st.binary(max_size=6) | st.from_regex(rb"\A-?[0-9e]{1,30}\Z"),
)
def test_damage_gives_the_right_frame_or_an_error(
    tmp_path_factory, file_index, fraction, removed_count, inserted
):
    directory = write_recording(tmp_path_factory.mktemp("recording"), 4)
    path = sorted(directory.iterdir())[file_index]
    content = path.read_bytes()
    position = int(fraction * len(content))
    path.write_bytes(content[:position] + inserted + content[position + removed_count :])
    for read in (verify_recording, describe_path):
        with suppress(FlatviewError):
            read(directory)
    readable_count = 0
    for index in range(4):
        with suppress(FileFormatError, IndexError):
            assert np.array_equal(Recording(directory)[index].raw, create_pixels(index))
            readable_count += 1
    # The segments hold three frames and one. One edit of the log can garble two lines.
    minimum_counts = {"recording.json": 0, "frames_0000.tif": 1, "frames_0001.tif": 3, "frames.jsonl": 2}
    assert readable_count >= minimum_counts.get(path.name, 4)


@pytest.mark.parametrize("line_index", [0, 2])
def test_spliced_log_lines_do_not_give_the_wrong_frame(tmp_path, line_index):
    directory = write_recording(tmp_path / "recording", 4)
    lines = (directory / "frames.jsonl").read_bytes().splitlines(keepends=True)
    first, second = lines[line_index : line_index + 2]
    lines[line_index : line_index + 2] = [first[: first.index(b",")] + second[second.index(b",") :]]
    (directory / "frames.jsonl").write_bytes(b"".join(lines))
    recording = Recording(directory)
    assert recording.damage
    assert np.array_equal([frame.raw for frame in recording], [create_pixels(index) for index in range(4)])


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot delete open files")
@pytest.mark.parametrize("name", ["", "frames.jsonl"])
def test_deletion_during_a_recording_is_an_error(tmp_path, name):
    with closing(RecordingWriter(directory := tmp_path / "recording", create_header())) as output:
        output.write_frame(create_test_frame(0))
        (directory / name).unlink() if name else shutil.rmtree(directory)
        for operation in (lambda: output.write_frame(create_test_frame(1)), output.sync):
            with pytest.raises(RecordingDeletedError, match=f"{name or 'directory'} was deleted or moved"):
                operation()


@pytest.mark.parametrize("is_closed", [True, False], ids=["full disk", "crash"])
def test_failure_in_any_write_keeps_every_stored_frame(tmp_path, monkeypatch, caplog, is_closed):
    """Each write in turn stores half of its bytes, and fails. A crash is a copy taken at that moment."""
    write_all = segment.write_all

    def write_or_fail(file, data):
        nonlocal countdown
        countdown -= 1
        if countdown != -1:
            return write_all(file, data)
        data = bytes(data)
        write_all(file, data[: len(data) // 2 if len(data) > segment.LINK_BYTES else 0])
        shutil.copytree(directory, directory.with_suffix(".crash"))
        raise OSError(errno.ENOSPC, "No space left on device")

    for module in (segment, writer):
        monkeypatch.setattr(module, "write_all", write_or_fail)
    for write_index in range(21):
        countdown, directory = -1, tmp_path / str(write_index)
        with (  # noqa: PT012
            closing(RecordingWriter(directory, create_header())) as output,
            pytest.raises(OSError, match="No space"),
        ):
            countdown = write_index
            for index in range(9):
                output.write_frame(create_test_frame(index))
        remains = directory if is_closed else directory.with_suffix(".crash")
        pages = read_tiff_pages(remains)
        assert len(Recording(remains)) == output.frame_count
        assert len(pages) - output.frame_count in ((0,) if is_closed else (0, 1))
        assert all(np.array_equal(page, create_pixels(index)) for index, page in enumerate(pages))
        assert verify_recording(remains).errors == []
    assert not caplog.records


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_recording_is_readable_after_sigkill(tmp_path):
    command = [sys.executable, Path(__file__).with_name("kill_trial.py"), tmp_path, "50", "256", "320"]
    totals = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert totals["kills"] == 50
    assert totals["frames"] > 0
