import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from flatview.io.images import write_image
from flatview.lightfield.formats import (
    find_light_fields,
    is_light_field,
    read_coded_image,
    read_ground_truth_disparity,
    read_views,
    write_mosaic,
)
from flatview.utils.errors import FileFormatError, FlatviewError, ShapeError
from flatview.utils.images import to_float32
from flatview.utils.output import REPLACE_EXISTING
from support.light_fields import create_planar_views

# Grid size, and the file name of the view at (row, column).
NAMING_SCHEMES = {
    "hci": (9, lambda row, column: f"input_Cam{9 * row + column:03d}.png"),
    "stanford": (17, lambda row, column: f"out_{row:02d}_{column:02d}_-{800 - row}.5_10{column}.25_.png"),
    "one-based grid": (7, lambda row, column: f"vue é_{row + 1}_{column + 1}.PNG"),
    "one-based numbers": (8, lambda row, column: f"{8 * row + column + 1}.tif"),
}


def write_view_directory(directory, views, scheme):
    size, get_name = NAMING_SCHEMES[scheme]
    margin = (size - 7) // 2
    padded_views = np.pad(views, [(margin, size - 7 - margin)] * 2 + [(0, 0)] * 3)
    for row, column in np.ndindex(size, size):
        write_image(directory / get_name(row, column), padded_views[row, column])


@pytest.mark.parametrize("shape", [(56, 84), (28, 28), (33, 47)])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_mosaic_round_trip_is_exact(tmp_path, shape, scale):
    views = create_planar_views(0.6, *shape) * scale
    write_mosaic(tmp_path / "m.png", views)
    assert np.array_equal(read_views(tmp_path / "m.png"), views)
    assert is_light_field(tmp_path / "m.png")


def test_planar_16_bit_tiff_mosaic_is_read_exactly(tmp_path):
    views = create_planar_views(0.6, 28, 28) * np.uint16(257)
    planes = views.transpose(4, 0, 2, 1, 3).reshape(3, 196, 196)
    tifffile.imwrite(
        tmp_path / "m.tif", planes, photometric="rgb", planarconfig="separate", compression="lzw"
    )
    assert np.array_equal(read_views(tmp_path / "m.tif"), views)


def test_coded_image_uses_pgm_maximum_value(tmp_path):
    (tmp_path / "c.pgm").write_bytes(b"P5 4 4 4095\n" + np.full(16, 1024, ">u2").tobytes())
    assert to_float32(read_coded_image(tmp_path / "c.pgm")) == pytest.approx(0.25, abs=1e-3)


@pytest.mark.parametrize("padding_mode", ["constant", "edge"])
@pytest.mark.parametrize("disparity", [0, -1.2])
def test_lenslet_image_yields_central_views(tmp_path, padding_mode, disparity):
    views = create_planar_views(disparity, 40, 56) * np.uint16(257)
    lenslets = np.pad(views, [(3, 4)] * 2 + [(0, 0)] * 3, padding_mode).transpose(2, 0, 3, 1, 4)
    cv2.imwrite(str(tmp_path / "eslf.png"), cv2.cvtColor(lenslets.reshape(560, 784, 3), cv2.COLOR_RGB2BGRA))
    assert np.array_equal(read_views(tmp_path / "eslf.png"), views)


@pytest.mark.parametrize("scheme", NAMING_SCHEMES)
def test_view_directory_yields_central_views(tmp_path, scheme):
    views, directory = create_planar_views(0.5, 12, 16), tmp_path / "scene"
    write_view_directory(directory, views, scheme)
    write_image(directory / "depth_2.png", views[0, 0, :5])
    assert np.array_equal(read_views(directory), views)
    assert find_light_fields(tmp_path) == find_light_fields(directory) == [directory]


@pytest.mark.parametrize(
    ("scheme", "position", "message"),
    [
        ("hci", (4, 4), "number 40 is missing from its 9×9 grid"),
        ("hci", (0, 0), "number 0 is missing"),
        ("hci", (8, 8), "number 80 is missing"),
        ("one-based grid", (1, 4), "at row 2, column 5 is missing from its 7×7 grid"),
    ],
)
def test_error_names_missing_view(tmp_path, scheme, position, message):
    write_view_directory(tmp_path, create_planar_views(0.5, 8, 8), scheme)
    (tmp_path / NAMING_SCHEMES[scheme][1](*position)).unlink()
    with pytest.raises(FileFormatError, match=message):
        read_views(tmp_path)


def test_error_names_view_with_different_shape(tmp_path):
    write_view_directory(tmp_path, create_planar_views(0.5, 8, 8), "hci")
    write_image(tmp_path / "input_Cam041.png", np.zeros((9, 8, 3)), REPLACE_EXISTING)
    with pytest.raises(ShapeError, match=r"input_Cam041\.png: differs in size"):
        read_views(tmp_path)


def test_numbered_mosaics_are_separate_light_fields(tmp_path):
    for index in range(3):
        write_mosaic(tmp_path / f"scene{index}.png", create_planar_views(0.5, 32, 32))
    assert len(find_light_fields(tmp_path)) == 3


def test_photograph_is_not_detected_as_mosaic(tmp_path, caplog):
    write_image(tmp_path / "p.png", create_planar_views(0, 140, 140)[3, 3])
    assert not is_light_field(tmp_path / "p.png")
    read_views(tmp_path / "p.png")
    assert "may not be a mosaic" in caplog.text


def test_reversed_rows_give_warning_unless_flipped(tmp_path, caplog):
    views = create_planar_views(0.8)
    write_mosaic(tmp_path / "m.png", views[::-1])
    assert np.array_equal(read_views(tmp_path / "m.png", "rows"), views)
    assert not caplog.text
    read_views(tmp_path / "m.png")
    assert "opposite signs" in caplog.text


def test_ground_truth_disparity_is_found_and_validated(tmp_path):
    expected = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.save(tmp_path / "a_disparity.npy", expected)
    cv2.imwrite(str(tmp_path / "gt_disp_lowres.pfm"), expected)
    np.save(tmp_path / "pickled_disparity.npy", np.array([{}]))
    assert np.array_equal(read_ground_truth_disparity(tmp_path / "a_7x7.png", (3, 4)), expected)
    assert np.array_equal(read_ground_truth_disparity(tmp_path, (3, 4)), expected)
    assert read_ground_truth_disparity(tmp_path / "b.png", (3, 4)) is None
    for name in ("a.png", "pickled.png"):
        with pytest.raises(FlatviewError, match=r"_disparity\.npy"):
            read_ground_truth_disparity(tmp_path / name, (4, 4))


@pytest.mark.parametrize("height", [7, 14, 15, 28, 98])
@pytest.mark.parametrize("width", [1, 7, 14, 28, 98])
def test_intact_image_is_split_exactly_if_its_size_divides_by_7(tmp_path, height, width):
    view = np.random.default_rng(0).integers(0, 200, (height // 7 or 1, width // 7 or 1), np.uint8)
    image = np.block([[view + np.uint8(row) for _ in range(8)] for row in range(8)])[:height, :width]
    write_image(path := tmp_path / "m.png", image)
    if height % 7 or width % 7:
        with pytest.raises(ShapeError, match=f"{width}×{height} pixels do not divide"):
            read_views(path)
    else:
        expected = image.reshape(7, height // 7, 7, width // 7).transpose(0, 2, 1, 3)
        assert np.array_equal(read_views(path)[..., 1], expected)


@given(st.data())
def test_corrupted_png_is_rejected_or_read_exactly(tmp_path, data):
    image = np.random.default_rng(0).integers(0, 256, (7, 7), np.uint8)
    content = cv2.imencode(".png", image)[1]
    index = data.draw(st.integers(0, len(content) - 1))
    content[index] ^= 0x55
    content.tofile(tmp_path / "m.png")
    try:
        views = read_views(tmp_path / "m.png")
    except FileFormatError:
        return
    assert index >= len(content) - 12  # only the final IEND chunk is outside the verified checksums
    assert np.array_equal(views[:, :, 0, 0, 1], image)


@given(st.sets(st.from_regex(r"[ab]?_?[0-9]{0,5}(_[0-9]{1,3})?", fullmatch=True), max_size=6))
def test_incomplete_view_directory_is_rejected(tmp_path_factory, names):
    directory = tmp_path_factory.mktemp("incomplete")
    for name in names:
        (directory / f"{name}.png").touch()
    with pytest.raises(FileFormatError, match=r"missing|contains no views"):
        read_views(directory)
