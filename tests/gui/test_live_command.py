import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from flatview import open_frames
from flatview.gui.application import get_switch_interval
from flatview.io.images import read_image, write_image
from flatview.simulation.sensor import simulate_capture
from support.cameras import create_small_calibration, load_scene
from support.commands import run_flatview

STATISTICS_KEYS = """capture_fps display_fps latency_p50_ms latency_p95_ms seconds drawn skipped lost
incomplete device source simulated first_picture_time memory_mb problem temporal clipped_fraction
recordings"""


@pytest.fixture
def capture_path(tmp_path):
    calibration = create_small_calibration()
    write_image(path := tmp_path / "frame.png", simulate_capture(load_scene(calibration), calibration) >> 4)
    return path


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout


def run_window_process(*options):
    """Run `flatview live` in a process of its own: after a quit, Qt can refuse every later event loop."""
    subprocess.run(
        [sys.executable, "-m", "flatview", "live", *map(str, options)], capture_output=True, check=True
    )


def test_without_display_a_screenshot_and_rates_are_written(tmp_path, small_calibration_file):
    environment = {k: v for k, v in os.environ.items() if "DISPLAY" not in k and k != "QT_QPA_PLATFORM"}
    if sys.platform != "linux":
        environment["QT_QPA_PLATFORM"] = "offscreen"
    options = ["--source=sim", f"--calibration={small_calibration_file}", "--stats=s.json", "--device=cpu"]
    command = [sys.executable, "-m", "flatview", *options]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    statistics = json.loads((tmp_path / "s.json").read_text())
    assert list(statistics) == STATISTICS_KEYS.split()
    assert f"display {statistics['display_fps']:.1f} fps" in process.stdout.decode()
    assert min(statistics["display_fps"], statistics["capture_fps"], statistics["latency_p95_ms"]) > 0
    assert read_image(tmp_path / "flatview-window.png").std() > 0.1


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigint_closes_the_window_and_the_recording(tmp_path, small_calibration_file, wait_until):
    options = [f"--calibration={small_calibration_file}", "--seconds=200", "--record=rec", "--stats=s.json"]
    command = [sys.executable, "-m", "flatview", "--source=sim", "--fps=10", *options]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as viewer:
        log_path = tmp_path / "rec" / "frames.jsonl"
        wait_until(lambda: log_path.exists() and log_path.read_text().count("\n") > 15)
        viewer.send_signal(signal.SIGINT)
        assert b"Traceback" not in viewer.communicate(timeout=60)[1]
    assert viewer.returncode == 0
    assert run_flatview("verify", tmp_path / "rec").exit_code == 0


def test_led_option_clips_the_simulator(tmp_path, small_calibration_file):
    options = "--source", "sim:still", "--calibration", small_calibration_file, "--seconds", 3
    run_window_process(*options, "--led", 100, "--stats", tmp_path / "s.json")
    statistics = json.loads((tmp_path / "s.json").read_text())
    assert statistics["clipped_fraction"] > 0.5
    assert statistics["temporal"] is True


@pytest.mark.parametrize(
    ("percent", "message"), [("5", "only the simulator"), ("0", "0.3 to 100"), ("nan", "0.3 to 100")]
)
def test_invalid_led_option_gives_an_error(capture_path, small_calibration_file, percent, message):
    source = capture_path if percent == "5" else "sim"
    options = "--source", source, "--calibration", small_calibration_file, "--bit-depth", 12, "--seconds", 0
    result = run_flatview("live", *options, "--led", percent)
    assert result.exit_code != 0
    assert message in result.stderr


def test_source_of_the_wrong_shape_gives_one_line(tmp_path):
    write_image(tmp_path / "tiny.png", np.zeros((8, 8), np.uint16))
    result = run_flatview("live", "--source", tmp_path / "tiny.png", "--seconds", 1, "--bit-depth", 16)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "tiny.png: " in result.stderr
    assert "8×8" in result.stderr


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("--screenshot", "frame.png"),
        ("--stats", "frame.png"),
        ("--stats", "mine.mat"),
        ("--record", "frame.png"),
    ],
)
def test_outputs_never_replace_an_input(tmp_path, capture_path, small_calibration_file, option, name):
    (tmp_path / "mine.mat").write_bytes(small_calibration_file.read_bytes())
    original = (tmp_path / name).read_bytes()
    inputs = "--source", capture_path, "--calibration", tmp_path / "mine.mat"
    result = run_flatview("live", *inputs, option, tmp_path / name, "--overwrite", "--seconds", 0)
    assert result.exit_code == 1
    assert f"{name}: is " in result.stderr
    assert (tmp_path / name).read_bytes() == original


@pytest.mark.parametrize(("bit_depth", "factor"), [(12, 16), (14, 4)])
def test_bit_depth_scales_the_source(tmp_path, capture_path, small_calibration_file, bit_depth, factor):
    inputs = "--source", capture_path, "--calibration", small_calibration_file, "--bit-depth", bit_depth
    run_window_process(*inputs, "--record", tmp_path / "rec", "--seconds", 1)
    stored = open_frames(capture_path, bit_depth=16)[0].raw
    with open_frames(tmp_path / "rec") as recording:
        assert recording[0].raw.mean() == pytest.approx(factor * stored.mean(), rel=1e-3)


def test_onnxruntime_is_imported_before_qt():
    modules = run_python("import sys, flatview.gui.theme; print(*sys.modules)").split()
    assert modules.index("onnxruntime") < modules.index("PyQt5")


def test_application_uses_fractional_scaling_and_ignores_opencv_plugins(tmp_path):
    code = (
        "import os; from flatview.gui.application import get_application;"
        "print(get_application().devicePixelRatio(), os.environ.get('QT_QPA_PLATFORM_PLUGIN_PATH'))"
    )
    plugin_directory = str(tmp_path / "cv2" / "qt" / "plugins")
    output = run_python(code, QT_QPA_PLATFORM_PLUGIN_PATH=plugin_directory, QT_FONT_DPI="144")
    assert output.split() == ["1.5", "None"]


def test_switch_interval_is_a_whole_millisecond_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert int(get_switch_interval() * 1000) == 1
