"""WienerCorrector for batches of torch tensors."""

from functools import lru_cache

import torch
from torch import Tensor

from flatview.reconstruct.convolution.correction import (
    GridConstants,
    Shape,
    WienerCorrector,
    compute_grid_constants,
)


@lru_cache(maxsize=64)
def _upload_constants(device: torch.device, *shapes: Shape) -> GridConstants:
    return GridConstants(*(torch.tensor(array, device=device) for array in compute_grid_constants(*shapes)))


class BatchCorrector(WienerCorrector):
    """Takes a kernel of shape (batch or 1, 1 or 3, *grid_shape). Its methods are differentiable."""

    _library, _fft = torch, torch.fft

    def _get_constants(self) -> GridConstants:
        return _upload_constants(self.kernel.device, self.grid_shape, self.sensor_shape, self._cell_shape)

    def _solve(self, matrix: Tensor, right_side: Tensor) -> Tensor:
        """Solve a positive definite system. `linalg.solve` would synchronise with the host."""
        factor = torch.linalg.cholesky_ex(matrix.double()).L
        partial = torch.linalg.solve_triangular(factor, right_side.double(), upper=False)
        return torch.linalg.solve_triangular(factor.mT, partial, upper=True).float()

    def _transform(self, planes: Tensor) -> Tensor:
        return torch.fft.rfft2(planes, self.grid_shape)

    def _invert(self, spectrum: Tensor, shape: Shape) -> Tensor:
        return torch.fft.irfft2(spectrum, self.grid_shape)[..., : shape[0], : shape[1]]
