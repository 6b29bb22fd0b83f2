"""Tracking of bright sources across frames."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flatview.reconstruct.bright_sources.source import BrightSource, SourceFit

_FWHM_PER_SIGMA = 2 * math.sqrt(2 * math.log(2))
_MAX_DISPLACEMENT = 24  # scene pixels between consecutive detections
_MAX_MISSED_FRAMES = 30  # an undetected source, such as a blinking LED, keeps its ID for this long
_COLOUR_NAMES = ("white", "blue", "green", "cyan", "red", "magenta", "yellow", "white")  # by RGB bit mask
_MIN_PRIMARY = 0.4  # relative to the strongest primary


@dataclass(frozen=True)
class TrackedSource:
    id: int
    source: BrightSource
    stops: float  # reduction of exposure that keeps the PSF of this source from clipping
    is_outside: bool  # of the field of view

    @property
    def size(self) -> float:
        """The full width at half maximum, in scene pixels."""
        return _FWHM_PER_SIGMA * math.sqrt(math.prod(self.source.widths))

    @property
    def colour_name(self) -> str:
        red, green, blue = (primary >= _MIN_PRIMARY for primary in self.source.colour)
        return _COLOUR_NAMES[4 * red + 2 * green + blue]

    @property
    def position_text(self) -> str:
        """The position, formatted as "(x, y)"."""
        return f"({round(self.source.column)}, {round(self.source.row)})"


class SourceTracker:
    """Give each source the ID of the nearest recent detection, or else the lowest unused ID."""

    def __init__(self) -> None:
        self._tracks: dict[int, tuple[BrightSource, int]] = {}  # ID: last detection and its frame index
        self._frame_index = 0

    def track_sources(self, fit: SourceFit) -> tuple[TrackedSource, ...]:
        """Return the sources of the next frame with their IDs, strongest first."""
        ids = self.assign_ids(fit.sources)
        if not ids:
            return ()
        levels = fit.repaired.mean_levels
        source_levels = sum(component.mean_levels for component in fit.components)
        scene_levels = np.maximum(levels - source_levels, 0.01 * levels.max())
        row_count, column_count = fit.operator.calibration.scene_shape
        tracked = []
        for source_id, source, component in zip(ids, fit.sources, fit.components, strict=True):
            peak_ratio = (
                np.max(scene_levels + component.mean_levels + component.amplitudes) / scene_levels.max()
            )
            is_inside = -1 < source.row < row_count and -1 < source.column < column_count
            tracked.append(TrackedSource(source_id, source, math.log2(max(peak_ratio, 1)), not is_inside))
        return tuple(tracked)

    def assign_ids(self, sources: Sequence[BrightSource]) -> list[int]:
        """Advance by one frame, and return the ID of each source."""
        self._frame_index += 1
        oldest_index = self._frame_index - _MAX_MISSED_FRAMES
        self._tracks = {key: track for key, track in self._tracks.items() if track[1] >= oldest_index}
        distances = sorted(
            (math.dist((source.row, source.column), (previous.row, previous.column)), index, source_id)
            for index, source in enumerate(sources)
            for source_id, (previous, _) in self._tracks.items()
        )
        ids: dict[int, int] = {}
        for distance, index, source_id in distances:
            if distance <= _MAX_DISPLACEMENT and index not in ids and source_id not in ids.values():
                ids[index] = source_id
        for index, source in enumerate(sources):
            if index not in ids:
                ids[index] = next(key for key in itertools.count(1) if key not in self._tracks)
            self._tracks[ids[index]] = source, self._frame_index
        return [ids[index] for index in range(len(sources))]
