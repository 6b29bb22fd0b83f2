"""Source fitting and clipping repair for consecutive frames."""

from dataclasses import replace

from flatview.optics.measurement import Measurement
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import Ranks, SVDCoefficients
from flatview.reconstruct.base import PreparedFrame
from flatview.reconstruct.bright_sources.clipping import needs_repair
from flatview.reconstruct.bright_sources.detector import SourceDetector
from flatview.reconstruct.bright_sources.incremental_fit import update_fit
from flatview.reconstruct.bright_sources.incremental_repair import IncrementalRepairer
from flatview.reconstruct.bright_sources.repair import repair_clipping
from flatview.reconstruct.bright_sources.source import SourceFit

_MAX_SEARCH_INTERVAL = 32


class StreamFitter:
    """Updates the fit of the previous frame, and solves again whichever part no longer matches.

    All state is in the `SourceFit`, so threads and streams may share one instance.
    """

    def __init__(self, operator: SeparableOperator) -> None:
        self.detector, self._repairer = SourceDetector(operator), IncrementalRepairer(operator)
        self._operator = operator

    def fit_frame(self, measurement: Measurement, ranks: Ranks, previous: SourceFit) -> PreparedFrame:
        """Return the frame with its source fit, and with repaired coefficients up to `ranks`."""
        if not needs_repair(measurement, previous.candidates):
            coefficients = self._operator.project(measurement, ranks)
            fit = self._fit_sources(measurement, coefficients, previous)
            if fit.fit_state is None and needs_repair(measurement, fit.candidates):  # a new source clips
                return self._repair_frame(measurement, ranks, fit)
            # The state is kept for a source whose peaks clip only in some frames.
            fit = replace(fit, repair_state=previous.repair_state)
        elif repair := self._repairer.update_repair(measurement, ranks, previous):
            coefficients = repair.coefficients
            # A frame refreshes either the repair or the sources, which keeps its cost even.
            fit = self._fit_sources(repair.measurement, coefficients, previous, not repair.state.is_refreshed)
            fit = replace(fit, repair_state=repair.state)
        else:
            return self._repair_frame(measurement, ranks)
        return PreparedFrame(measurement, coefficients, self._operator, fit)

    def _fit_sources(
        self,
        measurement: Measurement,
        coefficients: SVDCoefficients,
        previous: SourceFit | None = None,
        runs_task: bool = True,
    ) -> SourceFit:
        detector, coefficients = self.detector, coefficients.truncate(self._operator.truncation_ranks)
        # Noise or a transient can reject a source, so the search is repeated with exponential backoff.
        interval = SourceFit.search_interval
        if previous:
            age = previous.fit_state.task_index if previous.fit_state else 0
            if previous.rejected_components and age >= previous.search_interval:
                interval = min(2 * previous.search_interval, _MAX_SEARCH_INTERVAL)
            elif fit := update_fit(detector, measurement, coefficients, previous, runs_task):
                return fit
        search = detector.search_candidates(measurement, coefficients)
        return replace(detector.accept_sources(measurement, coefficients, search), search_interval=interval)

    def _repair_frame(
        self, measurement: Measurement, ranks: Ranks, clipped_fit: SourceFit | None = None
    ) -> PreparedFrame:
        """Solve for the clipped pixels without the previous frame. `clipped_fit` is that of `measurement`."""
        operator = self._operator
        if clipped_fit:
            candidates = clipped_fit.candidates
        else:
            candidates = tuple(
                self.detector.search_candidates(measurement, operator.project(measurement)).components
            )
        repaired, coefficients = repair_clipping(measurement, operator, candidates, ranks)
        fit = self._fit_sources(repaired, coefficients)
        fit = replace(fit, repair_state=self._repairer.create_state(measurement, fit))
        return PreparedFrame(measurement, coefficients, operator, fit)
