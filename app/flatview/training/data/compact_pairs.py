"""Batches for the compact network from the captured pairs of a real camera."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from torch.utils.data import default_collate

from flatview.io.datasets import Pair
from flatview.optics.bayer import convert_rgb_to_planes
from flatview.optics.calibration import DISPLAY_GAMMA, Calibration
from flatview.optics.measurement import measure
from flatview.optics.products import apply_separable
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import NULL_VECTOR_COUNT, SVDCoefficients
from flatview.reconstruct.inversion import build_frame_inputs, build_operator_inputs
from flatview.training.data.batches import BatchSource
from flatview.training.data.examples import load_pair_dataset, read_example
from flatview.training.data.photographs import SCENE_SIZE
from flatview.training.data.simulator import CompactBatch
from flatview.training.trainer import Step
from flatview.utils.errors import CalibrationError
from flatview.utils.images import resize_image, to_float32, to_uint8
from flatview.utils.progress import ProgressCallback

_BLEND_PROBABILITY = 0.5
_MIN_CORRELATION = 0.4
_SAMPLE_BYTES = 500_000


class ProjectedPair(NamedTuple):
    augmented_coefficients: np.ndarray
    image: np.ndarray  # uint8, in the camera's colours under DISPLAY_GAMMA
    white_level: float
    correlation: float  # of the capture with the calibration's prediction from the image


class PairProjector:
    """Converts the pairs of one calibrated camera to the batches that the simulator otherwise generates."""

    def __init__(self, calibration: Calibration) -> None:
        self._calibration, self._operator = (
            calibration,
            SeparableOperator(calibration).smooth_operator,
        )
        self._operator_inputs = list(build_operator_inputs(self._operator).values())
        axes = self._operator.left_svd, self._operator.right_svd
        self._left, self._right = (
            axis.projector[:, NULL_VECTOR_COUNT : NULL_VECTOR_COUNT + axis.truncation_rank] @ phi
            for axis, phi in zip(axes, calibration.get_effective_matrices(), strict=True)
        )

    def create_source(
        self, pairs: Sequence[Pair], batch_size: int, progress: ProgressCallback
    ) -> BatchSource[CompactBatch]:
        dataset = load_pair_dataset(pairs, self.project_pair, _SAMPLE_BYTES, progress)
        rng = np.random.default_rng(0)
        correlation = np.median([dataset.draw_sample(rng).correlation for _ in range(16)])
        if correlation < _MIN_CORRELATION:
            raise CalibrationError(
                f"the pairs do not fit the calibration: their correlation is {correlation:.2f}, expected at "
                f"least {_MIN_CORRELATION}; fit a calibration to them with `flatview calibrate fit`"
            )

        def draw_sample(rng: np.random.Generator) -> ProjectedPair:
            sample = dataset.draw_sample(rng)
            if rng.random() < _BLEND_PROBABILITY:
                return _blend_pairs(sample, dataset.draw_sample(rng), rng.uniform(0, 0.5))
            return sample

        def draw_batch(step: Step) -> CompactBatch:
            return self._collate_samples([draw_sample(step.rng) for _ in range(batch_size)])

        return BatchSource(draw_batch, [self._collate_samples([sample]) for sample in dataset.held_out])

    def project_pair(self, pair: Pair) -> ProjectedPair:
        calibration = self._calibration
        measurement, image = read_example(
            pair, partial(measure, calibration=calibration), (SCENE_SIZE, SCENE_SIZE)
        )
        light = to_float32(image) ** calibration.gamma
        if calibration.colour_matrix is not None:
            light = np.maximum(light @ np.linalg.pinv(calibration.colour_matrix).T, 0, dtype=np.float32)
        coefficients = self._operator.project(measurement)
        planes = convert_rgb_to_planes(resize_image(light, calibration.scene_shape))
        predicted = apply_separable(self._left, planes, self._right)
        predicted_norm, observed_norm = (
            np.linalg.norm(item) + 1e-9 for item in (predicted, coefficients.values)
        )
        correlation = float(np.vdot(predicted, coefficients.values) / (predicted_norm * observed_norm))
        # The exposure is unknown, so the white level is the least-squares gain from prediction to capture.
        white_level = max(correlation, _MIN_CORRELATION) * float(observed_norm / predicted_norm)
        return ProjectedPair(
            coefficients.augmented, to_uint8(light ** (1 / DISPLAY_GAMMA)), white_level, correlation
        )

    def _collate_samples(self, samples: Sequence[ProjectedPair]) -> CompactBatch:
        def convert_sample(sample: ProjectedPair) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
            frame_inputs = build_frame_inputs(SVDCoefficients(sample.augmented_coefficients)).values()
            white_level = np.full((1, 1, 1), sample.white_level, np.float32)
            return (
                [*frame_inputs, *self._operator_inputs],
                to_float32(sample.image).transpose(2, 0, 1),
                white_level,
            )

        return CompactBatch(*default_collate(list(map(convert_sample, samples))))


def _blend_pairs(first: ProjectedPair, second: ProjectedPair, fraction: float) -> ProjectedPair:
    """Return (1 − fraction) · first + fraction · second, which is a valid pair because light is additive."""
    levels = (1 - fraction) * first.white_level, fraction * second.white_level
    light = sum(
        level / sum(levels) * to_float32(pair.image) ** DISPLAY_GAMMA
        for level, pair in zip(levels, (first, second), strict=True)
    )
    coefficients = (1 - fraction) * first.augmented_coefficients + fraction * second.augmented_coefficients
    return ProjectedPair(coefficients, to_uint8(light ** (1 / DISPLAY_GAMMA)), sum(levels), first.correlation)
