"""How well the PSF of a convolution camera explains a frame.

A convolution has no null space in which to measure a residual. Instead, the spectrum of a frame must have the
same peaks and zeros as that of the PSF.
"""

import numpy as np

from flatview.diagnose.fit_quality import FitQuality, estimate_sensor_noise
from flatview.optics.measurement import Measurement
from flatview.reconstruct.base import PreparedFrame
from flatview.reconstruct.convolution.wiener import ConvolutionFrame
from flatview.utils.errors import ParameterError

_SIGNIFICANT_STD_COUNT = 2
_STALE_FRACTION, _WRONG_FRACTION = 0.4, 0.5
_MIN_SNR = 1.0
_MIN_NOISE = 1e-5  # of full scale


class PsfFitQuality(FitQuality):
    """`unexplained_fraction` is a lower bound on the part of the PSF's spectral structure that is absent."""

    @property
    def has_signal(self) -> bool:
        return self.snr > _MIN_SNR

    @property
    def is_stale(self) -> bool:
        return self.has_signal and self.unexplained_fraction > _STALE_FRACTION

    @property
    def is_wrong(self) -> bool:
        return self.has_signal and self.unexplained_fraction > _WRONG_FRACTION

    @property
    def evidence(self) -> str:
        return f"the frame shows at most {1 - self.unexplained_fraction:.0%} of the PSF's structure"


def compute_psf_fit_quality(frame: PreparedFrame) -> FitQuality:
    """Return the fit of a `ConvolutionFrame`. The noise is that of a working pixel."""
    if not isinstance(frame, ConvolutionFrame):
        raise ParameterError("frame has no forward model; prepare it with a pipeline")
    spectrum, planes = frame.solver.get_spectrum(frame), frame.measurement.planes
    total_noise = max(spectrum.noise, _MIN_NOISE)
    noise = float(np.clip(estimate_sensor_noise(Measurement(planes), "").mean(), _MIN_NOISE, total_noise))
    variance = float(planes[:, ::4, ::4].var(axis=(1, 2)).mean())
    match = spectrum.psf_match + _SIGNIFICANT_STD_COUNT * spectrum.psf_match_error
    snr = max(variance / total_noise**2 - 1, 0) ** 0.5
    return PsfFitQuality(noise, snr, total_noise / noise, 1 - float(np.clip(match, 0, 1)))
