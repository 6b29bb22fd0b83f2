"""The separable matrix product, for NumPy arrays and torch tensors. Leading axes broadcast."""

from collections.abc import Callable
from typing import Any

import numpy as np

SeparableProduct = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def apply_separable(left: Any, planes: Any, right: Any) -> Any:
    """Return left · planes · rightᵀ."""
    return left @ planes @ right.swapaxes(-1, -2)


def apply_separable_adjoint(left: Any, planes: Any, right: Any) -> Any:
    """Return leftᵀ · planes · right."""
    return left.swapaxes(-1, -2) @ planes @ right


def convert_like(constant: np.ndarray, operand: Any) -> Any:
    """Return `constant` as a tensor on the device of `operand` if that is a tensor, and otherwise as is."""
    return constant if isinstance(operand, np.ndarray) else operand.new_tensor(constant)
