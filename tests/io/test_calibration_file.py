from dataclasses import fields, replace

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from flatview import FlatviewError, load_calibration, save_calibration
from flatview.optics.bayer import PLANE_NAMES
from support.cameras import create_small_calibration


def create_rice_fields(calibration):
    matrices = {
        f"{prefix}1{plane}": matrix.astype(float)
        for prefix, phi in zip("PQ", (calibration.left, calibration.right), strict=True)
        for plane, matrix in zip(PLANE_NAMES, phi, strict=True)
    }
    crop_shape = np.array([calibration.crop_shape], np.uint16)
    return matrices | {"cSize": crop_shape, "angle": np.array([[calibration.angle]])}


def save_v73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = array.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def assert_svd_fields_match_matrices(path):
    stored = scipy.io.loadmat(path)
    for side, prefix in (("L", "P1"), ("R", "Q1")):
        for index, plane in enumerate(("r", "gb", "gr", "b")):
            left, diagonal, right, values = (
                stored[f"{n}{side}_all"][..., index] for n in ("U", "D", "V", "sing")
            )
            np.testing.assert_allclose(left @ diagonal @ right.T, stored[prefix + plane], atol=1e-5)
            np.testing.assert_array_equal(np.diag(diagonal), values)


def test_every_field_survives_round_trip(tmp_path):
    rng, calibration = np.random.default_rng(0), create_small_calibration(bayer="GRBG")
    shapes = {"dark": (256, 320), "gain": (256, 320), "row_falloff": 64, "column_falloff": 64}
    calibration = replace(
        calibration,
        **{name: rng.uniform(0.5, 1, shape).astype(np.float32) for name, shape in shapes.items()},
        hot_pixels=np.array([[3, 4]]),
        colour_matrix=rng.random((3, 3), np.float32),
        gamma=1.8,
        distance_mm=250.0,
        gap_mm=1.1,
        camera="Flea3 № 12",
        provenance="Banc d'étalonnage\nsecond line",
    )
    save_calibration(calibration, path := tmp_path / "mon étalonnage.mat")
    loaded = load_calibration(str(path))
    for field in fields(calibration):
        np.testing.assert_array_equal(
            getattr(loaded, field.name), getattr(calibration, field.name), field.name
        )


def test_saved_file_has_rice_fields(small_calibration_file):
    stored = scipy.io.loadmat(small_calibration_file)
    for name, expected in create_rice_fields(create_small_calibration()).items():
        np.testing.assert_array_equal(stored[name], expected)


@pytest.mark.parametrize("save", [scipy.io.savemat, save_v73])
def test_unknown_fields_are_ignored_and_preserved(tmp_path, save):
    calibration, unknown = create_small_calibration(), {"gain": np.array([[7.0]]), "dark": np.eye(2, 3)}
    save(tmp_path / "rice.mat", create_rice_fields(calibration) | unknown)
    loaded = load_calibration(tmp_path / "rice.mat")
    np.testing.assert_array_equal(loaded.left, calibration.left)
    np.testing.assert_array_equal(loaded.right, calibration.right)
    assert (loaded.angle, loaded.bayer, loaded.gain) == (calibration.angle, "BGGR", None)
    save_calibration(replace(loaded, gamma=2.0), tmp_path / "again.mat")
    for name, expected in unknown.items():
        np.testing.assert_array_equal(scipy.io.loadmat(tmp_path / "again.mat")[name], expected)


def test_structs_cells_and_text_are_preserved(tmp_path):
    unknown = {"lens": {"name": "none", "gap": 1.2}, "notes": np.array(["a", 2.0], object), "who": "lab"}
    scipy.io.savemat(tmp_path / "rice.mat", create_rice_fields(create_small_calibration()) | unknown)
    save_calibration(load_calibration(tmp_path / "rice.mat"), tmp_path / "again.mat")
    stored = scipy.io.loadmat(tmp_path / "again.mat", simplify_cells=True)
    assert (stored["lens"], list(stored["notes"]), stored["who"]) == (unknown["lens"], ["a", 2.0], "lab")


def test_svd_fields_are_written_on_request_and_follow_the_matrices(tmp_path):
    calibration = create_small_calibration()
    scales = np.float32([1, 2, 3, 4])[:, None, None]
    save_calibration(
        replace(calibration, left=calibration.left * scales), tmp_path / "a.mat", include_svd=True
    )
    assert_svd_fields_match_matrices(tmp_path / "a.mat")
    save_calibration(replace(load_calibration(tmp_path / "a.mat"), left=calibration.left), tmp_path / "b.mat")
    assert_svd_fields_match_matrices(tmp_path / "b.mat")


def test_authors_file_keeps_every_field(shared_data, tmp_path):
    source = shared_data / "rice" / "flatcam_prototype2_calibdata.mat"
    save_calibration(load_calibration(source), tmp_path / "again.mat")
    expected, actual = scipy.io.loadmat(source), scipy.io.loadmat(tmp_path / "again.mat")
    for name in (name for name in expected if not name.startswith("__")):
        np.testing.assert_array_equal(actual[name], expected[name], name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Q1gr": None}, "lacks Q1gr"),
        ({"P1r": np.full((122, 64), np.nan)}, "P1r: contains NaN"),
        ({"P1r": np.zeros((122, 64))}, "P1r: is blank"),
        ({"P1r": np.eye(64, 122)}, "P1r is 64×122"),
        ({"cSize": [500, 620]}, "but cSize"),
        ({"angle": "small"}, "angle: is not an array of real numbers"),
        ({"flatview_format": 99}, "newer flatview"),
        ({"flatview_bayer": "RGBW"}, "bayer is 'RGBW'"),
        ({"flatview_dark": np.zeros((3, 3))}, r"dark has shape \(3, 3\)"),
    ],
)
def test_error_names_invalid_field(tmp_path, change, message):
    stored = create_rice_fields(create_small_calibration()) | change
    scipy.io.savemat(
        tmp_path / "bad.mat", {name: value for name, value in stored.items() if value is not None}
    )
    with pytest.raises(FlatviewError, match=rf"bad\.mat: .*{message}"):
        load_calibration(tmp_path / "bad.mat")


def test_oversized_field_is_rejected_before_reading(tmp_path):
    save_v73(path := tmp_path / "huge.mat", {})
    with h5py.File(path, "r+") as file:
        file.create_dataset("P1r", (10**6, 10**6), float, chunks=(10, 10))
    with pytest.raises(FlatviewError, match="the limit is"):
        load_calibration(path)


def test_save_does_not_overwrite_by_default(tmp_path):
    (path := tmp_path / "mine.mat").write_text("original")
    with pytest.raises(FlatviewError, match="already exists"):
        save_calibration(create_small_calibration(), path)
    assert path.read_text() == "original"


@settings(max_examples=80)
@given(
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), max_size=3), st.sampled_from([1, 1, 0.5, 0.001])
)
def test_corrupted_file_is_rejected_or_read_correctly(small_calibration_file, corruptions, kept_fraction):
    original = small_calibration_file.read_bytes()
    content = bytearray(original)
    for position, value in corruptions:
        content[int(position**3 * (len(content) - 1))] = value
    path = small_calibration_file.with_name("corrupted.mat")
    path.write_bytes(content[: int(kept_fraction * len(content))])
    try:
        loaded = load_calibration(path)
    except FlatviewError as error:
        message = str(error)
    else:
        np.testing.assert_array_equal(loaded.left, create_small_calibration().left)
        return
    assert path.read_bytes() != original
    assert message.startswith(str(path))
    assert "\n" not in message
