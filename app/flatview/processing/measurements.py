"""The image that is measured, and measurements as records for JSON and CSV."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flatview.diagnose.mtf import EdgeMeasurement
from flatview.diagnose.records import escape_formula
from flatview.processing.tone import ToneMapper
from flatview.reconstruct.base import Reconstruction
from flatview.utils.output import KEEP_EXISTING, OutputGuard, write_atomically

Record = dict[str, Any]
_CURVE_KEYS = ("frequency", "mtf")


def render_measured_image(tone_mapper: ToneMapper, reconstruction: Reconstruction) -> np.ndarray:
    """Return linear RGB. For a model without linear output, that is its image with the tone curve undone."""
    if tone_mapper.has_linear_output(reconstruction):
        return tone_mapper.render_linear(reconstruction)
    image = tone_mapper.map_image(reconstruction)
    return image.rgb**image.gamma


def describe_edge(edge: EdgeMeasurement) -> Record:
    """Return the JSON object of `edge`. Its keys are listed in docs/measuring.md."""
    return {
        **edge.region._asdict(),
        "direction": edge.direction,
        "angle": round(edge.angle, 2),
        "mtf50": round(edge.mtf50, 6),
        "mtf50_error": round(edge.mtf50_error, 6),
        "mtf10": edge.mtf10 and round(edge.mtf10, 6),
        "step": float(f"{edge.step:.5g}"),
        "snr": round(edge.snr, 2),
        "frequency": edge.frequencies.round(7).tolist(),
        "mtf": edge.mtf.round(5).tolist(),
    }


def iterate_curve_rows(labels: Record, edge: EdgeMeasurement) -> Iterator[Record]:
    """Yield a CSV row for each frequency of `edge`. Each repeats `labels` and the edge's summary."""
    record = labels | describe_edge(edge)
    for point in zip(*(record[key] for key in _CURVE_KEYS), strict=True):
        yield record | dict(zip(_CURVE_KEYS, point, strict=True))


def write_rows(path: Path, rows: Sequence[Record], guard: OutputGuard = KEEP_EXISTING) -> None:
    """Write a CSV file whose columns are the keys of the first of `rows`."""
    with (
        write_atomically(path, guard) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        for row in rows:
            writer.writerow(
                {key: escape_formula(cell) if isinstance(cell, str) else cell for key, cell in row.items()}
            )
