"""Per-sample random values of shape (batch, channels, 1, 1), drawn on the training device."""

import torch
from torch import Tensor


class BatchSampler:
    """Draws from torch's global generator, which the trainer seeds at each step."""

    def __init__(self, batch_size: int, device: torch.device) -> None:
        self._batch_size, self._device = batch_size, device

    def draw_uniform(self, minimum: float = 0.0, maximum: float = 1.0, channel_count: int = 1) -> Tensor:
        return torch.empty(self._batch_size, channel_count, 1, 1, device=self._device).uniform_(
            minimum, maximum
        )

    def draw_normal(self, deviation: float, channel_count: int = 1) -> Tensor:
        return deviation * torch.randn(self._batch_size, channel_count, 1, 1, device=self._device)

    def draw_flags(self, probability: float) -> Tensor:
        return self.draw_uniform() < probability

    def draw_indices(self, count: int) -> Tensor:
        """Return integers below `count`, shape (batch,)."""
        return torch.randint(count, (self._batch_size,), device=self._device)
