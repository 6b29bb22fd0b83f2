"""Batches of scenes, their augmentation, and the simulated coded-aperture capture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from flatview.lightfield.aperture import DEFAULT_NOISE, apply_code
from flatview.lightfield.views import GRID_SIZE, VIEW_COUNT, LightField


class SceneBatch(NamedTuple):
    views: Tensor  # (scenes, views, 3, size, size)
    disparity: Tensor  # (scenes, 1, size, size)


def stack_scenes(scenes: Sequence[LightField]) -> SceneBatch:
    """Stack `scenes` into tensors. The views stay uint8."""
    views = torch.stack([torch.from_numpy(scene.views).flatten(0, 1).movedim(-1, 1) for scene in scenes])
    disparity = torch.stack([torch.from_numpy(scene.disparity)[None] for scene in scenes])
    return SceneBatch(views.contiguous(), disparity)


def sample_batch(scenes: SceneBatch, view_indices: np.ndarray, rng: np.random.Generator) -> SceneBatch:
    """Return, for each row of `view_indices`, those views of a random scene, in [0, 1].

    One random flip and transposition applies to the pixels and the view grid, which preserves disparity.
    """
    flip_axes, is_transposed = [axis for axis in (-2, -1) if rng.random() < 0.5], rng.random() < 0.5

    def transform(images: Tensor) -> Tensor:
        return images.flip(flip_axes).mT.contiguous() if is_transposed else images.flip(flip_axes)

    view_order = transform(torch.arange(VIEW_COUNT).view(GRID_SIZE, GRID_SIZE)).flatten()
    scene_indices = torch.from_numpy(rng.integers(len(scenes.views), size=len(view_indices)))
    indices = (VIEW_COUNT * scene_indices[:, None] + view_order[view_indices]).to(scenes.views.device)
    views = scenes.views.flatten(0, 1).index_select(0, indices.flatten()).unflatten(0, indices.shape)
    return SceneBatch(transform(views) / 255, transform(scenes.disparity[scene_indices]))


def augment_colours(views: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply a random colour matrix and gain to each scene, so that some edges are purely chromatic."""
    count = len(views)
    matrices = np.eye(3)[rng.random((count, 1, 3)).argsort()] + rng.normal(0, 0.25, (count, 1, 3, 3))
    white_level = views.new_tensor(rng.uniform(0.3, 1.7, (count, 1, 1, 1)).clip(max=1))
    mixed = views.new_tensor(matrices) @ views.flatten(3)
    mixed -= mixed.amin((1, 3), keepdim=True).clamp(max=0)
    return mixed.mul_(white_level / mixed.amax((1, 2, 3), keepdim=True).clamp(min=1)).view_as(views)


def encode_batch(views: Tensor, code: Tensor, rng: np.random.Generator | None = None) -> Tensor:
    """Apply `code` (cells,) to `views` (scenes, cells, 3, height, width) and add noise.

    With `rng`, each scene gets its own transmittance errors, noise level and demosaicing noise.
    """
    count, template = len(views), views[:, 0]
    code, noise = code.expand(count, 1, -1), DEFAULT_NOISE * torch.randn_like(template).view(count, 1, -1)
    if rng:
        code = code * code.new_tensor(rng.lognormal(0, 0.06, code.shape))
        noise *= code.new_tensor(rng.lognormal(0.1, 0.4, (count, 1, 1)))
    coded = apply_code(views.flatten(2), code, noise).view_as(template)
    return (coded + _sample_demosaicing_noise(coded.detach(), rng) if rng else coded).clamp(0, 1)


def _sample_demosaicing_noise(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Return shot noise that is correlated across neighbouring pixels and colour channels."""
    count, shape = len(images), images.shape[2:]
    strength = rng.exponential(0.004, count) * (rng.random(count) < 0.6)
    chroma_std, luma_std = images.new_tensor(strength * rng.random((2, count)))[..., None, None, None]
    samples = torch.randn(count, 4, *(size // 2 + 1 for size in shape), device=images.device)
    noise = F.interpolate(samples[:, :3] * chroma_std + samples[:, 3:] * luma_std, shape, mode="bicubic")
    return noise * (2 * images.clamp(min=0) + 0.1).sqrt()
