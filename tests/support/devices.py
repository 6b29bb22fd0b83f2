"""The fake SDK fixture, and helpers for tests with a capture thread."""

import sys
import time
from contextlib import contextmanager

import pytest

from support.fake_pyspin import FakeCamera, FakePySpin


@pytest.fixture
def fake_sdk(monkeypatch):
    """Install PySpin with one Flea3. The test fails unless it releases everything in the required order."""
    sdk = FakePySpin(FakeCamera())
    monkeypatch.setitem(sys.modules, "PySpin", sdk)
    monkeypatch.setattr("flatview.acquisition.capture.RECONNECT_INTERVAL_S", 0.01)
    yield sdk
    assert sdk.violations == []
    assert sdk.is_released


@pytest.fixture
def flea3(fake_sdk):
    return fake_sdk.cameras[0]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.005)


@contextmanager
def run_capture(camera):
    from flatview.acquisition.capture import start_capture

    capture = start_capture(camera)
    try:
        yield capture
    finally:
        capture.stop()
