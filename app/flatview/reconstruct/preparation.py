"""Frame preparation for the separable model: one projection, the calibration's sign, and the source fit."""

from dataclasses import replace

import numpy as np

from flatview.optics.measurement import Measurement
from flatview.optics.operators import Polarity
from flatview.optics.radiometry import compute_light_weights
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import Ranks, combine_ranks
from flatview.reconstruct.base import PreparedFrame
from flatview.reconstruct.bright_sources.stream import StreamFitter
from flatview.reconstruct.tikhonov import compute_filter_gains, get_default_weight

_SIGNIFICANT_STD_COUNT = 6
_SIGNIFICANT_LEVEL_FRACTION = 0.1  # a source outside the field can make the total slightly negative


class FramePreparer:
    """Turns measurements into prepared frames. It may be used from several threads.

    A calibration determines Φ_L and Φ_R only up to sign, and some files have one of them negated. Light is
    positive, so a plane whose total light comes out clearly negative is projected with the opposite sign.
    """

    def __init__(self, operator: SeparableOperator) -> None:
        self._operator = operator = operator.smooth_operator
        self._latest_operator = operator  # has the polarity of the latest frame
        self._fitters: dict[Polarity, StreamFitter] = {}
        left, right = (
            compute_light_weights(phi) for phi in (operator.calibration.left, operator.calibration.right)
        )
        gains = compute_filter_gains(operator, operator.truncation_ranks, get_default_weight(operator))
        self._light_weights = gains * operator.analyse(left.swapaxes(1, 2) * right)
        self._light_weight_norms = np.linalg.norm(self._light_weights, axis=(1, 2))

    def prepare(
        self,
        measurement: Measurement,
        ranks: Ranks | None = None,
        fit_sources: bool = False,
        previous: PreparedFrame | None = None,
    ) -> PreparedFrame:
        """Project `measurement` onto at least `ranks` modes, and optionally fit its bright sources.

        `previous` is an earlier frame of the same stream, and is not modified. The sources and the clipping
        repair are updated from it as far as they match `measurement`. Clipped pixels are then estimated
        before the projection, so the result has no coefficients of the clipped frame itself: a method without
        source removal projects that.
        """
        operator = self._latest_operator
        if fit_sources or not ranks:
            ranks = combine_ranks(ranks, operator.truncation_ranks)
        previous_fit = previous.source_fit if previous and fit_sources else None
        if previous_fit and previous_fit.operator is operator:
            frame = self._get_fitter(operator).fit_frame(measurement, ranks, previous_fit)
        else:
            frame = PreparedFrame(measurement, operator.project(measurement, ranks), operator)
        if (polarity := self._estimate_polarity(frame, operator)) != operator.polarity:
            operator = self._latest_operator = self._operator.with_polarity(polarity)
            frame = PreparedFrame(measurement, operator.project(measurement, ranks), operator)
        if fit := frame.source_fit:
            return frame if fit.repaired is measurement else replace(frame, coefficients=None)
        if not fit_sources:
            return frame
        return replace(frame, source_fit=self._get_fitter(operator).detector.fit_sources(frame))

    def initialize_source_detector(self) -> None:
        """Build the detector now, so that the first frame does not wait for it."""
        self._get_fitter(self._latest_operator)

    def _get_fitter(self, operator: SeparableOperator) -> StreamFitter:
        if operator.polarity not in self._fitters:
            self._fitters[operator.polarity] = StreamFitter(operator)
        return self._fitters[operator.polarity]

    def _estimate_polarity(self, frame: PreparedFrame, operator: SeparableOperator) -> Polarity:
        """Return the signs under which each plane's light is positive. Dark planes follow the others."""
        if frame.measurement.is_difference:
            return operator.polarity
        coefficients = frame.coefficients
        assert coefficients is not None
        modes = (slice(None), *map(slice, map(min, coefficients.ranks, operator.truncation_ranks)))
        light = np.einsum("pij,pij->p", coefficients.values[modes], self._light_weights[modes])
        threshold = _SIGNIFICANT_STD_COUNT * coefficients.noise * self._light_weight_norms
        if (light < -threshold).any():
            threshold = np.maximum(threshold, _SIGNIFICANT_LEVEL_FRACTION * frame.measurement.mean_levels)
        if not (light < -threshold).any():
            return operator.polarity
        signs = np.where(np.abs(light) > threshold, light, light.sum()) * operator.polarity
        return tuple(-1 if sign < 0 else 1 for sign in signs)
