"""Checks of Python, Qt, the inference device and the disk."""

import importlib.util
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flatview.acquisition.disk_speed import FLEA3_FPS, FLEA3_FRAME_BYTES, measure_recording_fps
from flatview.doctor.result import CheckResult, create_result
from flatview.doctor.sdk import get_installed_version
from flatview.io.recording.writer import find_existing_parent, get_free_bytes
from flatview.io.units import format_bytes, format_duration
from flatview.utils.errors import FlatviewError, format_error

DISK_TEST_FRAME_COUNT = 180
_DISK_SPEED_MARGIN = 1.25
_PYSPIN_NUMPY_VERSIONS = {"3.10": "1", "3.12": "2"}  # by Python version
_DEBIAN_PACKAGES = {"libX11": "libx11-6", "libX11-xcb": "libx11-xcb1", "libgthread-2.0": "libglib2.0-0"}
_QT_TEST_SCRIPT = "from PyQt5.QtWidgets import QApplication; print(QApplication([]).platformName())"


def check_python(has_pyspin: bool) -> CheckResult:
    python_version = "{}.{}".format(*sys.version_info)
    detail = f"Python {platform.python_version()}, NumPy {np.__version__}"
    if numpy_major := _PYSPIN_NUMPY_VERSIONS.get(python_version):
        remedy = f'PySpin for this Python needs NumPy {numpy_major}: run pip install "numpy=={numpy_major}.*"'
        return create_result("Python", np.__version__.startswith(f"{numpy_major}."), detail, remedy, "warn")
    detail += "" if has_pyspin else "; PySpin has no wheel for it"
    remedy = "for a FLIR camera, use Python 3.10 with NumPy 1, or 3.12 with NumPy 2"
    return create_result("Python", has_pyspin, detail, remedy, "warn")


def check_window() -> Iterator[CheckResult]:
    if get_installed_version("opencv-python") or get_installed_version("opencv-contrib-python"):
        remedy = "uninstall it, then run pip install --force-reinstall --no-deps opencv-python-headless"
        yield CheckResult("OpenCV", "fail", "the Qt plugins of opencv-python break PyQt5", remedy)
    if sys.platform == "linux":
        yield _check_qt_libraries()
        if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            remedy = "for the window, run flatview on the desktop, or connect with ssh -X"
            yield CheckResult("Window", "warn", "no display; commands without a window still work", remedy)
            return
    yield _check_qt_startup()


def _check_qt_startup() -> CheckResult:
    """Start Qt in a subprocess, because it aborts on failure."""
    command = [sys.executable, "-c", _QT_TEST_SCRIPT]
    remedy = "check DISPLAY, unset QT_PLUGIN_PATH, or reinstall PyQt5"
    try:
        process = subprocess.run(command, capture_output=True, errors="replace", timeout=60)
    except subprocess.TimeoutExpired:
        return CheckResult("Window", "fail", "the display does not respond", remedy)
    if process.returncode == 0:
        return CheckResult("Window", "ok", f"Qt starts on {process.stdout.strip()}")
    error_message = process.stderr.strip().partition("\n")[0]
    return CheckResult("Window", "fail", f"Qt does not start: {error_message}", remedy)


def _check_qt_libraries() -> CheckResult:
    spec = importlib.util.find_spec("PyQt5")
    directories = spec.submodule_search_locations or [] if spec else []
    plugins = [path for directory in directories for path in Path(directory).glob("Qt*/plugins/*/libqxcb.so")]
    if not plugins:
        return create_result("Qt libraries", bool(spec), "not bundled with PyQt5", "run pip install PyQt5")
    environment = os.environ | {"LC_ALL": "C"}
    process = subprocess.run(["ldd", *plugins], capture_output=True, text=True, env=environment)
    return check_ldd_output(process.stdout)


def check_ldd_output(ldd_output: str) -> CheckResult:
    """Name the Debian package of each library that `ldd` did not find."""
    missing = sorted(set(re.findall(r"(\S+)\.so\.(\d+) => not found", ldd_output)))
    packages = (
        _DEBIAN_PACKAGES.get(name, f"{name.lower()}{'-' if name[-1].isdigit() else ''}{version}")
        for name, version in missing
    )
    detail = f"missing {', '.join(name for name, _ in missing)}" if missing else "all present"
    return create_result("Qt libraries", not missing, detail, f"run sudo apt install {' '.join(packages)}")


def check_inference() -> CheckResult:
    """Report the device that the bundled network uses after its trial run."""
    remedy = "run pip uninstall onnxruntime onnxruntime-gpu, then install flatview again"
    if get_installed_version("onnxruntime") and get_installed_version("onnxruntime-gpu"):
        return CheckResult("Inference", "fail", "onnxruntime and onnxruntime-gpu conflict", remedy)
    try:  # a broken ONNX Runtime must not prevent the other checks
        from flatview.inference.models import load_model
        from flatview.inference.session import is_cuda_driver_installed

        device = load_model().device
    except (FlatviewError, ImportError) as error:
        return CheckResult("Inference", "fail", format_error(error), remedy)
    if device == "CPU" and is_cuda_driver_installed():
        detail = "the network runs on CPU, though an NVIDIA driver is installed"
        return CheckResult("Inference", "warn", detail, "in the flatview directory, run pip install '.[gpu]'")
    return CheckResult("Inference", "ok", f"the network runs on {device}")


def check_disk(recording_directory: Path) -> CheckResult:
    """Time a temporary recording of at most three seconds."""
    directory, required_rate = find_existing_parent(recording_directory), FLEA3_FPS * FLEA3_FRAME_BYTES
    try:
        fps = measure_recording_fps(directory, DISK_TEST_FRAME_COUNT, timeout=3)
    except (OSError, FlatviewError) as error:
        remedy = "free some space, or record to another directory"
        return CheckResult("Disk", "fail", f"cannot record in {directory}: {format_error(error)}", remedy)
    disk_time = format_duration(get_free_bytes(directory) / required_rate)
    return create_result(
        "Disk",
        fps >= _DISK_SPEED_MARGIN * FLEA3_FPS,
        f"{directory} sustains {format_bytes(fps * FLEA3_FRAME_BYTES)}/s, and has space for {disk_time} "
        f"at the full {format_bytes(required_rate)}/s",
        f"record to an internal SSD, or at {max(fps // _DISK_SPEED_MARGIN, 1):.0f} fps or less",
        "warn",
    )
