"""`flatview info` and `flatview verify`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from flatview.cli.console import BitDepthOption, CalibrationOption, show_progress
from flatview.utils.errors import FileFormatError, format_count

app = typer.Typer()

_MAX_PRINTED_ERRORS = 20


@app.command("info")
def print_info(
    path: Annotated[Path, typer.Argument(help="A capture, directory, recording, calibration or model.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    bit_depth: BitDepthOption = None,
    calibration: CalibrationOption = None,
) -> None:
    """Describe any of flatview's files."""
    from flatview.io.calibration_file import load_calibration
    from flatview.processing.file_info import describe_path, format_description

    description = describe_path(path, bit_depth, load_calibration(calibration) if calibration else None)
    print(json.dumps(description) if as_json else format_description(description))


@app.command("verify")
def print_verification(recording: Annotated[Path, typer.Argument(help="A recording's directory.")]) -> None:
    """Check every frame of a recording against its checksum. Exits with 1 if anything is damaged."""
    from flatview.io.recording.verify import verify_recording

    with show_progress("Verifying") as update:
        report = verify_recording(recording, update)
    for error_message in report.errors[:_MAX_PRINTED_ERRORS]:
        print(error_message)
    if report.errors:
        raise FileFormatError(f"{recording}: damaged: {format_count(len(report.errors), 'problem')}")
    print(f"{recording}: {format_count(report.frame_count, 'frame')}, all intact")
    if missing_count := report.missing_count:
        print(f"{format_count(missing_count, 'frame')} never reached the disk; flatview info lists the gaps")
    if report.end_reason is None:
        print("It was not closed: it was cut short, or is still being written")
