import json
import sys
from types import SimpleNamespace

import pytest

from flatview.doctor import host, sdk, usb
from support.commands import run_flatview


def run_doctor(*arguments):
    """Return the JSON results by check name, after validating their keys and the exit code."""
    command_result = run_flatview("doctor", "--json", *arguments)
    results = [json.loads(line) for line in command_result.stdout.splitlines()]
    assert all(list(result) == ["check", "status", "detail", "cure"] for result in results)
    assert all(bool(result["cure"]) == (result["status"] != "ok") for result in results)
    assert command_result.exit_code == any(result["status"] == "fail" for result in results)
    return {result["check"]: result for result in results}


@pytest.fixture
def install_module(tmp_path, monkeypatch):
    def install_module(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    monkeypatch.setitem(sys.modules, "PySpin", None)  # makes monkeypatch remove the test's import
    del sys.modules["PySpin"]
    return install_module


def write_sysfs(root, usbfs_mb=1000, speed=5000, has_node=True, product_id="3300"):
    attributes = {"idVendor": "1e10", "idProduct": product_id, "busnum": 2, "devnum": 3, "speed": speed}
    files = {f"sys/bus/usb/devices/2-1/{name}": value for name, value in attributes.items()}
    files |= {
        "sys/module/usbcore/parameters/usbfs_memory_mb": usbfs_mb,
        f"dev/bus/usb/002/00{3 * has_node}": "",
    }
    for name, value in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{value}\n")
    return root


def test_host_checks_run_and_leave_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "DISK_TEST_FRAME_COUNT", 2)
    results = run_doctor("--folder", tmp_path / "recordings")
    assert {"Python", "Spinnaker", "Window", "Inference", "Disk"} <= set(results)
    assert results["Inference"]["status"] != "fail"
    assert "B/s" in results["Disk"]["detail"]
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "source", "cause", "remedy"),
    [
        ("pyspin", "", "terminal spinner", "pip uninstall pyspin"),
        ("PySpin", "", "terminal spinner", "spinnaker_python"),
        ("PySpin", "raise ImportError('numpy.core.multiarray failed')", "another NumPy", "pip install"),
        ("PySpin", "raise ImportError('libSpinnaker.so.4: missing')", "libSpinnaker.so.4", "Spinnaker SDK"),
    ],
)
def test_unusable_pyspin_is_explained_by_doctor_and_record(
    install_module, tmp_path, name, source, cause, remedy
):
    install_module(name, source)
    (check,) = sdk.check_spinnaker()
    assert (check.status, cause in check.detail, remedy in check.remedy) == ("fail", True, True)
    result = run_flatview("record", "--source", "spinnaker", "--out", tmp_path / "recording")
    assert (result.exit_code, result.stderr.count(cause), remedy in result.stderr) == (1, 1, True)


@pytest.mark.parametrize(("wheel_version", "status"), [("4.2.0.88", "ok"), ("3.1.0.79", "fail")])
def test_wheel_version_must_match_the_sdk(fake_sdk, monkeypatch, wheel_version, status):
    monkeypatch.setattr(sdk, "get_installed_version", lambda name: wheel_version)
    version_check, camera_check = sdk.check_spinnaker()
    assert version_check.status == status
    assert "spinnaker:1701" in camera_check.detail


@pytest.mark.parametrize(
    ("python_minor", "numpy_version", "status"),
    [(10, "1.26.4", "ok"), (10, "2.1.0", "warn"), (12, "2.1.0", "ok"), (11, "2.1.0", "warn")],
)
def test_python_and_numpy_versions_must_match_a_wheel(monkeypatch, python_minor, numpy_version, status):
    with monkeypatch.context() as patch:
        patch.setattr("sys.version_info", (3, python_minor))
        patch.setattr("numpy.__version__", numpy_version)
        assert host.check_python(has_pyspin=False).status == status


@pytest.mark.parametrize(
    ("usbfs_mb", "speed", "has_node", "status"), [(1000, 5000, True, "ok"), (16, 480, False, "fail")]
)
def test_usb_memory_permission_and_link_are_checked(tmp_path, usbfs_mb, speed, has_node, status):
    results = usb.check_usb(True, write_sysfs(tmp_path, usbfs_mb, speed, has_node))
    assert [result.status for result in results] == [status] * 3


def test_old_flea3_firmware_is_reported(tmp_path):
    *_, result = usb.check_usb(True, write_sysfs(tmp_path, product_id="300a"))
    assert (result.name, result.status, "1e10:300a" in result.detail) == ("Firmware", "warn", True)


def test_missing_qt_libraries_are_mapped_to_debian_packages():
    names = "libxcb-icccm.so.4", "libxcb-xinerama.so.0", "libxkbcommon-x11.so.0", "libGL.so.1"
    result = host.check_ldd_output("".join(f"\t{name} => not found\n" for name in names))
    assert result.remedy.endswith("install libgl1 libxcb-icccm4 libxcb-xinerama0 libxkbcommon-x11-0")


def test_two_onnx_runtime_packages_fail(monkeypatch):
    monkeypatch.setattr(host, "get_installed_version", lambda name: "1")
    assert host.check_inference().status == "fail"


def test_slow_disk_remedy_gives_a_safe_frame_rate(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "measure_recording_fps", lambda *_, **__: 25.1)
    assert "at 20 fps or less" in host.check_disk(tmp_path).remedy


def test_working_camera_passes(fake_sdk):
    results = run_doctor("--camera", "--seconds", 0.1)
    expected = dict.fromkeys(["Camera", "Format", "Nodes", "Linearity", "Rate", "Losses"], "ok")
    assert {name: result["status"] for name, result in results.items()} == expected
    assert "BGGR, 10 bits" in results["Format"]["detail"]


@pytest.mark.parametrize(
    ("attribute", "value", "name", "status"),
    [
        ("gamma", 1.25, "Linearity", "fail"),
        ("light", 0, "Linearity", "fail"),
        ("max_fps", 30.0, "Rate", "warn"),
    ],
)
def test_faulty_camera_is_reported(flea3, attribute, value, name, status):
    setattr(flea3, attribute, value)
    assert run_doctor("--camera", "--seconds", 0.1)[name]["status"] == status


def test_unset_white_balance_is_a_warning(flea3):
    del flea3.nodes["BalanceRatioSelector"]
    assert "WARN  Nodes           BalanceRatio" in run_flatview("doctor", "--camera", "--seconds", 0.1).stdout


def test_lost_frames_fail_the_camera_test(flea3):
    flea3.faults += ["skip"] * 100_000
    assert run_doctor("--camera", "--seconds", 0.1)["Losses"]["status"] == "fail"


def test_camera_test_does_not_fall_back_to_the_simulator(fake_sdk):
    fake_sdk.cameras.clear()
    result = run_flatview("doctor", "--camera")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "no camera is attached" in result.stderr


@pytest.mark.parametrize(("device", "status"), [("CPU", "warn"), ("CUDA", "ok")])
def test_unused_gpu_is_reported(monkeypatch, device, status):
    monkeypatch.setattr("flatview.inference.models.load_model", lambda: SimpleNamespace(device=device))
    monkeypatch.setattr("flatview.inference.session.is_cuda_driver_installed", lambda: True)
    result = host.check_inference()
    assert (result.status, device in result.detail, "[gpu]" in result.remedy) == (
        status,
        True,
        status == "warn",
    )


@pytest.mark.parametrize(("platform", "status"), [("offscreen", "ok"), ("no-such-platform", "fail")])
def test_qt_is_started_in_a_subprocess(monkeypatch, platform, status):
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setenv("QT_QPA_PLATFORM", platform)
    assert list(host.check_window())[-1].status == status
