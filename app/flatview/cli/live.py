"""`flatview live`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from flatview.cli.console import (
    BitDepthOption,
    CalibrationOption,
    DeviceOption,
    ModelOption,
    OverwriteOption,
    announce_pipeline,
    print_notice,
)
from flatview.cli.logs import log_to_file
from flatview.utils.errors import FlatviewError, OutputPathError
from flatview.utils.files import find_unused_path
from flatview.utils.output import OutputGuard, write_text

app = typer.Typer()

_OFFSCREEN_SECONDS = 5.0
_SOURCE_HELP = "spinnaker[:SERIAL], basler[:SERIAL], webcam[:INDEX], sim[:SCENE], captures or a recording."


@app.command("live")
def run_live(
    source: Annotated[str | None, typer.Option(help=f"{_SOURCE_HELP} Default: a camera, else sim.")] = None,
    calibration: CalibrationOption = None,
    model: ModelOption = None,
    fps: Annotated[
        float | None, typer.Option(help="The source's frame rate (default: 60). Plays stills.")
    ] = None,
    focus: Annotated[float | None, typer.Option(metavar="MM", help="The distance of the scene.")] = None,
    seconds: Annotated[float | None, typer.Option(min=0, help="Close the window after this time.")] = None,
    stats: Annotated[Path | None, typer.Option(help="Write rates and latency to this JSON file.")] = None,
    screenshot: Annotated[
        Path | None, typer.Option(help="Save the window as an image when it closes.")
    ] = None,
    record: Annotated[Path | None, typer.Option(metavar="DIR", help="Record to this new directory.")] = None,
    led: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="The simulator's LED, in percent of a white scene. 25 clips."),
    ] = None,
    device: DeviceOption = "auto",
    bit_depth: BitDepthOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Open the live window. With no display, run offscreen for a few seconds."""
    from flatview.gui.application import check_screenshot_path, has_display, save_screenshot
    from flatview.gui.viewer import run_viewer
    from flatview.live.choices import restore_choices
    from flatview.live.result import ViewOptions
    from flatview.live.session import LiveSession
    from flatview.live.settings import load_settings, save_settings
    from flatview.processing.pipeline import PipelineConfig
    from flatview.utils.threads import single_threaded_libraries

    if not has_display() and seconds is None:
        print_notice(f"There is no display, so the window runs offscreen for {_OFFSCREEN_SECONDS:g} seconds.")
        seconds, screenshot = _OFFSCREEN_SECONDS, screenshot or find_unused_path(Path("flatview-window.png"))
    output_paths = [path.resolve() for path in (stats, screenshot, record) if path]
    if len(set(output_paths)) < len(output_paths):
        raise OutputPathError("--stats, --screenshot and --record must be different paths")
    with log_to_file(), single_threaded_libraries:
        settings, config = load_settings(), PipelineConfig(calibration, model, focus, device)
        options = ViewOptions().replace_tikhonov_weight(settings.regularization_weight)
        plays_stills = seconds is not None or record is not None
        with LiveSession(source, config, fps, options, bit_depth, plays_stills) as session:
            restore_choices(session, settings)
            if led is not None:
                session.switch_on_led(led)
            guard = OutputGuard(session.input_paths, overwrite)
            if stats:
                guard.check_file(stats)
            if screenshot:
                check_screenshot_path(screenshot, guard)
            if record:
                guard.check_directory(record)
            if source is None and session.info.simulated:
                print_notice("No camera is attached, so this is the SIMULATED one.")
            announce_pipeline(session.pipeline, uses_model=True)
            report, pixmap = run_viewer(session, settings, seconds, record)
        if has_display():
            save_settings(settings)
    guard = OutputGuard([*session.input_paths, record], overwrite)  # the window may have opened more files
    if screenshot:
        save_screenshot(pixmap, screenshot, guard)
        print_notice(f"Saved a screenshot of the window: {screenshot}")
    if stats:
        write_text(stats, json.dumps(report, indent=2), guard)
    _print_report(report, with_rates=seconds is not None)


def _print_report(report: dict[str, Any], with_rates: bool) -> None:
    """Print the recordings and the rates. Raise FlatviewError if a recording failed or nothing was drawn."""
    for recording in report["recordings"]:
        print(f"Recorded {recording['summary']}")
    if failures := [recording["failure"] for recording in report["recordings"] if recording["failure"]]:
        raise FlatviewError(f"the recording stopped early: {failures[-1]}")
    if report["problem"] and not report["drawn"]:
        raise FlatviewError(report["problem"])
    if with_rates:
        print(
            f"capture {report['capture_fps']:.1f} fps, display {report['display_fps']:.1f} fps, "
            f"p95 latency {report['latency_p95_ms'] or 0:.0f} ms, "
            f"{report['skipped']} skipped, {report['lost']} lost, "
            f"network on {report['device']}{', simulated source' if report['simulated'] else ''}"
        )
