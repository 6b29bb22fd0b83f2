"""The reconstruction methods under evaluation, and the tuning of their regularization weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar

from flatview.evaluation.metrics import compute_scores
from flatview.inference.metadata import read_model_metadata
from flatview.optics.calibration import Calibration
from flatview.optics.frame import Frame
from flatview.processing.pipeline import Pipeline
from flatview.reconstruct.base import Reconstructor
from flatview.utils.errors import ParameterError
from flatview.utils.images import resize_image

BASELINE_TITLES = {"tikhonov": "Tikhonov", "tv": "TV", "network": "Shipped network"}  # keys of scores.json
_SEARCH_DECADES = 2.5  # on each side of the default weight


@dataclass(frozen=True)
class Method:
    """One row of the score table."""

    pipeline: Pipeline
    name: str
    regularization_weight: float | None = None
    remove_sources: bool | None = None
    force_tone_mapping: bool = False

    @cached_property
    def reconstructor(self) -> Reconstructor:
        return self.pipeline.create_reconstructor(self.name, self.regularization_weight, self.remove_sources)

    def reconstruct_image(self, frame: Frame) -> np.ndarray:
        """Return float32 RGB in [0, 1]. The frame is prepared anew, so that methods share no work."""
        reconstruction = self.pipeline.reconstruct_frame(frame, self.reconstructor)
        if self.force_tone_mapping:
            rgb = self.pipeline.tone_mapper.map_image(reconstruction).rgb
            return rgb / max(float(rgb.max()), 1)  # scaled to its maximum, like the linear image
        return self.pipeline.tone_mapper.render_image(reconstruction)


def create_methods(
    pipeline: Pipeline, names: Sequence[str], models: Sequence[Path] = (), weight: float | None = None
) -> dict[str, Method]:
    """Return the baselines in `names` and one network for each of `models`, by title.

    The regularization `weight` is Tikhonov's, or TV's if Tikhonov is not in `names`: their scales differ.
    """
    methods: dict[str, Method] = {}
    weighted_name = "tikhonov" if "tikhonov" in names else "tv"
    for name in names:
        if name not in BASELINE_TITLES:
            raise ParameterError(f"method is {name!r}; expected one of {', '.join(BASELINE_TITLES)}")
        method = Method(pipeline, name, weight if name == weighted_name else None)
        methods[BASELINE_TITLES[name]] = method
        if name == "tikhonov" and isinstance(pipeline.calibration, Calibration):
            # The paper's image is linear and the ground truth is sRGB, which alone costs several dB.
            methods["Tikhonov, toned"] = replace(method, force_tone_mapping=True)
    for path in models:
        model_pipeline = pipeline.replace(model=path)
        metadata = read_model_metadata(model_pipeline.model)
        title = " ".join(metadata.name.split())
        if not title or title in methods:
            title = f"{title} {path}".strip()
        # The paper's models run without source removal; compact models run with it, like the bundled one.
        methods[title] = Method(model_pipeline, "network", remove_sources=metadata.input == "spectrum")
    return methods


def tune_method(method: Method, examples: Sequence[tuple[Frame, np.ndarray]]) -> Method:
    """Return `method` with the regularization weight, if any, that maximizes mean PSNR on `examples`."""
    default_weight = getattr(method.reconstructor, "regularization_weight", None)
    if default_weight is None:
        return method

    def compute_cost(exponent: float) -> float:
        candidate = replace(method, regularization_weight=10**exponent)
        return -sum(
            compute_scores(resize_image(candidate.reconstruct_image(frame), image.shape[:2]), image).psnr
            for frame, image in examples
        )

    centre = math.log10(default_weight)
    bounds = centre - _SEARCH_DECADES, centre + _SEARCH_DECADES
    exponent = minimize_scalar(compute_cost, bounds=bounds, method="bounded", options={"xatol": 0.05}).x
    return replace(method, regularization_weight=float(f"{10**exponent:.2g}"))
