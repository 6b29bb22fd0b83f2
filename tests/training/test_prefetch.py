import os
import sys

import pytest
import torch

from flatview.training.data import prefetch
from flatview.training.data.prefetch import BatchPrefetcher
from flatview.training.trainer import Step
from flatview.utils.errors import FileFormatError

STEP = Step(0, 0, None, torch.device("cpu"), seed=3)
requires_fork = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")


def draw_number_with_pid(rng):
    return torch.tensor([rng.integers(2**40), os.getpid()])


def test_batch_depends_on_index_seed_and_rank():
    requests = (5, STEP), (6, STEP), (5, STEP._replace(seed=4)), (5, STEP._replace(rank=1))
    assert (
        len({BatchPrefetcher(draw_number_with_pid).get_batch(*request)[0].item() for request in requests})
        == 4
    )


@requires_fork
def test_worker_produces_the_same_batches_in_any_order(monkeypatch):
    def get_batches():
        prefetcher = BatchPrefetcher(draw_number_with_pid)
        return torch.stack([prefetcher.get_batch(index, STEP) for index in (4, 5, 6, 2, 3)])

    expected, rng_state = get_batches(), torch.get_rng_state()
    monkeypatch.setattr(prefetch, "get_worker_count", lambda device: 1)
    actual = get_batches()
    assert torch.equal(actual[:, 0], expected[:, 0])
    assert os.getpid() not in actual[:, 1]
    assert torch.equal(rng_state, torch.get_rng_state())


@requires_fork
def test_worker_error_keeps_its_type_and_message(monkeypatch):
    def raise_error(rng):
        raise FileFormatError("a.jpg: not an image")

    monkeypatch.setattr(prefetch, "get_worker_count", lambda device: 1)
    with pytest.raises(FileFormatError, match=r"^a\.jpg: not an image$"):
        BatchPrefetcher(raise_error).get_batch(0, STEP)
