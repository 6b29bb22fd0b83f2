"""The progress callback of long operations."""

from collections.abc import Callable

ProgressCallback = Callable[[float], None]  # takes the completed fraction, from 0 to 1


def ignore_progress(fraction: float) -> None:
    """Discard a progress report."""
