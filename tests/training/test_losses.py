import importlib
import math
import sys
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from skimage import data
from torch import nn

from flatview.training.losses import (
    PerceptualLoss,
    compute_adversarial_loss,
    compute_discriminator_loss,
    select_random_crop,
)
from flatview.training.lpips import LpipsMetric
from flatview.training.networks import vgg
from flatview.utils.errors import ShapeError
from flatview.utils.images import resize_image, to_float32
from support.training import create_random_vgg_weights


def create_blurred_images():
    """Return a 48×48 image, and two increasingly blurred copies."""
    image = to_float32(resize_image(data.astronaut(), (48, 48)))
    return [resize_image(resize_image(image, (size, size)), (48, 48)) for size in (48, 24, 8)]


def to_batch(image):
    return torch.from_numpy(image).permute(2, 0, 1)[None]


def test_adversarial_losses_match_equations_5_and_7():
    real, fake = torch.logit(torch.tensor([0.9])), torch.logit(torch.tensor([0.2]))
    assert compute_adversarial_loss(fake).item() == pytest.approx(-math.log(0.2))
    assert compute_discriminator_loss(real, fake).item() == pytest.approx(-math.log(0.9) - math.log(0.8))


def test_random_crops_stay_inside_and_reach_both_borders():
    torch.manual_seed(0)
    rows, columns = zip(*(select_random_crop(torch.Size([3, 64, 20]), 32) for _ in range(50)), strict=True)
    assert (min(row.start for row in rows), max(row.stop for row in rows)) == (0, 64)
    assert {column.start for column in columns} == {0}


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_lpips_equals_the_reference_implementation(monkeypatch):
    """The `lpips` package runs on a mock of torchvision's VGG-16 with the same random weights."""
    weights = create_random_vgg_weights(vgg.STAGES)
    layers, channels = [], 3
    for width in (64, 64, 0, 128, 128, 0, 256, 256, 256, 0, 512, 512, 512, 0, 512, 512, 512):
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()] if width else [nn.MaxPool2d(2)]
        channels = width or channels
    backbone = nn.ModuleDict({"features": nn.Sequential(*layers)})
    backbone.load_state_dict(weights)
    models = SimpleNamespace(vgg16=lambda pretrained: backbone)
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(models=models))
    monkeypatch.setattr(vgg, "load_pretrained_weights", lambda: weights)
    reference = importlib.import_module("lpips").LPIPS(net="vgg", verbose=False)

    original, *images = create_blurred_images()
    expected = [reference(to_batch(image), to_batch(original), normalize=True).item() for image in images]
    assert LpipsMetric().compute_distances(images, original) == pytest.approx(expected, rel=1e-4)


def test_lpips_is_differentiable_and_refuses_small_images(random_vgg):
    metric, images = LpipsMetric(), torch.rand(2, 3, 16, 16, requires_grad=True)
    metric(images, torch.rand(2, 3, 16, 16))[1].backward()
    assert [gradient.any().item() for gradient in images.grad] == [False, True]
    image = create_blurred_images()[0][:15]
    with pytest.raises(ShapeError, match="at least 16"):
        metric.compute_distances([image], image)


@pytest.mark.skipif(
    not try_to_load_from_cache(vgg.REPOSITORY, "model.safetensors"), reason="VGG-16 is not cached"
)
def test_pretrained_distances_increase_with_blur(monkeypatch):
    monkeypatch.setattr(vgg, "hf_hub_download", try_to_load_from_cache)
    images = create_blurred_images()
    distances = LpipsMetric().compute_distances(images, images[0])
    assert 0 <= distances[0] < 1e-8 < distances[1] < distances[2] < 1
    compute_loss = PerceptualLoss()
    losses = [compute_loss(to_batch(image), to_batch(images[0])) for image in images]
    assert 0 == losses[0] < losses[1] < losses[2]
