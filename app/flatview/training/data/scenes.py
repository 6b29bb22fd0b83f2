"""Training scenes, generated in batches on the training device."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.training.data.photographs import PHOTOGRAPH_SIZE, SCENE_SIZE
from flatview.training.data.sampling import BatchSampler
from flatview.training.data.stencils import draw_led_array, draw_outlines, draw_text


class _Layout(NamedTuple):
    """A foreground, seen through a stencil, in front of another photograph."""

    probability: float
    draw_stencil: Callable[[np.random.Generator], np.ndarray]
    background_gain: tuple[float, float]  # a uniform range, clamped to [0, 1]
    is_emissive: bool = False  # the foreground is one bright colour instead of a photograph


def _create_outline_drawer(
    radius_range: tuple[float, float], centre_range: float, maximum_count: int
) -> Callable[[np.random.Generator], np.ndarray]:
    return partial(
        draw_outlines, radius_range=radius_range, centre_range=centre_range, maximum_count=maximum_count
    )


_LAYOUTS = (
    _Layout(0.02, draw_text, (-0.1, 0.25), is_emissive=True),
    _Layout(0.13, _create_outline_drawer((70, 135), 28, 1), (0.05, 0.6)),  # a lit object
    _Layout(0.15, _create_outline_drawer((25, 110), 128, 5), (0.6, 1.6)),  # a collage
    _Layout(0.04, _create_outline_drawer((10, 55), 80, 3), (-0.1, 0.3)),  # small objects
    _Layout(0.015, draw_led_array, (-0.1, 0.25), is_emissive=True),
    _Layout(0.01, _create_outline_drawer((1, 5), 105, 3), (-0.1, 0.2), is_emissive=True),  # single LEDs
    _Layout(0.005, _create_outline_drawer((8, 50), 80, 2), (-0.1, 0.25), is_emissive=True),  # lit panels
)
_TEXT_LAYOUT, _OBJECT_LAYOUT = 0, 1


class SceneGenerator(nn.Module):
    """Augments photographs with the geometry, lighting, text and dark backgrounds of a bench.

    Args:
        photographs: uint8 RGB whose shorter side is PHOTOGRAPH_SIZE. An array that is listed twice is
            sampled twice as often.
        stencil_count: the number of stencils to render for each layout.
    """

    def __init__(self, photographs: Sequence[np.ndarray], stencil_count: int = 32) -> None:
        super().__init__()
        squares: list[np.ndarray] = []
        end_indices: dict[int, tuple[int, int]] = {}
        for photograph in {id(photograph): photograph for photograph in photographs}.values():
            first_index = len(squares)
            squares.append(photograph[:PHOTOGRAPH_SIZE, :PHOTOGRAPH_SIZE])
            if photograph.shape[0] != photograph.shape[1]:
                squares.append(photograph[-PHOTOGRAPH_SIZE:, -PHOTOGRAPH_SIZE:])
            end_indices[id(photograph)] = first_index, len(squares) - 1
        self.squares = nn.Buffer(
            torch.from_numpy(np.stack([square.transpose(2, 0, 1) for square in squares]))
        )
        self.square_indices = nn.Buffer(
            torch.tensor([end_indices[id(item)] for item in photographs]).flatten()
        )

        rng = np.random.default_rng(0)
        stencils = [[layout.draw_stencil(rng) for _ in range(stencil_count)] for layout in _LAYOUTS]
        self.stencils = nn.Buffer(torch.from_numpy(np.array(stencils)))
        self.layout_bounds = nn.Buffer(torch.tensor([layout.probability for layout in _LAYOUTS]).cumsum(0))
        self.layouts = nn.Buffer(
            torch.tensor([(*item.background_gain, item.is_emissive) for item in _LAYOUTS])
        )
        self.channel_orders = nn.Buffer(torch.tensor(list(permutations(range(3)))))

    def forward(self, batch_size: int) -> Tensor:
        """Return linear RGB, mostly in [0, 1], shape (batch_size, 3, SCENE_SIZE, SCENE_SIZE)."""
        sampler = BatchSampler(max(batch_size, 2), self.squares.device)  # backgrounds come from the batch
        photographs = self._sample_photographs(sampler)
        scenes = self._compose_layout(self._add_text(photographs, sampler), photographs.roll(1, 0), sampler)
        return _vary_colour(scenes, sampler)[:batch_size]

    def _sample_photographs(self, sampler: BatchSampler) -> Tensor:
        """Return random views, in sRGB. Wide views are filled by reflection."""
        indices = self.square_indices[sampler.draw_indices(len(self.square_indices))]
        channels = self.channel_orders[sampler.draw_indices(6) * sampler.draw_flags(0.15).flatten()]
        squares = self.squares[indices[:, None], channels] / 255
        is_wide = sampler.draw_flags(0.4)
        extent = torch.where(is_wide, sampler.draw_uniform(0.8, 1.5), 1 - 0.27 * sampler.draw_uniform() ** 2)
        offset = sampler.draw_uniform(-1, 1, 2) * torch.where(is_wide, 0.3, 1 - extent)
        angle = is_wide * sampler.draw_normal(0.4) * torch.where(sampler.draw_flags(0.5), 1, 0.05)
        angle += sampler.draw_flags(0.25) * sampler.draw_uniform(0, 4).floor() * math.pi / 2
        mirror = torch.where(sampler.draw_flags(0.5), -1, 1)
        blurred = functional.avg_pool2d(squares, 3, 1, 1, count_include_pad=False)
        antialiased = squares.lerp(blurred, (0.8 * (extent - 1)).clamp(min=0))
        grid = _create_grid(extent, angle, offset, mirror)
        return functional.grid_sample(antialiased, grid, "bicubic", "reflection", False).clamp(0, 1)

    def _sample_stencils(self, layout_index: Tensor | int, sampler: BatchSampler) -> Tensor:
        stencils = self.stencils[layout_index, sampler.draw_indices(self.stencils.shape[1])][:, None] / 255
        angle = sampler.draw_normal(0.15) * sampler.draw_flags(0.6)
        mirror = torch.where(sampler.draw_flags(0.15), -1, 1)
        grid = _create_grid(sampler.draw_uniform(0.8, 1.2), angle, sampler.draw_uniform(-0.1, 0.1, 2), mirror)
        return functional.grid_sample(stencils, grid, align_corners=False)

    def _add_text(self, scenes: Tensor, sampler: BatchSampler) -> Tensor:
        """Print on some scenes, usually over a card of one colour."""
        has_text = sampler.draw_flags(0.13)
        card_opacity = has_text * sampler.draw_flags(0.7) * sampler.draw_uniform(0.8, 1.3).clamp(max=1)
        scenes = scenes.lerp(
            _draw_colours(sampler), self._sample_stencils(_OBJECT_LAYOUT, sampler) * card_opacity
        )
        return scenes.lerp(_draw_colours(sampler), self._sample_stencils(_TEXT_LAYOUT, sampler) * has_text)

    def _compose_layout(self, foreground: Tensor, background: Tensor, sampler: BatchSampler) -> Tensor:
        layout_index = torch.bucketize(sampler.draw_uniform().flatten(), self.layout_bounds)
        has_layout = (layout_index < len(_LAYOUTS)).view(-1, 1, 1, 1)
        layout_index = layout_index.clamp(max=len(_LAYOUTS) - 1)
        minimum_gain, maximum_gain, is_emissive = self.layouts[layout_index, :, None, None].split(1, dim=1)
        background = background * minimum_gain.lerp(maximum_gain, sampler.draw_uniform()).clamp(0, 1)
        emission = (sampler.draw_uniform(0.3, 1, 3) + sampler.draw_flags(0.5)).clamp(max=1)
        foreground = foreground.lerp(emission, is_emissive * has_layout)
        return background.lerp(
            foreground, torch.where(has_layout, self._sample_stencils(layout_index, sampler), 1)
        )


def _create_grid(extent: Tensor, angle: Tensor, offset: Tensor, mirror: Tensor) -> Tensor:
    """Return the `grid_sample` coordinates of a similarity transform, shape (batch, size, size, 2)."""
    coordinates = (torch.arange(SCENE_SIZE, device=extent.device) + 0.5) * 2 / SCENE_SIZE - 1
    x, y = (coordinates * extent * mirror), (coordinates[:, None] * extent)
    columns = (angle.cos() * x + offset[:, :1]) - angle.sin() * y
    rows = (angle.sin() * x + offset[:, 1:]) + angle.cos() * y
    return torch.stack([columns[:, 0], rows[:, 0]], dim=-1)


def _draw_colours(sampler: BatchSampler) -> Tensor:
    black_or_white = torch.where(sampler.draw_flags(0.5), 0.06, 0.94)
    return torch.where(sampler.draw_flags(0.5), black_or_white, sampler.draw_uniform(0, 1, 3))


def _vary_colour(scenes: Tensor, sampler: BatchSampler) -> Tensor:
    """Convert sRGB to linear light under a random contrast and illuminant."""
    log_contrast = sampler.draw_flags(0.5) * (sampler.draw_normal(0.2) + sampler.draw_normal(0.05, 3))
    log_gains = sampler.draw_normal(0.3, 3) * sampler.draw_flags(0.25)
    gains = (log_gains - log_gains.amax(1, keepdim=True)).exp()
    return scenes.clamp(min=0) ** (DISPLAY_GAMMA * log_contrast.exp()) * gains
