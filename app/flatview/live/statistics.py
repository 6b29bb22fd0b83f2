"""Capture rate, display rate and latency of the live view."""

import time
from collections import deque
from itertools import islice
from typing import NamedTuple

import numpy as np

RECENT_WINDOW_SECONDS = 2.0
_MAX_LATENCY_COUNT = 200_000  # about an hour at 60 fps


class Rates(NamedTuple):
    capture_fps: float = 0.0
    display_fps: float = 0.0
    latency_p50_ms: float | None = None
    latency_p95_ms: float | None = None


class _Sample(NamedTuple):
    time: float
    captured_count: int
    drawn_count: int


class DisplayStatistics:
    """Frame counters. Only `count_captured_frame` may be called from another thread."""

    def __init__(self) -> None:
        self.captured_count = self.drawn_count = 0
        self.first_image_time: float | None = None  # Unix time
        self._latencies_ms: deque[float] = deque(maxlen=_MAX_LATENCY_COUNT)
        self._first_sample: _Sample | None = None
        self._recent_samples: deque[_Sample] = deque()
        self._last_received_time = 0.0

    def count_captured_frame(self, _frame: object) -> None:
        self.captured_count += 1

    def count_drawn_frame(self, received_time: float) -> None:
        """Count the frame received at `received_time` (`perf_counter`), unless it is only drawn again."""
        if received_time == self._last_received_time:
            return
        self._last_received_time = received_time
        self.drawn_count += 1
        self._latencies_ms.append(1000 * (time.perf_counter() - received_time))
        if self._first_sample is None:
            self._first_sample, self.first_image_time = self._create_sample(), time.time()

    def compute_recent_rates(self) -> Rates:
        """Return the rates over the last two seconds. Each call stores a sample, so call it periodically."""
        samples = self._recent_samples
        samples.append(self._create_sample())
        while len(samples) > 2 and samples[-1].time - samples[0].time > RECENT_WINDOW_SECONDS:
            samples.popleft()
        return self._compute_rates(samples[0])

    def compute_overall_rates(self) -> Rates:
        """Return the rates since the first image was drawn."""
        return self._compute_rates(self._first_sample) if self._first_sample else Rates()

    def _create_sample(self) -> _Sample:
        return _Sample(time.perf_counter(), self.captured_count, self.drawn_count)

    def _compute_rates(self, start: _Sample) -> Rates:
        duration, drawn_count = (
            max(time.perf_counter() - start.time, 1e-6),
            self.drawn_count - start.drawn_count,
        )
        latencies_ms = list(islice(reversed(self._latencies_ms), drawn_count))
        percentiles = np.percentile(latencies_ms, [50, 95]).tolist() if latencies_ms else [None, None]
        return Rates(
            (self.captured_count - start.captured_count) / duration, drawn_count / duration, *percentiles
        )
