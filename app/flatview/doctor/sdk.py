"""Checks of the camera vendors' SDKs."""

import importlib.util
from collections.abc import Iterator
from contextlib import closing
from importlib import metadata

from flatview.camera.genicam.basler import BaslerDevice
from flatview.camera.genicam.device import DeviceInfo, SdkUnavailableError, list_devices
from flatview.camera.genicam.spinnaker import SpinnakerDevice, get_install_instructions
from flatview.doctor.result import CheckResult, create_result
from flatview.utils.errors import FlatviewError


def get_installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def has_spinnaker() -> bool:
    return importlib.util.find_spec("PySpin") is not None


def check_spinnaker() -> Iterator[CheckResult]:
    if not has_spinnaker() and not importlib.util.find_spec("pyspin"):
        detail = "not installed; only a FLIR camera needs it"
        yield CheckResult("Spinnaker", "warn", detail, get_install_instructions())
        return
    try:
        with closing(SpinnakerDevice()) as device:
            cameras, sdk_version = device.enumerate_devices(), device.get_library_version()
    except FlatviewError as error:
        yield _convert_error("Spinnaker", error)
        return
    wheel_version = get_installed_version("spinnaker_python")
    yield create_result(
        "Spinnaker",
        wheel_version is None or wheel_version.split(".")[:3] == sdk_version.split(".")[:3],
        f"SDK {sdk_version}, wheel {wheel_version or 'of unknown version'}",
        f"install the spinnaker_python wheel {sdk_version}, from the same download as the SDK",
    )
    remedy = "connect it directly to a USB 3 port, close SpinView, and see the USB checks"
    yield create_result("FLIR camera", bool(cameras), _format_cameras("spinnaker", cameras), remedy, "warn")


def check_basler() -> Iterator[CheckResult]:
    """Yield nothing unless the optional pypylon is installed."""
    if importlib.util.find_spec("pypylon"):
        try:
            listing = _format_cameras("basler", list_devices(BaslerDevice()))
        except FlatviewError as error:
            yield _convert_error("pypylon", error)
        else:
            yield CheckResult("pypylon", "ok", f"{get_installed_version('pypylon')}; {listing}")


def _format_cameras(vendor: str, cameras: list[DeviceInfo]) -> str:
    listing = ", ".join(f"{camera.model} ({vendor}:{camera.serial})" for camera in cameras)
    return listing or "no camera attached"


def _convert_error(name: str, error: FlatviewError) -> CheckResult:
    if isinstance(error, SdkUnavailableError):
        return CheckResult(name, "fail", error.cause, error.remedy)
    return CheckResult(name, "fail", str(error), "reinstall the SDK and its wheel")
