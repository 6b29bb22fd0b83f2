"""ONNX export of the paper's generator."""

from pathlib import Path

import torch
from torch import Tensor, nn

from flatview.inference.metadata import ModelMetadata
from flatview.optics.radiometry import NOISE_STD
from flatview.reconstruct.paper_network import INPUT_NAME
from flatview.training.export.onnx_file import export_onnx
from flatview.training.networks.paper import Generator, TrainableInversion
from flatview.utils.output import KEEP_EXISTING, OutputGuard


class _GeneratorWithInversions(nn.Module):
    """Also returns W₁ᵀ before and after training, so that figure 3 can be drawn without torch."""

    def __init__(self, generator: Generator, inversion: TrainableInversion) -> None:
        super().__init__()
        self.generator = generator
        self.inversions = nn.Buffer(torch.stack([inversion.left_start, inversion.left.detach()]))

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        return self.generator(planes), self.inversions


def export_generator(
    generator: Generator, path: Path, metadata: ModelMetadata, guard: OutputGuard = KEEP_EXISTING
) -> float:
    """Write `generator` to `path`, and return the maximum difference between ONNX Runtime and torch."""
    shape = generator.config.crop_shape or generator.config.scene_shape
    planes = torch.randn(1, 4, *shape, generator=torch.Generator().manual_seed(0))
    network: nn.Module = generator
    output_names, input_std = ["picture"], 0.1
    if isinstance(generator.inversion, TrainableInversion):
        network = _GeneratorWithInversions(generator, generator.inversion)
        output_names, input_std = ["picture", "left_inversions"], 2 * NOISE_STD
    inputs = {INPUT_NAME: input_std * planes}
    return export_onnx(network, inputs, output_names, metadata.model_dump_json(), path, guard=guard)
