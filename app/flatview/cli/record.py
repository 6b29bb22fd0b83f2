"""`flatview record`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from flatview.cli.console import (
    BitDepthOption,
    CalibrationOption,
    ModelOption,
    announce_pipeline,
    check_finite,
    create_positive_option,
    print_notice,
    show_progress,
)
from flatview.cli.logs import log_to_file
from flatview.utils.errors import FlatviewError, ParameterError, format_count

app = typer.Typer()


@contextmanager
def _catch_termination_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT, SIGTERM and SIGHUP set. Ignored signals (nohup) stay ignored."""
    event = threading.Event()
    signals = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    signals = [number for number in signals if signal.getsignal(number) != signal.SIG_IGN]
    previous_handlers = {number: signal.signal(number, lambda *_: event.set()) for number in signals}
    try:
        yield event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@app.command("record")
def record_frames(
    source: Annotated[
        str, typer.Option(help="spinnaker[:SERIAL], basler[:SERIAL], webcam[:INDEX], sim[:SCENE], or a path.")
    ],
    directory: Annotated[
        Path | None, typer.Option("--out", help="A new or empty directory. Default: named by the time.")
    ] = None,
    seconds: Annotated[float | None, create_positive_option("Duration. Default: until Ctrl-C.")] = None,
    frame_count: Annotated[int | None, typer.Option("--frames", min=1, help="Number of frames.")] = None,
    interval: Annotated[float | None, create_positive_option("Time-lapse interval in seconds.")] = None,
    exposure: Annotated[float | None, create_positive_option("Exposure time in ms.")] = None,
    gain: Annotated[float | None, typer.Option(help="Gain in dB.", callback=check_finite)] = None,
    fps: Annotated[float | None, create_positive_option("Frame rate. Default: 60.")] = None,
    trigger: Annotated[
        str | None, typer.Option(help="software (timed by --interval or --fps), or an input such as line0.")
    ] = None,
    trigger_edge: Annotated[
        Literal["rising", "falling"], typer.Option(help="Of the trigger input.")
    ] = "rising",
    strobe: Annotated[
        str | None, typer.Option(help="Output to drive during exposures, such as line1.")
    ] = None,
    bracket: Annotated[str, typer.Option(help="Exposures in ms to cycle through, such as 1,4,16.")] = "",
    nodes: Annotated[
        list[str] | None, typer.Option("--node", metavar="NAME=VALUE", help="Set a GenICam node. Repeatable.")
    ] = None,
    notes: Annotated[str, typer.Option(help="Text to store in recording.json.")] = "",
    focus: Annotated[float | None, create_positive_option("Scene distance in mm, for replay.")] = None,
    calibration: CalibrationOption = None,
    model: ModelOption = None,
    bit_depth: BitDepthOption = None,
    fill_disk: Annotated[bool, typer.Option("--fill-disk", help="Start even if it will not fit.")] = False,
) -> None:
    """Record raw frames losslessly."""
    from flatview.acquisition.controller import (
        InsufficientSpaceError,
        RecordingMetadata,
        RecordingStatus,
        get_recording_directory,
    )
    from flatview.acquisition.headless import (
        create_recording_mode,
        open_recording_controller,
        supervise_recording,
    )
    from flatview.acquisition.recorder import RecordingLimits
    from flatview.camera.factory import create_camera
    from flatview.camera.mode import FREE_RUNNING, AcquisitionMode, parse_bracket
    from flatview.camera.replay import ReplayCamera
    from flatview.inference.models import load_model
    from flatview.io.calibration_file import load_calibration
    from flatview.io.recording.writer import check_recording_directory
    from flatview.io.units import format_bytes, format_settings
    from flatview.optics.frame import CameraSettings
    from flatview.processing.pipeline import Pipeline, PipelineConfig, SourceDefaults
    from flatview.utils.directories import get_documents_directory

    def show_status(status: RecordingStatus) -> None:
        size = f"{format_count(status.frame_count, 'frame')}, {format_bytes(status.byte_count)}"
        update(status.fraction, f"{size}, {status.missing_count} missing")

    if bracket and exposure:
        raise ParameterError("--bracket sets the exposure; remove --exposure")
    mode = AcquisitionMode(trigger, trigger_edge, strobe, parse_bracket(bracket))
    mode = create_recording_mode(mode, interval, fps)
    if mode.trigger_interval_s:  # the timer implements both
        interval = fps = None
    node_values = [(name, value) for name, _, value in (node.partition("=") for node in nodes or ())]
    directory = directory or get_recording_directory(get_documents_directory() / "recordings")
    check_recording_directory(directory)
    limits, model_sha256 = RecordingLimits(frame_count, seconds), load_model(model, 1, "cpu").sha256
    requested_calibration = load_calibration(calibration) if calibration else None
    camera = create_camera(source, requested_calibration, bit_depth=bit_depth)
    with (
        log_to_file(),
        _catch_termination_signals() as interrupt,
        open_recording_controller(
            camera, CameraSettings(exposure, gain, fps), mode, node_values
        ) as controller,
    ):
        info = controller.capture.wait_until_open()
        defaults = SourceDefaults(camera_identity=info.identity)
        if isinstance(camera, ReplayCamera):
            defaults = SourceDefaults.from_frames(camera.frames)
        pipeline = Pipeline(PipelineConfig(calibration, focus_mm=focus), defaults)
        announce_pipeline(pipeline, uses_model=False)
        if mismatch := info.describe_calibration_mismatch(pipeline.base_calibration):
            print_notice(f"warning: {mismatch}")
        try:
            controller.check_disk_space(directory, limits, interval)
        except InsufficientSpaceError as error:
            if not fill_disk:
                raise InsufficientSpaceError(f"{error}; record less, or pass --fill-disk") from None
        metadata = RecordingMetadata(
            pipeline.base_calibration, model_sha256, pipeline.focus_mm, notes, interval
        )
        recorder = controller.start(directory, metadata, limits)
        name = f"{info.identity}{' (SIMULATED)' if info.simulated else ''}"
        print_notice(f"Recording {name} at {format_settings(controller.capture.settings)}. Ctrl-C stops it.")
        if mode != FREE_RUNNING:
            print_notice(f"Mode: {mode.describe()}.")
        print_notice(f"That is {controller.describe_disk_budget(directory, interval)}.")
        with show_progress("Recording") as update:
            supervise_recording(controller, interrupt, show_status)
            if not (recorder.error_message or interrupt.is_set()):
                update(1, format_count(recorder.writer.frame_count, "frame"))
    if not recorder.is_deleted:
        print(f"Recorded {recorder.summary}")
    if recorder.failure_message:
        raise FlatviewError(recorder.failure_message)
