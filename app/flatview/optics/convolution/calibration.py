"""The calibration of a convolution camera, its preprocessing and its refocusing."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from flatview.optics.bayer import convert_planes_to_rgb
from flatview.optics.calibration import BaseCalibration
from flatview.optics.colour import GAMMA_RANGE
from flatview.optics.focus import magnify_psf
from flatview.optics.frame import Frame, create_frame
from flatview.optics.measurement import Measurement, extract_measurement
from flatview.optics.preprocessing import correct_sensor_defects
from flatview.utils.errors import CalibrationError, ShapeError, format_shape
from flatview.utils.images import resize_image, to_float32

MIN_WORKING_SIZE = 8
CLIPPED_LEVEL = 0.98  # of full scale
_IMPULSE_WINDOW_SIZE = 33
_MAX_IMPULSE_SURROUND = 0.06  # of full scale


class Region(NamedTuple):
    """A rectangle of pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


@dataclass(frozen=True, eq=False)
class ConvolutionCalibration(BaseCalibration):
    """The model y = crop(psf ∗ x) of each colour.

    The scene has the coordinates of the frame: a point at the frame's centre pixel produces `psf` unshifted.
    Measurements and `psf` have the working resolution, which is the frame's divided by `binning`.
    """

    psf: np.ndarray  # float32, (1 or 3 for RGB, frame height // binning, frame width // binning); sums to 1
    _: KW_ONLY
    binning: int = 1  # frame pixels for each working pixel, on both axes; even for a Bayer mosaic
    is_demosaiced: bool = False  # frames are RGB, and `bayer` does not apply
    frame_gamma: float | None = None  # of 8-bit capture files; None is what each file declares, or else 1
    roi: Region | None = None  # the part of the scene that images show, in frame pixels; None is all
    alignment: np.ndarray | None = None  # (2, 3): affine map from (x, y) in images to (x, y) in the frame
    falloff: np.ndarray | None = None  # (rows, columns) at any resolution: relative sensitivity across images
    haze: float = 0.0  # the fraction of the mean light that a solution adds to every pixel
    wiener_weight: float = 1.0  # default λ of each method, relative to the automatic value
    tv_weight: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sensor_shape is None:
            raise CalibrationError("sensor_shape is missing; a convolution calibration requires it")
        if self.falloff is not None and (self.falloff.ndim != 2 or not self.falloff.size):
            raise CalibrationError(f"falloff has shape {self.falloff.shape}; expected (rows, columns)")
        if not -1 < self.haze < 1:
            raise CalibrationError(f"haze is {self.haze:g}; expected a fraction between -1 and 1")
        self._check_positive("binning", "falloff", "wiener_weight", "tv_weight")
        self._check_shapes(alignment=(2, 3))
        shape = tuple(size // self.binning for size in self.sensor_shape)
        if self.psf.shape not in ((1, *shape), (3, *shape)) or min(shape) < MIN_WORKING_SIZE:
            raise CalibrationError(
                f"psf has shape {self.psf.shape}; expected 1 or 3 planes of sensor_shape // binning, "
                f"{shape}, with at least {MIN_WORKING_SIZE} pixels on each axis"
            )
        totals = self.psf.sum(axis=(1, 2), keepdims=True)
        if not np.abs(totals).min() > 0:
            raise CalibrationError("psf is blank: a plane has no light")
        if not np.allclose(totals, 1, atol=1e-3):  # given in counts, or negated
            object.__setattr__(self, "psf", self.psf / totals)
            self.psf.setflags(write=False)
        if self.is_mosaic and self.binning % 2:
            raise CalibrationError(f"binning is {self.binning}; a Bayer mosaic requires an even value")
        if self.frame_gamma is not None and not GAMMA_RANGE[0] <= self.frame_gamma <= GAMMA_RANGE[1]:
            raise CalibrationError(f"frame_gamma is {self.frame_gamma:g}; expected a value in {GAMMA_RANGE}")
        if self.roi is not None:
            object.__setattr__(self, "roi", Region(*self.roi))
            check_roi(self.roi, self.sensor_shape, MIN_WORKING_SIZE * self.binning)
        if min(self.scene_window.shape) < 2:
            raise CalibrationError("alignment maps the region of interest outside the frame")

    @property
    def is_mosaic(self) -> bool:
        return not self.is_demosaiced and len(self.psf) > 1

    @property
    def channel_count(self) -> int:
        return 3 if self.is_demosaiced else len(self.psf)

    @property
    def raw_shape(self) -> tuple[int, ...]:
        return (*self.frame_shape, 3) if self.is_demosaiced else self.frame_shape

    @property
    def crop_shape(self) -> tuple[int, int]:
        return self.psf.shape[1], self.psf.shape[2]

    @property
    def image_region(self) -> Region:
        return self.roi or Region(0, 0, *self.frame_shape)

    @property
    def scene_shape(self) -> tuple[int, int]:
        return self.image_region.shape

    @property
    def image_to_frame(self) -> np.ndarray:
        """`alignment`, or else the translation to `roi`, as a 3×3 matrix."""
        top, left, _, _ = self.image_region
        matrix = [[1, 0, left], [0, 1, top]] if self.alignment is None else self.alignment
        return np.vstack([matrix, [0.0, 0.0, 1.0]])

    @property
    def image_to_working(self) -> np.ndarray:
        """The 3×3 map from (x, y) in images to (x, y) in a scene at the working resolution."""
        matrix = np.diag([1 / self.binning, 1 / self.binning, 1.0])
        # The centre pixel of the frame is the centre pixel of the binned PSF.
        matrix[:2, 2] = (
            np.array(self.crop_shape[::-1]) // 2 - np.array(self.frame_shape[::-1]) // 2 / self.binning
        )
        return matrix @ self.image_to_frame

    @property
    def scene_window(self) -> Region:
        """The working pixels that images show."""
        height, width = self.scene_shape
        corners = self.image_to_working[1::-1] @ [[0, 0, width - 1, width - 1], [0, height - 1] * 2, [1] * 4]
        start = np.maximum(np.floor(corners.min(axis=1) + 1e-3), 0).astype(int)
        stop = np.minimum(np.ceil(corners.max(axis=1) - 1e-3) + 1, self.crop_shape).astype(int)
        return Region(*start.tolist(), *(stop - start).tolist())

    def check_frame_shape(self, shape: tuple[int, ...]) -> None:
        if shape not in (self.frame_shape, (*self.frame_shape, 3)):
            raise ShapeError(
                f"is {format_shape(shape)}, but the calibration's PSF is {format_shape(self.raw_shape)}; "
                "capture the PSF and the frames at the same resolution"
            )


def check_roi(roi: Region, frame_shape: tuple[int, int], minimum_size: int = MIN_WORKING_SIZE) -> None:
    if min(roi[:2]) < 0 or min(roi.shape) < minimum_size or np.any(np.add(roi[:2], roi.shape) > frame_shape):
        raise CalibrationError(
            f"roi (top, left, height, width) is {tuple(roi)}; expected at least "
            f"{minimum_size}×{minimum_size} pixels inside the PSF's {format_shape(frame_shape)}"
        )


def bin_frame(raw: np.ndarray, bayer: str | None, binning: int) -> np.ndarray:
    """Return float32 planes, shape (1 or 3, height // binning, width // binning), in units of full scale.

    A 2-D `raw` is a mosaic in the order `bayer`, or monochrome if that is None.
    """
    shape = len(raw) // binning, raw.shape[1] // binning
    raw = raw[: shape[0] * binning, : shape[1] * binning]
    if raw.ndim == 2 and bayer:
        views = create_frame(raw, bayer=bayer).get_planes()
        image = convert_planes_to_rgb(np.stack([resize_image(to_float32(view), shape) for view in views]))
    else:
        image = resize_image(to_float32(raw), shape) if binning > 1 else raw
    planes = np.empty((image.size // (shape[0] * shape[1]), *shape), image.dtype)
    cv2.split(image, list(planes))
    return to_float32(planes)


def remove_impulses(raw: np.ndarray) -> np.ndarray:
    """Replace saturated samples in a dark surround by its mean: stuck pixels, and unsigned underflow."""
    full_scale = 1 if raw.dtype.kind == "f" else np.iinfo(raw.dtype).max
    if raw.max() < CLIPPED_LEVEL * full_scale:
        return raw
    is_clipped = raw >= raw.dtype.type(CLIPPED_LEVEL * full_scale)
    left, top, width, height = cv2.boundingRect(is_clipped.reshape(len(raw), -1).view(np.uint8))
    channel_count, margin = raw.size // (len(raw) * raw.shape[1]), _IMPULSE_WINDOW_SIZE
    columns = slice(max(left // channel_count - margin, 0), (left + width) // channel_count + margin)
    region = slice(max(top - margin, 0), top + height + margin), columns
    is_valid, size = ~is_clipped[region], (_IMPULSE_WINDOW_SIZE,) * 2
    total = cv2.boxFilter(raw[region] * is_valid, cv2.CV_32F, size, normalize=False)
    count = cv2.boxFilter(is_valid.view(np.uint8), cv2.CV_32F, size, normalize=False)
    is_impulse = ~is_valid & (total < _MAX_IMPULSE_SURROUND * full_scale * count)
    repaired = raw.copy()
    repaired[region][is_impulse] = total[is_impulse] / count[is_impulse]
    return repaired


@extract_measurement.register
def _extract_convolution(
    calibration: ConvolutionCalibration, frame: Frame, precise: bool, thread_count: int
) -> Measurement:
    raw = remove_impulses(frame.raw)
    if raw.shape == calibration.raw_shape:
        raw = correct_sensor_defects(raw, calibration)
    planes = bin_frame(raw, frame.bayer if calibration.is_mosaic else None, calibration.binning)
    if len(planes) < calibration.channel_count:
        planes = np.repeat(planes, calibration.channel_count, axis=0)
    return Measurement(planes, frame)


@magnify_psf.register
def _magnify_convolution(calibration: ConvolutionCalibration, magnification: float) -> ConvolutionCalibration:
    """Scale the PSF about its centre pixel."""
    height, width = calibration.crop_shape
    matrix = cv2.getRotationMatrix2D((width // 2, height // 2), 0, magnification)
    planes = [
        cv2.warpAffine(plane, matrix, (width, height), flags=cv2.INTER_LANCZOS4) for plane in calibration.psf
    ]
    psf = np.stack(planes)
    return replace(calibration, psf=psf / psf.sum(axis=(1, 2), keepdims=True))
