"""The JSON and CSV schemas of a diagnosis."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flatview.diagnose.diagnosis import Diagnosis
from flatview.diagnose.tracking import TrackedSource
from flatview.optics.bayer import PLANE_NAMES
from flatview.optics.frame import Frame
from flatview.reconstruct.bright_sources.source import MAX_SOURCE_COUNT
from flatview.utils.output import KEEP_EXISTING, OutputGuard, write_atomically

DiagnosisRecord = dict[str, Any]

_SOURCE_FIELDS = ("id", "row", "column", "share", "size", "colour", "stops", "outside")
_CSV_COLUMNS = (
    *("file", "frame", "camera_time", "exposure_ms", "gain_db", "status", "residual", "snr_db", "noise"),
    "clipped",
    *(f"{name}_{plane}" for name in ("clipped", "level") for plane in PLANE_NAMES),
    "sources",
    *(f"source{number}_{field}" for number in range(1, MAX_SOURCE_COUNT + 1) for field in _SOURCE_FIELDS),
    "advice",
)
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


def create_record(frame: Frame, diagnosis: Diagnosis) -> DiagnosisRecord:
    """Return the JSON object that describes one frame."""
    exposure, advice = diagnosis.exposure, diagnosis.advice
    return {
        "file": frame.name,
        "frame": frame.id,
        "camera_time": frame.camera_time,
        "exposure_ms": frame.settings.exposure_ms,
        "gain_db": frame.settings.gain_db,
        "sources": [_create_source_record(tracked) for tracked in diagnosis.sources],
        "clipped": round(float(exposure.clipped_fractions.mean()), 7),
        "clipped_by_plane": dict(zip(PLANE_NAMES, exposure.clipped_fractions.round(7).tolist(), strict=True)),
        "level_by_plane": dict(zip(PLANE_NAMES, exposure.levels.round(3).tolist(), strict=True)),
        "residual": round(diagnosis.fit_quality.residual, 3),
        "snr_db": round(diagnosis.snr_db, 1),
        "noise": round(diagnosis.fit_quality.noise, 5),
        "status": advice.status,
        "advice": advice.text,
    }


def _create_source_record(tracked: TrackedSource) -> DiagnosisRecord:
    return {
        "id": tracked.id,
        "row": round(tracked.source.row, 2),
        "column": round(tracked.source.column, 2),
        "share": round(tracked.source.light_fraction, 4),
        "size": round(tracked.size, 1),
        "colour": tracked.colour_name,
        "rgb": [round(primary, 3) for primary in tracked.source.colour],
        "stops": round(tracked.stops, 2),
        "outside": tracked.is_outside,
    }


@contextmanager
def open_csv_writer(
    path: Path, guard: OutputGuard = KEEP_EXISTING
) -> Iterator[Callable[[DiagnosisRecord], object]]:
    """Yield a function that appends a record. The byte-order mark makes Excel read the file as UTF-8."""
    with (
        write_atomically(path, guard) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        writer = csv.DictWriter(file, _CSV_COLUMNS, extrasaction="ignore")
        writer.writeheader()
        yield lambda record: writer.writerow(_flatten_record(record))


def escape_formula(text: str) -> str:
    """Return `text` for a CSV cell, with an apostrophe in front if a spreadsheet would evaluate it."""
    return "'" * text.startswith(_FORMULA_PREFIXES) + text


def _flatten_record(record: DiagnosisRecord) -> DiagnosisRecord:
    """Return the CSV row of `record`."""
    row = record | {
        "sources": len(record["sources"]),
        "file": escape_formula(record["file"]),
    }
    for prefix in ("clipped", "level"):
        row |= {f"{prefix}_{plane}": value for plane, value in record[f"{prefix}_by_plane"].items()}
    for number, source in enumerate(record["sources"], 1):
        row |= {f"source{number}_{field}": value for field, value in source.items()}
    return row
