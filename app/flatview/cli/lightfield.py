"""The `flatview lightfield` commands."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from flatview.cli.console import (
    BitDepthOption,
    DeviceOption,
    ModelOption,
    OverwriteOption,
    print_notice,
    show_progress,
)
from flatview.utils.errors import ParameterError

if TYPE_CHECKING:
    from flatview.inference.session import Device
    from flatview.lightfield.model import LightFieldModel

_DEFAULT_STEPS = 6500
_DEFAULT_NOISE = 0.002  # lightfield.aperture.DEFAULT_NOISE, whose import would slow down --help

app = typer.Typer(help="Light fields from one coded-aperture image.", no_args_is_help=True)

LightFieldArgument = Annotated[
    Path, typer.Argument(help="A mosaic of 7×7 views, a directory of views, or a Lytro lenslet image.")
]
FlipOption = Annotated[Literal["rows", "columns"] | None, typer.Option(help="Reverse one axis of the views.")]
NoiseOption = Annotated[float, typer.Option(help="Sensor noise at full aperture, as a fraction of white.")]
SeedOption = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The random seed.")]
LinearOption = Annotated[bool, typer.Option("--linear", help="The coded image is in linear light.")]


def _load_model(path: Path | None, device: "Device" = "cpu") -> "LightFieldModel":
    from flatview.lightfield.model import LightFieldModel

    if path is None:
        print_notice("Using the bundled light-field model and its aperture code.")
    return LightFieldModel(path, device=device)


@app.command("encode")
def encode_light_field(
    light_field: LightFieldArgument,
    output_path: Annotated[Path, typer.Option("--out", help="The coded image to write.")],
    model: ModelOption = None,
    noise: NoiseOption = _DEFAULT_NOISE,
    seed: SeedOption = 0,
    flip: FlipOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Simulate the image of a light field through the model's aperture code."""
    from flatview.lightfield.evaluation import EncodingOptions
    from flatview.lightfield.workflows import encode_file

    encode_file(_load_model(model), light_field, output_path, EncodingOptions(noise, seed, flip), overwrite)
    print(output_path)


@app.command("reconstruct")
def reconstruct_light_field(
    image: Annotated[Path, typer.Argument(help="An image captured through the model's aperture code.")],
    directory: Annotated[Path, typer.Option("--out", help="The directory for views.png and disparity.npy.")],
    model: ModelOption = None,
    linear: LinearOption = False,
    device: DeviceOption = "auto",
    bit_depth: BitDepthOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Reconstruct 7×7 views and a disparity map from one coded image."""
    from flatview.lightfield.workflows import reconstruct_file

    paths = reconstruct_file(_load_model(model, device), image, directory, linear, bit_depth, overwrite)
    print(*paths, sep="\n")


@app.command("animate")
def animate_light_field(
    light_field: LightFieldArgument,
    output_path: Annotated[Path, typer.Option("--out", help="A .gif, .webp or animated .png.")],
    focus: Annotated[float, typer.Option(help="The disparity of the focal plane.")] = 0,
    aperture: Annotated[float, typer.Option(help="Radius in views: 0 is a pinhole, 3.5 is fully open.")] = 0,
    flip: FlipOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a parallax animation of a light field, such as the views.png of `reconstruct`."""
    from flatview.lightfield.render import VirtualLens
    from flatview.lightfield.workflows import animate_file

    animate_file(light_field, output_path, VirtualLens(radius=aperture, focus=focus), flip, overwrite)
    print(output_path)


@app.command("mask")
def draw_mask(
    output_path: Annotated[Path, typer.Option("--out", help="The SVG file to write.")],
    aperture_mm: Annotated[float, typer.Option(help="The width of the square of 7×7 cells.")],
    model: ModelOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Draw the model's aperture code at physical size, for printing or cutting."""
    from flatview.lightfield.workflows import write_mask

    write_mask(_load_model(model), output_path, aperture_mm, overwrite)
    print(output_path)


@app.command("evaluate")
def evaluate_model(
    light_fields: Annotated[list[Path], typer.Argument(help="Light fields, or directories of them.")],
    model: ModelOption = None,
    noise: NoiseOption = _DEFAULT_NOISE,
    seed: SeedOption = 0,
    flip: FlipOption = None,
    device: DeviceOption = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line per scene.")] = False,
) -> None:
    """Encode, reconstruct and score. The baseline is the open-aperture image, used for every view."""
    from flatview.lightfield.evaluation import EncodingOptions, format_score_table
    from flatview.lightfield.workflows import evaluate_files

    loaded_model = _load_model(model, device)
    with show_progress("Scoring") as update:
        rows = evaluate_files(loaded_model, light_fields, EncodingOptions(noise, seed, flip), update)
    print("\n".join(json.dumps(row._asdict()) for row in rows) if as_json else format_score_table(rows))


@app.command("train")
def train_network(
    photos: Annotated[Path, typer.Argument(help="A directory of photographs to render scenes from.")],
    directory: Annotated[Path, typer.Option("--out", help="The run directory, which receives model.onnx.")],
    light_fields: Annotated[Path | None, typer.Option(help="A directory of real light fields.")] = None,
    network: Annotated[
        Literal["sweep", "deep", "paper"], typer.Option(help="Plane sweep in two depths, or the paper's.")
    ] = "sweep",
    code: Annotated[str, typer.Option(help="comet, random, or 49 digits with 1 for an open cell.")] = "comet",
    learn_code: Annotated[
        Literal["linear", "quadratic"] | None, typer.Option(help="Also learn the code, with this schedule.")
    ] = None,
    true_centre: Annotated[bool, typer.Option("--true-centre", help="Use the true centre view.")] = False,
    steps: Annotated[int | None, typer.Option(min=1, help=f"{_DEFAULT_STEPS} without --minutes.")] = None,
    minutes: Annotated[float | None, typer.Option(min=0, help="The duration of the run.")] = None,
    batch: Annotated[int, typer.Option(min=1, max=1024, help="The batch size.")] = 6,
    scenes: Annotated[int, typer.Option(min=1, help="The scene count of each process over the run.")] = 2500,
    size: Annotated[int, typer.Option(min=32, max=256, help="Scene size in pixels; a multiple of 16.")] = 96,
    start: Annotated[Path | None, typer.Option(help="A model or run directory to initialise from.")] = None,
    seed: SeedOption = 0,
    accelerator: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    devices: Annotated[int, typer.Option(min=1, help="The process count.")] = 1,
    mixed_precision: Annotated[bool, typer.Option(help="bfloat16: slow on a CPU that lacks it.")] = True,
    resume: Annotated[bool, typer.Option("--resume", help="Resume from the run's checkpoint.")] = False,
) -> None:
    """Train a model and, optionally, its aperture code."""
    from flatview.lightfield.training.task import LightFieldTrainingConfig
    from flatview.lightfield.training.workflow import train_model
    from flatview.training.trainer import RunConfig

    config = LightFieldTrainingConfig(network, code, learn_code, true_centre, start, batch, scenes, size)
    steps = _DEFAULT_STEPS if steps is None and minutes is None else steps
    run = RunConfig(
        directory, steps, minutes, seed, accelerator, devices, mixed_precision=mixed_precision, resume=resume
    )
    with show_progress("Training") as update:
        update(0, "rendering scenes")
        path = train_model(
            photos, light_fields, config, run, lambda status: update(status.progress, status.describe())
        )
    if path:
        print(path)


@app.command("view")
def view_light_field(
    path: Annotated[Path | None, typer.Argument(help="A coded image, or a complete light field.")] = None,
    source: Annotated[str | None, typer.Option(help="A camera, sim, or a path to frames to replay.")] = None,
    model: ModelOption = None,
    linear: LinearOption = False,
    flip: FlipOption = None,
    device: DeviceOption = "auto",
    bit_depth: BitDepthOption = None,
    seconds: Annotated[float | None, typer.Option(min=0, help="Close the window after this time.")] = None,
    screenshot: Annotated[Path | None, typer.Option(help="Save a screenshot when the window closes.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Open a window to move the viewpoint, refocus and change the aperture."""
    from flatview.gui.application import has_display
    from flatview.gui.lightfield.viewer import run_viewer
    from flatview.lightfield.workflows import load_light_field

    if (path is None) == (source is None):
        raise ParameterError("give either a file or --source; `--source sim` needs no camera")
    if seconds is None and not has_display():
        raise ParameterError("there is no display; pass --seconds and --screenshot to run offscreen")
    loaded_model = _load_model(model, device)
    content = (path, load_light_field(loaded_model, path, flip, linear, bit_depth)) if path else str(source)
    run_viewer(loaded_model, content, bit_depth, seconds, screenshot, overwrite)
