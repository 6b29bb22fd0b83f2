"""The paper's three models: one generator with three input stages."""

from dataclasses import asdict
from functools import partial

import numpy as np

from flatview.inference.metadata import CameraSignature, InputGeometry, ModelMetadata
from flatview.optics.bayer import BAYER_ORDERS
from flatview.optics.crop import PROTOTYPE_MARGINS, compute_crop_shape
from flatview.optics.frame import PlanarFrame
from flatview.optics.measurement import measure
from flatview.optics.separable import SeparableOperator
from flatview.reconstruct.paper_network import create_input_function, measure_with_geometry
from flatview.training.config import Preset, TrainingConfig
from flatview.training.data.batches import create_simulated_source
from flatview.training.data.examples import read_example
from flatview.training.data.paper_batches import DisplayCaptureSimulator, create_pair_source
from flatview.training.networks.paper import (
    Generator,
    GeneratorConfig,
    TrainableInversion,
    create_random_toeplitz,
)
from flatview.training.tasks.paper import PaperHyperparameters, PaperTask
from flatview.utils.errors import ParameterError, prefix_errors
from flatview.utils.progress import ProgressCallback

_MODEL_NAMES = {Preset.naive: "Naive", Preset.proposed_r: "Proposed-R", Preset.proposed_t: "Proposed-T"}


def create_paper_task(
    config: TrainingConfig, seed: int, progress: ProgressCallback
) -> tuple[PaperTask, ModelMetadata]:
    """Load the data of `config`, and return its task with the metadata of the model that it trains."""
    calibration, geometry = config.calibration, None
    if calibration:
        crop_shape, scene_shape = calibration.crop_shape, calibration.scene_shape
        preprocess = partial(measure, calibration=calibration)
    elif config.preset is Preset.proposed_r and config.pairs:
        geometry = _infer_geometry(config)
        crop_shape, scene_shape = geometry.crop_shape, (config.scene_size, config.scene_size)
        preprocess = partial(measure_with_geometry, geometry)
    else:
        raise ParameterError("calibration is missing; only the preset proposed-r, on pairs, needs none")

    is_naive = config.preset is Preset.naive
    generator_config = GeneratorConfig(config.width, None if is_naive else crop_shape, scene_shape)
    metadata = ModelMetadata(
        input="tikhonov" if is_naive else "planes",
        name=_MODEL_NAMES[config.preset],
        design=asdict(generator_config),
        camera=CameraSignature.from_calibration(calibration) if calibration else None,
        geometry=geometry,
    )
    compute_input = create_input_function(metadata, SeparableOperator(calibration) if calibration else None)

    parameters, rng = PaperHyperparameters(**config.hyperparameters), np.random.default_rng(seed)
    if calibration and not config.pairs:
        simulator = DisplayCaptureSimulator(calibration, compute_input if is_naive else None)
        capture_held_out = partial(simulator, added_noise=0)
        source = create_simulated_source(
            config.photographs, parameters.batch_size, simulator, capture_held_out
        )
    else:
        read_pair = partial(read_example, preprocess=preprocess, shape=scene_shape)
        source = create_pair_source(
            config.pairs, read_pair, compute_input, parameters.batch_size, rng, progress
        )

    generator = Generator(generator_config)
    if isinstance(generator.inversion, TrainableInversion):
        if calibration and config.preset is Preset.proposed_t:
            matrices = [phi.mean(axis=0) for phi in (calibration.left, calibration.right)]
        else:
            sizes = zip(crop_shape, scene_shape, strict=True)
            matrices = [create_random_toeplitz(sensor, scene, config.slope, rng) for sensor, scene in sizes]
        generator.inversion.initialize_matrices(*matrices)
    return PaperTask(generator, source, parameters), metadata


def _infer_geometry(config: TrainingConfig) -> InputGeometry:
    """Return the geometry of the first capture, cropped by the prototype's margins."""
    if config.bayer not in BAYER_ORDERS:
        raise ParameterError(f"bayer is {config.bayer!r}; expected one of {', '.join(BAYER_ORDERS)}")
    frame = config.pairs[0].read_frame()
    shape = frame.raw.shape
    if isinstance(frame, PlanarFrame):
        return InputGeometry(crop_shape=shape[1:])
    with prefix_errors(config.pairs[0].capture_path):
        crop_shape = compute_crop_shape(shape, PROTOTYPE_MARGINS)
    return InputGeometry(crop_shape=crop_shape, sensor_shape=shape, bayer=config.bayer, angle=config.angle)
