"""The compact FlatNet, whose inversion is derived from the calibration in use."""

from functools import partial

import numpy as np

from flatview.inference.metadata import read_model_metadata
from flatview.inference.session import OnnxModel
from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.optics.separable import SeparableOperator
from flatview.reconstruct.base import PreparedFrame, Reconstruction, RenderingHints
from flatview.reconstruct.inversion import build_frame_inputs, build_operator_inputs
from flatview.reconstruct.tikhonov import get_scene_unit
from flatview.utils.kernels import compute_power, to_scalar

# A small highlight must not darken the rest of the image.
_WHITE_QUANTILE, _HEADROOM = 0.995, 1.25
_ROUNDING_NOISE = 2e-5  # what float32 leaves in the coefficients of a flat frame
_NOISE_PEAK_STD_COUNT = 5.0


class NetworkReconstructor:
    """Run a model that takes SVD coefficients, and outputs (x / scale)^(1 / 2.2) and the scale."""

    def __init__(self, operator: SeparableOperator, model: OnnxModel) -> None:
        self._operator, self.model = operator.smooth_operator, model
        self.ranks = self._operator.truncation_ranks
        self._noise_floor = read_model_metadata(model).noise_floor
        # The graph has absolute thresholds, so it works in scene units, whatever the calibration's scale.
        self._scene_unit, inputs = get_scene_unit(self._operator), build_operator_inputs(self._operator)
        inputs["left_rotation"] /= self._scene_unit
        self._resident_inputs = model.upload(_add_batch_axis(inputs))

    def reconstruct_frame(self, frame: PreparedFrame) -> Reconstruction:
        """Return linear RGB planes on the network's grid."""
        inputs = build_frame_inputs(frame.get_coefficients(self._operator))
        values = inputs["spectrum"]
        minimum_noise = _ROUNDING_NOISE + self._noise_floor * np.sqrt(np.square(values).mean())
        noise = inputs["noise"] = np.maximum(inputs["noise"], minimum_noise)
        planes, scale = self._run_model(inputs, allow_int8=True)
        # The scale is about the scene's RMS. As the minimum white level, it keeps noise dark.
        rendering = RenderingHints(_WHITE_QUANTILE, _HEADROOM, minimum_white=scale)
        # Int8 can lose a few percent of the light of a small object, which only a measurement would show.
        recompute = partial(self._compute_precise_planes, inputs) if self.model.precision == "int8" else None
        return Reconstruction(planes, rendering, _compute_confidence(values, noise), recompute=recompute)

    def _compute_precise_planes(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return self._run_model(inputs, allow_int8=False)[0]

    def _run_model(self, inputs: dict[str, np.ndarray], allow_int8: bool) -> tuple[np.ndarray, float]:
        """Return the linear planes and their scale."""
        encoded, relative_scale = self.model.run(_add_batch_axis(inputs), self._resident_inputs, allow_int8)
        scale = to_scalar(relative_scale.ravel()[0]) * self._scene_unit
        return decode_gamma(encoded[0]) * scale, scale


def decode_gamma(planes: np.ndarray) -> np.ndarray:
    """Return linear light from a network's gamma-encoded planes, with negative values clipped."""
    return compute_power(np.maximum(planes, 0), DISPLAY_GAMMA)


def _add_batch_axis(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array[None] for name, array in inputs.items()}


def _compute_confidence(values: np.ndarray, noise: np.ndarray) -> float:
    """Return 0 if the largest coefficient is a noise peak, rising to 1 at twice that."""
    peak_snr = (np.abs(values).max((1, 2)) / noise).max()
    return to_scalar(np.minimum(np.maximum(peak_snr / _NOISE_PEAK_STD_COUNT - 1, 0), 1))
