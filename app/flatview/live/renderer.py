"""Reconstruction, tone mapping and labelling for one pane, and the difference of two panes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import NamedTuple

import numpy as np

from flatview.diagnose.streaks import compare_images
from flatview.inference.metadata import read_model_metadata
from flatview.io.calibration_file import get_bundled_calibration_path
from flatview.live.result import DifferenceView, PaneConfig, PaneView
from flatview.processing.frame_processor import get_regularization_weight
from flatview.processing.pipeline import Pipeline
from flatview.processing.tone import ToneMappedImage, WhiteLevelSmoother
from flatview.reconstruct.base import PreparedFrame, Reconstruction, Reconstructor, defer_reconstruction
from flatview.reconstruct.temporal import TemporalFilter
from flatview.utils.errors import format_count
from flatview.utils.images import resize_image, to_uint8

DIFFERENCE_GAIN = 4


@dataclass(frozen=True, eq=False)
class PaneTask:
    """What one pane must show for one frame."""

    config: PaneConfig
    pipeline: Pipeline
    sequence_key: object  # differs from the previous frame's if the temporal filter must restart
    is_paused: bool
    levels_locked: bool
    notes: tuple[str, ...]  # appended to the subtitle, unless empty


class LoadedMethod(NamedTuple):
    reconstructor: Reconstructor
    title: str
    regularization_weight: float | None


class PaneRenderer:
    """Render the frames of one pane. It keeps the reconstructor, temporal filter and white level."""

    def __init__(self) -> None:
        self._cached: tuple[object, LoadedMethod] | None = None
        self._smoother, self._smoother_key = WhiteLevelSmoother(), object()
        self._temporal_filter, self._filter_key, self._sequence_key = TemporalFilter(), object(), object()

    def load_method(self, task: PaneTask) -> LoadedMethod:
        """Return the reconstructor for `task`, reusing the last one if it still applies."""
        config, pipeline = task.config, task.pipeline
        model = pipeline.model if config.method == "network" else None
        still_key = task.is_paused and task.sequence_key  # a solver must not continue from another still
        key = config, pipeline.operator, model, still_key
        if self._cached is None or self._cached[0] != key:
            method, weight = config.method, config.regularization_weight
            temporal = self._temporal_filter if config.temporal else False
            reconstructor = pipeline.create_reconstructor(
                method, weight, config.remove_sources, temporal, warm_start=not task.is_paused
            )
            title = config.title + " (perceptual)" * bool(model and read_model_metadata(model).perceptual)
            self._cached = key, LoadedMethod(reconstructor, title, get_regularization_weight(reconstructor))
        return self._cached[1]

    def defer_view(
        self, task: PaneTask, method: LoadedMethod, frame: PreparedFrame, time: float, predecessor: Event
    ) -> Callable[[], PaneView]:
        """Filter `frame`, which was received at `time` seconds. Return a function that renders it.

        That function may overlap other frames'. It waits for `predecessor` before it smooths the white level.
        """
        filter_key = task.sequence_key, task.config.remove_sources
        if filter_key != self._filter_key or not task.config.temporal:
            self._temporal_filter.reset()
        self._filter_key = filter_key
        reconstruct = defer_reconstruction(method.reconstructor, frame)

        def render_view() -> PaneView:
            reconstruction = reconstruct()
            image = task.pipeline.tone_mapper.map_image(reconstruction)
            predecessor.wait()
            pixels = self._render_pixels(task, method.title, image, time)
            subtitle = _create_subtitle(task, method, reconstruction)
            labels = method.title, subtitle, method.regularization_weight
            return PaneView(task.config, task.pipeline, *labels, frame, reconstruction, image, pixels)

        return render_view

    def _render_pixels(self, task: PaneTask, title: str, image: ToneMappedImage, time: float) -> np.ndarray:
        is_new_still = task.is_paused and task.sequence_key != self._sequence_key
        self._sequence_key = task.sequence_key
        smoother_key = task.config.method, task.pipeline.operator, title
        if smoother_key != self._smoother_key or (is_new_still and not task.levels_locked):
            self._smoother, self._smoother_key = WhiteLevelSmoother(), smoother_key
        if task.is_paused and not task.levels_locked:  # no later frame would complete the convergence
            self._smoother.update(image.white_level, -math.inf)
        return self._smoother.render(image, time, task.levels_locked)


def _create_subtitle(task: PaneTask, method: LoadedMethod, reconstruction: Reconstruction) -> str:
    weight = method.regularization_weight
    details = [f"λ = {weight:.2g}" if weight else task.pipeline.model.path.name, *task.notes]
    if task.config.temporal:
        details.append(f"temporal: {format_count(round(reconstruction.temporal_depth), 'frame')}")
    return " · ".join(filter(None, details))


def describe_calibration(pipeline: Pipeline) -> str:
    """Return a short name of the calibration, with its directory if the file name is the wizard's."""
    if (path := pipeline.calibration_path) is None:
        return "modified calibration"
    if path == get_bundled_calibration_path():
        return "bundled calibration"
    return "/".join(path.absolute().parts[-2:]) if path.stem == "calibration" else path.name


def render_difference(left: PaneView, right: PaneView) -> DifferenceView:
    """Return |left − right| in display values, after fitting one gain to the right image."""
    reference = left.image.to_float32()
    matched, psnr = compare_images(resize_image(right.image.to_float32(), reference.shape[:2]), reference, ())
    pixels = to_uint8(DIFFERENCE_GAIN * np.abs(matched - reference))
    return DifferenceView(f"Difference ×{DIFFERENCE_GAIN}", f"PSNR {psnr:.1f} dB", pixels)
