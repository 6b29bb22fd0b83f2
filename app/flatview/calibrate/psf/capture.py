"""Capture of a PSF from a live camera: exposure brackets with and without the point source."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from flatview.calibrate.capture.controller import Progress
from flatview.calibrate.capture.patterns import BLACK_IMAGE
from flatview.calibrate.capture.rig import Rig
from flatview.calibrate.psf.image import (
    MIN_PEAK_TO_SIDELOBE_DB,
    AutocorrelationScore,
    compute_autocorrelation_score,
    compute_clipped_light_fraction,
    merge_exposures,
)
from flatview.calibrate.psf.workflow import PsfOptions, PsfResult, create_psf_calibration
from flatview.optics.convolution.calibration import CLIPPED_LEVEL, ConvolutionCalibration
from flatview.optics.frame import Frame, create_frame
from flatview.utils.errors import CalibrationError
from flatview.utils.images import to_float32, to_uint8

_EXPOSURES_MS = 1000 * 2.0 ** np.arange(-16, 1)  # some webcams offer only powers of two of a second
_INITIAL_EXPOSURE_MS = 8.0
_BRACKET_STOPS = (-2, 0, 2, 4)  # from the longest exposure that does not clip
_PEAK_QUANTILE, _MAX_PEAK_LEVEL = 0.999, 0.9
_MAX_FRAME_COUNT, _AVERAGING_MS = 8, 1000  # for each of the two means at one exposure
_MIN_SOURCE_LEVEL = 5e-4  # of full scale, averaged over the sensor
_MIN_SNR_DB = 15.0
_AUTOCORRELATION_CROP_SIZE = 64


class Bracket(NamedTuple):
    """Two independent means at each exposure. Their difference measures the noise."""

    exposures_ms: list[float]
    means: np.ndarray  # float32, (2, exposure_count, *raw_shape), in units of full scale


class CapturedPsf(NamedTuple):
    calibration: ConvolutionCalibration
    score: AutocorrelationScore
    snr_db: float
    clipped_light_fraction: float
    exposures_ms: list[float]

    @property
    def warning(self) -> str:
        """Why this PSF will give poor images, or ""."""
        if self.snr_db < _MIN_SNR_DB:
            return "The PSF is noisy: darken the room, and use a brighter source or a larger dot."
        if self.score.peak_to_sidelobe_db < MIN_PEAK_TO_SIDELOBE_DB:
            return "The autocorrelation has no distinct peak: use one small source, farther from the camera."
        return ""

    def summarize(self) -> dict[str, str]:
        """Return labelled values for display."""
        return {
            "Exposures": ", ".join(f"{value:.4g}" for value in self.exposures_ms) + " ms",
            "Clipped light": f"{self.clipped_light_fraction:.1%}",
            "Signal to noise": f"{self.snr_db:.0f} dB",
            **PsfResult(self.calibration).summarize(),
        }

    def render_panels(self) -> dict[str, np.ndarray]:
        """Return square uint8 images by title."""
        psf = self.calibration.psf.mean(axis=0)
        padding = [((max(psf.shape) - size) // 2, (max(psf.shape) - size + 1) // 2) for size in psf.shape]
        size = min(_AUTOCORRELATION_CROP_SIZE, *psf.shape)
        peak = cv2.getRectSubPix(self.score.image, (size, size), (psf.shape[1] // 2, psf.shape[0] // 2))
        images = {"PSF": np.pad(psf / np.quantile(psf, _PEAK_QUANTILE), padding), "Autocorrelation": peak}
        return {title: to_uint8(np.sqrt(np.clip(image, 0, 1))) for title, image in images.items()}


def create_dot_image(size: int, diameter: int) -> np.ndarray:
    """Return a black uint8 square of `size` with a white disc in its centre."""
    offsets = np.arange(size) - size // 2 + (1 - diameter % 2) / 2
    return 255 * (np.hypot(offsets[:, None], offsets) <= diameter / 2).astype(np.uint8)


def capture_source(rig: Rig, image: np.ndarray) -> Bracket:
    """Show `image`, and capture a bracket around the longest exposure that does not clip."""
    rig.controller.report_progress(Progress("Finding the exposure", 0))
    rig.read_frame_after(rig.display_image(image))
    exposures_ms = np.unique(np.clip(_EXPOSURES_MS, *rig.exposure_range_ms)).tolist()
    index = int(np.abs(np.subtract(exposures_ms, _INITIAL_EXPOSURE_MS)).argmin())

    def measure_peak(index: int) -> float:
        return float(np.quantile(to_float32(_apply_exposure(rig, exposures_ms[index]).raw), _PEAK_QUANTILE))

    while (peak := measure_peak(index)) < _MAX_PEAK_LEVEL / 2 and index + 1 < len(exposures_ms):
        index += 1
    while peak > _MAX_PEAK_LEVEL and index > 0:
        peak = measure_peak(index := index - 1)
    if peak >= CLIPPED_LEVEL:
        raise CalibrationError(
            f"the PSF is clipped even at the shortest exposure, {exposures_ms[0]:g} ms: dim the source"
        )
    indices = np.unique(np.clip(np.add(index, _BRACKET_STOPS), 0, len(exposures_ms) - 1))
    return _capture_bracket(rig, [exposures_ms[item] for item in indices], "Source")


def capture_background(rig: Rig, source: Bracket) -> Bracket:
    """Show black, and repeat the exposures of `source`."""
    rig.read_frame_after(rig.display_image(BLACK_IMAGE))
    return _capture_bracket(rig, source.exposures_ms, "Background")


def create_captured_psf(
    source: Bracket, background: Bracket, bayer: str | None, options: PsfOptions
) -> CapturedPsf:
    """Merge the brackets into a calibration. Raises CalibrationError for a blank or clipped PSF."""
    if (
        max(np.mean(source.means - background.means, axis=(0, *range(2, source.means.ndim))))
        < _MIN_SOURCE_LEVEL
    ):
        raise CalibrationError(
            "the PSF is blank: the frames with and without the source are equal. "
            "The source must be on and in view for the first bracket, and off for the second"
        )
    halves = np.array(
        [
            merge_exposures(list(lit), source.exposures_ms, list(unlit))
            for lit, unlit in zip(source.means, background.means, strict=True)
        ]
    )
    halves[:, background.means[0, 0] >= CLIPPED_LEVEL] = 0  # stuck pixels
    merged = halves.mean(axis=0)
    calibration = create_psf_calibration(create_frame(merged, bayer=bayer, name="from the camera"), options)
    # Extrapolation to zero exposure separates the sensor's black level from the room light.
    (short_ms, long_ms), (short, long) = source.exposures_ms[:2], map(np.median, background.means[0, :2])
    black_level = float(short - (long - short) * short_ms / (long_ms - short_ms))
    dark = np.full(merged.shape, black_level, np.float32) if black_level > 1e-3 else None
    power_ratio = merged.var() / (np.var(halves[0] - halves[1]) / 4 + 1e-20)
    return CapturedPsf(
        replace(calibration, dark=dark),
        compute_autocorrelation_score(calibration.psf.mean(axis=0)),
        float(10 * np.log10(max(power_ratio - 1, 0.1))),
        compute_clipped_light_fraction(merged),
        source.exposures_ms,
    )


def _apply_exposure(rig: Rig, exposure_ms: float) -> Frame:
    """Return the first frame that confirms the exposure. A webcam's frames state none while it settles."""
    rig.set_exposure(exposure_ms)
    while (frame := rig.read_frame_after(rig.frame_source.get_time())).settings.exposure_ms is None:
        pass
    return frame


def _capture_bracket(rig: Rig, exposures_ms: list[float], label: str) -> Bracket:
    means = np.zeros((2, len(exposures_ms), *rig.frame_source.info.raw_shape), np.float32)
    applied_ms = []
    for index, exposure_ms in enumerate(exposures_ms):
        rig.controller.report_progress(
            Progress(f"{label} at {exposure_ms:.4g} ms", index / len(exposures_ms))
        )
        frame = _apply_exposure(rig, exposure_ms)
        applied_ms.append(frame.settings.exposure_ms or exposure_ms)
        frame_count = int(np.clip(_AVERAGING_MS / exposure_ms, 1, _MAX_FRAME_COUNT))
        for position in range(2 * frame_count):
            means[position % 2, index] += (
                to_float32(rig.read_frame_after(frame.received_time).raw) / frame_count
            )
    return Bracket(applied_ms, means)
