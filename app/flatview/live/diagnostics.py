"""Diagnostics of the live view: comparison with a held frame, and the history of diagnoses."""

from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flatview.diagnose.diagnosis import Diagnosis, diagnose_frame
from flatview.diagnose.records import DiagnosisRecord, create_record, open_csv_writer
from flatview.diagnose.streaks import (
    ImageComparison,
    compare_images,
    compute_streak_ratio,
    convert_to_display,
)
from flatview.diagnose.tracking import TrackedSource
from flatview.live.result import LiveResult
from flatview.utils.output import OutputGuard

_MAX_HISTORY_LENGTH = 18_000  # an hour at five entries per second


class DiagnosedResult(NamedTuple):
    result: LiveResult
    diagnosis: Diagnosis


def diagnose_result(result: LiveResult) -> DiagnosedResult:
    return DiagnosedResult(result, diagnose_frame(result.prepared, result.sources))


def compute_streak_ratios(result: LiveResult, tracked: TrackedSource) -> list[float | None]:
    """Return the streak ratio of one source in each view."""
    sources = [other.source for other in result.sources]
    return [compute_streak_ratio(image, tracked.source, sources) for image in _get_display_images(result)]


class ReferenceFrame:
    """A held result, against which later results are scored."""

    def __init__(self, result: LiveResult) -> None:
        self.images = _get_display_images(result)
        self._sources = result.sources

    def is_comparable(self, result: LiveResult) -> bool:
        return [image.shape for image in self.images] == [view.pixels.shape for view in result.views]

    def compare_result(self, result: LiveResult) -> list[ImageComparison]:
        """Compare each view with its held image, excluding the bright sources of both results."""
        sources = [tracked.source for tracked in self._sources + result.sources]
        image_pairs = zip(_get_display_images(result), self.images, strict=True)
        return [compare_images(image, reference, sources) for image, reference in image_pairs]


def _get_display_images(result: LiveResult) -> list[np.ndarray]:
    return [convert_to_display(view.image.rgb, view.image.gamma) for view in result.views]


class HistoryEntry(NamedTuple):
    received_time: float
    record: DiagnosisRecord


class DiagnosisHistory:
    """The most recent diagnoses, oldest first."""

    def __init__(self) -> None:
        self.entries: deque[HistoryEntry] = deque(maxlen=_MAX_HISTORY_LENGTH)

    def add_diagnosis(self, diagnosed: DiagnosedResult) -> None:
        """Append a record, unless the last one is of the same frame."""
        frame = diagnosed.result.frame
        if not self.entries or self.entries[-1].received_time != frame.received_time:
            self.entries.append(HistoryEntry(frame.received_time, create_record(frame, diagnosed.diagnosis)))

    def get_light_fractions(self, duration_s: float) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Return times relative to the last entry, and the light fraction at those times by source ID."""
        end_time = self.entries[-1].received_time if self.entries else 0
        recent = list(takewhile(lambda e: end_time - e.received_time <= duration_s, reversed(self.entries)))
        fractions: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(len(recent)))
        for index, entry in enumerate(recent):
            for source in entry.record["sources"]:
                fractions[source["id"]][index] = source["share"]
        return np.array([entry.received_time - end_time for entry in recent]), fractions


def write_history(path: Path, entries: Iterable[HistoryEntry], guard: OutputGuard) -> None:
    """Write `entries` as CSV, with the columns of `flatview diagnose --csv`."""
    with open_csv_writer(path, guard) as write_row:
        for entry in entries:
            write_row(entry.record)
