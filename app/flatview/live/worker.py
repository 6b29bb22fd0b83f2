"""The inference worker: two threads, each of which takes the latest frame through to its result.

    frame ─► in turn: average, prepare, filter ─► in parallel: reconstruct, tone-map ─► in turn: result

A frame is taken only by a free thread, so no work is discarded and no frame waits in a queue. When both are
busy, frames are skipped, and the capture thread is never blocked.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from flatview.diagnose.tracking import SourceTracker
from flatview.live.averaging import FrameAverager
from flatview.live.background import BackgroundSubtractor
from flatview.live.pipelines import PipelineState
from flatview.live.renderer import (
    LoadedMethod,
    PaneRenderer,
    PaneTask,
    describe_calibration,
    render_difference,
)
from flatview.live.result import LiveResult, PaneView, ViewOptions
from flatview.optics.colour import ColourSettings
from flatview.optics.frame import Frame
from flatview.optics.measurement import Measurement
from flatview.processing.pipeline import Pipeline
from flatview.reconstruct.base import PreparedFrame
from flatview.utils.errors import prefix_errors
from flatview.utils.workers import LatestValueQueue, LatestValueWorker

_THREAD_COUNT = 2


@dataclass(frozen=True, eq=False)
class _Request:
    """A frame, and everything that determines how it is shown."""

    state: PipelineState
    options: ViewOptions
    averager: FrameAverager  # one per run of consecutive frames
    frame: Frame | None = None
    frame_index: int = 0
    background: Frame | None = None
    is_paused: bool = False

    def create_task(self, index: int, averaged_count: int) -> PaneTask:
        state, config = self.state, self.options.panes[index]
        pipeline = (state.paused_pipelines if self.is_paused else state.running_pipelines)[index]
        notes = (
            describe_calibration(pipeline) if any(item.calibration for item in state.overrides) else "",
            f"focus {pipeline.focus_mm:.0f} mm" if pipeline.focus_mm else "",
            "background subtracted" if self.background else "",
            f"mean of {averaged_count}" if averaged_count > 1 else "",
        )
        if self.options.average_count > 1:  # moving averages are correlated, which the filter does not model
            config = replace(config, temporal=False)
        sequence_key = self.averager, self.background, pipeline.operator
        return PaneTask(config, pipeline, sequence_key, self.is_paused, self.options.levels_locked, notes)


@dataclass(frozen=True, eq=False)
class _PartialResult:
    """A prepared frame whose panes remain to be rendered."""

    request: _Request
    frame: Frame
    averaged_count: int
    prepared: PreparedFrame  # by the session's pipeline
    deferred_views: list[Callable[[], PaneView]]
    predecessor_finished: threading.Event
    finished: threading.Event


class InferenceWorker:
    """Turn the latest frame into a `LiveResult`. Every `set_` method renders the last frame again."""

    def __init__(self, state: PipelineState, options: ViewOptions) -> None:
        self.state = state  # without the colour adjustment
        self.colour: ColourSettings | None = None
        self.notify_result: Callable[[], None] = lambda: None  # called on a worker thread
        self.skipped_count = 0  # frames submitted but never returned by get_result
        self._request = _Request(state, options, FrameAverager())
        self._request_lock = threading.RLock()
        self._prepared_request: _Request | None = None
        self._prepared_frames: dict[object, PreparedFrame] = {}  # of `_prepared_request`, by operator
        self._averaged: tuple[int, Frame, int] | None = None  # frame_index, mean, averaged_count
        self._subtractors: dict[object, BackgroundSubtractor] = {}  # by operator and background
        self._renderers = [PaneRenderer() for _ in options.panes]
        self._tracker = SourceTracker()
        self._threads = LatestValueWorker("reconstruct", self._prepare_frame, _THREAD_COUNT)
        self._last_finished = threading.Event()  # of the frame that was prepared last
        self._last_finished.set()
        self._results: LatestValueQueue[LiveResult] = LatestValueQueue()
        self._returned_index = 0

    @property
    def pipeline(self) -> Pipeline:
        """The session's pipeline, with the colour adjustment."""
        return self._request.state.pipeline

    @property
    def options(self) -> ViewOptions:
        return self._request.options

    @property
    def background(self) -> Frame | None:
        return self._request.background

    @property
    def is_paused(self) -> bool:
        return self._request.is_paused

    @property
    def error_message(self) -> str:
        """Why the latest frame gave no result, or ""."""
        return self._threads.error_message

    def start(self) -> None:
        self._threads.start()

    def stop(self) -> None:
        self._threads.stop()

    def submit_frame(self, frame: Frame, is_consecutive: bool = True) -> None:
        """Queue `frame`. Unless it follows the previous one, the average and the temporal filter restart."""
        changes = {} if is_consecutive else {"averager": FrameAverager()}
        self._update_request(frame=frame, frame_index=self._request.frame_index + 1, **changes)

    def set_options(self, options: ViewOptions) -> None:
        self._update_request(options=options)

    def set_background(self, background: Frame | None) -> None:
        self._update_request(background=background)

    def set_paused(self, is_paused: bool) -> None:
        """Select the state's `paused_pipelines` or its `running_pipelines`."""
        self._update_request(is_paused=is_paused)

    def set_colour(self, colour: ColourSettings | None) -> None:
        with self._request_lock:
            self._update_request(state=self.state.adjust_colour(colour))
            self.colour = colour

    def set_state(self, state: PipelineState, keeps_colour: bool = True, is_new_source: bool = False) -> None:
        """Switch to `state`. A new source also discards the last frame, the average and the background."""
        changes = {"averager": FrameAverager(), "frame": None, "background": None} if is_new_source else {}
        with self._request_lock:
            self.state, self.colour = state, self.colour if keeps_colour else None
            self._update_request(state=state.adjust_colour(self.colour), **changes)

    def get_result(self, timeout: float = 0) -> LiveResult | None:
        """Return the latest result of the current state, or None if none arrives in `timeout` seconds."""
        result = self._results.get(timeout)
        if result is None or result.generation != self.state.generation:
            return None
        self.skipped_count += max(result.frame_index - self._returned_index - 1, 0)
        self._returned_index = result.frame_index
        return result

    def _update_request(self, **changes: Any) -> None:
        with self._request_lock:
            self._request = replace(self._request, **changes)
            self._threads.submit(self._request)

    def _prepare_frame(self, request: _Request) -> Callable[[], None] | None:
        if request.frame is None:
            return None
        if self._averaged is None or self._averaged[0] != request.frame_index:
            mean = request.averager.add_frame(request.frame, request.options.average_count)
            self._averaged = request.frame_index, mean, request.averager.frame_count
        frame, averaged_count = self._averaged[1:]
        tasks = [request.create_task(index, averaged_count) for index in range(len(self._renderers))]
        methods = list(map(PaneRenderer.load_method, self._renderers, tasks))
        prepared = self._prepare_operators(request, frame, tasks, methods)
        self._prepared_request, self._prepared_frames = request, prepared
        predecessor = self._last_finished
        views = [
            renderer.defer_view(
                task, method, prepared[task.pipeline.operator], frame.received_time, predecessor
            )
            for renderer, task, method in zip(self._renderers, tasks, methods, strict=True)
        ]
        self._last_finished = threading.Event()
        main_frame = prepared[request.state.pipeline.operator]
        result = _PartialResult(
            request, frame, averaged_count, main_frame, views, predecessor, self._last_finished
        )
        if any(
            task.config.method == "tv" for task in tasks
        ):  # it continues from the previous frame's solution
            self._complete_result(result)
            return None
        return partial(self._complete_result, result)

    def _prepare_operators(
        self, request: _Request, frame: Frame, tasks: list[PaneTask], methods: list[LoadedMethod]
    ) -> dict[object, PreparedFrame]:
        """Prepare `frame` once per calibration. The session's is also prepared for the diagnostics."""
        main_pipeline, background = request.state.pipeline, request.background
        pipelines = {item.operator: item for item in (main_pipeline, *(task.pipeline for task in tasks))}
        is_consecutive = self._prepared_request and self._prepared_request.averager is request.averager
        previous = self._prepared_frames if is_consecutive and not request.is_paused else {}
        prepared: dict[object, PreparedFrame] = {}
        subtractors: dict[object, BackgroundSubtractor] = {}
        for operator, pipeline in pipelines.items():
            readers = [
                method.reconstructor
                for method, task in zip(methods, tasks, strict=True)
                if task.pipeline.operator is operator
            ]
            source: Frame | Measurement = frame
            with prefix_errors(frame.name or "The frame"):
                if background:
                    key = operator, background
                    subtractors[key] = self._subtractors.get(key) or BackgroundSubtractor(
                        pipeline, background
                    )
                    source = subtractors[key].measure_difference(frame)
                prepared[operator] = pipeline.prepare_frame(
                    source, readers, operator is main_pipeline.operator, previous.get(operator)
                )
        self._subtractors = subtractors
        return prepared

    def _complete_result(self, result: _PartialResult) -> None:
        try:
            self._publish_result(result, tuple(render() for render in result.deferred_views))
        finally:
            result.predecessor_finished.wait()
            result.finished.set()

    def _publish_result(self, result: _PartialResult, views: tuple[PaneView, ...]) -> None:
        request, fit = result.request, result.prepared.source_fit
        self._results.put(
            LiveResult(
                generation=request.state.generation,
                frame_index=request.frame_index,
                frame=result.frame,
                averaged_count=result.averaged_count,
                background=request.background,
                pipeline=request.state.pipeline,
                options=request.options,
                prepared=result.prepared,
                sources=self._tracker.track_sources(fit) if fit else (),
                views=views,
                difference=render_difference(*views) if request.options.shows_difference else None,
            )
        )
        self.notify_result()
