"""The pipelines of the live view: the session's, and those that each pane derives from it."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

from flatview.optics.colour import ColourSettings
from flatview.processing.pipeline import Pipeline

_generations = itertools.count()


@dataclass(frozen=True)
class PaneOverride:
    """The model and the calibration of one pane. None follows the session."""

    model: Path | str | None = None
    calibration: Path | None = None


@dataclass(frozen=True, eq=False)
class PipelineState:
    """Slow to create, so it is built in the background and swapped in whole."""

    generation: int
    pipeline: Pipeline
    overrides: tuple[PaneOverride, ...]
    paused_model: Path | str | None  # replaces the session's model while the view is paused
    running_pipelines: tuple[Pipeline, ...]  # one per pane
    paused_pipelines: tuple[Pipeline, ...]

    def adjust_colour(self, settings: ColourSettings | None) -> "PipelineState":
        """Return a state in which every pipeline has `settings`. None keeps each calibration's own."""
        if settings is None:
            return self
        originals = {self.pipeline, *self.running_pipelines, *self.paused_pipelines}
        adjusted = {pipeline: pipeline.adjust_colour(settings) for pipeline in originals}
        return replace(
            self,
            pipeline=adjusted[self.pipeline],
            running_pipelines=tuple(adjusted[pipeline] for pipeline in self.running_pipelines),
            paused_pipelines=tuple(adjusted[pipeline] for pipeline in self.paused_pipelines),
        )


def create_pipeline_state(
    pipeline: Pipeline, overrides: tuple[PaneOverride, ...], paused_model: Path | str | None = None
) -> PipelineState:
    """Load every calibration and model. Raises a FlatviewError if a model does not fit its calibration."""
    derived = {PaneOverride(): pipeline}
    pipeline.create_reconstructor("network")

    def derive_pipeline(override: PaneOverride) -> Pipeline:
        if override not in derived:
            if override.model:  # shares the operator, and thus the prepared frame
                parent = derive_pipeline(replace(override, model=None))
                derived[override] = parent.replace(model=override.model)
                derived[override].create_reconstructor("network")
            else:
                derived[override] = pipeline.replace(calibration=override.calibration)
                _ = derived[override].model  # loaded now, so that copies of the pipeline share it
        return derived[override]

    running = tuple(map(derive_pipeline, overrides))
    paused = tuple(derive_pipeline(replace(item, model=item.model or paused_model)) for item in overrides)
    return PipelineState(next(_generations), pipeline, overrides, paused_model, running, paused)
