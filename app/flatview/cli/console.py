"""What the commands share: notices and progress on stderr, and common options."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from flatview.utils.errors import format_error

if TYPE_CHECKING:
    from flatview.processing.pipeline import Pipeline

CalibrationOption = Annotated[
    Path | None,
    typer.Option("--calibration", help="A .mat calibration. Default: the source's, or the bundled one."),
]
ModelOption = Annotated[
    Path | None,
    typer.Option("--model", help="An ONNX model, or `quality`. Default: the bundled live network."),
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace existing outputs, but never an input.")
]
DeviceOption = Annotated[
    Literal["auto", "cpu", "cuda"], typer.Option("--device", help="Where the network runs.")
]
BitDepthOption = Annotated[
    int | None,
    typer.Option("--bit-depth", min=8, max=16, help="Significant bits of captures that do not state them."),
]


def check_finite(value: float | None) -> float | None:
    if value is not None and not abs(value) < 1e9:
        raise typer.BadParameter("must be a number below a billion")
    return value


def _check_positive(value: float | None) -> float | None:
    if value is not None and value <= 0:
        raise typer.BadParameter("must be above zero")
    return check_finite(value)


def create_positive_option(help: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, help=help, callback=_check_positive)


def print_notice(text: str) -> None:
    print(f"{text}\n", end="", file=sys.stderr, flush=True)  # one write, so that threads do not interleave


def print_error(error: BaseException | str) -> None:
    print_notice(f"error: {error if isinstance(error, str) else format_error(error)}")


@contextmanager
def show_progress(title: str) -> Iterator[Callable[..., None]]:
    """Show a progress bar on stderr, and yield `update(fraction, detail="")`."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[detail]}", markup=False),
    )
    console = Console(stderr=True, soft_wrap=True)
    with progress.Progress(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1.0, detail="")
        yield lambda fraction, detail="": bar.update(task, completed=fraction, detail=detail)


def announce_pipeline(pipeline: "Pipeline", uses_model: bool) -> None:
    """Print which calibration and model are used in place of those that were not given."""
    if pipeline.calibration_origin == "bundled":
        print_notice(
            "Using the bundled calibration, which fits only the Rice prototype; pass --calibration for yours."
        )
    elif pipeline.calibration_origin != "requested":
        print_notice(f"Using this source's own calibration: {pipeline.calibration_path}")
    if uses_model and pipeline.config.model is None:
        print_notice("Using the bundled model.")
