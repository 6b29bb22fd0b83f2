"""`flatview export`."""

from pathlib import Path
from typing import Annotated

import typer

from flatview.cli.console import (
    BitDepthOption,
    DeviceOption,
    ModelOption,
    OverwriteOption,
    announce_pipeline,
    create_positive_option,
    print_error,
    print_notice,
    show_progress,
)
from flatview.cli.reconstruct import (
    BlackLevelOption,
    FocusOption,
    GammaOption,
    LambdaOption,
    RemoveSourcesOption,
    SaturationOption,
    WhiteBalanceOption,
    parse_focus,
    select_given,
)
from flatview.utils.errors import FileFormatError, format_count

app = typer.Typer()


@app.command("export")
def export_frames(
    recording: Annotated[Path, typer.Argument(help="A recording, or any captures.")],
    output_path: Annotated[
        Path, typer.Option("--out", help="NAME.mp4, .webm or .gif; NAME.png for one still; or a directory.")
    ],
    start: Annotated[int, typer.Option(min=0, help="Index of the first frame, from 0.")] = 0,
    frame_count: Annotated[int | None, typer.Option("--frames", min=1, help="Default: all.")] = None,
    step: Annotated[int, typer.Option("--every", min=1, help="Export every Nth frame.")] = 1,
    fps: Annotated[float | None, create_positive_option("Of the video. Default: as recorded.")] = None,
    method: Annotated[
        list[str] | None, typer.Option(help="One per pane. Default: network, tikhonov.")
    ] = None,
    temporal: Annotated[
        bool | None,
        typer.Option(
            "--temporal/--no-temporal",
            help="Filter every pane over time. Default: a recording's network pane.",
        ),
    ] = None,
    regularization_weight: LambdaOption = None,
    raw: Annotated[bool, typer.Option("--raw", help="Write the raw frames, in 16 bits.")] = False,
    calibration: Annotated[Path | None, typer.Option(help="Default: the recording's own.")] = None,
    model: ModelOption = None,
    focus: FocusOption = None,
    remove_sources: RemoveSourcesOption = None,
    device: DeviceOption = "auto",
    bit_depth: BitDepthOption = None,
    overwrite: OverwriteOption = False,
    white_balance: WhiteBalanceOption = None,
    saturation: SaturationOption = None,
    gamma: GammaOption = None,
    black_level: BlackLevelOption = None,
) -> None:
    """Write a video or stills of the reconstructions side by side."""
    from flatview.processing.export import ExportOptions, FrameExport
    from flatview.processing.frame_processor import ReconstructionOptions
    from flatview.processing.pipeline import PipelineConfig

    colour = select_given(
        white_balance=white_balance, saturation=saturation, gamma=gamma, black_level=black_level
    )
    config = PipelineConfig(calibration, model, parse_focus(focus), device, thread_count=1)
    reconstruction = ReconstructionOptions(
        config, regularization_weight, remove_sources, focus == "auto", bit_depth, temporal, colour
    )
    options = ExportOptions(method or ExportOptions.methods, start, frame_count, step, fps, raw)
    export = FrameExport(recording, output_path, options, reconstruction, overwrite)
    if export.pipeline and not raw:
        announce_pipeline(export.pipeline, uses_model="network" in options.methods)
        if focus == "auto":
            print_notice(f"Focused at {export.pipeline.focus_mm:.0f} mm, on the first frame.")
    with show_progress("Exporting") as update:
        result = export.run(update, report_error=print_error)
    if result.exported_count:
        print(output_path)
    if result.failed_count:
        total_count = result.exported_count + result.failed_count
        raise FileFormatError(f"{format_count(result.failed_count, 'frame')} left out, of {total_count:,}")
