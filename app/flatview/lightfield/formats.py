"""Light-field files: mosaics, directories of views, and Lytro lenslet images."""

import logging
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from flatview.io.images import IMAGE_SUFFIXES, read_image_samples, write_image
from flatview.lightfield.view_files import find_view_files, get_central_slice, select_central_views
from flatview.lightfield.views import GRID_SIZE, LightField, check_view_shape, compute_parallax_correlation
from flatview.utils.errors import (
    FileFormatError,
    ParameterError,
    ShapeError,
    prefix_errors,
    translate_decode_errors,
)
from flatview.utils.files import list_files
from flatview.utils.images import to_uint8
from flatview.utils.output import KEEP_EXISTING, OutputGuard, write_atomically

logger = logging.getLogger(__name__)

FlipAxis = Literal["rows", "columns"] | None

LENSLET_SIZE = 14
MOSAIC_NAME, DISPARITY_NAME = "views.png", "disparity.npy"
# Thin occluders alone can give a parallax correlation of −0.4.
_REVERSED_AXIS_CORRELATION = -0.6


def read_views(path: Path, flip: FlipAxis = None) -> np.ndarray:
    """Read the central 7×7 views as uint8 or uint16, as stored. `flip` reverses one axis of the grid."""
    views = _read_view_directory(path) if path.is_dir() else _split_views(_read_integer_image(path), path)
    if flip:
        views = np.flip(views, ("rows", "columns").index(flip))
    if compute_parallax_correlation(views) < _REVERSED_AXIS_CORRELATION:
        logger.warning("%s: vertical and horizontal parallax have opposite signs; flip rows or columns", path)
    return np.ascontiguousarray(views)


def read_coded_image(path: Path, bit_depth: int | None = None) -> np.ndarray:
    """Read a coded RGB image. `bit_depth` is the number of significant low bits of 16-bit samples."""
    image = read_image_samples(path)
    if _is_lenslet_image(image) or _is_mosaic(image):
        logger.warning("%s: appears to be a light field; `encode` converts it to a coded image", path)
    with prefix_errors(path):
        check_view_shape(image.shape)
    if image.dtype != np.uint16:
        return np.nan_to_num(image).clip(0, 1) if image.dtype.kind == "f" else image
    maximum = int(image.max())
    if bit_depth is None and 0 < maximum < 2**12:
        logger.warning("%s: maximum is %d of 65535; give the bit depth if it is below 16", path, maximum)
    if bit_depth and maximum >> bit_depth:
        raise ParameterError(f"{path}: maximum {maximum} does not fit a bit depth of {bit_depth}")
    return image / np.float32(2**bit_depth - 1) if bit_depth else image


def write_mosaic(path: Path, views: np.ndarray, guard: OutputGuard = KEEP_EXISTING) -> None:
    height, width = views.shape[2:4]
    write_image(path, views.transpose(0, 2, 1, 3, 4).reshape(GRID_SIZE * height, GRID_SIZE * width, 3), guard)


def write_light_field(directory: Path, light_field: LightField, guard: OutputGuard = KEEP_EXISTING) -> None:
    """Write the mosaic and the disparity map into `directory`: both files or neither."""
    with write_atomically(directory / DISPARITY_NAME, guard) as temporary_path:
        np.save(temporary_path, light_field.disparity)
        write_mosaic(directory / MOSAIC_NAME, light_field.views, guard)


def is_light_field(path: Path) -> bool:
    """Return whether `path` is a directory, a mosaic or a lenslet image, rather than a single view."""
    return path.is_dir() or _is_lenslet_image(image := _read_integer_image(path)) or _is_mosaic(image)


def find_light_fields(path: Path) -> list[Path]:
    """Return `[path]` if it is one light field, else the light fields in that directory."""
    if not path.is_dir():
        return [path]
    view_paths = list(find_view_files(path).values())
    if len(view_paths) > 1 and not is_light_field(view_paths[0]):
        return [path]
    directories = [child for child in path.iterdir() if child.is_dir() and len(find_view_files(child)) > 1]
    if paths := list_files(path, IMAGE_SUFFIXES) + sorted(directories):
        return paths
    raise FileFormatError(f"{path}: contains no light field")


def list_input_paths(*paths: Path | None) -> list[Path]:
    """Return `paths` and the entries of their directories, which may be links to files elsewhere."""
    return [entry for path in paths if path for entry in (path, *(path.iterdir() if path.is_dir() else ()))]


def read_ground_truth_disparity(path: Path, shape: tuple[int, ...]) -> np.ndarray | None:
    """Read NAME_disparity.npy beside NAME.png or NAME_7x7.png, or an HCI directory's gt_disp_lowres.pfm."""
    sidecar_path = path.parent / f"{path.stem.removesuffix('_7x7')}_disparity.npy"
    disparity_path = path / "gt_disp_lowres.pfm" if path.is_dir() else sidecar_path
    if not disparity_path.exists():
        return None
    with prefix_errors(disparity_path), translate_decode_errors("a disparity map"):
        if disparity_path == sidecar_path:
            disparity = np.load(disparity_path, mmap_mode="r")
        else:
            disparity = cv2.imdecode(np.fromfile(disparity_path, np.uint8), cv2.IMREAD_UNCHANGED)
        if disparity.shape != shape:
            raise ShapeError(f"disparity has shape {disparity.shape}; expected the view shape {shape}")
        if not np.isfinite(disparity).all():
            raise FileFormatError("disparity contains NaN or infinite values")
        return np.array(disparity, np.float32)


def _read_integer_image(path: Path) -> np.ndarray:
    samples = read_image_samples(path)
    return samples if samples.dtype.kind == "u" else to_uint8(np.nan_to_num(samples))


def _split_views(image: np.ndarray, path: Path) -> np.ndarray:
    height, width = image.shape[:2]
    if height % GRID_SIZE or width % GRID_SIZE:
        raise ShapeError(f"{path}: {width}×{height} pixels do not divide into {GRID_SIZE}×{GRID_SIZE} views")
    if _is_lenslet_image(image):
        lenslets = image.reshape(height // LENSLET_SIZE, LENSLET_SIZE, -1, LENSLET_SIZE, 3)
        central = get_central_slice(LENSLET_SIZE)
        return lenslets.transpose(1, 3, 0, 2, 4)[central, central]
    if not _is_mosaic(image):
        logger.warning("%s: has no periodic content, so it may not be a mosaic of 7×7 views", path)
    return image.reshape(GRID_SIZE, height // GRID_SIZE, GRID_SIZE, -1, 3).transpose(0, 2, 1, 3, 4)


def _sample_green_rows(image: np.ndarray) -> np.ndarray:
    """Return the green channel of the rows through the lenslet centres."""
    return image[min(LENSLET_SIZE, len(image)) // 2 :: LENSLET_SIZE, :, 1].astype(np.float32)


def _compute_lag_difference(rows: np.ndarray, lag: int) -> float:
    """Return the mean absolute difference between pixels that are `lag` columns apart."""
    return float(np.abs(rows - np.roll(rows, lag, 1))[:, lag:].mean())


def _is_mosaic(image: np.ndarray) -> bool:
    """Test whether `image` is more self-similar at a lag of one view than at half a view."""
    height, width = image.shape[:2]
    if height % GRID_SIZE or width % GRID_SIZE:
        return False
    rows, view_width = _sample_green_rows(image), width // GRID_SIZE
    return _compute_lag_difference(rows, view_width) < 0.8 * _compute_lag_difference(rows, view_width // 2)


def _is_lenslet_image(image: np.ndarray) -> bool:
    """Test for a period of 14 pixels rather than one view, with edges at the lenslet boundaries."""
    height, width = image.shape[:2]
    if height % LENSLET_SIZE or width % LENSLET_SIZE or width == LENSLET_SIZE:
        return False
    rows = _sample_green_rows(image)
    gradients = np.median(np.abs(rows - np.roll(rows, 1, 1)).mean(0).reshape(-1, LENSLET_SIZE), axis=0)
    lenslet_error, view_error = (_compute_lag_difference(rows, n) for n in (LENSLET_SIZE, width // GRID_SIZE))
    return lenslet_error < view_error and gradients.max() > 2.5 * gradients.min()


def _read_view_directory(directory: Path) -> np.ndarray:
    with prefix_errors(directory):
        paths = select_central_views(find_view_files(directory))
    first = _read_integer_image(paths[0])
    with prefix_errors(paths[0]):
        check_view_shape(first.shape)
    views = np.empty((len(paths), *first.shape), first.dtype)
    for index, path in enumerate(paths):
        view = _read_integer_image(path)
        if (view.shape, view.dtype) != (first.shape, first.dtype):
            raise ShapeError(f"{path}: differs in size or bit depth from {paths[0].name}")
        views[index] = view
    return views.reshape(GRID_SIZE, GRID_SIZE, *first.shape)
