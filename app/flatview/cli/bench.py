"""`flatview bench`."""

import json
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from flatview.utils.errors import ParameterError

app = typer.Typer()

# These are the modules of flatview.benchmarks. The first is the default; `all` omits the long ones.
_STANDARD_NAMES = (
    "reconstruct",
    "window",
    "batch",
    "paper",
    "diagnostics",
    "calibration",
    "lightfield",
    "psf",
    "graph",
    "features",
)
_LONG_NAMES = ("recording",)
_NAMES_HELP = (
    f"{', '.join(_STANDARD_NAMES)}; `all` for those; or {_LONG_NAMES[0]}. Default: {_STANDARD_NAMES[0]}."
)


@app.command("bench")
def run_benchmarks(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help=_NAMES_HELP)] = None,
    data_directory: Annotated[
        Path | None, typer.Option("--data", help="A directory with rice/captures.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON line for each metric.")] = False,
) -> None:
    """Measure the speed of flatview on this computer."""
    names = [
        item
        for name in names or _STANDARD_NAMES[:1]
        for item in (_STANDARD_NAMES if name == "all" else [name])
    ]
    known_names = _STANDARD_NAMES + _LONG_NAMES
    if unknown := [name for name in names if name not in known_names]:
        raise ParameterError(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(known_names)}")
    for name in names:
        if not as_json:
            print(name)
        for metric in import_module(f"flatview.benchmarks.{name}").run_benchmark(data_directory):
            value = f"{metric.value:,.0f}" if metric.value >= 1000 else f"{metric.value:.4g}"
            line = f"  {metric.name:<52} {value:>8} {metric.unit:<8} {metric.note}".rstrip()
            print(json.dumps({"benchmark": name, **metric._asdict()}) if as_json else line, flush=True)
