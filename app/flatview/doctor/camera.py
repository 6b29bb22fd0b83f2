"""The camera acceptance test. It needs a still scene in light that does not flicker."""

import time
from collections.abc import Iterator

import numpy as np

from flatview.acquisition.capture import CaptureThread
from flatview.acquisition.disk_speed import FLEA3_FPS
from flatview.acquisition.exposure import find_exposure
from flatview.camera.base import Camera, CameraInfo
from flatview.doctor.result import CheckResult, Status, create_result
from flatview.optics.frame import FULL_SCALE, CameraSettings, Frame
from flatview.utils.errors import CameraError, FlatviewError, format_shape
from flatview.utils.progress import ProgressCallback
from flatview.utils.workers import LatestValueQueue

MAX_NONLINEARITY = 0.02  # of the swept range; a gamma of 1.25 exceeds it
_TARGET_LEVEL = 0.6  # of full scale, for the 99th percentile at the longest exposure
_MAX_EXPOSURE_MS = 250.0
_EXPOSURE_FRACTIONS = (1 / 12, 1 / 6, 1 / 3, 1 / 2, 2 / 3, 5 / 6, 1)
_SETTLING_FRAME_COUNT, _AVERAGED_FRAME_COUNT = 4, 4
_FRAME_TIMEOUT_S = 10.0


class CameraAcceptanceTest:
    """Checks a camera's pixel format, linearity, frame rate and frame loss."""

    def __init__(self, camera: Camera) -> None:
        self._capture = CaptureThread(camera)
        self._frames: LatestValueQueue[Frame] = LatestValueQueue()
        self._capture.add_sink(self._frames.put)

    def run_checks(self, duration_s: float, progress: ProgressCallback) -> Iterator[CheckResult]:
        """Open, test and close the camera. `duration_s` is the length of the rate and loss test."""
        self._capture.start()
        try:
            info = self._capture.wait_until_open()
            yield CheckResult("Camera", "ok", f"{info.identity}{' (simulated)' if info.simulated else ''}")
            yield from self._check_format(info)
            yield self._check_linearity(info)
            yield from self._check_stream(duration_s, progress)
        except FlatviewError as error:
            yield CheckResult("Camera", "fail", str(error), "run flatview doctor, and replug the camera")
        finally:
            self._capture.stop()

    def _read_frame(self) -> Frame:
        frame = self._frames.get(_FRAME_TIMEOUT_S)
        if frame is None:
            raise CameraError(self._capture.error_message or f"no frame arrived in {_FRAME_TIMEOUT_S:g} s")
        return frame

    def _check_format(self, info: CameraInfo) -> Iterator[CheckResult]:
        raw = self._read_frame().raw
        used_bits = int(np.bitwise_or.reduce(raw, axis=None)) if raw.dtype == np.uint16 else 0
        bit_depth = 17 - (used_bits & -used_bits).bit_length() if used_bits else 0
        yield create_result(
            "Format",
            raw.shape == info.shape and info.bayer is not None and bit_depth >= 10,
            f"{format_shape(raw.shape)}, {info.bayer or 'no known Bayer order'}, {bit_depth} bits in use",
            "illuminate the sensor; if it persists, check the Bayer formats in the vendor's viewer",
        )
        for note in info.notes:
            remedy = "set these nodes in the vendor's viewer"
            yield create_result("Nodes", note not in info.warnings, note, remedy, "warn")

    def _capture_average(self, exposure_ms: float) -> tuple[float, np.ndarray]:
        """Return the applied exposure and a subsampled mean frame in units of full scale."""
        self._capture.request_settings(CameraSettings(exposure_ms, gain_db=0))
        for _ in range(_SETTLING_FRAME_COUNT):
            self._read_frame()
        frames = [self._read_frame() for _ in range(_AVERAGED_FRAME_COUNT)]
        average = np.mean([frame.raw[..., ::3, ::3] for frame in frames], axis=0) / FULL_SCALE
        return frames[-1].settings.exposure_ms or exposure_ms, average

    def _measure_peak(self, exposure_ms: float) -> tuple[float, float]:
        applied_ms, average = self._capture_average(exposure_ms)
        return applied_ms, float(np.quantile(average, 0.99))

    def _check_linearity(self, info: CameraInfo) -> CheckResult:
        if info.exposure_range_ms is None:
            return CheckResult("Linearity", "fail", "this source has no exposure control", "select a camera")
        minimum_ms, maximum_ms = info.exposure_range_ms
        search_range_ms = minimum_ms / _EXPOSURE_FRACTIONS[0], min(maximum_ms, _MAX_EXPOSURE_MS)
        longest_ms, _ = find_exposure(self._measure_peak, search_range_ms, _TARGET_LEVEL, tolerance=0.2)
        sweep = [self._capture_average(longest_ms * fraction) for fraction in _EXPOSURE_FRACTIONS]
        exposures, levels = np.array([(exposure, average.mean()) for exposure, average in sweep]).T
        level_range, range_text = levels[-1] - levels[0], f"from {exposures[0]:.3g} to {exposures[-1]:.3g} ms"
        if level_range < 0.02 or np.ptp(exposures) == 0:
            remedy = "uncover the camera, and light the scene so that it is neither dark nor clipped"
            return CheckResult("Linearity", "fail", f"the level does not rise {range_text}", remedy)
        residuals = np.polyval(np.polyfit(exposures, levels, 1), exposures) - levels
        deviation = np.abs(residuals).max() / level_range
        detail = f"within {deviation:.2%} of a line {range_text}"
        remedy = "use steady light, such as daylight; if it persists, turn gamma off in the vendor's viewer"
        return create_result("Linearity", deviation <= MAX_NONLINEARITY, detail, remedy)

    def _get_counters(self) -> np.ndarray:
        capture = self._capture
        return np.array(
            [capture.frame_count, capture.lost_count, capture.incomplete_count, capture.reconnection_count]
        )

    def _check_stream(self, duration_s: float, progress: ProgressCallback) -> Iterator[CheckResult]:
        self._capture.request_settings(CameraSettings(fps=FLEA3_FPS))
        self._capture_average(5.0)
        initial_counters = self._get_counters()
        first = last = self._read_frame()
        start_time = time.perf_counter()
        while (elapsed_s := time.perf_counter() - start_time) < duration_s:
            last = self._read_frame()
            progress(elapsed_s / duration_s)
        frame_count, lost, incomplete, reconnections = self._get_counters() - initial_counters
        times = [
            (frame.camera_time if first.camera_time else frame.received_time) or 0 for frame in (first, last)
        ]
        fps, applied_fps = (
            (last.id - first.id) / max(times[1] - times[0], 1e-9),
            self._capture.settings.fps or 0,
        )
        remedy = "use a USB 3 port with no other device on its controller, and a cable of 3 m or less"
        detail = f"{fps:.2f} fps; the camera accepted {applied_fps:.2f} of the {FLEA3_FPS} requested"
        severity: Status = "warn" if fps >= 0.97 * applied_fps else "fail"
        yield create_result("Rate", fps >= 0.97 * FLEA3_FPS, detail, remedy, severity)
        yield create_result(
            "Losses",
            not (lost or incomplete or reconnections),
            f"{frame_count:,} frames: {lost} lost, {incomplete} incomplete, {reconnections} reconnections",
            f"{remedy}; on Linux, raise the USB memory",
        )
