"""The `flatview` command."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated

import typer

from flatview import __version__
from flatview.cli.console import print_error, print_notice
from flatview.utils.errors import FlatviewError, OutputExistsError, format_error

_COMMAND_MODULES = (
    *("live", "reconstruct", "record", "info", "export", "calibrate", "diagnose"),
    *("resolution", "train", "evaluate", "model", "doctor", "bench"),
)
_TRAINING_PACKAGES = {"torch", "lightning_fabric", "safetensors", "matplotlib", "huggingface_hub"}

app = typer.Typer(
    help="View live, record and calibrate a FlatCam. With no command, opens the live window.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module_name in _COMMAND_MODULES:
    app.add_typer(import_module(f"flatview.cli.{module_name}").app)
app.add_typer(import_module("flatview.cli.lightfield").app, name="lightfield")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"flatview {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


class _NoticeHandler(logging.Handler):
    """Prints a record's message on the current stderr, without a traceback."""

    def emit(self, record: logging.LogRecord) -> None:
        print_notice(f"{record.levelname.lower()}: {record.getMessage()}")


@contextmanager
def _configure_console() -> Iterator[None]:
    # A damaged file gets one line from flatview, instead of several from the decoders.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    logging.getLogger("tifffile").addHandler(logging.NullHandler())
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.errors != "surrogateescape":
            stream.reconfigure(errors="backslashreplace")  # a Windows pipe cannot encode λ
    logger, handler = logging.getLogger("flatview"), _NoticeHandler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _accepts_overwrite(arguments: list[str]) -> bool:
    command = typer.main.get_command(app)
    for argument in arguments:
        command = getattr(command, "commands", {}).get(argument, command)
    return any("--overwrite" in parameter.opts for parameter in command.params)


def main() -> None:
    if len(sys.argv) == 1 or (sys.argv[1].startswith("-") and sys.argv[1] not in ("--help", "--version")):
        sys.argv = [sys.argv[0], "live", *sys.argv[1:]]
    try:
        with _configure_console():
            app(prog_name="flatview")  # when it reads sys.argv itself, Typer expands *, ? and ~ on Windows
        return
    except (FlatviewError, OSError) as error:
        can_overwrite = isinstance(error, OutputExistsError) and _accepts_overwrite(sys.argv[1:])
        print_error(format_error(error) + (", or pass --overwrite" if can_overwrite else ""))
    except ModuleNotFoundError as error:
        if error.name not in _TRAINING_PACKAGES:
            raise
        print_error(f"this needs {error.name}; in the flatview directory, run: pip install '.[train]'")
    sys.exit(1)
