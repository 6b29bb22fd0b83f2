"""Limits on the libraries' thread pools, and parallel maps."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager
from functools import cache
from typing import TypeVar

import cv2
import psutil
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")
_MAX_THREAD_COUNT = 8


def get_available_cpu_count() -> int:
    """Return the number of logical processors that this process may use, which a scheduler can limit."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@cache
def get_default_thread_count() -> int:
    """Return the number of physical cores, up to the count beyond which one frame gains nothing."""
    return min(psutil.cpu_count(logical=False) or 1, get_available_cpu_count(), _MAX_THREAD_COUNT)


class _SharedContext(ContextDecorator):
    """Reference-counted context for process-wide state: entered by the first user, exited by the last."""

    def __init__(self, create_context: Callable[[], AbstractContextManager[object]]) -> None:
        self._create_context, self._stack = create_context, ExitStack()
        self._lock, self._user_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._stack.enter_context(self._create_context())
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._stack.close()


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _limit_library_threads() -> Iterator[None]:
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with single_blas_thread:
            yield
    finally:
        cv2.setNumThreads(previous_count)


# The matrices are too small to gain from BLAS's pool, whose threads then spin and slow ONNX Runtime's.
single_blas_thread = _SharedContext(lambda: _get_blas_controller().limit(limits=1))
# Limits OpenCV too, for stages that already run in parallel.
single_threaded_libraries = _SharedContext(_limit_library_threads)


@cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return one executor for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(_MAX_THREAD_COUNT, "parallel")


def run_in_parallel(function: Callable[[T], None], items: Iterable[T], thread_count: int) -> None:
    """Call `function` on every item, on up to `thread_count` threads including the caller's."""
    pending_items = iter(list(items))

    def process_items() -> None:
        for item in pending_items:
            function(item)

    # Executors reject work once the main thread has ended.
    worker_count = thread_count - 1 if threading.main_thread().is_alive() else 0
    futures = [_get_executor(os.getpid()).submit(process_items) for _ in range(worker_count)]
    process_items()
    for future in futures:
        if not future.cancel():
            future.result()


def map_with_prefetch(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map in order on every core, with a bounded number of items in flight."""
    worker_count = get_available_cpu_count()
    with single_threaded_libraries, ThreadPoolExecutor(worker_count, "batch") as executor:
        futures: deque[Future[R]] = deque()
        for item in items:
            futures.append(executor.submit(function, item))
            if len(futures) > 2 * worker_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
