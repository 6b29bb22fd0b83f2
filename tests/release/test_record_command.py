"""The `record` command lines of the 0.4.0 manual."""

import json

from flatview.inference.session import get_bundled_model_path
from support.commands import run_flatview


def test_documented_options_reach_the_recording_header(fake_sdk, small_calibration_file, tmp_path):
    options = {"--seconds": 0.3, "--interval": 0.1, "--fps": 30, "--exposure": 8, "--gain": 1, "--focus": 300}
    options |= {"--notes": "chart at 30 cm", "--source": "spinnaker", "--out": tmp_path}
    options |= {"--calibration": small_calibration_file, "--model": get_bundled_model_path("flatnet.onnx")}
    result = run_flatview("record", "--fill-disk", *(item for option in options.items() for item in option))
    assert result.exit_code == 0, result.stderr
    header = json.loads((tmp_path / "recording.json").read_text())
    assert header["settings"] == {"exposure_ms": 8, "gain_db": 1, "fps": 30}
    assert (header["interval_s"], header["focus_mm"], header["notes"]) == (0.1, 300, "chart at 30 cm")
    assert set(header["camera"]) == {"kind", "model", "serial", "shape", "bayer", "notes"}
