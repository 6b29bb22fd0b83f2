"""Captured pairs of a measurement and its ground truth, cached in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import psutil

from flatview.evaluation.dataset import read_ground_truth, split_held_out
from flatview.io.datasets import Pair
from flatview.optics.frame import Frame
from flatview.optics.measurement import Measurement
from flatview.utils.errors import prefix_errors
from flatview.utils.progress import ProgressCallback

_CACHE_MEMORY_FRACTION = 0.4  # of the available memory; further pairs are read on each use

T = TypeVar("T")


class Example(NamedTuple):
    measurement: Measurement
    image: np.ndarray  # uint8 sRGB


@dataclass(frozen=True)
class Dataset(Generic[T]):
    draw_sample: Callable[[np.random.Generator], T]
    held_out: list[T]


def read_example(pair: Pair, preprocess: Callable[[Frame], Measurement], shape: tuple[int, int]) -> Example:
    frame = pair.read_frame()
    with prefix_errors(pair.capture_path):
        measurement = preprocess(frame)
    return Example(measurement, read_ground_truth(pair, shape))


def load_pair_dataset(
    pairs: Sequence[Pair], load: Callable[[Pair], T], sample_bytes: int, progress: ProgressCallback
) -> Dataset[T]:
    """Load every pair once, so that an invalid one fails before training, and cache those that fit."""
    training_pairs, held_out_pairs = split_held_out(pairs)
    capacity = int(psutil.virtual_memory().available * _CACHE_MEMORY_FRACTION) // sample_bytes
    cache = []
    for count, pair in enumerate(training_pairs, 1):
        sample = load(pair)
        if count <= capacity:
            cache.append(sample)
        progress(count / len(training_pairs))

    def draw_sample(rng: np.random.Generator) -> T:
        index = rng.integers(len(training_pairs))
        return cache[index] if index < len(cache) else load(training_pairs[index])

    return Dataset(draw_sample, [load(pair) for pair in held_out_pairs])
