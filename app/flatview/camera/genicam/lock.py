"""Mutual exclusion for a camera, which USB does not provide: opening one stops its current stream."""

import os
import re
from contextlib import suppress

import psutil

from flatview.utils.directories import get_config_directory
from flatview.utils.errors import CameraError


def get_process_signature(pid: int) -> str:
    """Return the PID and start time, which together identify a process even if the PID is reused."""
    return f"{pid} {psutil.Process(pid).create_time():.0f}"


class DeviceLock:
    """A PID file, acquired by the constructor. The file of a terminated process is ignored."""

    def __init__(self, serial: str) -> None:
        self._path = get_config_directory() / f"camera-{re.sub(r'[^0-9A-Za-z]', '_', serial)}.pid"
        with suppress(OSError, ValueError, psutil.Error):
            owner_signature = self._path.read_text()
            pid = int(owner_signature.partition(" ")[0])
            if owner_signature == get_process_signature(pid):
                owner = "this process" if pid == os.getpid() else f"another flatview (process {pid})"
                raise CameraError(f"camera {serial} is in use by {owner}")
        with suppress(OSError):  # the camera stays usable with a read-only home directory
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(get_process_signature(os.getpid()))

    def release(self) -> None:
        with suppress(OSError):
            self._path.unlink()
