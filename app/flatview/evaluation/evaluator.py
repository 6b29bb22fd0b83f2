"""Scoring of several methods and calibrations on the same pairs, as in Table 1 of Khan et al. 2019."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from flatview.evaluation.dataset import PairSource, read_ground_truth, split_held_out
from flatview.evaluation.methods import BASELINE_TITLES, create_methods, tune_method
from flatview.evaluation.metrics import apply_fitted_gain, compute_scores
from flatview.evaluation.report import EvaluationReport
from flatview.inference.session import Device
from flatview.io.datasets import Pair
from flatview.optics.frame import Frame
from flatview.processing.pipeline import PipelineConfig
from flatview.utils.errors import ParameterError, prefix_errors
from flatview.utils.images import resize_image, to_float32, to_uint8
from flatview.utils.progress import ProgressCallback, ignore_progress

_SHEET_ROW_COUNT = 6
_TUNING_FRACTION, _MAX_TUNING_PAIR_COUNT = 0.25, 8

DistanceFunction = Callable[[Sequence[np.ndarray], np.ndarray], list[float]]


@dataclass(frozen=True)
class EvaluationConfig:
    source: PairSource
    calibrations: Sequence[Path] = ()  # default: the one registered for the pairs' camera, else bundled
    method_names: Sequence[str] = tuple(BASELINE_TITLES)
    models: Sequence[Path] = ()
    regularization_weight: float | Literal["auto"] | None = None
    device: Device = "auto"


class Evaluator:
    """Scores every method with every calibration, at the scene shape of the first calibration."""

    def __init__(self, config: EvaluationConfig) -> None:
        weight, source = config.regularization_weight, config.source
        if weight is not None and not {"tikhonov", "tv"} & set(config.method_names):
            raise ParameterError(f"lambda is {weight}, but neither tikhonov nor tv is among the methods")
        paths = list(dict.fromkeys(config.calibrations))
        pipeline_configs = [PipelineConfig(path, device=config.device) for path in paths or (None,)]
        self.pipelines = list(map(source.create_pipeline, pipeline_configs))
        self._scene_shape = self.pipelines[0].calibration.scene_shape
        pairs = source.list_pairs(self.pipelines[0].calibration)
        self.pairs, self.tuning_pairs = pairs, list[Pair]()
        if weight == "auto":
            self.pairs, self.tuning_pairs = split_held_out(pairs, _TUNING_FRACTION, _MAX_TUNING_PAIR_COUNT)
            weight = None

        has_unique_names = len({path.name for path in paths}) == len(paths)
        suffixes = [f" ({path.name if has_unique_names else path})" for path in paths]
        groups = [create_methods(p, config.method_names, config.models, weight) for p in self.pipelines]
        self.methods = {
            title + suffix: group[title]
            for title in groups[0]
            for group, suffix in zip(groups, suffixes if len(paths) > 1 else [""], strict=True)
        }
        self.input_paths = source.list_input_paths(pairs)
        self.input_paths += [path for method in self.methods.values() for path in method.pipeline.input_paths]

    def compute_report(
        self, lpips: DistanceFunction | None = None, progress: ProgressCallback = ignore_progress
    ) -> EvaluationReport:
        """Tune the weights on `tuning_pairs`, if there are any, and score `pairs`."""
        methods = self.methods
        if examples := list(map(self._read_example, self.tuning_pairs)):
            methods = {title: tune_method(method, examples) for title, method in methods.items()}
        names, tuning_names = ([pair.name for pair in pairs] for pairs in (self.pairs, self.tuning_pairs))
        report = EvaluationReport(methods, names, tuning_names, {title: [] for title in methods})
        sheet_indices = np.linspace(0, len(self.pairs) - 1, _SHEET_ROW_COUNT).round()
        for index, pair in enumerate(self.pairs):
            (frame, ground_truth), fitted_images = self._read_example(pair), []
            for title, method in methods.items():
                _ = method.reconstructor  # built outside the timing and the capture's error prefix
                with prefix_errors(pair.capture_path):
                    start_time = time.perf_counter()
                    image = method.reconstruct_image(frame)
                    seconds = time.perf_counter() - start_time
                image = resize_image(image, self._scene_shape)
                fitted_images.append(apply_fitted_gain(image, ground_truth))
                report.scores[title].append(_score_image(image, ground_truth) | {"ms": 1000 * seconds})
            if lpips:
                for title, distance in zip(methods, lpips(fitted_images, ground_truth), strict=True):
                    report.scores[title][-1]["lpips"] = distance
            if index in sheet_indices:
                report.sheet_rows.append(list(map(to_uint8, [ground_truth, *fitted_images])))
            progress((index + 1) / len(self.pairs))
        return report

    def _read_example(self, pair: Pair) -> tuple[Frame, np.ndarray]:
        ground_truth = read_ground_truth(pair, self._scene_shape, self.pipelines[0].calibration)
        return pair.read_frame(), to_float32(ground_truth)


def _score_image(image: np.ndarray, ground_truth: np.ndarray) -> dict[str, float]:
    fitted, plain = (compute_scores(image, ground_truth, fit_gain) for fit_gain in (True, False))
    return {
        "psnr": fitted.psnr,
        "ssim": fitted.ssim,
        "psnr_without_gain": plain.psnr,
        "ssim_without_gain": plain.ssim,
    }
