import pytest

from flatview.io.images import write_image
from flatview.simulation.sensor import simulate_capture
from support.cameras import create_small_calibration, load_scene
from support.commands import run_flatview


@pytest.mark.parametrize(
    "command",
    [
        "reconstruct captures --method tikhonov",
        "export captures --raw",
        "record --source sim --frames 1",
        "calibrate run --quick --source sim --virtual-clock",
    ],
)
def test_missing_directory_does_not_conceal_an_existing_one(
    tmp_path, monkeypatch, small_calibration_file, command
):
    monkeypatch.chdir(tmp_path)
    calibration = create_small_calibration()
    write_image(path := tmp_path / "captures/x.tif", simulate_capture(load_scene(calibration), calibration))
    options = "--out", "new/../captures", "--calibration", small_calibration_file
    result = run_flatview(*command.split(), *options)
    assert (result.exit_code, list(path.parent.iterdir())) == (1, [path])
    assert "captures" in result.stderr
