"""Runs every check of the host, in order."""

import sys
from collections.abc import Iterator
from pathlib import Path

from flatview.doctor import host, sdk, usb
from flatview.doctor.result import CheckResult


def check_host(recording_directory: Path) -> Iterator[CheckResult]:
    yield host.check_python(sdk.has_spinnaker())
    yield from sdk.check_spinnaker()
    yield from sdk.check_basler()
    if sys.platform == "linux":
        yield from usb.check_usb(sdk.has_spinnaker())
    yield from host.check_window()
    yield host.check_inference()
    yield host.check_disk(recording_directory)
