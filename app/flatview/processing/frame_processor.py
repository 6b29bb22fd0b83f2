"""Reconstruction of a series of frames on several threads, as batches and export share it."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from flatview.diagnose.fit_quality import describe_model_mismatch
from flatview.io.sequence import FrameSequence
from flatview.optics.frame import Frame
from flatview.optics.separable import SeparableOperator
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.reconstruct.base import Reconstruction, Reconstructor
from flatview.reconstruct.bright_sources.removal import force_subtraction
from flatview.utils.errors import format_count, prefix_errors

logger = logging.getLogger(__name__)

MAX_MISMATCH_WARNINGS = 10


@dataclass(frozen=True)
class ReconstructionOptions:
    """The settings that batch reconstruction and export share. None selects each default."""

    config: PipelineConfig = field(default_factory=partial(PipelineConfig, thread_count=1))
    regularization_weight: float | None = None  # applies to the methods that have one
    remove_sources: bool | None = None
    autofocus: bool = False
    bit_depth: int | None = None
    temporal: bool | None = None  # by default, only the network pane of an exported recording is filtered
    colour: Mapping[str, Any] = field(default_factory=dict)  # replaces these fields of ColourSettings


class ProcessedFrame(NamedTuple):
    frame: Frame
    pipeline: Pipeline  # focused on this frame, with autofocus
    reconstructions: list[Reconstruction]  # one for each method
    regularization_weights: list[float | None]
    warning: str  # empty if the calibration fits the frame


class FrameProcessor:
    """Reconstructs the frames of one source by each of `methods`, and checks that the calibration fits.

    `temporal_methods` are filtered over time. `options.autofocus` focuses each frame separately, and so
    restarts that filter. `is_linear` states that the results are for `ToneMapper.render_linear`.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        methods: Sequence[str],
        options: ReconstructionOptions,
        temporal_methods: Sequence[str] = (),
        is_linear: bool = False,
    ) -> None:
        if options.colour:
            pipeline = pipeline.adjust_colour(replace(pipeline.calibration.colour_settings, **options.colour))
        self.pipeline, self._methods, self._options = pipeline, methods, options
        self._is_linear = is_linear
        self._is_temporal = [method in temporal_methods for method in methods]
        self._reconstructors = self._create_reconstructors(pipeline)
        self._last_job_finished = threading.Event()
        self._last_job_finished.set()

    def create_job(self, frames: FrameSequence, index: int) -> Callable[[], ProcessedFrame]:
        """Return a function that processes frame `index`.

        Jobs may run in parallel, but must all be started, in the order of their creation: each waits for its
        predecessor before it runs a temporal method.
        """
        predecessor_finished, finished = self._last_job_finished, threading.Event()
        if any(self._is_temporal):
            self._last_job_finished = finished

        def run_job() -> ProcessedFrame:
            try:
                frame = frames[index]
                with prefix_errors(location := frames.get_location(index)):
                    return self._process_frame(frame, location, predecessor_finished)
            finally:
                predecessor_finished.wait()
                finished.set()

        return run_job

    def _process_frame(
        self, frame: Frame, location: str, predecessor_finished: threading.Event
    ) -> ProcessedFrame:
        pipeline, reconstructors = self.pipeline, self._reconstructors
        if self._options.autofocus:
            pipeline = pipeline.autofocus(frame)
            reconstructors = self._create_reconstructors(pipeline)
        operator = pipeline.operator  # the check of the calibration reads its truncation ranks
        ranks = operator.truncation_ranks if isinstance(operator, SeparableOperator) else None
        prepared = pipeline.prepare_frame(frame, reconstructors, minimum_ranks=ranks)
        mismatch, results = describe_model_mismatch(prepared), {}
        if self._is_linear:
            prepared = force_subtraction(prepared)
        for index in sorted(range(len(reconstructors)), key=self._is_temporal.__getitem__):
            if self._is_temporal[index]:
                predecessor_finished.wait()
            results[index] = reconstructors[index].reconstruct_frame(prepared)
        reconstructions = [results[index] for index in sorted(results)]
        weights = list(map(get_regularization_weight, reconstructors))
        return ProcessedFrame(
            frame, pipeline, reconstructions, weights, mismatch and f"{location}: {mismatch}"
        )

    def _create_reconstructors(self, pipeline: Pipeline) -> list[Reconstructor]:
        weight, remove_sources = self._options.regularization_weight, self._options.remove_sources
        return [
            pipeline.create_reconstructor(
                method, None if method == "network" else weight, remove_sources, temporal
            )
            for method, temporal in zip(self._methods, self._is_temporal, strict=True)
        ]


def get_regularization_weight(reconstructor: Reconstructor) -> float | None:
    """Return the λ of the method inside any source removal and temporal filter, or None if it has none."""
    inner = getattr(reconstructor, "reconstructor", None)
    return (
        get_regularization_weight(inner) if inner else getattr(reconstructor, "regularization_weight", None)
    )


class MismatchLog:
    """Logs the first few mismatch warnings of a run, and then their total."""

    def __init__(self) -> None:
        self._count = 0

    def add_warning(self, message: str) -> None:
        if message:
            self._count += 1
            if self._count <= MAX_MISMATCH_WARNINGS:
                logger.warning("%s", message)

    def log_total(self) -> None:
        if self._count > MAX_MISMATCH_WARNINGS:
            logger.warning("The calibration does not fit %s in all.", format_count(self._count, "frame"))
