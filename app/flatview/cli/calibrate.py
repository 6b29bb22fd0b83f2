"""`flatview calibrate` and `flatview collect`."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypeVar

import typer

from flatview.cli.console import BitDepthOption, DeviceOption, OverwriteOption, print_notice, show_progress
from flatview.utils.errors import FileFormatError, ParameterError
from flatview.utils.progress import ignore_progress

if TYPE_CHECKING:
    from flatview.calibrate.capture.alignment import Alignment
    from flatview.calibrate.capture.rig import ShowImage
    from flatview.calibrate.config import CalibrationConfig
    from flatview.calibrate.run_directory import CalibrationRun
    from flatview.calibrate.workflow import CalibrationWorkflow
    from flatview.inference.session import Device

T = TypeVar("T")

app = typer.Typer()
calibrate_app = typer.Typer(help="Create a calibration for your own camera.", no_args_is_help=True)
app.add_typer(calibrate_app, name="calibrate")


def _create_range_option(help: str, minimum: float, maximum: float) -> Any:
    def reject_nan(value: float | None) -> float | None:
        if value is not None and math.isnan(value):
            raise typer.BadParameter("must be a number")
        return value

    return typer.Option(help=help, min=minimum, max=maximum, callback=reject_nan)


DistanceOption = Annotated[float | None, _create_range_option("Mask-to-screen distance in mm.", 20, 10_000)]
GapOption = Annotated[float | None, _create_range_option("Mask-to-sensor gap in mm. Default: 1.2.", 0.05, 20)]
SourceOption = Annotated[
    str | None, typer.Option(help="spinnaker[:SERIAL], basler[:SERIAL] or sim. Default: an attached camera.")
]
RunDirectoryOption = Annotated[Path | None, typer.Option("--out", help="Run directory to create or resume.")]
SceneSizeOption = Annotated[int, typer.Option(help="Scene size in pixels: 32, 64, 128, 256 or 512.")]
PreviousOption = Annotated[
    Path | None,
    typer.Option(help="Calibration to compare with, and the simulator's mask. Default: the camera's own."),
]
MonitorOption = Annotated[str | None, typer.Option(help="Monitor name, or number from 1. Default: the last.")]
SideOption = Annotated[int | None, typer.Option(min=1, help="Square size in pixels. Default: maximum.")]
CornerOption = Annotated[
    tuple[int, int] | None,
    typer.Option(metavar="LEFT TOP", help="Square position in device pixels. Default: centred."),
]
AlignSecondsOption = Annotated[float, _create_range_option("Alignment timeout; 0 skips alignment.", 0, 3600)]
VirtualClockOption = Annotated[bool, typer.Option("--virtual-clock", help="Simulate without waiting.")]
UseOption = Annotated[bool, typer.Option("--use/--no-use", help="Register the result for this camera.")]


class _RigOptions(NamedTuple):
    source: str | None
    calibration_path: Path | None
    monitor: str | None
    side: int | None
    corner: tuple[int, int] | None
    align_seconds: float
    virtual_clock: bool


@calibrate_app.command("fit")
def fit_calibration(
    pairs: Annotated[Path, typer.Argument(help="Directory with captures/NAME.* and pictures/NAME.*.")],
    output_path: Annotated[Path, typer.Option("--out", help="The .mat file to write.")],
    gamma: Annotated[float, _create_range_option("Display gamma of the images; 1 is linear.", 0.2, 5)] = 2.2,
    scene_size: Annotated[
        int | None,
        typer.Option(min=16, max=512, help="Scene size in pixels. Default: the images' size, or 256."),
    ] = None,
    max_pairs: Annotated[int, typer.Option(min=1, help="Maximum number of pairs to use.")] = 24,
    bayer: Annotated[
        Literal["BGGR", "GBRG", "GRBG", "RGGB", "MONO"] | None,
        typer.Option(
            case_sensitive=False, help="Bayer order or MONO. Default: the captures' own, or estimated."
        ),
    ] = None,
    distance: DistanceOption = None,
    gap: GapOption = None,
    falloff: Annotated[
        float | None, _create_range_option("For vignetted images: k of the fall-off exp(−k·u²).", 0, 5)
    ] = None,
    mask_blur: Annotated[
        float | None, _create_range_option("For blurred images: σ of the PSF in sensor pixels.", 0, 3)
    ] = None,
    scene_blur: Annotated[
        float | None, _create_range_option("σ in scene pixels of a blur that the network removes.", 0, 10)
    ] = None,
    white_balance: Annotated[
        tuple[float, float, float] | None, typer.Option(metavar="R G B", help="Channel gains to store.")
    ] = None,
    saturation: Annotated[
        float | None, _create_range_option("For images in camera colours: saturation factor.", 0.1, 4)
    ] = None,
    tone: Annotated[float, _create_range_option("Gamma of the displayed reconstruction.", 0.2, 5)] = 2.2,
    camera: Annotated[str, typer.Option(help="Camera name to store in the file.")] = "",
    bit_depth: BitDepthOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Fit a calibration to a few captures of known images."""
    from flatview.calibrate.solvers.pair_directory import FitOptions, fit_pair_directory

    options = FitOptions(
        gamma=gamma,
        scene_size=scene_size,
        max_pairs=max_pairs,
        bayer=bayer,
        falloff=falloff,
        saturation=saturation,
        white_balance=white_balance,
        mask_blur=mask_blur,
        scene_blur=scene_blur,
        tone=tone,
        distance_mm=distance,
        gap_mm=gap,
        camera=camera,
        bit_depth=bit_depth,
    )
    with show_progress("Fitting") as update:
        result = fit_pair_directory(pairs, options, update, output_path, overwrite)
        update(1)
    print(_format_summary(result.summarize() | {"Calibration": str(output_path)}))


@calibrate_app.command("psf")
def calibrate_psf(
    psf: Annotated[Path, typer.Argument(help="Capture of a point source. A stack or recording is averaged.")],
    output_path: Annotated[Path, typer.Option("--out", help="The .mat file to write.")],
    pairs: Annotated[
        Path | None, typer.Option(help="Directory with captures/NAME.* and pictures/NAME.* to fit to.")
    ] = None,
    roi: Annotated[
        tuple[int, int, int, int] | None,
        typer.Option(metavar="TOP LEFT HEIGHT WIDTH", help="The part of the frame that images show."),
    ] = None,
    background: Annotated[
        Path | None, typer.Option(help="Capture with the point source switched off.")
    ] = None,
    binning: Annotated[
        int | None,
        typer.Option(min=1, help="Frame pixels per working pixel. Default: the finest that runs live."),
    ] = None,
    bayer: Annotated[
        Literal["BGGR", "GBRG", "GRBG", "RGGB", "MONO", "RGB"] | None,
        typer.Option(case_sensitive=False, help="Sensor pattern. Default: the PSF's own, or estimated."),
    ] = None,
    flip: Annotated[
        Literal["none", "horizontal", "vertical", "both"], typer.Option(help="Mirror the images.")
    ] = "none",
    frame_gamma: Annotated[
        float | None, _create_range_option("Gamma of 8-bit files. Default: what each declares, or 1.", 0.2, 5)
    ] = None,
    distance: Annotated[
        float | None, _create_range_option("Distance of the source in mm.", 20, 10_000)
    ] = None,
    gap: GapOption = None,
    max_pairs: Annotated[int, typer.Option(min=1, help="Maximum number of pairs to use.")] = 8,
    allow_clipping: Annotated[bool, typer.Option("--allow-clipping", help="Accept a clipped PSF.")] = False,
    camera: Annotated[str, typer.Option(help="Camera name to store in the file.")] = "",
    bit_depth: BitDepthOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Calibrate a phase-mask or diffuser camera from its point spread function."""
    from flatview.calibrate.psf.workflow import PsfOptions, calibrate_psf_file

    options = PsfOptions(roi, binning, bayer, flip, frame_gamma, distance, gap, camera, allow_clipping)
    with show_progress("Fitting") if pairs else nullcontext(ignore_progress) as update:
        result = calibrate_psf_file(
            psf,
            output_path,
            options,
            pairs_directory=pairs,
            max_pair_count=max_pairs,
            background_path=background,
            bit_depth=bit_depth,
            overwrite=overwrite,
            progress=update,
        )
        update(1)
    print(_format_summary(result.summarize() | {"Calibration": str(output_path)}))


@calibrate_app.command("run")
def run_calibration(
    quick: Annotated[bool, typer.Option("--quick", help="Use 15 patterns, not the Hadamard set.")] = False,
    source: SourceOption = None,
    directory: RunDirectoryOption = None,
    scene_size: SceneSizeOption = 256,
    distance: DistanceOption = None,
    gap: GapOption = None,
    monitor: MonitorOption = None,
    side: SideOption = None,
    corner: CornerOption = None,
    align_seconds: AlignSecondsOption = 120,
    calibration: PreviousOption = None,
    use: UseOption = True,
    virtual_clock: VirtualClockOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Calibrate a camera that faces a monitor: align, expose, capture, solve and check."""
    from flatview.calibrate.config import CalibrationConfig
    from flatview.calibrate.run_directory import generate_run_path

    config = CalibrationConfig(
        mode="quick" if quick else "full", scene_size=scene_size, distance_mm=distance, gap_mm=gap
    )
    options = _RigOptions(source, calibration, monitor, side, corner, align_seconds, virtual_clock)
    directory = directory or generate_run_path(config.mode)
    run, retry_count = _capture_run(options, config, directory, lambda workflow, run: workflow.retry_count)
    if retry_count:
        print_notice(f"{retry_count} invalid captures were retried.")
    _finish_run(run, calibration, use, device)


@calibrate_app.command("solve")
def solve_calibration(
    directory: Annotated[Path, typer.Argument(help="Directory of a finished run.")],
    output_path: Annotated[
        Path | None,
        typer.Option("--out", help="The .mat file to write. Default: a new one in the directory."),
    ] = None,
    calibration: PreviousOption = None,
    use: UseOption = False,
    device: DeviceOption = "auto",
    overwrite: OverwriteOption = False,
) -> None:
    """Solve and check a run again from its stored frames."""
    from flatview.calibrate.run_directory import CalibrationRun

    _finish_run(CalibrationRun(directory), calibration, use, device, output_path, overwrite)


@app.command("collect")
def collect_images(
    images: Annotated[Path, typer.Argument(help="Directory of images to display.")],
    source: SourceOption = None,
    directory: RunDirectoryOption = None,
    frame_count: Annotated[
        int, typer.Option("--frames", min=1, max=256, help="Frames to average per image.")
    ] = 1,
    scene_size: SceneSizeOption = 256,
    monitor: MonitorOption = None,
    side: SideOption = None,
    corner: CornerOption = None,
    align_seconds: AlignSecondsOption = 0,
    calibration: PreviousOption = None,
    virtual_clock: VirtualClockOption = False,
) -> None:
    """Display each image on a monitor and store it with its capture, as pairs for training."""
    from flatview.calibrate.capture.collection import collect_pairs, list_source_images
    from flatview.calibrate.config import CalibrationConfig
    from flatview.calibrate.run_directory import generate_run_path

    directory = directory or generate_run_path("collect")
    paths = list_source_images(images, directory)
    run, result = _capture_run(
        _RigOptions(source, calibration, monitor, side, corner, align_seconds, virtual_clock),
        CalibrationConfig(mode="collect", scene_size=scene_size),
        directory,
        lambda workflow, run: collect_pairs(workflow.rig, run, paths, frame_count),
    )
    print(f"Pairs: {result.pair_count}\nMonitor gamma: {run.conditions.gamma:.2f}\nDirectory: {directory}")
    if result.unreadable_count:
        raise FileFormatError(f"{result.unreadable_count} of {len(paths)} images could not be read")


def _capture_run(
    options: _RigOptions,
    config: "CalibrationConfig",
    directory: Path,
    on_captured: Callable[["CalibrationWorkflow", "CalibrationRun"], T],
) -> tuple["CalibrationRun", T]:
    """Run the capture steps, then `on_captured`, with the camera and display that `options` select."""
    from flatview.calibrate.capture.controller import ProcedureController
    from flatview.calibrate.capture.rig import REPLAY_MESSAGE, open_rig
    from flatview.calibrate.run_directory import find_resumable_run
    from flatview.calibrate.workflow import CalibrationWorkflow
    from flatview.camera.factory import create_camera
    from flatview.camera.replay import ReplayCamera
    from flatview.camera.simulated import SimulatedCamera
    from flatview.io.calibration_file import load_calibration

    if resumed := find_resumable_run(directory, config):
        print_notice(f"Resuming the {resumed.config.mode} run of {resumed.start_time}, with its own options.")
    mask_path = options.calibration_path or (resumed.find_ground_truth() if resumed else None)
    camera = create_camera(options.source, load_calibration(mask_path) if mask_path else None)
    controller = ProcedureController(on_warning=lambda message: print_notice(f"warning: {message}"))

    def run_workflow(show_image: "ShowImage | None") -> tuple["CalibrationRun", T]:
        with open_rig(camera, show_image, controller, options.virtual_clock) as rig:
            workflow = CalibrationWorkflow(rig, config, directory)
            if resumed:
                workflow.resume(resumed)
            elif options.align_seconds:
                print_notice("Aligning: measurements follow until the camera is within tolerance.")
                workflow.align_with_timeout(options.align_seconds, _print_alignment)
            with show_progress("Capturing") as update:
                controller.report_progress = lambda progress: update(progress.fraction, str(progress))
                run = workflow.capture(_print_run_start)
                return run, on_captured(workflow, run)

    if isinstance(camera, SimulatedCamera):
        print_notice("SIMULATED: the camera and the monitor are simulated.")
        return run_workflow(None)
    if isinstance(camera, ReplayCamera):
        raise ParameterError(REPLAY_MESSAGE)
    if options.virtual_clock:
        raise ParameterError("--virtual-clock requires --source sim")
    from flatview.gui.calibrate.pattern_window import choose_display_region, run_with_pattern_window

    stored = resumed.config if resumed else config
    region = stored.region or choose_display_region(
        options.monitor, stored.scene_size, options.side, options.corner
    )
    config = config.model_copy(update={"region": region})
    return run_with_pattern_window(region, controller, run_workflow)


def _finish_run(
    run: "CalibrationRun",
    previous_path: Path | None,
    use: bool,
    device: "Device",
    output_path: Path | None = None,
    overwrite: bool = False,
) -> None:
    from flatview.calibrate.report import finish_run

    with show_progress("Solving") as update:
        result = finish_run(run, previous_path, output_path, overwrite, device, update)
        update(1)
    validation = result.validation
    summary = validation.summarize() | {"Verdict": validation.verdict, "Calibration": str(result.path)}
    print(_format_summary(summary))
    if use:
        result.register_calibration()
        print_notice(f"Registered as the calibration of {run.camera_identity}.")


def _print_alignment(alignment: "Alignment") -> None:
    recommendations = " ".join(alignment.recommendations) or "Aligned."
    print_notice(f"{_format_summary(alignment.summarize(), '; ')}. {recommendations}")


def _print_run_start(run: "CalibrationRun") -> None:
    print_notice(_format_summary(run.conditions.summarize(), "; "))
    print_notice(f"Saving to {run.directory}. To resume after an interruption, pass that directory as --out.")


def _format_summary(summary: dict[str, str], separator: str = "\n") -> str:
    return separator.join(f"{label}: {value}" for label, value in summary.items())
