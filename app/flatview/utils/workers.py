"""Thread hand-over that drops stale values instead of queueing them."""

import logging
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from flatview.utils.errors import FlatviewError, format_error

logger = logging.getLogger(__name__)

T = TypeVar("T")
_POLL_INTERVAL_SECONDS = 0.05


class LatestValueQueue(Generic[T]):
    """A queue of length one, in which a new value replaces an unread one."""

    def __init__(self) -> None:
        self.skipped_count = 0
        self._value: T | None = None
        self._condition = threading.Condition()

    def put(self, value: T) -> None:
        with self._condition:
            self.skipped_count += self._value is not None
            self._value = value
            self._condition.notify_all()

    def get(self, timeout: float = 0) -> T | None:
        """Remove and return the value, or return None after `timeout` seconds."""
        with self._condition:
            self._condition.wait_for(lambda: self._value is not None, timeout)
            value, self._value = self._value, None
            return value


class LatestValueWorker(Generic[T]):
    """Threads that call `process` on the latest submitted value, one at a time, and survive its exceptions.

    `process` may return a function with the rest of its work. That overlaps the other threads' calls.
    """

    def __init__(
        self, name: str, process: Callable[[T], Callable[[], None] | None], thread_count: int = 1
    ) -> None:
        self.queue: LatestValueQueue[T] = LatestValueQueue()
        self.error_message = ""  # of the latest call; empty if it succeeded
        self._process, self._process_lock = process, threading.Lock()
        self._stop_event = threading.Event()
        self._threads = [
            threading.Thread(target=self._run, name=name, daemon=True) for _ in range(thread_count)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Return once the threads have ended."""
        self._stop_event.set()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()

    def submit(self, value: T) -> None:
        self.queue.put(value)

    def _run(self) -> None:
        while not self._stop_event.is_set():
            try:
                with self._process_lock:
                    if self._stop_event.is_set() or (value := self.queue.get(_POLL_INTERVAL_SECONDS)) is None:
                        continue
                    finish = self._process(value)
                if finish:
                    finish()
                self.error_message = ""
            except Exception as error:
                if (message := format_error(error)) != self.error_message:
                    logger.error("%s", message, exc_info=not isinstance(error, FlatviewError))
                self.error_message = message
