"""Progress, warnings, pausing and cancellation of a running procedure."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from flatview.utils.errors import FlatviewError


class CancelledError(FlatviewError):
    """The user cancelled the procedure."""

    def __init__(self, message: str = "the procedure was cancelled") -> None:
        super().__init__(message)


class Progress(NamedTuple):
    """State of the current step; `fraction` is in [0, 1]."""

    description: str
    fraction: float
    remaining_seconds: float | None = None

    def __str__(self) -> str:
        if self.remaining_seconds is None:
            return self.description
        minutes, seconds = divmod(round(self.remaining_seconds), 60)
        return f"{self.description}: {minutes}:{seconds:02d} left"


class ProcedureController:
    """Receives progress and warnings, and pauses or cancels the procedure from any thread."""

    def __init__(
        self,
        on_progress: Callable[[Progress], None] = lambda progress: None,
        on_warning: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.report_progress, self._on_warning = on_progress, on_warning
        self.warnings: list[str] = []
        self._running, self._is_cancelled = threading.Event(), False
        self._running.set()

    def warn(self, message: str) -> None:
        """Report `message`, unless it is a duplicate."""
        if message not in self.warnings:
            self.warnings.append(message)
            self._on_warning(message)

    def set_paused(self, paused: bool) -> None:
        """Pause or resume. A pause takes effect before the next pattern."""
        if paused and not self._is_cancelled:
            self._running.clear()
        else:
            self._running.set()

    def toggle_pause(self) -> None:
        self.set_paused(self._running.is_set())

    def cancel(self) -> None:
        self._is_cancelled = True
        self._running.set()

    def wait_while_paused(self) -> bool:
        """Block during a pause, and return whether there was one."""
        was_paused = not self._running.is_set()
        self._running.wait()
        self.raise_if_cancelled()
        return was_paused

    def raise_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise CancelledError()
