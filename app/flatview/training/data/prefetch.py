"""Batch generation in worker processes, on the CPU cores that GPU training leaves idle."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from flatview.training.trainer import Step
from flatview.utils.errors import FlatviewError
from flatview.utils.threads import single_threaded_libraries

T = TypeVar("T")
_MAX_WORKER_COUNT = 16


def get_worker_count(device: torch.device) -> int:
    """Return the idle core count per GPU. Workers are forked to share memory, which is safe only on Linux."""
    if device.type != "cuda" or sys.platform != "linux":
        return 0
    return min(len(os.sched_getaffinity(0)) // torch.cuda.device_count() - 1, _MAX_WORKER_COUNT)


class _SeededBatches(Dataset[T | FlatviewError]):
    def __init__(self, create_batch: Callable[[np.random.Generator], T], step: Step) -> None:
        self._create_batch, self._seed, self._rank = create_batch, step.seed, step.rank

    def __getitem__(self, index: int) -> T | FlatviewError:
        seed = np.random.SeedSequence(self._seed, spawn_key=(index, self._rank))
        try:
            return self._create_batch(np.random.default_rng(seed))
        except FlatviewError as error:
            return error  # DataLoader would add the worker's traceback to the message of a raised error


class BatchPrefetcher(Generic[T]):
    """Indexed results of `create_batch`, which depend on seed, index and rank, not on the worker count."""

    def __init__(self, create_batch: Callable[[np.random.Generator], T]) -> None:
        self._create_batch = create_batch
        self._batches: Iterator[T | FlatviewError] = iter(())
        self._next_index: int | None = None

    def get_batch(self, index: int, step: Step) -> T:
        """Return batch `index`. An index that does not follow the previous one restarts the workers."""
        if index != self._next_index:
            self._batches = self._start_workers(index, step)
        self._next_index = index + 1
        if isinstance(batch := next(self._batches), FlatviewError):
            raise batch
        return batch

    def _start_workers(self, first_index: int, step: Step) -> Iterator[T | FlatviewError]:
        batches, indices = _SeededBatches(self._create_batch, step), range(first_index, sys.maxsize)
        if (worker_count := get_worker_count(step.device)) < 1:
            return map(batches.__getitem__, indices)
        loader = DataLoader(
            batches,
            batch_size=None,
            sampler=indices,
            num_workers=worker_count,
            pin_memory=step.device.type == "cuda",
            multiprocessing_context="fork",
            generator=torch.Generator(),  # leaves the state of the global generator unchanged
        )
        with single_threaded_libraries:
            return iter(loader)
