"""`flatview doctor`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from flatview.cli.console import print_notice, show_progress
from flatview.utils.errors import CameraError

app = typer.Typer()


@app.command("doctor")
def run_checks(
    camera: Annotated[bool, typer.Option("--camera", help="Test the attached camera for a minute.")] = False,
    source: Annotated[str | None, typer.Option(help="The camera to test. Implies --camera.")] = None,
    duration_s: Annotated[
        float, typer.Option("--seconds", min=0.1, max=86400, help="Duration of the frame-loss test.")
    ] = 50,
    directory: Annotated[
        Path | None, typer.Option("--folder", help="The recording directory whose disk is timed.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line per check.")] = False,
) -> None:
    """Check the host or the camera, and print a remedy for each problem. Exits with 1 if a check fails."""
    from flatview.camera.factory import create_camera, find_attached_source
    from flatview.doctor.camera import CameraAcceptanceTest
    from flatview.doctor.checks import check_host
    from flatview.doctor.result import CheckResult
    from flatview.utils.directories import get_documents_directory

    results: Iterable[CheckResult]
    if camera or source:
        if (source := source or find_attached_source()) is None:
            raise CameraError("no camera is attached; run flatview doctor without --camera to find the cause")
        print_notice("Point the camera at a still scene, in light that does not flicker.")
        with show_progress("Testing the camera") as update:
            results = list(CameraAcceptanceTest(create_camera(source)).run_checks(duration_s, update))
    else:
        results = check_host(directory or get_documents_directory())
    has_failure = False
    for result in results:
        has_failure |= result.status == "fail"
        text = f"{result.status.upper():<5} {result.name:<15} {result.detail}"
        text += f"\n{'':<21} Remedy: {result.remedy}" if result.remedy else ""
        print(json.dumps(result.to_json_dict()) if as_json else text, flush=True)
    raise typer.Exit(int(has_failure))
