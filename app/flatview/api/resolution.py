"""The public functions that measure and predict resolution."""

from collections.abc import Sequence
from typing import Any

from flatview.api import arguments
from flatview.api.arguments import CalibrationLike, ImageLike, PathLike
from flatview.api.optics import resolve_image
from flatview.api.reconstruction import create_pipeline
from flatview.diagnose.regions import CHANNEL_WEIGHTS, Channel, Region
from flatview.inference.session import Device
from flatview.processing import prediction
from flatview.processing.measurements import describe_edge
from flatview.processing.resolution import measure_image
from flatview.reconstruct.registry import METHOD_NAMES


def measure_mtf(
    image: ImageLike,
    roi: Sequence[int] | None = None,
    *,
    channel: Channel = "luminance",
    gamma: float | None = None,
) -> dict[str, Any]:
    """Return the MTF of a slanted edge, in the manner of ISO 12233. Frequencies are in cycles per pixel.

    Args:
        image: A grey or RGB array, such as a reconstruction with `output="linear"`, or the path of an image.
        roi: (top, left, height, width) of a rectangle around one edge. The default is the longest edge.
        channel: "luminance", "red", "green" or "blue".
        gamma: The image holds light to the power 1 / gamma. The default is 2.2 for uint8, and otherwise 1.

    Returns:
        An edge of `flatview resolution --json`: "mtf50", "mtf50_error", "mtf10", "direction", "angle",
        "step", "snr", the rectangle, and the curve as the lists "frequency" and "mtf".

    Raises:
        FlatviewError: An argument is invalid, or there is no usable edge.
    """
    arguments.check_choice("channel", channel, CHANNEL_WEIGHTS)
    arguments.check_number("gamma", gamma, 0.2, 5)
    regions = []
    if roi is not None:
        values = arguments.resolve_array("roi", roi)
        if values.shape != (4,) or values.dtype.kind == "f":
            arguments.reject_argument("roi", roi, "four integers: top, left, height, width")
        regions = [Region(*values.tolist())]
    return describe_edge(measure_image(resolve_image(image, gamma), regions, channel)[0])


def predict_resolution(
    calibration: CalibrationLike | None = None,
    method: str = "tikhonov",
    *,
    lam: float | None = None,
    model: PathLike | None = None,
    focus_mm: float | None = None,
    grid_size: int = prediction.DEFAULT_GRID_SIZE,
    noise: float = prediction.NOISE_STD,
    channel: Channel = "luminance",
    device: Device = "auto",
) -> list[dict[str, Any]]:
    """Return the resolution and noise that a calibration predicts in each cell of the field, row by row.

    Args:
        calibration: A calibration or its path. The default is the bundled one.
        method: "tikhonov", "tv" or "network".
        lam: λ of "tikhonov" or "tv". The default follows the calibration.
        model: The path of an ONNX model, or "quality". The default is the bundled live network.
        focus_mm: The distance of the scene. The default is the calibration's.
        grid_size: The number of cells on each axis.
        noise: The standard deviation of a raw pixel, in units of full scale.
        channel: "luminance", "red", "green" or "blue".
        device: "auto", "cpu" or "cuda".

    Returns:
        The "field" of `flatview resolution --json`. Each cell has its rectangle, "step", "noise" and "snr",
        and "horizontal" and "vertical": each a result like that of `measure_mtf`, or None if unmeasurable.

    Raises:
        FlatviewError: An argument is invalid, or the calibration or model cannot be read.
    """
    arguments.check_choice("method", method, METHOD_NAMES)
    arguments.check_choice("channel", channel, CHANNEL_WEIGHTS)
    arguments.check_positive(lam=lam, noise=noise)
    arguments.check_integer("grid_size", grid_size, 1)
    pipeline = create_pipeline(calibration, focus_mm, model, device)
    solver = pipeline.create_reconstructor(method, lam and float(lam))
    points = prediction.predict_field(
        pipeline, solver, grid_size or prediction.DEFAULT_GRID_SIZE, noise or prediction.NOISE_STD, channel
    )
    return list(map(prediction.describe_point, points))
