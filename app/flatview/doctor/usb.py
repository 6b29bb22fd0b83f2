"""Checks of Linux's USB configuration, read from sysfs."""

import os
from collections.abc import Iterator
from pathlib import Path

from flatview.doctor.result import CheckResult, Status, create_result

REQUIRED_USBFS_MB = 1000
_SUPER_SPEED_MBIT_S = 5000
_FLIR_VENDOR_ID, _OLD_FIRMWARE_PRODUCT_ID = "1e10", "300a"
# USB vendor ID: (name, remedy for denied access).
_VENDORS = {
    _FLIR_VENDOR_ID: ("FLIR", "run sudo usermod -aG flirimaging $USER, then log out and in"),
    "2676": ("Basler", "install pylon's udev rules (setup-usb.sh), then reconnect the camera"),
}


def check_usb(has_sdk: bool, root: Path = Path("/")) -> Iterator[CheckResult]:
    id_paths = sorted(root.glob("sys/bus/usb/devices/*/idVendor"))
    device_directories = [path.parent for path in id_paths if path.read_text().strip() in _VENDORS]
    yield _check_memory(root, "fail" if device_directories else "warn")
    for device_directory in device_directories:
        yield from _check_device(root, device_directory)
    if has_sdk and not device_directories:
        yield _check_group_membership()


def _check_memory(root: Path, severity: Status) -> CheckResult:
    parameter_path = "sys/module/usbcore/parameters/usbfs_memory_mb"
    if not (root / parameter_path).exists():
        remedy = "to use a camera from a container or virtual machine, pass its USB device through"
        return CheckResult("USB memory", "warn", "this system exposes no USB", remedy)
    megabytes = int((root / parameter_path).read_text())
    return create_result(
        "USB memory",
        megabytes == 0 or megabytes >= REQUIRED_USBFS_MB,
        f"usbfs_memory_mb is {megabytes or 'unlimited'}",
        f"run: echo {REQUIRED_USBFS_MB} | sudo tee /{parameter_path}; to make it permanent, "
        f"add usbcore.usbfs_memory_mb={REQUIRED_USBFS_MB} to the kernel's command line",
        severity,
    )


def _check_device(root: Path, device_directory: Path) -> Iterator[CheckResult]:
    names = "idVendor", "idProduct", "busnum", "devnum", "speed"
    vendor_id, product_id, bus, address, speed = (
        (device_directory / name).read_text().strip() for name in names
    )
    vendor, remedy = _VENDORS[vendor_id]
    node_path = f"dev/bus/usb/{int(bus):03d}/{int(address):03d}"
    has_access = os.access(root / node_path, os.R_OK | os.W_OK)
    detail = f"{'may' if has_access else 'may not'} use /{node_path} ({vendor})"
    yield create_result("USB permission", has_access, detail, remedy)
    detail, remedy = f"{speed} Mbit/s to the {vendor} camera", "use a USB 3 port and cable, without a hub"
    yield create_result("USB link", float(speed) >= _SUPER_SPEED_MBIT_S, detail, remedy)
    if (vendor_id, product_id) == (_FLIR_VENDOR_ID, _OLD_FIRMWARE_PRODUCT_ID):
        detail = f"USB ID {vendor_id}:{product_id} is a Flea3 with old firmware, which Spinnaker may not list"
        yield CheckResult("Firmware", "warn", detail, "update it to firmware 2.x with Teledyne's updater")


def _check_group_membership() -> CheckResult:
    import grp  # unavailable on Windows

    groups = {group.gr_name for group in grp.getgrall() if group.gr_gid in (*os.getgroups(), os.getgid())}
    has_access = os.getuid() == 0 or "flirimaging" in groups
    detail = "this user may use FLIR cameras" if has_access else "this user is not in the group flirimaging"
    return create_result("USB permission", has_access, detail, _VENDORS[_FLIR_VENDOR_ID][1], "warn")
