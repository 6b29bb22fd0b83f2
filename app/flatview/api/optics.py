"""The public forward model: operator, preprocessing and simulator."""

import os
from typing import Any, Literal

import numpy as np

from flatview.api import arguments
from flatview.api.arguments import CalibrationLike, FramesLike, ImageLike
from flatview.api.reconstruction import create_pipeline
from flatview.optics.calibration import BaseCalibration, Calibration
from flatview.optics.colour import DISPLAY_GAMMA
from flatview.optics.focus import refocus_calibration
from flatview.optics.frame import Frame, create_frame
from flatview.optics.measurement import measure
from flatview.optics.operators import Array, check_operand_shape
from flatview.processing.pipeline import Pipeline
from flatview.processing.resolution import decode_samples, read_samples
from flatview.reconstruct.base import Reconstruction
from flatview.simulation.optics import OpticsSimulator
from flatview.simulation.sensor import create_sensor
from flatview.utils.errors import ParameterError, ShapeError, prefix_errors
from flatview.utils.images import resize_image

_MEAN_LEVEL, _MAX_PEAK_LEVEL = 0.5, 0.9


class Operator:
    """The linear map A from scene planes to the planes of `preprocess_frame`.

    Its methods take NumPy arrays or torch tensors with any leading batch axes, and return the same kind.
    Tensors keep their device and type, and gradients flow through. The FlatCam's planes are b, gb, gr, r.

    Attributes:
        calibration: The calibration, at the distance of focus.
        input_shape: The shape of a scene: (channel_count, height, width).
        output_shape: The shape of a measurement: (channel_count, height, width).
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._operator, self._tone_mapper = pipeline.operator, pipeline.tone_mapper
        self.calibration = pipeline.calibration
        self.input_shape, self.output_shape = pipeline.operator.input_shape, pipeline.operator.output_shape

    def __reduce__(self) -> tuple[Any, ...]:
        """Support `copy.deepcopy` of a torch module that holds the operator, and worker processes."""
        return create_operator, (self.calibration,)

    @property
    def norm(self) -> float:
        """The largest singular value of A."""
        return self._operator.norm

    def forward(self, scene: Array) -> Array:
        """Return A x, shape (..., *output_shape), for a scene of shape (..., *input_shape)."""
        return self._operator.forward(_resolve_operand("scene", scene, self.input_shape))

    def adjoint(self, measurement: Array) -> Array:
        """Return Aᵀ y, shape (..., *input_shape), for a measurement of shape (..., *output_shape)."""
        return self._operator.adjoint(_resolve_operand("measurement", measurement, self.output_shape))

    def solve_proximal(self, scene: Array, measurement: Array, step_size: float) -> Array:
        """Return the u that minimizes step_size · ‖A u − measurement‖² + ‖u − scene‖².

        With a scene of zeros and step_size = 1 / λ, that is the Tikhonov solution.
        """
        arguments.check_positive(step_size=0 if step_size is None else step_size)
        scene = _resolve_operand("scene", scene, self.input_shape)
        measurement = _resolve_operand("measurement", measurement, self.output_shape)
        if isinstance(scene, np.ndarray) != isinstance(measurement, np.ndarray):
            raise ParameterError("scene and measurement must both be arrays, or both be tensors")
        if scene.ndim > 3 and measurement.ndim > 3 and scene.shape[:-3] != measurement.shape[:-3]:
            raise ShapeError(
                f"scene and measurement have batch axes {scene.shape[:-3]} and {measurement.shape[:-3]}"
            )
        return self._operator.solve_proximal(scene, measurement, float(step_size))

    def convert_to_image(self, scene: Any) -> np.ndarray:
        """Return one scene, shape `input_shape`, as float32 RGB in the units of output="linear"."""
        planes = arguments.resolve_array("scene", scene.detach().cpu() if hasattr(scene, "detach") else scene)
        if planes.shape != self.input_shape:
            raise ShapeError(f"scene has shape {planes.shape}; expected {self.input_shape}")
        map_to_image = getattr(self._operator, "map_to_image", np.asarray)
        return self._tone_mapper.render_linear(Reconstruction(map_to_image(planes.astype(np.float32))))


def _resolve_operand(name: str, operand: Any, expected_shape: tuple[int, int, int]) -> Any:
    """Return a floating-point tensor as it is, and anything else as a floating-point array."""
    if not hasattr(operand, "is_floating_point"):
        operand = arguments.resolve_array(name, operand)
        operand = operand.astype(np.promote_types(operand.dtype, np.float32), copy=False)
    elif not operand.is_floating_point():
        raise ParameterError(f"{name} has type {operand.dtype}; expected floating point")
    check_operand_shape(name, operand.shape, expected_shape)
    return operand


def create_operator(calibration: CalibrationLike | None = None, *, focus_mm: float | None = None) -> Operator:
    """Return the forward operator of a camera, for NumPy and for differentiable torch.

    Args:
        calibration: A calibration or its path. The default is the bundled one.
        focus_mm: The distance of the scene. The default is the calibration's.

    Raises:
        FlatviewError: An argument is invalid, or the calibration cannot be read.
    """
    return Operator(create_pipeline(calibration, focus_mm))


def preprocess_frame(
    frame: FramesLike, calibration: CalibrationLike | None = None, *, bit_depth: int | None = None
) -> np.ndarray:
    """Return the measurement that the operator describes: y = A x + noise, in units of full scale.

    Dark frame, pixel gains and hot pixels are corrected. A FlatCam's planes are then rotated without blur and
    cropped, and their row and column means are subtracted.

    Args:
        frame: A frame or a batch, in any form that the result of `reconstructor` takes.
        calibration: A calibration or its path. The default is the bundled one.
        bit_depth: The significant bits, 8 to 16, of arrays and files that declare no scale.

    Returns:
        float32 of the operator's `output_shape`, such as (4, 500, 620). A batch has a leading axis.

    Raises:
        FlatviewError: An argument is invalid, or a frame does not fit the calibration.
    """
    calibration = arguments.resolve_calibration(calibration)
    frames, is_batch = arguments.resolve_frames(frame, calibration, bit_depth)
    planes = []
    for item in frames:
        with prefix_errors(item.name or "the frame"):
            measurement = measure(item, calibration, precise=True)
        planes.append(
            measurement.centred_planes if isinstance(calibration, Calibration) else measurement.planes
        )
    return np.stack(planes) if is_batch else planes[0]


def resolve_image(image: Any, gamma: float | None) -> np.ndarray:
    """Return float32 RGB from a file or an array, with `gamma` undone as by `decode_samples`."""
    if isinstance(image, str | os.PathLike):
        image = read_samples(arguments.resolve_path("image", image))
    samples = arguments.resolve_array("image", image)
    if samples.dtype.kind != "f" and samples.dtype not in (np.uint8, np.uint16):
        raise ParameterError(f"image has type {samples.dtype}; expected uint8, uint16 or floating point")
    with prefix_errors("image"):
        return np.ascontiguousarray(decode_samples(samples, gamma)[0])


def resolve_scene(image: Any, calibration: BaseCalibration, linear: bool = False) -> np.ndarray:
    """Return the centre of `image` as linear RGB of the calibration's scene shape."""
    arguments.check_flags(linear=linear)
    rgb, shape = resolve_image(image, gamma=1), calibration.scene_shape
    if rgb.min() < 0 or rgb.max() > (1e6 if linear else 1):
        expected = "0 to 1e6" if linear else "0 to 1, or linear=True"
        raise ParameterError(f"image has values from {rgb.min():g} to {rgb.max():g}; expected {expected}")
    scale = min(np.divide(rgb.shape[:2], shape))
    height, width = (max(round(scale * size), 1) for size in shape)
    top, left = (len(rgb) - height) // 2, (rgb.shape[1] - width) // 2
    centre = rgb[top : top + height, left : left + width]
    return resize_image(centre if linear else centre**DISPLAY_GAMMA, shape)


def simulate_frame(
    image: ImageLike,
    calibration: CalibrationLike | None = None,
    *,
    noise: float | None = None,
    level: float | Literal["auto"] | None = "auto",
    linear: bool = False,
    distance_mm: float | None = None,
    seed: int = 0,
) -> Frame:
    """Return the raw frame that the camera would capture of `image`.

    Args:
        image: The path of an image, or a grey or RGB array: uint8, uint16, or floats in [0, 1]. Its centre
            is cropped and resized to the calibration's scene.
        calibration: A calibration or its path. The default is the bundled one.
        noise: The standard deviation of Gaussian noise, in units of full scale; 0 is noiseless. The frame is
            then float32. The default is the real sensor's noise and 10-bit quantization, in uint16.
        level: The frame's mean, as a fraction of full scale, which sets the exposure. "auto" is 0.5, or less
            if that would clip. None fixes the exposure, so that the frame is proportional to the light.
        linear: `image` holds linear light, which may exceed 1. Otherwise a gamma of 2.2 is undone.
        distance_mm: The distance of the scene. The default is the calibration's.
        seed: The seed of the noise.

    Raises:
        FlatviewError: An argument is invalid, or a file cannot be read.
    """
    arguments.check_number("noise", noise, 0, 1)
    if not (isinstance(level, str) and level == "auto"):
        arguments.check_number("level", level, 1e-6, 10)
    arguments.check_positive(distance_mm=distance_mm)
    arguments.check_integer("seed", seed, 0)
    calibration = arguments.resolve_calibration(calibration)
    scene = resolve_scene(image, calibration, linear)
    if distance_mm:
        calibration = refocus_calibration(calibration, distance_mm)
    light = OpticsSimulator(calibration).render_mosaic(scene)
    if level == "auto":
        light *= 1 / max(light.mean() / _MEAN_LEVEL, light.max() / _MAX_PEAK_LEVEL, 1e-9)
    elif level is not None:
        light *= level / max(float(light.mean()), 1e-9)
    if noise is None:
        return create_frame(create_sensor(calibration, seed).capture(light), bayer=calibration.bayer)
    light = np.atleast_3d(light)
    # Preprocessing undoes the pixel gains and the dark frame.
    gain, dark = (
        np.atleast_3d(default if field is None else field)
        for field, default in ((calibration.gain, 1), (calibration.dark, 0))
    )
    pixels = (
        light * gain + dark + noise * np.random.default_rng(seed).standard_normal(light.shape, np.float32)
    )
    return create_frame(np.minimum(pixels, 1, dtype=np.float32).squeeze(), bayer=calibration.bayer)
