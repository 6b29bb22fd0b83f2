"""Per-user directories. The environment variable `FLATVIEW_HOME` moves them all under one directory."""

import os
from pathlib import Path

import platformdirs


def _resolve_directory(default: Path, name: str) -> Path:
    home = os.environ.get("FLATVIEW_HOME")
    return Path(home) / name if home else default


def get_config_directory() -> Path:
    return _resolve_directory(platformdirs.user_config_path("flatview", appauthor=False), "config")


def get_log_directory() -> Path:
    return _resolve_directory(platformdirs.user_log_path("flatview", appauthor=False), "log")


def get_cache_directory() -> Path:
    return _resolve_directory(platformdirs.user_cache_path("flatview", appauthor=False), "cache")


def get_documents_directory() -> Path:
    """Return the default parent of snapshots, recordings and calibration runs."""
    return _resolve_directory(platformdirs.user_documents_path() / "flatview", "documents")
