import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from flatview.io import capture_formats, captures
from flatview.io.calibration_file import save_calibration
from flatview.io.datasets import list_pairs
from flatview.io.frames import is_recording, open_frames, share_pixel_scale
from flatview.io.images import write_image
from flatview.utils.errors import FileFormatError
from support.recordings import create_minimal_calibration, create_pixels, write_recording

RAMP = [
    np.uint16(np.linspace(0, peak, 12 * 16).round().reshape(12, 16)) for peak in (900, 1000, 1023, 1024, 1100)
]


@pytest.fixture
def mixed_directory(tmp_path):
    pixels = [create_pixels(index) for index in range(8)]
    write_image(tmp_path / "a.png", pixels[0])
    tifffile.imwrite(tmp_path / "b.tif", np.stack(pixels[1:3]), photometric="minisblack")
    tifffile.imwrite(tmp_path / "c.TIF", pixels[3], byteorder=">")
    np.save(tmp_path / "d.npy", pixels[4:6])
    tifffile.imwrite(tmp_path / "e.tiff", np.stack(pixels[6:]), photometric="minisblack", bigtiff=True)
    (tmp_path / "notes.txt").write_text("not a capture")
    return tmp_path


def write_images(directory, arrays):
    paths = [directory / f"{index}.png" for index in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        write_image(path, array)
    return paths


def test_files_and_stacks_form_one_sequence(mixed_directory, caplog):
    with open_frames(mixed_directory) as frames:
        assert np.array_equal([frame.raw for frame in frames], [create_pixels(index) for index in range(8)])
        assert [frame.name for frame in frames][:4] == ["a.png", "b_0000.tif", "b_0001.tif", "c.TIF"]
        assert (frames.calibration_path, frames.focus_mm, frames.simulated) == (None, None, False)
    assert not caplog.records


def test_frames_can_be_read_concurrently(mixed_directory):
    with open_frames(mixed_directory) as frames, ThreadPoolExecutor(4) as executor:
        indices = list(range(8)) * 10
        actual = [frame.raw for frame in executor.map(frames.__getitem__, indices)]
    assert np.array_equal(actual, [*map(create_pixels, indices)])


def test_damaged_file_is_one_frame_that_raises(mixed_directory):
    (mixed_directory / "b.tif").write_bytes(b"II*\0\xff")
    with open_frames(mixed_directory) as frames:
        with pytest.raises(FileFormatError, match=r"b\.tif"):
            frames[1]
        assert frames.get_name(1) == "b.tif"
        assert np.array_equal(frames[2].raw, create_pixels(3))


def test_skipped_image_files_are_named(mixed_directory, caplog):
    write_image(mixed_directory / "photograph.jpg", np.zeros((8, 8, 3)))
    save_calibration(create_minimal_calibration(), mixed_directory / "calibration.mat")
    assert len(open_frames(mixed_directory)) == 8
    (message,) = caplog.messages
    assert message.endswith(": calibration.mat, photograph.jpg")


def test_source_without_frames_is_an_error(tmp_path):
    with pytest.raises(FileFormatError, match="holds no captures"):
        open_frames(tmp_path)
    with pytest.raises(FileFormatError, match="No such file"):
        open_frames(tmp_path / "absent.png")
    assert not is_recording(tmp_path)
    assert is_recording(write_recording(tmp_path, frame_count=0))
    with pytest.raises(FileFormatError, match="holds no frames"):
        open_frames(tmp_path)


@pytest.mark.parametrize("source", ["stack.tif", "stack.npy", "directory"])
def test_source_has_one_scale_and_one_notice(tmp_path, caplog, source):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack(RAMP), photometric="minisblack")
    np.save(tmp_path / "stack.npy", np.float32(RAMP))
    write_images(tmp_path / "directory", RAMP)
    with open_frames(tmp_path / source) as frames:
        assert np.array_equal([frame.raw for frame in frames], np.stack(RAMP) << 4)
    (message,) = caplog.messages
    assert "assuming 12 bits" in message


def test_files_opened_together_share_a_scale(tmp_path):
    sequences = [open_frames(path) for path in write_images(tmp_path, RAMP)]
    share_pixel_scale(sequences)
    assert np.array_equal([frames[0].raw for frames in sequences], np.stack(RAMP) << 4)


def test_pairs_share_a_scale_that_survives_pickling(tmp_path):
    write_images(tmp_path / "captures", RAMP)
    write_images(tmp_path / "pictures", RAMP)
    pairs = list_pairs(tmp_path)
    assert np.array_equal([pair.read_frame().raw for pair in pairs], np.stack(RAMP) << 4)
    assert np.array_equal(pickle.loads(pickle.dumps(pairs[0])).read_frame().raw, RAMP[0] << 4)
    assert np.array_equal(list_pairs(tmp_path, bit_depth=14)[0].read_frame().raw, RAMP[0] << 2)


def test_dim_frame_among_16_bit_frames_keeps_its_level(tmp_path, caplog):
    write_images(tmp_path, [RAMP[0], create_pixels(0)])
    assert np.array_equal(open_frames(tmp_path)[0].raw, RAMP[0])
    assert "0.png: fits a bit depth of 10, but is read as 16 bits" in caplog.text


def test_long_source_is_sampled_and_an_unsampled_peak_is_reported(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(captures, "SAMPLED_PIXEL_COUNT", 10 * RAMP[0].size)
    read_samples, decoded_paths = capture_formats.CaptureFile.read_samples, []
    monkeypatch.setattr(
        capture_formats.CaptureFile,
        "read_samples",
        lambda file, index: decoded_paths.append(file.path) or read_samples(file, index),
    )
    write_images(tmp_path, [RAMP[4] if index == 50 else RAMP[0] for index in range(100)])
    arrays = [frame.raw for frame in open_frames(tmp_path)]
    assert len(decoded_paths) == 110
    assert np.array_equal(arrays[50:52], [RAMP[4] << 4, RAMP[0] << 4])
    assert "50.png: exceeds the assumed bit depth of 10" in caplog.messages[1]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["captures/a.png"], "has no pictures/"),
        (["captures/a.png", "pictures/b.png"], "a.png: has no image of the same name"),
        (["captures/a.png", "captures/a.pgm", "pictures/a.png"], "share a name"),
    ],
)
def test_invalid_pair_directory_names_the_cause(tmp_path, names, cause):
    for name in names:
        write_image(tmp_path / name, create_pixels(0))
    with pytest.raises(FileFormatError, match=cause):
        list_pairs(tmp_path)
