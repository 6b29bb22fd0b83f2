"""`flatview evaluate`."""

import math
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from flatview.cli.console import (
    BitDepthOption,
    DeviceOption,
    OverwriteOption,
    announce_pipeline,
    print_notice,
    show_progress,
)
from flatview.utils.errors import FlatviewError, ParameterError

if TYPE_CHECKING:
    from flatview.evaluation.evaluator import DistanceFunction

app = typer.Typer()

PairsArgument = Annotated[
    Path | None,
    typer.Argument(metavar="[PAIRS]", help="A directory with captures/NAME.* and pictures/NAME.*."),
]
FileListsOption = Annotated[
    tuple[Path, Path] | None,
    typer.Option(
        metavar="CAPTURES PICTURES", help="Instead of PAIRS: two text files with one path per line."
    ),
]
_LAMBDA_HELP = "The weight of Tikhonov, else of TV; or auto, to tune both on pairs that are then not scored."


@app.command("evaluate")
def evaluate_methods(
    pairs: PairsArgument = None,
    file_lists: FileListsOption = None,
    calibration: Annotated[
        list[Path] | None, typer.Option(help="A .mat calibration. Repeat it to compare several.")
    ] = None,
    method: Annotated[
        list[str] | None, typer.Option(help="tikhonov, tv or network (the bundled one). Default: all.")
    ] = None,
    model: Annotated[list[Path] | None, typer.Option(help="An ONNX model to add. Repeatable.")] = None,
    weight: Annotated[str | None, typer.Option("--lambda", metavar="X|auto", help=_LAMBDA_HELP)] = None,
    lpips: Annotated[
        bool | None, typer.Option("--lpips/--no-lpips", help="Default: if the train extra is installed.")
    ] = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="A directory for the scores, the table and the figures.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of the table.")] = False,
    device: DeviceOption = "auto",
    bit_depth: BitDepthOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Score each method on pairs, as in the paper's Table 1."""
    from flatview.evaluation.dataset import PairSource
    from flatview.evaluation.evaluator import EvaluationConfig, Evaluator
    from flatview.evaluation.report import check_report_directory
    from flatview.utils.output import OutputGuard

    source, names = PairSource(pairs, file_lists, bit_depth), method or EvaluationConfig.method_names
    config = EvaluationConfig(source, calibration or (), names, model or (), _parse_weight(weight), device)
    evaluator = Evaluator(config)
    guard = OutputGuard(evaluator.input_paths, overwrite)
    if output_directory:
        check_report_directory(output_directory, guard)
    announce_pipeline(evaluator.pipelines[0], uses_model="network" in names)
    if evaluator.tuning_pairs:
        counts = len(evaluator.tuning_pairs), len(evaluator.pairs)
        print_notice("Tuning lambda on {} of the pairs, and scoring the other {}.".format(*counts))
    compute_lpips = None if lpips is False else _load_lpips(device, is_required=bool(lpips))
    with show_progress("Scoring") as update:
        report = evaluator.compute_report(compute_lpips, update)
    print(report.format_json() if as_json else report.format_table())
    if output_directory:
        report.write_files(output_directory, guard)


def _parse_weight(text: str | None) -> float | Literal["auto"] | None:
    if text is None:
        return None
    if text == "auto":
        return "auto"
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ParameterError(f"--lambda is {text!r}; expected a positive number or auto")


def _load_lpips(device: str, is_required: bool) -> "DistanceFunction | None":
    try:
        if not (find_spec("torch") and find_spec("lpips")):
            raise FlatviewError("LPIPS needs the train extra: pip install '.[train]'")
        from flatview.training.lpips import LpipsMetric

        metric = LpipsMetric()
    except FlatviewError as error:
        if is_required:
            raise
        print_notice(f"Scoring without LPIPS: {error}")
        return None
    print_notice("LPIPS (VGG; lower is better) replaces the paper's Ma score.")
    return partial(metric.compute_distances, allow_cuda=device != "cpu")
