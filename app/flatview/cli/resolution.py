"""`flatview resolution`."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from flatview.cli.console import (
    BitDepthOption,
    CalibrationOption,
    DeviceOption,
    ModelOption,
    OverwriteOption,
    announce_pipeline,
    print_error,
)
from flatview.cli.reconstruct import FocusOption, LambdaOption, RemoveSourcesOption, parse_focus, select_given
from flatview.utils.errors import ParameterError, format_shape

if TYPE_CHECKING:
    from flatview.diagnose.mtf import EdgeMeasurement
    from flatview.processing.prediction import FieldPoint

app = typer.Typer()

_PREDICTION_COLUMNS = {
    **{"row": "d", "column": "d", "MTF50 h": ".4f", "MTF50 v": ".4f", "MTF10 h": ".3f", "MTF10 v": ".3f"},
    **{"signal": ".2f", "noise": ".1e", "SNR": ".1f"},
}


@app.command("resolution")
def report_resolution(
    input_paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[INPUT...]", help="Captures, recordings or finished images of a slanted edge."
        ),
    ] = None,
    roi: Annotated[
        tuple[int, int, int, int] | None,
        typer.Option(metavar="TOP LEFT HEIGHT WIDTH", help="One edge, in image pixels. Default: search."),
    ] = None,
    kind: Annotated[
        Literal["auto", "capture", "image"],
        typer.Option("--input-type", help="auto: a file that fits the calibration is a capture."),
    ] = "auto",
    gamma: Annotated[
        float | None,
        typer.Option(min=0.2, max=5, help="Of finished images. Default: 2.2 for 8 bits, else 1 (linear)."),
    ] = None,
    channel: Literal["luminance", "red", "green", "blue"] = "luminance",
    method: Literal["tikhonov", "tv", "network"] = "tikhonov",
    regularization_weight: LambdaOption = None,
    calibration: CalibrationOption = None,
    model: ModelOption = None,
    focus: FocusOption = None,
    remove_sources: RemoveSourcesOption = None,
    temporal: Annotated[
        bool, typer.Option("--temporal", help="Average over the frames of each input.")
    ] = False,
    device: DeviceOption = "auto",
    bit_depth: BitDepthOption = None,
    grid_size: Annotated[
        int | None, typer.Option("--grid", help="Prediction: cells on each axis of the field. Default: 3.")
    ] = None,
    noise_std: Annotated[
        float | None,
        typer.Option("--noise", help="Prediction: a raw pixel's noise, of full scale. Default: 0.007."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each image.")] = False,
    csv_path: Annotated[Path | None, typer.Option("--csv", help="Also write the MTF curves here.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Measure the MTF of slanted edges. Without INPUT, predict it and the noise across the field."""
    from flatview.diagnose.regions import Region
    from flatview.processing import measurements, prediction
    from flatview.processing.frame_processor import ReconstructionOptions, get_regularization_weight
    from flatview.processing.pipeline import Pipeline, PipelineConfig
    from flatview.processing.resolution import ResolutionBatch
    from flatview.utils.output import OutputGuard

    if regularization_weight is not None and method == "network":
        raise ParameterError("the network has no λ; give --lambda with --method tikhonov or tv")
    if model and method != "network":
        raise ParameterError(f"--model applies to --method network, but the method is {method}")
    prediction_options = select_given(grid_size=grid_size, noise_std=noise_std)
    if input_paths and prediction_options:
        raise ParameterError("--grid and --noise apply to a prediction, which takes no INPUT")
    if not input_paths and (roi or gamma or temporal or focus == "auto"):
        raise ParameterError("--roi, --gamma, --temporal and --focus auto need an INPUT to measure")
    config = PipelineConfig(calibration, model, parse_focus(focus), device)
    options = ReconstructionOptions(
        config, regularization_weight, remove_sources, focus == "auto", bit_depth, temporal
    )
    source = ResolutionBatch(input_paths, method, options, kind, gamma) if input_paths else Pipeline(config)
    guard = OutputGuard(source.input_paths, overwrite)
    if csv_path:
        guard.check_file(csv_path)
    announce = partial(announce_pipeline, uses_model=method == "network")
    rows: list[dict[str, Any]] = []
    has_failed = False
    if isinstance(source, Pipeline):
        announce(source)
        reconstructor = source.create_reconstructor(method, regularization_weight, remove_sources)
        points = prediction.predict_field(source, reconstructor, channel=channel, **prediction_options)
        labels = {
            "calibration": str(source.calibration_path),
            "method": method,
            "lambda": get_regularization_weight(reconstructor),
            "focus_mm": source.calibration.focus_distance_mm,
            "channel": channel,
            "raw_noise": noise_std or prediction.NOISE_STD,
        }
        shape = source.calibration.scene_shape
        record = labels | {"shape": shape, "field": list(map(prediction.describe_point, points))}
        print(json.dumps(record) if as_json else _format_prediction(record, points))
        for point in points:
            for edge in point.edges.values():
                rows += ({**row, "snr": point.snr} for row in measurements.iterate_curve_rows(labels, edge))
    else:
        for result in source.iterate_results([Region(*roi)] if roi else [], channel, announce):
            if isinstance(result, Exception):
                print_error(result)
                has_failed = True
                continue
            image, edges = result
            labels = {"file": image.location, **image.settings, "channel": channel}
            record = labels | {
                "shape": image.rgb.shape[:2],
                "edges": list(map(measurements.describe_edge, edges)),
            }
            print(json.dumps(record) if as_json else _format_edges(record, edges), flush=True)
            for edge in edges if csv_path else ():
                rows += measurements.iterate_curve_rows(labels, edge)
    if csv_path and rows:
        measurements.write_rows(csv_path, rows, guard)
    if has_failed:
        raise typer.Exit(1)


def _format_settings(record: dict[str, Any]) -> str:
    source = record["method"] or f"finished image, gamma {record['gamma']:g}"
    weight = f", λ {record['lambda']:g}" if record["lambda"] else ""
    return f"{source}{weight}, {format_shape(record['shape'])} pixels, {record['channel']}"


def _format_edges(record: dict[str, Any], edges: "list[EdgeMeasurement]") -> str:
    lines = [f"{record['file']}: {_format_settings(record)}"]
    for edge in edges:
        size = record["shape"][edge.direction == "horizontal"]
        mtf10 = f", MTF10 {edge.mtf10:.3g}" if edge.mtf10 else ""
        lines.append(
            f"  {edge.direction:<10}  MTF50 {edge.mtf50:.4f} ± {edge.mtf50_error:.4f} cycles/pixel "
            f"({edge.mtf50 * size:.1f} across the image){mtf10}; angle {edge.angle:+.1f}°, "
            f"SNR {min(edge.snr, 9999):.0f}, --roi {' '.join(map(str, edge.region))}"
        )
    return "\n".join(lines)


def _format_prediction(record: dict[str, Any], points: "list[FieldPoint]") -> str:
    maximum_step = max(point.step or 0 for point in points)
    rows = [list(_PREDICTION_COLUMNS)]
    for point in points:
        (top, left, height, width), edges = point.region, (point.horizontal, point.vertical)
        values = (
            *(top + height // 2, left + width // 2),
            *(edge and edge.mtf50 for edge in edges),
            *(edge and edge.mtf10 for edge in edges),
            *(point.step and point.step / maximum_step, point.noise, point.snr),
        )
        cells = zip(values, _PREDICTION_COLUMNS.values(), strict=True)
        rows.append(["-" if value is None else format(value, style) for value, style in cells])
    return "\n".join(
        [
            f"Predicted for {_format_settings(record)}, raw noise {record['raw_noise']:g} of full scale.",
            "Frequencies are in cycles/pixel (horizontal, vertical). SNR is that of a 4:1 edge.",
            *("".join(cell.rjust(9) for cell in row) for row in rows),
        ]
    )
