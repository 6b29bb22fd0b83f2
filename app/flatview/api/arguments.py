"""Checks and conversions of the arguments of the public functions. Each raises a FlatviewError."""

import math
import numbers
import os
import reprlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from flatview.io.calibration_file import load_calibration
from flatview.io.capture_formats import PLANE_COUNT, SensorGeometry, StoredSamples
from flatview.io.captures import PixelScale, convert_samples_to_frame, holds_counts
from flatview.io.frames import is_recording, open_frames, share_pixel_scale
from flatview.io.recording.schema import CALIBRATION_FILE
from flatview.io.sequence import FrameSequence
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import Frame
from flatview.utils.errors import (
    FlatviewError,
    ParameterError,
    format_error,
    prefix_errors,
)

PathLike = str | os.PathLike[str]
CalibrationLike = BaseCalibration | PathLike
ImageLike = np.ndarray | PathLike
FrameLike = Frame | np.ndarray | PathLike
FramesLike = FrameLike | Iterable[FrameLike]

_FRAME_TYPES = "a Frame, an array, a path, or a sequence of them"


def reject_argument(name: str, value: object, expected: str) -> NoReturn:
    raise ParameterError(f"{name} is {' '.join(reprlib.repr(value).split())}; expected {expected}")


@contextmanager
def translate_os_errors(error_type: type[FlatviewError]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise error_type(format_error(error)) from error


def check_number(name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf) -> None:
    """Accept None, or a finite real number within the limits."""
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if value is not None and not (is_real and minimum <= value <= maximum and abs(value) < 1e38):
        limits = f" from {minimum:g}" * math.isfinite(minimum) + f" to {maximum:g}" * math.isfinite(maximum)
        reject_argument(name, value, f"a finite number{limits}")


def check_positive(**values: Any) -> None:
    """Accept None, or a finite number above zero."""
    for name, value in values.items():
        check_number(name, value)
        if value is not None and value <= 0:
            reject_argument(name, value, "a number above zero")


def check_integer(name: str, value: Any, minimum: int, maximum: float = math.inf) -> None:
    """Accept None, or an integer within the limits."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        reject_argument(name, value, "an integer")
    check_number(name, value, minimum, maximum)


def check_flags(**values: Any) -> None:
    for name, value in values.items():
        if not isinstance(value, bool | np.bool_ | None):
            reject_argument(name, value, "True or False")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        reject_argument(name, value, f"one of {', '.join(map(repr, choices))}")


def resolve_path(name: str, value: Any) -> Path:
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        reject_argument(name, value, "a path")
    with translate_os_errors(ParameterError):
        Path(text).exists()  # raises if the name is too long, or a parent directory is inaccessible
    return Path(text)


def locate_calibration(value: Any) -> BaseCalibration | Path | None:
    """Return a calibration as it is, or the path of its file. A recording stands for its own calibration."""
    if value is None or isinstance(value, BaseCalibration):
        return value
    if not isinstance(value, str | os.PathLike):
        reject_argument("calibration", value, "a calibration or a path")
    path = resolve_path("calibration", value)
    return path / CALIBRATION_FILE if is_recording(path) else path


def resolve_calibration(value: Any) -> BaseCalibration:
    """Return the calibration that `value` is or names. None is the bundled one."""
    source = locate_calibration(value)
    return source if isinstance(source, BaseCalibration) else load_calibration(source)


def resolve_array(name: str, value: Any) -> np.ndarray:
    """Return `value` as an array of finite real numbers."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        reject_argument(name, value, "an array of real numbers")
    if array.dtype.kind not in "uif":
        reject_argument(name, value, "an array of real numbers")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ParameterError(f"{name} contains NaN or infinite values")
    return array


class ResolvedFrames(NamedTuple):
    frames: Iterable[Frame]  # read on demand
    is_batch: bool


def resolve_frames(value: Any, calibration: BaseCalibration, bit_depth: int | None = None) -> ResolvedFrames:
    """Return the frames that `value` is or names. Those of one batch share an inferred bit depth."""
    check_integer("bit_depth", bit_depth, 8, 16)
    items, is_batch = _split_batch(value, calibration)
    sources = [_open_item(item, calibration, bit_depth) for item in items]
    if not sources:
        reject_argument("frame", value, "at least one frame")
    sequences = [source for source in sources if isinstance(source, FrameSequence)]
    share_pixel_scale(source for source, item in zip(sources, items, strict=True) if _is_path(item))
    arrays = [source for source in sources if isinstance(source, np.ndarray) and source.size]
    scale = PixelScale(bit_depth, lambda count: filter(holds_counts, arrays[1:]))
    geometry = SensorGeometry.from_calibration(calibration)

    def iterate_frames() -> Iterator[Frame]:
        for source in sources:
            if isinstance(source, FrameSequence):
                with source:
                    yield from source
            elif isinstance(source, Frame):
                yield source
            else:
                with prefix_errors("the frame"):
                    frame = convert_samples_to_frame(StoredSamples(source), scale, geometry, "array")
                yield frame

    is_batch |= any(len(sequence) > 1 or sequence.path.is_dir() for sequence in sequences)
    return ResolvedFrames(iterate_frames(), is_batch)


def resolve_frame(value: Any, calibration: BaseCalibration, bit_depth: int | None = None) -> Frame:
    first, *others = islice(resolve_frames(value, calibration, bit_depth).frames, 2)
    if others:
        reject_argument("frame", value, "one frame, not several")
    return first


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _split_batch(value: Any, calibration: BaseCalibration) -> tuple[list[Any], bool]:
    """Return the items of `value`, and whether it is a batch rather than one frame's rows or planes."""
    if isinstance(value, Frame | FrameSequence) or _is_path(value):
        return [value], isinstance(value, FrameSequence)
    if not hasattr(value, "__array__"):
        if not isinstance(value, Iterable) or isinstance(value, Mapping | bytes):
            reject_argument("frame", value, _FRAME_TYPES)
        value = list(value)
        are_planes = len(value) == PLANE_COUNT and getattr(value[0], "shape", ()) == calibration.crop_shape
        are_rows = value and (isinstance(value[0], list | tuple) or getattr(value[0], "ndim", 2) < 2)
        if not (are_planes or are_rows):
            return value, True
    array = resolve_array("frame", value)
    is_stack = array.ndim == 3 and array.shape[2] > PLANE_COUNT
    if array.ndim == 4 or (
        is_stack and (len(array) != PLANE_COUNT or array.shape[1:] == calibration.frame_shape)
    ):
        return list(array), True
    return [array], False


def _open_item(item: Any, calibration: BaseCalibration, bit_depth: int | None) -> Any:
    """Return a frame, an array or a sequence of frames."""
    if _is_path(item):
        return open_frames(resolve_path("frame", item), bit_depth=bit_depth, calibration=calibration)
    if isinstance(item, Frame):
        return replace(item, raw=resolve_array("frame.raw", item.raw))
    return item if isinstance(item, FrameSequence) else resolve_array("frame", item)
