from types import SimpleNamespace

import numpy as np

from flatview.training.data import examples
from flatview.utils.progress import ignore_progress


def test_pairs_beyond_the_cache_capacity_are_read_on_each_use(monkeypatch):
    pairs, reads = list(range(12)), []
    monkeypatch.setattr(examples.psutil, "virtual_memory", lambda: SimpleNamespace(available=10))
    dataset = examples.load_pair_dataset(pairs, lambda pair: reads.append(pair) or pair, 1, ignore_progress)
    assert sorted(reads) == pairs
    reads.clear()
    rng = np.random.default_rng(0)
    assert {dataset.draw_sample(rng) for _ in range(200)} == set(pairs) - set(dataset.held_out)
    assert len(set(reads)) == 11 - 4
