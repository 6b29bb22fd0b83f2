"""A learnable aperture code c = sigmoid(α·w), where α increases until c is binary."""

import torch
from torch import Tensor, nn

# The paper gives its schedules in steps but not its run length. They are scaled to a run of this length.
SCHEDULE_STEP_COUNT = 200_000


def compute_sharpness(schedule: str, progress: float) -> float:
    """Return α = 1 + 0.2·⌊t / 1000⌋ ("linear") or 1 + (2.5·10⁻⁵ t)², for t = progress · 200,000."""
    step = min(progress, 1) * SCHEDULE_STEP_COUNT
    return 1 + (0.2 * (step // 1000) if schedule == "linear" else (2.5e-5 * step) ** 2)


class LearnableCode(nn.Module):
    def __init__(self, initial_code: Tensor) -> None:
        super().__init__()
        # Small weights give a nearly uniform transmittance at first, so that any cell can change state.
        self.weights = nn.Parameter(0.1 * (2 * initial_code - 1))

    def compute_transmittance(self, sharpness: float) -> Tensor:
        return torch.sigmoid(sharpness * self.weights)

    def binarize(self) -> Tensor:
        """Return the binary code. The cell with the largest weight is always open."""
        return ((self.weights > 0) | (self.weights == self.weights.max())).float()
