import pytest

from flatview.io.calibration_registry import (
    SIMULATOR_IDENTITY,
    find_calibration,
    find_simulator_calibration,
    register_calibration,
)
from flatview.utils.errors import CalibrationError


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "é.mat").touch()
    return path


def test_each_camera_has_its_own_entry(path):
    register_calibration("Flea3 ../1", path)
    assert (find_calibration("Flea3 ../1"), find_calibration("Flea3 2")) == (path, None)
    assert find_simulator_calibration() is None


def test_missing_registered_file_is_named(path):
    register_calibration("Flea3 1", path)
    path.unlink()
    with pytest.raises(CalibrationError, match=r"é\.mat: .* registered for Flea3 1 but is missing"):
        find_calibration("Flea3 1")


@pytest.mark.parametrize(("content", "message"), [("[", "damaged"), ('{"format": 2}', "newer flatview")])
def test_unreadable_entry_is_ignored_with_a_warning(path, flatview_home, caplog, content, message):
    register_calibration("Flea3 1", path)
    next(flatview_home.rglob("*.json")).write_text(content)
    assert find_calibration("Flea3 1") is None
    assert message in caplog.text


def test_simulator_entry_returns_its_ground_truth(path, tmp_path):
    (ground_truth_path := tmp_path / "ground_truth.mat").touch()
    register_calibration(SIMULATOR_IDENTITY, path, ground_truth_path)
    assert (find_calibration(SIMULATOR_IDENTITY), find_simulator_calibration()) == (path, ground_truth_path)
