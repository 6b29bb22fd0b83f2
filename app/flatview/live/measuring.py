"""Measurements of a selection in each pane of a live result, as curves, table rows and CSV records."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from flatview.diagnose import regions
from flatview.diagnose.mtf import EdgeError, EdgeMeasurement, find_edges, measure_edge
from flatview.diagnose.regions import CHANNEL_WEIGHTS, Channel, Point, Region, select_channel
from flatview.live.result import LiveResult
from flatview.processing.measurements import Record, iterate_curve_rows, render_measured_image

Mode = Literal["profile", "statistics", "edge"]
_HISTOGRAM_BIN_COUNT = 48


class Selection(NamedTuple):
    """The ends of a line or opposite corners of a rectangle, as drawn on an image of `shape`."""

    start: Point
    end: Point
    shape: tuple[int, ...]

    def get_points(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return both points in an image of `shape`, which may be another calibration's; shape (2, 2)."""
        points = (np.array([self.start, self.end]) + 0.5) * np.divide(shape[:2], self.shape[:2]) - 0.5
        return np.clip(points, 0, np.subtract(shape[:2], 1))

    def get_region(self, shape: tuple[int, ...]) -> Region:
        first, last = np.sort(np.rint(self.get_points(shape)).astype(int), axis=0)
        return Region(*first.tolist(), *(last - first + 1).tolist())


@dataclass(frozen=True, eq=False)
class PaneMeasurement:
    """What the window shows and exports for one pane."""

    curve: tuple[np.ndarray, np.ndarray] | None = None
    values: dict[str, str] = field(default_factory=dict)  # formatted, by name
    create_rows: Callable[[], list[Record]] = list
    edge: EdgeMeasurement | None = None
    error_message: str = ""


def measure_panes(
    result: LiveResult, mode: Mode, selection: Selection, channel: Channel
) -> list[PaneMeasurement]:
    measure = {"profile": _measure_profile, "statistics": _measure_statistics, "edge": _measure_mtf}[mode]
    images = (
        render_measured_image(view.pipeline.tone_mapper, view.reconstruct_linear()) for view in result.views
    )
    return [measure(image, selection, channel) for image in images]


def find_edge_selections(result: LiveResult, channel: Channel) -> list[Selection]:
    """Return the regions of the edges in the first pane that shows any."""
    for view in result.views:
        image = select_channel(
            render_measured_image(view.pipeline.tone_mapper, view.reconstruct_linear()), channel
        )
        try:
            found = sorted(edge.region for edge in find_edges(image))
        except EdgeError:
            continue
        return [
            Selection((top, left), (top + height - 1, left + width - 1), image.shape)
            for top, left, height, width in found
        ]
    return []


def create_export_rows(result: LiveResult, measurements: list[PaneMeasurement]) -> list[Record]:
    """Return the CSV rows of both panes, each labelled with how its image was made."""
    settings = result.frame.settings
    frame = {
        "frame": result.frame.name or result.frame.id,
        "exposure_ms": settings.exposure_ms,
        "gain_db": settings.gain_db,
    }
    return [
        {"pane": side, "method": view.config.method, "lambda": view.regularization_weight, **frame, **row}
        for side, view, measurement in zip(("left", "right"), result.views, measurements, strict=True)
        for row in measurement.create_rows()
    ]


def _measure_profile(rgb: np.ndarray, selection: Selection, channel: Channel) -> PaneMeasurement:
    profile = regions.sample_line_profile(rgb, *selection.get_points(rgb.shape))
    values = select_channel(profile.rgb, channel)
    peak_width = regions.compute_peak_width(profile.distances, values)

    def create_rows() -> list[Record]:
        columns = {"distance": profile.distances, "row": profile.points[:, 0], "column": profile.points[:, 1]}
        columns |= {name: select_channel(profile.rgb, name) for name in CHANNEL_WEIGHTS}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    table = {
        "Length": f"{profile.distances[-1]:.1f} px",
        "Minimum": f"{values.min():.4g}",
        "Maximum": f"{values.max():.4g}",
        "Mean": f"{values.mean():.4g}",
        "Peak FWHM": f"{peak_width:.1f} px" if peak_width else "–",
    }
    return PaneMeasurement((profile.distances, values), table, create_rows)


def _measure_statistics(rgb: np.ndarray, selection: Selection, channel: Channel) -> PaneMeasurement:
    region = selection.get_region(rgb.shape)
    patch = regions.crop_region(rgb, region)
    values = select_channel(patch, channel)
    statistics = regions.compute_statistics(values)
    counts, limits = np.histogram(values.astype(float), min(_HISTOGRAM_BIN_COUNT, math.isqrt(values.size)))

    def create_rows() -> list[Record]:
        return [
            {
                **region._asdict(),
                "channel": name,
                **regions.compute_statistics(select_channel(patch, name))._asdict(),
            }
            for name in CHANNEL_WEIGHTS
        ]

    table = {
        "Mean": f"{statistics.mean:.4g}",
        "Std. deviation": f"{statistics.std:.3g}",
        "Mean / std.": f"{statistics.mean / statistics.std:.3g}" if statistics.std else "–",
        "Range": f"{statistics.minimum:.3g} to {statistics.maximum:.3g}",
        "Size": f"{region.height}×{region.width} px",
    }
    return PaneMeasurement(
        (limits.repeat(2), np.pad((counts / counts.max()).repeat(2), 1)), table, create_rows
    )


def _measure_mtf(rgb: np.ndarray, selection: Selection, channel: Channel) -> PaneMeasurement:
    try:
        edge = measure_edge(select_channel(rgb, channel), selection.get_region(rgb.shape))
    except EdgeError as error:
        return PaneMeasurement(error_message=str(error))
    size = rgb.shape[edge.direction == "horizontal"]
    table = {
        "MTF50 (cycles/px)": f"{edge.mtf50:.3f} ± {edge.mtf50_error:.3f}",
        "MTF50 (cycles/image)": f"{edge.mtf50 * size:.1f} {edge.direction}",
        "MTF10 (cycles/px)": f"{edge.mtf10:.3f}" if edge.mtf10 else "–",
        "Edge angle": f"{edge.angle:+.1f}°",
        "Step / noise": f"{min(edge.snr, 9999):.0f}",
    }
    return PaneMeasurement(
        (edge.frequencies, edge.mtf),
        table,
        lambda: list(iterate_curve_rows({"channel": channel}, edge)),
        edge,
    )
