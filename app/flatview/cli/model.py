"""`flatview model export` and `flatview model import`."""

from pathlib import Path
from typing import Annotated

import typer

from flatview.cli.console import OverwriteOption, print_notice

app = typer.Typer()
commands = typer.Typer(help="Export a run to ONNX, or import published weights.", no_args_is_help=True)
app.add_typer(commands, name="model")

OutputOption = Annotated[Path, typer.Option("--out", help="The .onnx file to write.")]


@commands.command("export")
def export_model(
    run: Annotated[Path, typer.Argument(help="The directory of a training run, finished or not.")],
    output_path: OutputOption,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a run's last checkpoint as ONNX, verified against torch."""
    from flatview.training.workflow import export_run

    _print_result(output_path, export_run(run, output_path, overwrite))


@commands.command("import")
def import_model(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint of the FlatNet authors' FlatCam code.")],
    output_path: OutputOption,
    calibration: Annotated[Path | None, typer.Option(help="Restrict the model to this camera.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Convert a published checkpoint to ONNX. Nothing in the file is executed."""
    from flatview.training.export.published import import_checkpoint

    _print_result(output_path, import_checkpoint(checkpoint, output_path, calibration, overwrite))


def _print_result(output_path: Path, difference: float) -> None:
    print_notice(f"ONNX and torch agree to {difference:.1e}.")
    print(output_path)
