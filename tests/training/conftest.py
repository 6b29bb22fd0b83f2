import pytest
import torch

from flatview.training import lpips
from flatview.training.networks import vgg
from support.pair_sets import pair_set  # noqa: F401
from support.training import create_random_vgg_weights


@pytest.fixture
def random_vgg(monkeypatch):
    """Replace the downloaded VGG-16 by one of width 8 with random weights, for LPIPS too."""
    stages = [(8, convolution_count) for _, convolution_count in vgg.STAGES]
    monkeypatch.setattr(vgg, "STAGES", stages)
    monkeypatch.setattr(vgg, "load_pretrained_weights", lambda: create_random_vgg_weights(stages))
    monkeypatch.setattr(lpips, "read_channel_weights", lambda: [torch.ones(1, 8, 1, 1)] * len(stages))


@pytest.fixture(autouse=True)
def single_torch_thread():
    """The networks are so small that further threads only add synchronisation time."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)
