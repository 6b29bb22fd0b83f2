"""Options and assertions for the shortest possible training runs."""

import torch

from flatview.training.checkpoint import read_network_weights

QUICK_OPTIONS = [
    "--steps",
    "2",
    "--batch",
    "2",
    "--checkpoints",
    "1",
    "--accelerator",
    "cpu",
    "--no-mixed-precision",
]


def read_run_weights(directory):
    return read_network_weights(directory / "checkpoint.safetensors")


def are_weights_equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def create_random_vgg_weights(stages):
    """Return He-initialized weights under torchvision's names, for (width, convolution count) stages."""
    weights, channels, index = {}, 3, 0
    generator = torch.Generator().manual_seed(0)
    for width, convolution_count in stages:
        for _ in range(convolution_count):
            kernel = torch.randn(width, channels, 3, 3, generator=generator) / (4.5 * channels) ** 0.5
            weights |= {f"features.{index}.weight": kernel, f"features.{index}.bias": torch.zeros(width)}
            channels, index = width, index + 2
        index += 1
    return weights
