"""`flatview train`."""

import math
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from flatview.cli.console import (
    BitDepthOption,
    CalibrationOption,
    announce_pipeline,
    print_notice,
    show_progress,
)
from flatview.cli.evaluate import FileListsOption, PairsArgument
from flatview.training.config import MAX_WIDTH, PAPER_STEPS, Preset, TrainingConfig
from flatview.utils.errors import ParameterError

app = typer.Typer()

_HYPERPARAMETER_NAMES = {  # by option
    "batch": "batch_size",
    "learning_rate": "learning_rate",
    "perceptual": "perceptual_weight",
    "perceptual_crop": "perceptual_crop_size",
    "adversarial": "adversarial_weight",
    "ssim": "ssim_weight",
    "lpips": "lpips_weight",
    "use_compiler": "use_compiler",
    "upsampler_only": "upsampler_only",
    "halve_every": "halving_interval",
    "inversion_rate": "inversion_learning_rate",
    "warm_up": "warm_up_fraction",
    "crop": "crop_size",
}
_PAPER_OPTIONS = {"width", "halve_every", "inversion_rate", "warm_up", "crop"}
_COMPACT_OPTIONS = {"model", "fine_tune", "ssim", "lpips", "use_compiler", "upsampler_only"}
_UNCALIBRATED_OPTIONS = {"angle", "bayer", "scene_size"}


def _create_option(text: str, minimum: float | None = None, maximum: float | None = None) -> Any:
    return typer.Option(help=text, min=minimum, max=maximum)


@app.command("train")
def train_network(
    context: typer.Context,
    output_directory: Annotated[Path, typer.Option("--out", help="The run directory, for model.onnx.")],
    pairs: PairsArgument = None,
    photos: Annotated[
        list[Path] | None, _create_option("A directory or pattern of photographs to simulate.")
    ] = None,
    file_lists: FileListsOption = None,
    preset: Annotated[
        Preset, _create_option("The live, quality or PSF network, or one of the paper's.")
    ] = Preset.compact,
    calibration: CalibrationOption = None,
    bit_depth: BitDepthOption = None,
    fine_tune: Annotated[
        bool | None,
        typer.Option("--fine-tune/--from-scratch", help="Default: fine-tune on pairs, and for one PSF."),
    ] = None,
    model: Annotated[Path | None, _create_option("The model to fine-tune. Default: the bundled one.")] = None,
    steps: Annotated[
        int | None, _create_option("Default: the preset's, unless --minutes is given.", 1)
    ] = None,
    minutes: Annotated[float | None, _create_option("Stop after this training time.")] = None,
    batch: Annotated[int | None, _create_option("Images per step and process.", 1, 1024)] = None,
    learning_rate: Annotated[float | None, _create_option("Default: the preset's.", 1e-9, 1)] = None,
    perceptual: Annotated[
        float | None, _create_option("Weight of the VGG loss. Paper: 1.2; compact: 0.", 0)
    ] = None,
    perceptual_crop: Annotated[
        int | None, _create_option("Size of the random crop for the VGG loss.", 8)
    ] = None,
    adversarial: Annotated[
        float | None,
        _create_option("Weight of the adversarial loss. Paper: 0.6; else relative to --lpips.", 0),
    ] = None,
    lpips: Annotated[float | None, _create_option("Weight of the LPIPS loss. Default: 0.", 0)] = None,
    ssim: Annotated[float | None, _create_option("Weight of the SSIM loss. Default: 12.", 0)] = None,
    use_compiler: Annotated[
        bool | None, typer.Option("--compile", help="Use torch.compile, which pays on a GPU.")
    ] = None,
    upsampler_only: Annotated[
        bool | None, typer.Option("--upsampler-only", help="Train only the quality network's last stage.")
    ] = None,
    width: Annotated[
        int | None, _create_option("Width of the first U-Net level. Paper: 128.", 2, MAX_WIDTH)
    ] = None,
    halve_every: Annotated[
        int | None, _create_option("Steps per halving of the rate. Paper: 5000.", 1)
    ] = None,
    inversion_rate: Annotated[float | None, _create_option("Learning rate of W1 and W2.", 1e-9, 1)] = None,
    warm_up: Annotated[float | None, _create_option("Fraction of the run that uses only MSE.", 0, 1)] = None,
    crop: Annotated[
        int | None, _create_option("Size of the random crop that the U-Net trains on.", 32)
    ] = None,
    slope: Annotated[
        float | None, _create_option("Of Proposed-R's initial matrices. Default: 0.5.", -8, 8)
    ] = None,
    geometry: Annotated[
        tuple[float, float, float, float] | None,
        typer.Option(metavar="GAP_MM DISTANCE_MM PICTURE_MM PIXEL_UM", help="Compute --slope from these."),
    ] = None,
    angle: Annotated[
        float | None, _create_option("Without a calibration. Default: 0.1 degrees.", -5, 5)
    ] = None,
    bayer: Annotated[str | None, _create_option("Without a calibration. Default: BGGR.")] = None,
    scene_size: Annotated[
        int | None, _create_option("Without a calibration. Default: 256.", 32, 1024)
    ] = None,
    seed: Annotated[int, _create_option("The same seed gives the same run.", 0, 2**32 - 1)] = 0,
    accelerator: Annotated[
        str, typer.Option("--accelerator", "--device", help="auto, cpu or cuda.")
    ] = "auto",
    devices: Annotated[int, _create_option("GPUs, or CPU processes, per node.", 1, 64)] = 1,
    nodes: Annotated[int, _create_option("Node count, under a cluster's launcher.", 1)] = 1,
    mixed_precision: Annotated[
        bool, _create_option("Use bfloat16, which is slow on a CPU that lacks it.")
    ] = True,
    checkpoints: Annotated[int, _create_option("How many times to validate and save.", 1)] = 10,
    resume: Annotated[bool, typer.Option("--resume", help="Continue from the run's checkpoint.")] = False,
) -> None:
    """Train a network, or fine-tune the bundled one for your camera."""
    from flatview.evaluation.dataset import PairSource
    from flatview.inference.models import resolve_model_path
    from flatview.optics.calibration import Calibration
    from flatview.optics.convolution.calibration import ConvolutionCalibration
    from flatview.processing.pipeline import PipelineConfig
    from flatview.training.data.photographs import list_photographs
    from flatview.training.trainer import RunConfig, RunExistsError
    from flatview.training.workflow import train_model

    options = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    _check_options(options, preset)
    fields: dict[str, Any] = {
        name: options[name] for name in ("width", "slope", "angle", "scene_size") if name in options
    }
    fields["hyperparameters"] = {
        new: options[old] for old, new in _HYPERPARAMETER_NAMES.items() if old in options
    }
    source, input_paths = PairSource(pairs, file_lists, bit_depth), []
    config = TrainingConfig(preset, bayer=(bayer or TrainingConfig.bayer).upper(), **fields)
    if calibration or not (preset not in PAPER_STEPS if photos else preset is Preset.proposed_r):
        pipeline = source.create_pipeline(PipelineConfig(calibration))
        announce_pipeline(pipeline, uses_model=False)
        camera, input_paths = pipeline.calibration, pipeline.input_paths
        if isinstance(camera, ConvolutionCalibration) and preset in (Preset.compact, Preset.psf):
            config.psf_calibration, config.preset = camera, Preset.psf
        elif isinstance(camera, Calibration) and preset is not Preset.psf:
            config.calibration = camera
        else:
            kind = "PSF" if preset is Preset.psf else "separable"
            raise ParameterError(
                f"{pipeline.calibration_path}: --preset {preset.value} needs a {kind} calibration"
            )
    if photos:
        matches = [match for pattern in photos for match in _expand_pattern(pattern)]
        config.photographs = list_photographs(matches)
        input_paths += [*matches, *config.photographs]
    else:
        config.pairs = source.list_pairs(config.calibration or config.psf_calibration)
        input_paths += source.list_input_paths(config.pairs)
    if geometry:
        config.slope = _compute_slope(geometry, config)
    if fine_tune is None:
        fine_tune = bool(model or config.psf_calibration or not photos)
    if fine_tune and preset not in PAPER_STEPS:
        bundled_name = config.preset.value.replace("compact", "live")
        config.initial_model = resolve_model_path(model or bundled_name)
        input_paths.append(config.initial_model)
        print_notice(f"Fine-tuning {model or 'the bundled model'}.")

    steps = config.default_steps if steps is None and minutes is None else steps
    hardware = accelerator, devices, nodes, mixed_precision
    run = RunConfig(output_directory, steps, minutes, seed, *hardware, checkpoints, resume, input_paths)
    try:
        run.validate()
    except RunExistsError as error:
        raise RunExistsError(f"{error} (--resume continues it)") from error
    is_first_process = os.environ.get("LOCAL_RANK", "0") == "0"
    with show_progress("Training") if is_first_process else nullcontext(lambda *_: None) as update:
        result = train_model(config, run, update)
    if result:
        for stage, scores in (("before", result.initial_scores), ("after", result.final_scores)):
            if scores:
                print_notice(f"Held-out images {stage}: {scores['psnr']:.2f} dB, {scores['ssim']:.3f} SSIM")
        print(result.model_path)


def _check_options(options: dict[str, Any], preset: Preset) -> None:
    """Refuse options that are not finite, or that the run would ignore."""
    given = {name for name, value in options.items() if value is not False}
    if len(given & {"pairs", "photos", "file_lists"}) != 1:
        raise ParameterError("expected exactly one of PAIRS, --photos and --file-lists")
    is_compact, is_proposed_r = preset not in PAPER_STEPS, preset is Preset.proposed_r
    floats = {name: value for name, value in options.items() if isinstance(value, float)}
    violations = {
        "must be a finite number": {name for name, value in floats.items() if not math.isfinite(value)},
        "is for the paper's presets": is_compact and given & _PAPER_OPTIONS,
        "is for --preset compact, quality or psf": not is_compact and given & _COMPACT_OPTIONS,
        "is for --preset proposed-r": not is_proposed_r
        and given & {"slope", "geometry", *_UNCALIBRATED_OPTIONS},
        "comes from the calibration": given & {"photos", "calibration"} and given & _UNCALIBRATED_OPTIONS,
        "has no inversion to train in --preset naive": preset is Preset.naive and given & {"inversion_rate"},
        "contradicts --from-scratch": options.get("fine_tune") is False and given & {"model"},
        "contradicts --geometry": "geometry" in given and given & {"slope"},
        "is for captures, not for --photos": "photos" in given and given & {"bit_depth"},
    }
    for reason, names in violations.items():
        if names:
            raise ParameterError(
                f"--{min(names).replace('use_compiler', 'compile').replace('_', '-')} {reason}"
            )


def _compute_slope(geometry: tuple[float, float, float, float], config: TrainingConfig) -> float:
    from flatview.training.networks.paper import compute_psf_slope

    if not all(0 < abs(length) < 1e6 for length in geometry):
        raise ParameterError(f"--geometry is {geometry}; expected four non-zero lengths")
    scene_size = config.calibration.scene_shape[0] if config.calibration else config.scene_size
    slope = compute_psf_slope(*geometry, scene_size)
    if not 0.05 <= abs(slope) <= 8:
        raise ParameterError(
            f"--geometry gives a slope of {slope:.2g}; expected about 0.5, so check the units"
        )
    print_notice(f"The geometry gives a slope of {slope:.3f}.")
    return slope


def _expand_pattern(pattern: Path) -> list[Path]:
    if matches := [pattern] if pattern.exists() else sorted(pattern.parent.glob(pattern.name)):
        return matches
    raise ParameterError(f"{pattern}: no such directory, and no file matches it as a pattern")
