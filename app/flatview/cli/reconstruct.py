"""`flatview reconstruct`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from flatview.cli.console import (
    BitDepthOption,
    CalibrationOption,
    DeviceOption,
    ModelOption,
    OverwriteOption,
    announce_pipeline,
    print_error,
    print_notice,
    show_progress,
)
from flatview.utils.errors import ParameterError

app = typer.Typer()

_COLOUR_PANEL = "Colour (default: the calibration's)"
LambdaOption = Annotated[
    float | None,
    typer.Option("--lambda", help="Regularization weight of tikhonov or tv. Default: from the calibration."),
]
FocusOption = Annotated[str | None, typer.Option("--focus", metavar="MM|auto", help="The scene's distance.")]
RemoveSourcesOption = Annotated[
    bool | None,
    typer.Option(
        "--remove-lamps/--keep-lamps", help="Bright sources. Default: removed for the network only."
    ),
]
WhiteBalanceOption = Annotated[
    tuple[float, float, float] | None,
    typer.Option(metavar="R G B", help="Gains on linear red, green and blue.", rich_help_panel=_COLOUR_PANEL),
]
SaturationOption = Annotated[
    float | None, typer.Option(help="From 0 (grey) to 3; 1 is neutral.", rich_help_panel=_COLOUR_PANEL)
]
GammaOption = Annotated[
    float | None, typer.Option(help="Pixels are light to the power 1/gamma.", rich_help_panel=_COLOUR_PANEL)
]
BlackLevelOption = Annotated[
    float | None, typer.Option(help="Shown as black; a fraction of white.", rich_help_panel=_COLOUR_PANEL)
]


def select_given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def parse_focus(text: str | None) -> float | None:
    """Return the distance in mm, or None for `auto` or no value."""
    try:
        return None if text is None or text == "auto" else float(text)
    except ValueError:
        raise ParameterError(f"--focus takes millimetres or `auto`, not {text!r}") from None


@app.command("reconstruct")
def reconstruct_captures(
    input_paths: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Captures, directories or recordings.")
    ],
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="Gets an image for each.")],
    method: Annotated[str, typer.Option(metavar="network|tikhonov|tv")] = "network",
    image_format: Annotated[
        Literal["png", "tiff", "npy"],
        typer.Option("--format", help="tiff and npy hold linear float32, with its metadata in NAME.json."),
    ] = "png",
    temporal: Annotated[
        bool, typer.Option("--temporal", help="Average still regions over the frames of each input.")
    ] = False,
    regularization_weight: LambdaOption = None,
    calibration: CalibrationOption = None,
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
    """Reconstruct captures to images. A name that is taken gets a number: NAME-2.png."""
    from flatview.processing.batch import BatchReconstruction
    from flatview.processing.frame_processor import ReconstructionOptions
    from flatview.processing.pipeline import PipelineConfig

    if regularization_weight is not None and method == "network":
        raise ParameterError("the network has no λ; give --lambda with --method tikhonov or tv")
    colour = select_given(
        white_balance=white_balance, saturation=saturation, gamma=gamma, black_level=black_level
    )
    if colour and image_format != "png":
        raise ParameterError(
            f"--format {image_format} holds linear light, to which colour options do not apply"
        )
    config = PipelineConfig(calibration, model, parse_focus(focus), device, thread_count=1)
    options = ReconstructionOptions(
        config, regularization_weight, remove_sources, focus == "auto", bit_depth, temporal, colour
    )
    batch = BatchReconstruction(input_paths, output_directory, method, options, overwrite, image_format)
    frame_count, has_failed, renamed_paths = len(batch), False, []
    with show_progress("Reconstructing") as update:
        results = batch.iterate_results(partial(announce_pipeline, uses_model=method == "network"))
        for done_count, result in enumerate(results, 1):
            if result.error_message:
                has_failed = True
                print_error(result.error_message)
            else:
                print(result.output_path)
            if result.focus_mm:
                print_notice(f"{result.output_path}: focused at {result.focus_mm:.0f} mm")
            if result.is_renamed:
                renamed_paths.append(result.output_path)
            update(done_count / frame_count, f"{done_count:,} of {frame_count:,}")
    if renamed_paths:
        print_notice(
            f"Names already taken: {len(renamed_paths):,}. They are numbered, such as {renamed_paths[0]}."
        )
    if has_failed:
        raise typer.Exit(1)
