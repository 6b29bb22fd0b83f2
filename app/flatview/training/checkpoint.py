"""Checkpoints: weights and optimizer state in one safetensors file, without pickling.

The keys are `network.NAME`, `optimizer.NUMBER.PARAMETER_INDEX.NAME` and `position` (step, seconds).
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from flatview.utils.errors import FileFormatError, prefix_errors, translate_decode_errors
from flatview.utils.output import REPLACE_EXISTING, write_atomically


class Position(NamedTuple):
    """The completed step count and the elapsed training time."""

    step: int
    seconds: float


def load_tensors(path: Path) -> dict[str, Tensor]:
    with prefix_errors(path), translate_decode_errors("a safetensors file"):
        return load_file(path)


def select_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def read_network_weights(path: Path) -> dict[str, Tensor]:
    """Return the network's state dict from the checkpoint at `path`."""
    return select_prefix(load_tensors(path), "network.")


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], source_path: Path) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise FileFormatError(f"{source_path}: holds the weights of another network architecture") from error


def save_checkpoint(
    path: Path, network: nn.Module, optimizers: Sequence[Optimizer], position: Position
) -> None:
    tensors = network.state_dict(prefix="network.")
    for number, optimizer in enumerate(optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{number}.{index}.{name}": value for name, value in state.items()}
    tensors["position"] = torch.tensor(position, dtype=torch.float64)
    with write_atomically(path, REPLACE_EXISTING) as temporary_path:
        save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, temporary_path)


def load_checkpoint(path: Path, network: nn.Module, optimizers: Sequence[Optimizer] = ()) -> Position:
    """Restore `network` and `optimizers` in place, and return the stored position."""
    tensors = load_tensors(path)
    load_weights(network, select_prefix(tensors, "network."), path)
    with prefix_errors(path), translate_decode_errors("a training checkpoint"):
        for number, optimizer in enumerate(optimizers):
            _restore_optimizer(optimizer, select_prefix(tensors, f"optimizer.{number}."))
        step, seconds = tensors["position"].tolist()
    return Position(int(step), seconds)


def _restore_optimizer(optimizer: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for key, value in tensors.items():
        index, name = key.split(".")
        # Stored tensors are contiguous, but a fused optimizer needs the parameter's memory format.
        if value.shape == (parameter := parameters[int(index)]).shape:
            value = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
        state.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
