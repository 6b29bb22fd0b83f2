"""The Muon optimizer: orthogonalised momentum (Jordan et al. 2024)."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer


def _orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Move every singular value toward 1 with five quintic Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise_matrices(matrices.mT).mT
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    if x.is_cuda:
        x = x.bfloat16()  # most CPUs emulate it, at a tenth of float32's speed
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(Optimizer):
    """Muon for 4-D kernels, which torch.optim.Muon rejects. `lr` has Adam's scale, and may be a tensor."""

    def __init__(self, kernels: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            # Kernels of equal shape are batched, since launching small products dominates on a GPU.
            kernels_by_shape = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None:
                    kernels_by_shape[kernel.shape].append(kernel)
            for kernels in kernels_by_shape.values():
                momenta = torch.stack(self._update_momenta(kernels, group["momentum"]))
                updates = _orthogonalise_matrices(momenta.flatten(2))
                step_size = 0.2 * max(updates.shape[1:]) ** 0.5 * group["lr"]
                steps = updates.reshape(momenta.shape).float() * step_size
                torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_sub_(kernels, steps.unbind())

    def _update_momenta(self, kernels: list[Any], momentum: float) -> tuple[Tensor, ...]:
        """Update each kernel's gradient average, and return its Nesterov momentum."""
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel]["average"] = torch.zeros_like(kernel)
        gradients = [kernel.grad for kernel in kernels]
        averages = [self.state[kernel]["average"] for kernel in kernels]
        torch._foreach_lerp_(averages, gradients, 1 - momentum)
        return torch._foreach_lerp(gradients, averages, momentum)


def create_muon_optimizers(
    network: nn.Module, learning_rate: float, weight_decay: float = 0.02
) -> list[Optimizer]:
    """Return Muon for the hidden kernels, and AdamW for the biases and the narrow input and output layers."""
    kernels: list[Tensor] = []
    others: list[Tensor] = []
    for parameter in network.parameters():
        is_hidden_kernel = parameter.ndim == 4 and parameter.shape[0] >= 16 and parameter.shape[1] >= 8
        (kernels if is_hidden_kernel else others).append(parameter)
    return [
        Muon(kernels, learning_rate, weight_decay),
        AdamW(others, learning_rate / 2, (0.9, 0.99), weight_decay=0),
    ]
