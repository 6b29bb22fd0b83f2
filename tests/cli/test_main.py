import os
import subprocess
import sys

import flatview
from support.commands import run_flatview


def test_version_option_prints_package_version():
    assert run_flatview("--version")[:2] == (0, f"flatview {flatview.__version__}\n")


def test_help_can_be_piped_in_windows_encoding():
    command = [sys.executable, "-m", "flatview", "export", "--help"]
    result = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert result.returncode == 0
    assert b"--lambda" in result.stdout


def test_wildcards_are_expanded_on_windows(monkeypatch, tmp_path):
    """Typer expands them only if it reads sys.argv itself."""
    received = []
    monkeypatch.setattr(
        "flatview.cli.main.app", lambda *arguments, **_: received.append((arguments, sys.argv[1:]))
    )
    run_flatview("--source", "*.png")
    assert received == [((), ["live", "--source", "*.png"])]
