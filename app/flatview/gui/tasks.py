"""Background execution of slow jobs for a window."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from PyQt5.QtCore import QObject, Qt, pyqtSignal

from flatview.utils.errors import FlatviewError, format_error

logger = logging.getLogger(__name__)

Callback = Callable[[Any], object]


class TaskRunner(QObject):
    """Run jobs in order on one thread. `on_success(value)` and `failed` are delivered on the GUI thread."""

    failed = pyqtSignal(str)
    _finished = pyqtSignal(object, object)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.pending_count = 0
        self._is_shut_down = False
        self._executor = ThreadPoolExecutor(1, "task")
        self._futures_by_key: dict[str, Future[Any]] = {}
        self._finished.connect(self._deliver_result, Qt.ConnectionType.QueuedConnection)  # type: ignore[call-arg]

    def submit(self, job: Callable[[], Any], on_success: Callback | None = None, key: str = "") -> None:
        """Queue `job`, cancelling a job with the same `key` that has not started."""
        if self._is_shut_down:
            return
        if key in self._futures_by_key:
            self._futures_by_key[key].cancel()
        self.pending_count += 1
        future = self._executor.submit(job)
        if key:
            self._futures_by_key[key] = future
        future.add_done_callback(lambda finished: self._finished.emit(finished, on_success))

    def shut_down(self) -> None:
        """Wait for the queued jobs, which may be writing files, and discard their results."""
        self._is_shut_down = True
        self._executor.shutdown()

    def _deliver_result(self, future: Future[Any], on_success: Callback | None) -> None:
        self.pending_count -= 1
        if self._is_shut_down or future.cancelled():
            return
        if error := future.exception():
            if not isinstance(error, FlatviewError | OSError):
                logger.error("%s", format_error(error), exc_info=error)
            self.failed.emit(format_error(error))
        elif on_success:
            on_success(future.result())
