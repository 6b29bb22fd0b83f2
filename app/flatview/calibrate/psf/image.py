"""Preparation and assessment of a PSF image. Arrays are frames, or float32 in units of full scale."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import scipy.fft

from flatview.optics.bayer import MONOCHROME, get_plane_views
from flatview.optics.convolution.calibration import CLIPPED_LEVEL, bin_frame
from flatview.utils.errors import CalibrationError, ParameterError, ShapeError, format_shape
from flatview.utils.images import resize_image, to_float32

logger = logging.getLogger(__name__)

MIN_PSF_SIZE = 32
MIN_PEAK_TO_SIDELOBE_DB = 5.0
MAX_CLIPPED_LIGHT_FRACTION = 0.005
_MIN_PLATEAU_PIXEL_COUNT = 10
_PLATEAU_TOLERANCE = 0.002
_BLANK_LAG = 4  # pixels: beyond the correlation length of demosaiced noise
_MIN_CORRELATION, _MIN_CONTRAST = 0.1, 0.1
_BLOCK_COUNT = 24  # on each axis, for the background
_DARK_BLOCK_FRACTION = 0.1
_SUPPORT_WINDOW_SIZE, _SUPPORT_STD_COUNT = 15, 4
_ENVELOPE_FRACTION = 0.04  # of the PSF's size: σ of the envelope that the autocorrelation excludes
_MOSAIC_CONTRAST = 0.04


class AutocorrelationScore(NamedTuple):
    """A good PSF has an autocorrelation with a narrow peak and low sidelobes."""

    width: float  # of the peak at half maximum, in pixels: the resolution before any deconvolution
    peak_to_sidelobe_db: float
    image: np.ndarray  # float32 of the PSF's height and width, with 1 at the centre


def merge_exposures(
    frames: Sequence[np.ndarray],
    exposures_ms: Sequence[float],
    backgrounds: Sequence[np.ndarray] | None = None,
) -> np.ndarray:
    """Merge an exposure bracket into one image at the scale of the shortest exposure.

    Each pixel is the sum of its unclipped samples over the sum of their exposures. A pixel that is clipped
    in every frame is 1, so that `check_psf_image` reports it.

    Args:
        backgrounds: for each frame, one at the same exposure with the point source switched off.
    """
    if not len(frames) == len(exposures_ms) > 0 or min(exposures_ms) <= 0:
        raise ParameterError(
            f"got {len(frames)} frames; expected one for each positive exposure of {exposures_ms}"
        )
    light, exposure = np.zeros((2, *frames[0].shape), np.float32)
    for index, (frame, exposure_ms) in enumerate(zip(frames, exposures_ms, strict=True)):
        is_valid = to_float32(frame) < CLIPPED_LEVEL
        light += is_valid * (
            subtract_background(frame, backgrounds[index]) if backgrounds else to_float32(frame)
        )
        exposure += is_valid * np.float32(exposure_ms / min(exposures_ms))
    return np.divide(light, exposure, out=np.ones_like(light), where=exposure > 0)


def subtract_background(frame: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the signed difference from a frame without the point source."""
    if background.shape != frame.shape:
        raise ShapeError(
            f"the background is {format_shape(background.shape)}, but the PSF is {format_shape(frame.shape)}"
        )
    return to_float32(frame) - to_float32(background)


def compute_clipped_light_fraction(frame: np.ndarray) -> float:
    """Return the fraction of the light in pixels on a plateau at the maximum, whatever the file's scale."""
    samples = to_float32(frame).reshape(len(frame) * frame.shape[1], -1)
    maxima, background = samples.max(axis=0), np.quantile(samples[::7], 0.05, axis=0)
    is_clipped = samples >= maxima - _PLATEAU_TOLERANCE * (maxima - background)
    counts = np.count_nonzero(is_clipped, axis=0)
    fractions = (
        counts * (maxima - background) / np.maximum((samples - background).sum(axis=0, dtype=float), 1e-12)
    )
    fractions[np.ptp(samples, axis=0) == 0] = maxima.max() >= CLIPPED_LEVEL
    return float(np.max(np.minimum(fractions, 1) * (counts >= _MIN_PLATEAU_PIXEL_COUNT)))


def check_psf_image(frame: np.ndarray, allow_clipping: bool = False) -> None:
    """Raise an error that names the cause if the PSF is too small, blank or clipped."""
    if min(frame.shape[:2]) < MIN_PSF_SIZE or frame.shape[2:] not in ((), (3,)):
        raise ShapeError(
            f"the PSF has the wrong size, {format_shape(frame.shape)}; expected a whole frame of at least "
            f"{MIN_PSF_SIZE}×{MIN_PSF_SIZE} pixels"
        )
    grey = bin_frame(frame, None, 2).mean(axis=0)
    median, highlight = np.quantile(grey, (0.5, 0.999))
    grey -= grey.mean()
    lag = _BLANK_LAG // 2
    correlation = np.mean(grey[lag:, lag:] * grey[:-lag, :-lag]) / (grey.var() + 1e-12)
    if median < CLIPPED_LEVEL and correlation < _MIN_CORRELATION and highlight - median < _MIN_CONTRAST:
        raise CalibrationError(
            "the PSF is blank: it shows only a uniform level and noise; switch the point source on, "
            "uncover the camera, or lengthen the exposure"
        )
    fraction = 1.0 if median >= CLIPPED_LEVEL else compute_clipped_light_fraction(frame)
    if fraction > 0:
        message = (
            f"the PSF is clipped: {fraction:.1%} of its light is in saturated pixels; shorten the exposure"
        )
        if fraction > MAX_CLIPPED_LIGHT_FRACTION and not allow_clipping:
            raise CalibrationError(message)
        logger.warning("%s", message)


def detect_sensor_pattern(raw: np.ndarray) -> str:
    """Return MONOCHROME, or a Bayer order that locates the greens. Red and blue may be swapped."""
    means = np.array([view.mean(dtype=float) for view in get_plane_views(raw, "BGGR")])
    if np.ptp(means) < _MOSAIC_CONTRAST * (means.mean() - np.quantile(raw[::3, ::3], 0.05)):
        return MONOCHROME
    return "BGGR" if abs(means[1] - means[2]) <= abs(means[0] - means[3]) else "GBRG"


def estimate_background(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return each plane's level and noise in its darkest blocks, and whether those are uniformly dark."""
    height, width = (max(size // _BLOCK_COUNT, 2) for size in planes.shape[1:])
    rows, columns = planes.shape[1] // height, planes.shape[2] // width
    blocks = planes[:, : rows * height, : columns * width].reshape(-1, rows, height, columns, width)
    means, deviations = (
        function(blocks, axis=(2, 4)).reshape(len(planes), -1) for function in (np.mean, np.std)
    )
    darkest = np.argsort(means.mean(axis=0))[: int(_DARK_BLOCK_FRACTION * rows * columns) + 1]
    noise = np.median(deviations[:, darkest], axis=1)
    # Noise is white, whereas the dim parts of a PSF have structure on the scale of a block.
    is_uniform = np.all(means[:, darkest].std(axis=1) <= noise / (height * width) ** 0.5 + 1e-4)
    return np.median(means[:, darkest], axis=1), noise, bool(is_uniform)


def normalize_psf(planes: np.ndarray, background: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Subtract `background`, zero the regions that hold only noise, and scale each plane to a sum of 1."""
    psf = planes - background[:, None, None]
    size = (_SUPPORT_WINDOW_SIZE,) * 2
    is_lit = cv2.blur(psf.mean(axis=0), size) > _SUPPORT_STD_COUNT * noise.mean() / _SUPPORT_WINDOW_SIZE
    psf *= is_lit
    light = psf.sum(axis=(1, 2), keepdims=True)
    if not light.max() > 0:
        raise CalibrationError("the PSF is blank: no light remains above its background")
    # A laser or a coloured LED leaves some planes dark. They take the PSF of the brightest.
    psf = np.where(light > 0.1 * light.max(), psf, psf[light.argmax()])
    return psf / psf.sum(axis=(1, 2), keepdims=True)


def compute_autocorrelation_score(psf: np.ndarray) -> AutocorrelationScore:
    """Score a grey PSF, shape (height, width), without the envelope of its aperture."""
    height, width = psf.shape
    coarse = resize_image(psf, (max(height // 4, 1), max(width // 4, 1)))
    detail = psf - resize_image(
        cv2.GaussianBlur(coarse, (0, 0), _ENVELOPE_FRACTION * min(psf.shape) / 4), (height, width)
    )
    shape = 2 * height, 2 * width
    correlation = scipy.fft.irfft2(np.square(np.abs(scipy.fft.rfft2(detail, shape))), shape)
    image = np.roll(correlation, (height // 2, width // 2), (0, 1))[:height, :width] / (
        correlation[0, 0] + 1e-30
    )
    radii = np.hypot(*np.ogrid[-(height // 2) : height - height // 2, -(width // 2) : width - width // 2])
    rings = radii.round().astype(int).ravel()
    profile = np.minimum.accumulate(np.bincount(rings, image.ravel()) / np.bincount(rings))
    half_width = float(np.interp(-0.5, -profile, np.arange(len(profile))))
    sidelobe = image[radii > 6 * half_width].max(initial=1e-3 if 6 * half_width < radii.max() else 1)
    return AutocorrelationScore(2 * half_width, float(-10 * np.log10(sidelobe)), image)
