#!/usr/bin/env python3
"""Install flatview in .venv beside this file, and run it.

python3 run.py [ARGUMENTS]   the viewer, or any other flatview command
python3 run.py test          ruff, mypy, import-linter and the tests (further arguments go to pytest)
"""

import ctypes.util
import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")

# The libraries that Qt loads on Linux, and their Debian packages.
QT_LIBRARIES = {
    "GL": "libgl1",
    "glib-2.0": "libglib2.0-0",
    "fontconfig": "libfontconfig1",
    "dbus-1": "libdbus-1-3",
    "xkbcommon-x11": "libxkbcommon-x11-0",
    "xcb-icccm": "libxcb-icccm4",
    "xcb-image": "libxcb-image0",
    "xcb-keysyms": "libxcb-keysyms1",
    "xcb-render-util": "libxcb-render-util0",
    "xcb-shape": "libxcb-shape0",
    "xcb-xinerama": "libxcb-xinerama0",
}


def run_command(*command: object, **options: object) -> None:
    if exit_code := subprocess.call([str(part) for part in command], **options):
        sys.exit(exit_code)


def install_qt_libraries() -> None:
    missing = [package for library, package in QT_LIBRARIES.items() if not ctypes.util.find_library(library)]
    if not missing:
        return
    print(f"Qt needs these system packages: {' '.join(missing)}", file=sys.stderr)
    is_root = os.geteuid() == 0
    if shutil.which("apt-get") and (is_root or (shutil.which("sudo") and sys.stdin.isatty())):
        apt = ["apt-get"] if is_root else ["sudo", "apt-get"]
        run_command(*apt, "update", "-qq", stdout=sys.stderr)
        run_command(*apt, "install", "-y", "-qq", *missing, stdout=sys.stderr)


def install_package(extra: str) -> None:
    """Install flatview with `extra`, unless setup.cfg is unchanged since the last installation."""
    marker_path = ENVIRONMENT / f"installed-{extra or 'viewer'}"
    config_hash = hashlib.sha256((ROOT / "setup.cfg").read_bytes()).hexdigest()
    if marker_path.exists() and marker_path.read_text() == config_hash:
        return
    print(f"Installing into {ENVIRONMENT}; this happens once.", file=sys.stderr)
    if sys.platform == "linux":
        install_qt_libraries()
    if not shutil.which("pip", path=PROGRAMS):
        venv.create(ENVIRONMENT, with_pip=True)
    target = f".[{extra}]" if extra else "."
    run_command(PROGRAMS / "python", "-m", "pip", "install", "-q", "-e", target, cwd=ROOT, stdout=sys.stderr)
    marker_path.write_text(config_hash)


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["test"]:
        install_package("test")
        for check in ("ruff check .", "ruff format --check .", "mypy", "lint-imports"):
            program, *options = check.split()
            run_command(PROGRAMS / program, *options, cwd=ROOT)
        run_command(PROGRAMS / "pytest", "--numprocesses=2", "--dist=loadfile", *arguments[1:], cwd=ROOT)
        return
    install_package("")
    if os.name == "nt":
        run_command(PROGRAMS / "flatview", *arguments)
    else:
        os.execv(PROGRAMS / "flatview", ["flatview", *arguments])  # so that Ctrl-C reaches it alone


if __name__ == "__main__":
    main(sys.argv[1:])
