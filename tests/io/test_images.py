import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps

from flatview.io.frames import open_frames
from flatview.io.images import decode_image, get_raw_suffix, read_image, write_image, write_raw_image
from flatview.optics.frame import PlanarFrame, RawFrame
from flatview.utils.errors import OutputPathError
from flatview.utils.output import REPLACE_EXISTING

SHAPES = st.builds(
    lambda height, width, channels: (height, width, *channels),
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from([(), (3,)]),
)
RGB = np.random.default_rng(0).integers(2**16, size=(12, 16, 3), dtype=np.uint16)


def decode_as_rgb(path):
    samples = decode_image(path)
    return samples[..., ::-1] if samples.ndim == 3 else samples


@given(arrays(st.sampled_from([np.uint8, np.uint16]), SHAPES), st.booleans())
def test_png_round_trip_is_exact(tmp_path_factory, samples, is_transposed):
    samples = samples.swapaxes(0, 1) if is_transposed else samples
    write_image(path := tmp_path_factory.getbasetemp() / "exact.png", samples, REPLACE_EXISTING)
    np.testing.assert_array_equal(decode_as_rgb(path), samples, strict=True)


def test_png_with_many_chunks_round_trips(tmp_path):
    samples = np.random.default_rng(0).integers(65536, size=(1200, 1280, 3), dtype=np.uint16)
    write_image(tmp_path / "large.PNG", samples)
    assert np.array_equal(decode_as_rgb(tmp_path / "large.PNG"), samples)


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_planar_16_bit_tiff_is_read_as_rgb(tmp_path, compression):
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(RGB, -1, 0), **options)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), RGB / 65535, atol=1e-6)


def test_min_is_white_tiff_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 65535 - RGB[..., 0], photometric="miniswhite")
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[..., 1], RGB[..., 0] / 65535, atol=1e-6)
    np.testing.assert_array_equal(open_frames(tmp_path / "a.tif")[0].raw, RGB[..., 0])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_orientation_agrees_with_pillow(tmp_path, orientation):
    grey = (RGB[..., 0] >> 8).astype(np.uint8)
    image = Image.fromarray(grey)
    image.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))
    tifffile.imwrite(tmp_path / "a.tif", grey, extratags=[(274, "H", 1, orientation)])
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[..., 0], expected / 255, atol=1e-6)
    np.testing.assert_array_equal(open_frames(tmp_path / "a.tif")[0].raw >> 8, expected)


def test_palette_tiff_is_read_as_its_colours(tmp_path):
    image = Image.fromarray((RGB >> 8).astype(np.uint8)).quantize()
    image.save(tmp_path / "a.tif")
    np.testing.assert_allclose(read_image(tmp_path / "a.tif") * 255, image.convert("RGB"), atol=1.01)


def test_ppm_is_scaled_by_its_maximum_value(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 16 12 4095\n" + (RGB >> 4).astype(">u2").tobytes())
    np.testing.assert_allclose(read_image(tmp_path / "a.ppm"), (RGB >> 4) / 4095, atol=1e-6)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize("bayer", ["RGGB", None])
def test_dim_raw_image_keeps_its_scale_and_bayer_order(tmp_path, caplog, suffix, bayer):
    raw = RGB[..., 0] >> 5
    write_raw_image(path := tmp_path / f"dim{suffix}", RawFrame(raw, bayer=bayer))
    frame = open_frames(path, bit_depth=12)[0]
    np.testing.assert_array_equal(frame.raw, raw, strict=True)
    np.testing.assert_array_equal(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), raw)
    assert (frame.bayer, caplog.messages) == (bayer, [])


@pytest.mark.parametrize(
    "frame",
    [RawFrame(np.float32(RGB[..., 0] / 65535 - 0.5)), PlanarFrame(np.full((4, 12, 16), 0.25, np.float32))],
    ids=["signed", "planes"],
)
def test_frame_that_16_bits_cannot_hold_is_written_only_as_npy(tmp_path, frame):
    with pytest.raises(OutputPathError, match=r"use \.npy"):
        write_raw_image(tmp_path / "a.png", frame)
    write_raw_image(path := tmp_path / f"a{get_raw_suffix(frame)}", frame)
    with open_frames(path) as frames:
        np.testing.assert_array_equal(frames[0].raw, frame.raw)
