import pytest


@pytest.fixture
def simulator_options(small_calibration_file):
    return ["--source", "sim", "--calibration", small_calibration_file, "--scene-size", 64, "--virtual-clock"]
