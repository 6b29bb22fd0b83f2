"""`flatview diagnose`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from flatview.cli.console import (
    BitDepthOption,
    CalibrationOption,
    OverwriteOption,
    announce_pipeline,
    print_error,
)

app = typer.Typer()


@app.command("diagnose")
def diagnose_frames(
    inputs: Annotated[list[Path], typer.Argument(help="Captures, directories of captures, or recordings.")],
    calibration: CalibrationOption = None,
    focus_mm: Annotated[
        float | None, typer.Option("--focus", metavar="MM", help="The scene distance.")
    ] = None,
    bit_depth: BitDepthOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each frame.")] = False,
    csv_path: Annotated[Path | None, typer.Option("--csv", help="Also write one row per frame here.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Report bright sources, exposure and the fit to the calibration, with a recommendation."""
    from flatview.diagnose.records import open_csv_writer
    from flatview.processing.batch_diagnosis import BatchDiagnosis
    from flatview.processing.pipeline import PipelineConfig
    from flatview.utils.output import OutputGuard
    from flatview.utils.threads import single_blas_thread

    batch = BatchDiagnosis(inputs, PipelineConfig(calibration, focus_mm=focus_mm, thread_count=1), bit_depth)
    guard = OutputGuard(batch.input_paths, overwrite)
    record_count = error_count = 0
    with single_blas_thread, open_csv_writer(csv_path, guard) if csv_path else nullcontext() as write_row:
        for result in batch.iterate_records(lambda pipeline: announce_pipeline(pipeline, uses_model=False)):
            if isinstance(result, Exception):
                print_error(result)
                error_count += 1
                continue
            record_count += 1
            print(json.dumps(result) if as_json else _format_record(result), flush=True)
            if write_row:
                write_row(result)
        if not record_count:
            raise typer.Exit(1)  # inside the block, so that no empty CSV file is written
    if error_count:
        raise typer.Exit(1)


def _format_record(record: dict[str, Any]) -> str:
    statistics = "residual {residual:.2f}, SNR {snr_db:.0f} dB, {clipped:.2%} clipped".format_map(record)
    return f"{record['file']}: {record['advice']} ({statistics})"
