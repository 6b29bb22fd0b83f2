"""Conversion of stored samples to frames, with one pixel scale for each source."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from flatview.io.capture_formats import (
    CAPTURE_SUFFIXES,
    PLANE_COUNT,
    SensorGeometry,
    StoredSamples,
    has_equal_channels,
)
from flatview.optics.bayer import interleave_planes
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import Frame, create_frame, is_rgb_shape
from flatview.utils.errors import FileFormatError, ParameterError, ShapeError, format_shape

__all__ = ["CAPTURE_SUFFIXES", "PixelScale", "convert_array_to_frame", "convert_samples_to_frame"]

logger = logging.getLogger(__name__)

SAMPLED_PIXEL_COUNT = 50_000_000  # the most that inference decodes ahead: 38 frames of the Flea3
_MIN_SAMPLED_FRAMES = 8
_MAX_NORMALIZED_VALUE = 2  # floats up to this are in units of full scale, and larger ones are counts
_INFERRED_WARNING = (
    "%s: states no bit depth; assuming %d bits for this source. Specify another if that is wrong."
)
_EXCEEDED_WARNING = (
    "%s: exceeds the assumed bit depth of %d, so the frames before it were scaled too bright; "
    "continuing with %d bits. Specify the bit depth and run again."
)
_NARROWER_WARNING = (
    "%s: fits a bit depth of %d, but is read as 16 bits like the frames opened with it. "
    "Open it alone if it has another scale."
)
_BYTE_ORDER_WARNING = "%s: looks like noise unless its bytes are swapped; the byte order is probably wrong."


def infer_bit_depth(counts: np.ndarray) -> tuple[int, bool]:
    """Return the smallest usual bit depth that holds `counts`, and whether no other frame could raise it."""
    if counts[::16].max() >= 2**15:  # a sample settles most 16-bit frames
        return 16, True
    peak = int(counts.max() if counts.dtype.kind == "u" else max(counts.max(), -float(counts.min())))
    if peak in (2**11 - 1, 2**13 - 1, 2**15 - 1):  # clipped at an unusual depth
        return peak.bit_length(), False
    if peak >= 2**14:
        return 16, True
    if counts.dtype.kind != "f" and not np.any(counts & 0xF):
        # The low bits are padding. A constant frame has such bits by chance, and proves nothing.
        if counts.min() < peak:
            return 16, True
        return (10 if peak < 2**10 else 16), False
    return next(bit_depth for bit_depth in (10, 12, 14) if peak < 2**bit_depth), False


def holds_counts(samples: np.ndarray) -> bool:
    """Return whether the type and range of `samples` leave their scale open."""
    if samples.dtype.kind == "f":
        return bool(np.abs(samples).max() > _MAX_NORMALIZED_VALUE)
    return samples.dtype != np.uint8


def _sample_nothing(frame_count: int) -> list[np.ndarray]:
    return []


class PixelScale:
    """The bit depth of one source's frames that do not declare a scale. Thread-safe.

    Without `bit_depth`, it is inferred when the first such frame is read: from that frame and, unless that
    is conclusive, from the arrays that `sample_frames(frame_count)` yields from across the source.
    """

    def __init__(
        self,
        bit_depth: int | None = None,
        sample_frames: Callable[[int], Iterable[np.ndarray]] = _sample_nothing,
    ) -> None:
        if bit_depth is not None and bit_depth not in range(8, 17):
            raise ParameterError(f"bit_depth is {bit_depth!r}; expected an integer from 8 to 16")
        self.bit_depth = bit_depth and int(bit_depth)
        self._is_inferred = bit_depth is None
        self._sample_frames = sample_frames
        self._logged_warnings: set[object] = set()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return PixelScale, (None if self._is_inferred else self.bit_depth, self._sample_frames)

    def get_bit_depth(self, counts: np.ndarray, location: str) -> int:
        """Return the bit depth for `counts`, the frame at `location`, and log what had to be assumed."""
        if self.bit_depth and not self._is_inferred:
            return self.bit_depth
        frame_depth, is_conclusive = infer_bit_depth(counts)
        with self._lock:
            if self.bit_depth is None:
                self.bit_depth = (
                    frame_depth if is_conclusive else max(frame_depth, self._infer_from_samples(counts.size))
                )
                if self.bit_depth < 16:
                    logger.warning(_INFERRED_WARNING, location, self.bit_depth)
            if frame_depth > self.bit_depth and counts.max() >= 2**self.bit_depth:
                logger.warning(_EXCEEDED_WARNING, location, self.bit_depth, frame_depth)
                self.bit_depth = frame_depth
            elif frame_depth < self.bit_depth == 16 and counts.any():
                self.warn_once(_NARROWER_WARNING, location, frame_depth)
            return self.bit_depth

    def _infer_from_samples(self, pixel_count: int) -> int:
        bit_depth = 0
        for samples in self._sample_frames(max(SAMPLED_PIXEL_COUNT // pixel_count, _MIN_SAMPLED_FRAMES)):
            sample_depth, is_conclusive = infer_bit_depth(samples)
            bit_depth = max(bit_depth, sample_depth)
            if is_conclusive:
                break
        return bit_depth

    def warn_once(self, message: str, location: str, *values: int) -> None:
        """Log `message` for the first location that has these `values`."""
        if (message, values) not in self._logged_warnings:
            self._logged_warnings.add((message, values))
            logger.warning(message, location, *values)


def convert_array_to_frame(
    array: np.ndarray, bit_depth: int | None = None, calibration: BaseCalibration | None = None
) -> Frame:
    """Return one capture, in any layout and type of docs/formats.md, as a frame.

    `bit_depth` is the number of low bits that hold the counts; by default it is inferred from `array`.
    """
    geometry = SensorGeometry.from_calibration(calibration)
    return convert_samples_to_frame(StoredSamples(array), PixelScale(bit_depth), geometry, "array")


def convert_samples_to_frame(
    stored: StoredSamples, scale: PixelScale, geometry: SensorGeometry, location: str, **metadata: Any
) -> Frame:
    """Return `stored` at full scale, with the fields in `metadata`. Warnings name it as `location`."""
    samples, max_value = normalize_layout(stored.samples, geometry), stored.max_value
    gamma = geometry.frame_gamma or stored.gamma
    if geometry.accepts_rgb and gamma and samples.dtype == np.uint8:
        table = (np.linspace(0, 1, 256) ** gamma * 65535).round().astype(np.uint16)
        return create_frame(table[samples], bayer=stored.bayer, **metadata)
    if samples.dtype == np.uint16 and samples.ndim == 2 and not max_value and _is_byte_swapped(samples):
        scale.warn_once(_BYTE_ORDER_WARNING, location)
    if max_value is None and holds_counts(samples):
        max_value = 2 ** scale.get_bit_depth(samples, location) - 1
    if max_value and max_value < 65535 and (peak := samples.max()) >= max_value + 1:
        raise FileFormatError(f"holds values up to {peak:g}, but full scale at its bit depth is {max_value}")
    return create_frame(_scale_samples(samples, max_value), bayer=stored.bayer, **metadata)


def normalize_layout(samples: np.ndarray, geometry: SensorGeometry) -> np.ndarray:
    """Return a mosaic (height, width), cropped planes (4, height, width) or RGB, with checked values."""
    if samples.dtype.kind not in "uif":
        raise FileFormatError(f"holds {samples.dtype} values; expected integer or floating-point pixels")
    if geometry.accepts_rgb and samples.shape[2:] == (4,) and samples[..., 3].min() == samples.max():
        samples = samples[..., :3]  # an opaque alpha channel
    is_rgb = geometry.accepts_rgb and is_rgb_shape(samples.shape)
    if samples.ndim == 3 and not is_rgb and has_equal_channels(samples):
        samples = samples[..., 0]
    if is_rgb_shape(samples.shape) and not is_rgb:
        raise ShapeError(
            "is a colour image, not a raw Bayer frame; save the capture without demosaicing, "
            "or use a PSF calibration if it is from a phase-mask or diffuser camera"
        )
    if samples.ndim == 3 and samples.shape[-1] == PLANE_COUNT:
        samples = np.moveaxis(samples, -1, 0)
    if not samples.size or (samples.ndim != 2 and not is_rgb and samples.shape[:-2] != (PLANE_COUNT,)):
        raise ShapeError(
            f"has shape {format_shape(samples.shape) or '()'}; expected a raw frame or four planes"
        )
    samples = np.ascontiguousarray(samples, samples.dtype.newbyteorder("="))
    if (
        samples.dtype not in (np.uint8, np.uint16)
        and not -(2**16) < float(samples.min()) <= float(samples.max()) < 2**16
    ):
        raise FileFormatError("holds values that are NaN or beyond 16 bits")
    if samples.ndim == 3 and samples.shape[1:] == geometry.plane_shape != geometry.crop_shape:
        return interleave_planes(samples, geometry.bayer)
    return samples


def _scale_samples(samples: np.ndarray, max_value: int | None) -> np.ndarray:
    """Return uint16 for a frame within [0, full scale], and otherwise float32 in units of full scale."""
    is_planar = samples.ndim == 3 and not is_rgb_shape(samples.shape)
    if samples.dtype == np.uint8 or (max_value and max_value & (max_value + 1)):
        factor = 1 / (max_value or 255)
    elif max_value:
        shift = 16 - max_value.bit_length()  # as cameras align their samples
        if samples.dtype == np.uint16 and not is_planar:
            return samples << shift if shift else samples
        factor = 2**shift / 65535
    else:
        factor = 1
    values = np.multiply(samples, factor, dtype=np.float32)
    if is_planar or values.min() < 0 or values.max() > 1 + 1e-6:
        return values
    return (values * 65535 + 0.5).astype(np.uint16)


def _is_byte_swapped(mosaic: np.ndarray) -> bool:
    """Return whether a few rows of one colour plane are rough as they are, and smooth with swapped bytes."""

    def compute_roughness(rows: np.ndarray) -> float:
        return float(np.abs(np.diff(rows.astype(np.float32))).sum() / max(rows.sum(), 1))

    rows = mosaic[:: max(len(mosaic) // 8, 1), ::2]
    roughness = compute_roughness(rows)
    return roughness > 0.25 and compute_roughness(rows.byteswap()) < 0.4 * roughness
