"""A ring buffer of training scenes, which bounds the memory use of a run."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from flatview.io.images import read_image
from flatview.lightfield.formats import read_views
from flatview.lightfield.scenes import crop_random_scene, render_random_scene
from flatview.lightfield.training.batches import SceneBatch, stack_scenes
from flatview.lightfield.views import VIEW_COUNT, LightField, convert_views_to_uint8, estimate_disparity
from flatview.training.data.prefetch import BatchPrefetcher
from flatview.training.trainer import Step
from flatview.utils.images import resize_image, to_uint8

REAL_SCENE_FRACTION = 0.08
MAX_POOL_BYTES = 2e9
CHUNK_SIZE = 16  # scenes that are generated and replaced together
_HELD_OUT_COUNT = 32
_HELD_OUT_PHOTO_STRIDE = 20
_HELD_OUT_STRIP_WIDTH, _HELD_OUT_CROP_SIZE = 96, 80
_PHOTO_SHORT_SIDE = 480
_MIN_PHOTOS_PER_CHUNK = 8


def _read_photo(path: Path) -> np.ndarray:
    photo = to_uint8(read_image(path))
    scale = min(_PHOTO_SHORT_SIDE / min(photo.shape[:2]), 1)
    return resize_image(photo, (round(photo.shape[0] * scale), round(photo.shape[1] * scale)))


def generate_scenes(
    photo_paths: Sequence[Path], real: Sequence[LightField], count: int, size: int, rng: np.random.Generator
) -> SceneBatch:
    """Return `count` scenes, of which `REAL_SCENE_FRACTION` are crops of the `real` light fields."""
    indices = rng.integers(len(photo_paths), size=max(count, _MIN_PHOTOS_PER_CHUNK))
    photos = [_read_photo(photo_paths[index]) for index in indices]

    def generate_scene() -> LightField:
        if real and rng.random() < REAL_SCENE_FRACTION:
            return crop_random_scene(real[rng.choice(len(real))], size, rng)
        return render_random_scene(photos, size, rng)

    return stack_scenes([generate_scene() for _ in range(count)])


class ScenePool:
    """Supplies `count` scenes to each process over a run. New chunks replace the oldest.

    Every twentieth photograph, and a strip at the right of each real light field, is held out.
    """

    def __init__(
        self, photo_paths: Sequence[Path], real_paths: Sequence[Path], count: int, size: int, seed: int
    ) -> None:
        real, strips = [], []
        for path in real_paths:
            views = convert_views_to_uint8(read_views(path))
            disparity = estimate_disparity(views)
            split = disparity.shape[1] - min(_HELD_OUT_STRIP_WIDTH, disparity.shape[1] // 2)
            real.append(LightField(views[:, :, :, :split], disparity[:, :split]))
            strips.append(LightField(views[:, :, :, split:], disparity[:, split:]))
        rng, held_out_count = np.random.default_rng(seed), min(count, _HELD_OUT_COUNT)
        held_out_paths = photo_paths[::_HELD_OUT_PHOTO_STRIDE]
        self.held_out = {"rendered": generate_scenes(held_out_paths, [], held_out_count, size, rng)}
        if strips:
            sources = (strips[index % len(strips)] for index in range(held_out_count))
            crops = [crop_random_scene(source, _HELD_OUT_CROP_SIZE, rng) for source in sources]
            self.held_out["real"] = stack_scenes(crops)
        training_paths = [path for index, path in enumerate(photo_paths) if index % _HELD_OUT_PHOTO_STRIDE]
        chunk_size = min(count, CHUNK_SIZE)
        self._prefetcher = BatchPrefetcher(partial(generate_scenes, training_paths, real, chunk_size, size))
        self._chunk_count = math.ceil(count / chunk_size)
        self._capacity = min(int(MAX_POOL_BYTES / (chunk_size * VIEW_COUNT * 3 * size**2)), self._chunk_count)
        self._next_index = 0
        self._buffers: list[Tensor] = []

    def get_scenes(self, step: Step) -> SceneBatch:
        """Return the pool on `step.device`. It depends only on seed, rank and progress, so a run resumes."""
        end_index = self._capacity + int(step.progress * (self._chunk_count - self._capacity + 1))
        for index in range(max(self._next_index, end_index - self._capacity), end_index):
            chunk = self._prefetcher.get_batch(index, step)
            self._buffers = self._buffers or [
                tensor.new_empty(self._capacity, *tensor.shape, device=step.device) for tensor in chunk
            ]
            for buffer, tensor in zip(self._buffers, chunk, strict=True):
                buffer[index % self._capacity].copy_(tensor, non_blocking=True)
        self._next_index = end_index
        return SceneBatch(*(buffer.flatten(0, 1) for buffer in self._buffers))
