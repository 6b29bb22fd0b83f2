"""Sources of training batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from flatview.evaluation.dataset import split_held_out
from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.training.data.photographs import crop_randomly, load_photographs
from flatview.training.data.scenes import SceneGenerator
from flatview.training.trainer import Step

_STENCILS_PER_BATCH_ELEMENT, _MAX_STENCIL_COUNT = 16, 1024

T = TypeVar("T")


@dataclass(frozen=True)
class BatchSource(Generic[T]):
    draw_batch: Callable[[Step], T]
    held_out: list[T]  # batches of one sample, on the CPU


def create_simulated_source(
    paths: Sequence[Path], batch_size: int, simulator: nn.Module, capture_held_out: Callable[[Tensor], T]
) -> BatchSource[T]:
    """Return batches that `simulator` captures of augmented photographs, on the training device.

    The held-out photographs are only cropped, and are captured with the same noise in every run.
    """
    training_photographs, held_out_photographs = map(load_photographs, split_held_out(paths))
    stencil_count = min(_STENCILS_PER_BATCH_ELEMENT * batch_size, _MAX_STENCIL_COUNT)
    scenes = SceneGenerator(training_photographs, stencil_count)
    rng = np.random.default_rng(0)
    crops = np.stack([crop_randomly(photograph, rng) for photograph in held_out_photographs])
    held_out_scenes = (torch.from_numpy(crops).permute(0, 3, 1, 2) / 255) ** DISPLAY_GAMMA
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        held_out = list(map(capture_held_out, held_out_scenes.split(1)))

    def draw_batch(step: Step) -> T:
        with torch.autocast(step.device.type, enabled=False):
            return simulator.to(step.device)(scenes.to(step.device)(batch_size))

    return BatchSource(draw_batch, held_out)
