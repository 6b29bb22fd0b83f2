import threading
from functools import partial

import cv2
import pytest

from flatview.utils.threads import run_in_parallel, single_threaded_libraries


def test_every_item_is_processed_once():
    processed = []
    run_in_parallel(processed.append, range(1000), thread_count=3)
    assert sorted(processed) == list(range(1000))


def test_worker_exception_reaches_caller():
    barrier, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def fail_in_worker(_):
        barrier.wait()
        if threading.current_thread() is not caller:
            raise ValueError("in the worker")

    with pytest.raises(ValueError, match="in the worker"):
        run_in_parallel(fail_in_worker, range(2), thread_count=2)


def test_thread_count_of_one_uses_calling_thread():
    threads = set()
    run_in_parallel(lambda _: threads.add(threading.current_thread()), range(100_000), thread_count=1)
    assert threads == {threading.current_thread()}


def test_overlapping_limits_restore_opencv_thread_count(request):
    request.addfinalizer(partial(cv2.setNumThreads, cv2.getNumThreads()))
    cv2.setNumThreads(2)

    def hold_limit():
        with single_threaded_libraries:
            yield

    first, second = hold_limit(), hold_limit()
    next(first), next(second)
    first.close()
    assert cv2.getNumThreads() == 1
    second.close()
    assert cv2.getNumThreads() == 2
