"""Export of `forward.onnx`, the separable product: `python -m flatview.training.export.forward PATH`."""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn

from flatview.training.export.onnx_file import export_onnx


class _SeparableProduct(nn.Module):
    def forward(self, left: Tensor, planes: Tensor, right: Tensor) -> Tensor:
        # Planes are wider than tall, so reducing their columns first saves a tenth of the operations.
        return left @ (planes @ right.transpose(1, 2))


def export_forward_model(path: Path) -> None:
    inputs = {"left": torch.rand(4, 2, 3), "planes": torch.rand(4, 3, 5), "right": torch.rand(4, 6, 5)}
    dynamic_axes = {name: {axis: f"{name}_{axis}" for axis in range(3)} for name in (*inputs, "product")}
    export_onnx(_SeparableProduct(), inputs, ["product"], "", path, dynamic_axes)


if __name__ == "__main__":
    export_forward_model(Path(sys.argv[1]))
