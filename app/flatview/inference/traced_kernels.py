"""The ONNX form of each kernel that the CPU runs in OpenCV. Importing this module registers them.

The constants of each linear kernel are derived from the CPU's own code.
"""
# A Tensor stands in for an array without being one.
# mypy: disable-error-code="misc"

from typing import Any

import cv2
import numpy as np

from flatview.inference.tracing import Tensor
from flatview.optics.bayer import convert_planes_to_rgb, get_tile_indices
from flatview.optics.calibration import BaseCalibration
from flatview.optics.measurement import compute_plane_means
from flatview.optics.preprocessing import correct_sensor_defects, get_crop_transform, rotate_and_crop
from flatview.optics.products import apply_separable
from flatview.utils import kernels
from flatview.utils.images import to_float32


@kernels.to_scalar.register(Tensor)
@kernels.to_contiguous.register(Tensor)
def _return_unchanged(tensor: Any) -> Any:
    return tensor


@kernels.compute_power.register(Tensor)
def _compute_power(values: Any, exponent: float) -> Any:
    return values**exponent


@kernels.transform_colours.register(Tensor)
def _transform_colours(image: Any, matrix: np.ndarray) -> Any:
    return image @ matrix.T


@kernels.resize_bicubic.register(Tensor)
def _resize_bicubic(image: Any, shape: tuple[int, ...]) -> Any:
    rows, columns = (
        kernels.resize_bicubic(np.eye(size, dtype=np.float32), (new_size, size))
        for size, new_size in zip(image.shape, shape, strict=False)
    )
    return apply_separable(rows, image.transpose(2, 0, 1), columns).transpose(1, 2, 0)


@kernels.select_order_statistic.register(Tensor)
def _select_order_statistic(values: Any, rank: int) -> Any:
    count = values.size - rank
    return values.graph.add_node("TopK", [values, np.array([count], np.int64)], (count,), sorted=0).min()


@kernels.scale_to_uint8.register(Tensor)
def _scale_to_uint8(image: Any, gain: Any) -> Any:
    return np.rint(image * gain).astype(np.uint8)


@compute_plane_means.register(Tensor)
def _compute_plane_means(planes: Any) -> Any:
    return planes.mean(2).mean(1)


@convert_planes_to_rgb.register(Tensor)
def _convert_planes_to_rgb(planes: Any) -> Any:
    return (
        planes.transpose(1, 2, 0) @ convert_planes_to_rgb(np.eye(len(planes), dtype=np.float32)[:, None])[0]
    )


@rotate_and_crop.register(Tensor)
def _rotate_and_crop(
    raw: Any,
    bayer: str,
    angle: float,
    crop_shape: tuple[int, int],
    precise: bool = False,
    corrections: BaseCalibration | None = None,
    thread_count: int = 1,
) -> Any:
    if precise:
        raise TypeError("Lanczos interpolation has no traced form")
    graph, (height, width) = raw.graph, (size // 2 for size in raw.shape)
    mosaic = to_float32(correct_sensor_defects(raw, corrections) if corrections else raw)
    tiles = graph.add_node("SpaceToDepth", [mosaic[None]], (4, height, width), blocksize=2)
    transform = cv2.invertAffineTransform(get_crop_transform((height, width), angle, crop_shape))
    rows, columns = np.indices(crop_shape)
    positions = np.dstack([columns, rows, np.ones(crop_shape)]) @ transform.T
    grid = np.tile(
        (2 * positions / (width - 1, height - 1) - 1).astype(np.float32), (graph.batch_size, 1, 1, 1)
    )
    shape = (4, *crop_shape)
    rotated = graph.add_node("GridSample", [tiles, grid], shape, align_corners=1, padding_mode="border")
    return graph.add_node("Gather", [rotated, np.array(get_tile_indices(bayer), np.int64)], shape, axis=1)
