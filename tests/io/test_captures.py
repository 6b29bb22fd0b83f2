import struct
import zlib

import cv2
import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from flatview.io.captures import convert_array_to_frame
from flatview.io.frames import open_frames
from flatview.optics.bayer import get_plane_views
from flatview.optics.frame import FULL_SCALE, PlanarFrame
from flatview.utils.errors import FileFormatError, FlatviewError, ParameterError, ShapeError
from support.cameras import create_small_calibration

RAW = np.random.default_rng(0).integers(200, 800, (32, 40), np.uint16) << 6
SENSOR_RAW = np.random.default_rng(0).integers(500, 540, (256, 320), np.uint16) << 6
PLANES = np.random.default_rng(1).random((4, 12, 16), np.float32)
WRITERS = {
    ".npy": np.save,
    ".tif": lambda path, array: tifffile.imwrite(path, array, byteorder=">"),
    ".mat": lambda path, array: scipy.io.savemat(path, {"capture": array, "exposure": 8.0}),
    ".raw": lambda path, array: array.tofile(path),
}


def read_arrays(path, **options):
    with open_frames(path, **options) as frames:
        return [frame.raw for frame in frames]


def save_array(path, array):
    if path.suffix in WRITERS:
        WRITERS[path.suffix](path, array)
    else:
        path.write_bytes(cv2.imencode(path.suffix, array)[1])
    return path


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm", ".npy", ".mat"])
@pytest.mark.parametrize("bit_depth", [16, 10, 12])
def test_bit_depth_is_inferred_in_every_container(tmp_path, caplog, suffix, bit_depth):
    np.testing.assert_array_equal(
        read_arrays(save_array(tmp_path / f"é a{suffix}", RAW >> 16 - bit_depth)), [RAW]
    )
    assert [f"assuming {bit_depth} bits" in message for message in caplog.messages] == [True] * (
        bit_depth < 16
    )


@pytest.mark.parametrize("bit_depth", [10, 11, 12, 13, 14, 15])
def test_clipped_samples_are_at_full_scale(bit_depth):
    counts = np.minimum(RAW * 1.9, 65535).astype(np.uint16) >> 16 - bit_depth
    raw = convert_array_to_frame(counts).raw
    assert np.mean(raw >= FULL_SCALE) == pytest.approx(np.mean(RAW * 1.9 >= FULL_SCALE), abs=0.01)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy"])
@pytest.mark.parametrize("alpha", [[], [np.full_like(RAW, 65535)]], ids=["rgb", "rgba"])
def test_equal_colour_channels_are_one_mosaic(tmp_path, suffix, alpha):
    np.testing.assert_array_equal(
        read_arrays(save_array(tmp_path / f"a{suffix}", np.dstack([RAW] * 3 + alpha))), [RAW]
    )


@pytest.mark.parametrize(
    "stored",
    [(RAW >> 8).astype(np.uint8), RAW / 65535, RAW.astype(float), RAW.astype(int), RAW.astype(">u2")],
)
def test_other_dtypes_are_scaled_to_16_bits(stored):
    np.testing.assert_allclose(
        convert_array_to_frame(stored).raw, RAW, atol=256 if stored.dtype == np.uint8 else 1
    )


def test_dark_frame_with_padding_bits_stays_16_bit():
    dark = RAW // 64 // 64 * 64
    np.testing.assert_array_equal(convert_array_to_frame(dark).raw, dark)


def test_signed_mosaic_keeps_negative_values():
    signed = np.float32((RAW - RAW.mean()) / 65535)
    np.testing.assert_array_equal(convert_array_to_frame(signed).raw, signed, strict=True)
    counts = (RAW >> 4).astype(np.int16) - 2000
    np.testing.assert_allclose(convert_array_to_frame(counts, 12).raw, counts * 16.0 / 65535, atol=1e-6)


def test_explicit_bit_depth_replaces_inference(tmp_path, caplog):
    path = save_array(tmp_path / "a.png", RAW >> 6)
    np.testing.assert_array_equal(read_arrays(path, bit_depth=12), [RAW >> 2])
    assert not caplog.records
    with pytest.raises(FileFormatError, match=r"a\.png: holds values up to 798, .* is 255"):
        read_arrays(path, bit_depth=8)
    with pytest.raises(ParameterError, match="bit_depth is 17"):
        open_frames(path, bit_depth=17)


@pytest.mark.parametrize("max_value", [1023, 4095, 16383, 1000])
def test_pgm_is_scaled_by_its_maximum_value(tmp_path, caplog, max_value):
    header = f"P5\n# camera 1\n40 32\n{max_value}\n".encode()
    (tmp_path / "a.pgm").write_bytes(header + (RAW >> 6).astype(">u2").tobytes())
    np.testing.assert_allclose(
        read_arrays(tmp_path / "a.pgm", bit_depth=10)[0] / 65535, (RAW >> 6) / max_value, rtol=1e-3
    )
    assert not caplog.records


@pytest.mark.parametrize("stored", [RAW >> 6, RAW >> 2], ids=["low bits", "scaled up"])
def test_png_significant_bits_chunk_sets_the_scale(tmp_path, stored):
    content, chunk = cv2.imencode(".png", stored)[1].tobytes(), b"sBIT\x0c"
    chunk = struct.pack(">I", 1) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "a.png").write_bytes(content[:33] + chunk + content[33:])
    np.testing.assert_array_equal(read_arrays(tmp_path / "a.png"), [RAW >> 2])


@pytest.mark.parametrize(
    "options",
    [
        {"extratags": [(281, "H", 1, 4095)]},
        {"extratags": [(50717, "H", 1, 4095)]},
        {"description": '<Pixels SignificantBits="12"/>', "metadata": None},
        {"bitspersample": 12},
    ],
    ids=["MaxSampleValue", "WhiteLevel", "OME", "packed"],
)
def test_tiff_tags_set_the_scale(tmp_path, caplog, options):
    try:
        tifffile.imwrite(tmp_path / "a.tif", RAW >> 6, **options)
    except NotImplementedError:
        pytest.skip("this version of imagecodecs reads packed integers, but cannot write them")
    np.testing.assert_array_equal(read_arrays(tmp_path / "a.tif"), [RAW >> 2])
    assert not caplog.records


@pytest.mark.parametrize("compression", ["lzw", "zlib", "packbits", "zstd"])
def test_compressed_tiff_is_decoded(tmp_path, compression):
    tifffile.imwrite(tmp_path / "a.tif", RAW, compression=compression)
    np.testing.assert_array_equal(read_arrays(tmp_path / "a.tif"), [RAW])


@pytest.mark.parametrize("options", [{"imagej": True}, {"imagej": True, "byteorder": ">"}, {}])
def test_stack_with_one_directory_has_all_its_frames(tmp_path, options):
    stack = np.stack([RAW + 64 * index for index in range(5)])
    tifffile.imwrite(path := tmp_path / "a.tif", stack, truncate=True, **options)
    np.testing.assert_array_equal(read_arrays(path), stack)
    np.testing.assert_array_equal(read_arrays(tmp_path), stack)
    path.write_bytes(path.read_bytes()[: 3 * RAW.nbytes])
    with pytest.raises(FileFormatError, match="truncated"):
        read_arrays(path)


@pytest.mark.parametrize("stored", [PLANES, np.moveaxis(PLANES, 0, -1)], ids=["planes first", "planes last"])
def test_cropped_planes_are_a_planar_frame(tmp_path, stored):
    np.testing.assert_array_equal(read_arrays(save_array(tmp_path / "a.npy", stored)), [PLANES])
    assert isinstance(convert_array_to_frame(stored), PlanarFrame)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("bayer", ["BGGR", "GRBG"])
def test_uncropped_planes_are_interleaved(tmp_path, axis, bayer):
    path = save_array(tmp_path / "a.npy", np.stack(get_plane_views(SENSOR_RAW, bayer), axis))
    np.testing.assert_array_equal(
        read_arrays(path, calibration=create_small_calibration(bayer=bayer)), [SENSOR_RAW]
    )


@pytest.mark.parametrize("suffix", [".npy", ".mat"])
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("scale", [1, 1 / 65535], ids=["counts", "floats"])
def test_four_sensor_sized_arrays_are_four_frames(tmp_path, suffix, axis, scale):
    frames = [SENSOR_RAW + 64 * index for index in range(4)]
    path = save_array(tmp_path / f"a{suffix}", np.stack(frames, axis) * scale)
    np.testing.assert_array_equal(read_arrays(path, calibration=create_small_calibration()), frames)


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".mat"])
def test_stack_has_all_its_frames(tmp_path, suffix):
    stack = np.stack([RAW + 64 * index for index in range(5)])
    np.testing.assert_array_equal(read_arrays(save_array(tmp_path / f"a{suffix}", stack)), stack)


def test_bmp_and_matlab_v73_files_are_read(tmp_path):
    save_array(tmp_path / "a.bmp", (RAW >> 8).astype(np.uint8))
    with h5py.File(tmp_path / "b.mat", "w", userblock_size=512) as file:
        file["capture"] = RAW.T
    with (tmp_path / "b.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    np.testing.assert_allclose(read_arrays(tmp_path), [RAW, RAW], atol=256)


def test_headerless_file_takes_its_shape_from_the_calibration(tmp_path):
    path, calibration = tmp_path / "a.raw", create_small_calibration()
    for stored, frame_count in (
        (SENSOR_RAW, 1),
        (np.stack([SENSOR_RAW] * 3), 3),
        (np.uint8(SENSOR_RAW >> 8), 1),
    ):
        np.testing.assert_allclose(
            read_arrays(save_array(path, stored), calibration=calibration),
            [SENSOR_RAW] * frame_count,
            atol=256,
        )
    with pytest.raises(FileFormatError, match="has 2,560 bytes; a headerless 256×320 frame"):
        open_frames(save_array(path, RAW), calibration=calibration)


@pytest.mark.parametrize("suffix", [".pgm", ".npy"])
@pytest.mark.parametrize("shift", [0, 4])
def test_swapped_bytes_give_a_warning(tmp_path, caplog, suffix, shift):
    read_arrays(save_array(tmp_path / f"good{suffix}", SENSOR_RAW >> shift))
    assert "byte order" not in caplog.text
    read_arrays(save_array(tmp_path / f"swapped{suffix}", (SENSOR_RAW >> shift).byteswap()))
    assert f"swapped{suffix}: looks like noise" in caplog.text


def test_pickle_is_never_loaded(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "executed").touch, ()

    np.save(tmp_path / "a.npy", np.array([Payload()]))
    with pytest.raises(FileFormatError, match=r"a\.npy"):
        read_arrays(tmp_path / "a.npy")
    assert not (tmp_path / "executed").exists()


def test_colour_image_is_refused(tmp_path):
    with pytest.raises(ShapeError, match="colour image"):
        read_arrays(save_array(tmp_path / "a.png", np.dstack([RAW, RAW // 2, RAW])))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e6, -1e6])
def test_value_outside_16_bits_is_refused(value):
    with pytest.raises(FileFormatError, match="NaN or beyond"):
        convert_array_to_frame(np.where(RAW.max() == RAW, value, 0.5))


def test_image_above_the_pixel_limit_is_refused(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "a.png")
    with pytest.raises(FileFormatError, match="the limit is"):
        read_arrays(tmp_path / "a.png")


@settings(max_examples=80)
@given(st.sampled_from([".png", ".tif", ".pgm", ".npy", ".mat"]), st.floats(0, 0.9))
def test_truncated_file_is_named(tmp_path, suffix, kept_fraction):
    path = save_array(tmp_path / f"cut{suffix}", np.stack([RAW] * 5) if suffix == ".tif" else RAW)
    content = path.read_bytes()
    path.write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(FlatviewError, match=rf"cut\{suffix}: [^\n]+$"):
        read_arrays(path)


@pytest.mark.parametrize("frame_count", [3, 4])
def test_tiff_stack_stored_as_colour_planes_gives_frames(tmp_path, frame_count):
    stack = np.stack([SENSOR_RAW + 64 * index for index in range(frame_count)])
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="rgb", planarconfig="separate")
    for path in (tmp_path, tmp_path / "a.tif"):
        np.testing.assert_array_equal(read_arrays(path, calibration=create_small_calibration()), stack)


@pytest.mark.parametrize("thumbnail_index", [0, 2])
def test_tiff_thumbnail_is_not_a_frame(tmp_path, thumbnail_index):
    pages = [(RAW, 0), (RAW + 64, 0)]
    pages.insert(thumbnail_index, (RAW[::4, ::4], tifffile.FILETYPE.REDUCEDIMAGE))
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for samples, subfile_type in pages:
            writer.write(samples, subfiletype=subfile_type)
    np.testing.assert_array_equal(read_arrays(tmp_path / "a.tif"), [RAW, RAW + 64])


@pytest.mark.parametrize(("suffix", "axes"), [(".mat", (2, 3, 1, 0)), (".npy", (0, 1, 2, 3))])
@pytest.mark.parametrize("frame_count", [1, 3, 4])
def test_stack_with_channel_axis_gives_frames(tmp_path, suffix, axes, frame_count):
    stack = np.stack([RAW + 64 * index for index in range(frame_count)])
    path = save_array(tmp_path / f"a{suffix}", stack[:, None].transpose(axes))
    np.testing.assert_array_equal(read_arrays(path), stack)


def test_ascii_pgm_needs_no_final_newline(tmp_path):
    (path := tmp_path / "a.pgm").write_text("P2 40 32 1023\n" + " ".join(map(str, (RAW >> 6).flat)))
    np.testing.assert_array_equal(read_arrays(path), [RAW])


def test_png_or_pgm_with_several_frames_is_refused(tmp_path):
    first, second = (Image.fromarray((SENSOR_RAW >> shift).astype(np.uint8)) for shift in (8, 9))
    first.save(tmp_path / "a.png", save_all=True, append_images=[second])
    (tmp_path / "a.pgm").write_bytes(2 * cv2.imencode(".pgm", SENSOR_RAW)[1].tobytes())
    for name in ("a.png", "a.pgm"):
        with pytest.raises(FileFormatError, match="several frames"):
            read_arrays(tmp_path / name)
