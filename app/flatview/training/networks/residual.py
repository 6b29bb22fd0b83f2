"""The residual U-Net of the bundled networks, and the folding of its batch norms."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

BATCH_NORM_FREEZE_PROGRESS = 0.85
_INITIAL_GAIN = 0.1
_KERNEL_RMS = 0.05  # the equilibrium of Muon's updates and its weight decay


def create_convolution(
    input_channels: int, output_channels: int, kernel_size: int = 3, stride: int = 1, gain: float = 1.0
) -> nn.Conv2d:
    """Return a padded convolution whose initial weights scale the RMS of its input by `gain`."""
    padding = (kernel_size - stride) // 2
    layer = nn.Conv2d(input_channels, output_channels, kernel_size, stride, padding)
    nn.init.normal_(layer.weight, std=gain / (input_channels * kernel_size**2) ** 0.5)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


def upsample_bilinear(images: Tensor) -> Tensor:
    """Double the height and width of `images`."""
    return functional.interpolate(images, scale_factor=2.0, mode="bilinear")


def _create_batch_norm(width: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(width, momentum=0.03)


def _compute_relative_rms(kernels: Tensor) -> Tensor:
    return kernels.square().mean((1, 2, 3), keepdim=True).sqrt() / _KERNEL_RMS


class ResidualBlock(nn.Module):
    """x + gain · conv(relu(norm(conv(x)))). The batch norm prevents dead ReLUs in long runs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = create_convolution(width, width), create_convolution(width, width)
        self.norm: nn.Module = _create_batch_norm(width)
        self.gain: Tensor | None = nn.Parameter(torch.full((width, 1, 1, 1), _INITIAL_GAIN))

    def forward(self, features: Tensor) -> Tensor:
        hidden = functional.relu(self.norm(self.first(features)), inplace=True)
        kernel = self.second.weight if self.gain is None else self.second.weight * self.gain
        return features + functional.conv2d(hidden, kernel, self.second.bias, padding=1)

    @torch.no_grad()
    def fold(self) -> None:
        """Merge the batch norm and the gain into the kernels, without changing the output."""
        if isinstance(self.norm, nn.BatchNorm2d) and self.gain is not None:
            self.first = fuse_conv_bn_eval(self.first.eval(), self.norm.eval())
            self.second.weight.mul_(self.gain)
            self.norm, self.gain = nn.Identity(), None
            # With equal norms, one learning rate suits both kernels in fine-tuning.
            balance = (self.second.weight.norm() / self.first.weight.norm()).sqrt()
            for parameter in self.first.parameters():
                parameter.mul_(balance)
            self.second.weight.div_(balance)

    @torch.no_grad()
    def unfold(self, features: Tensor) -> None:
        """Restore a gain and a batch norm with the statistics of `features`, without changing the output."""
        scales = _compute_relative_rms(self.first.weight).clamp(min=1e-6)
        self.first.weight.div_(scales)
        self.first.get_parameter("bias").div_(scales.flatten())
        norm = _create_batch_norm(len(scales)).to(features.device).eval()
        norm.running_var, norm.running_mean = torch.var_mean(self.first(features), (0, 2, 3))
        deviation = (norm.running_var + norm.eps).sqrt()
        norm.bias.copy_(norm.running_mean / deviation)
        self.second.weight.mul_((scales.flatten() * deviation)[:, None, None])
        gain = _compute_relative_rms(self.second.weight).clamp(min=_INITIAL_GAIN)
        self.second.weight.div_(gain)
        self.norm, self.gain = norm, nn.Parameter(gain)


class ResidualUNet(nn.Module):
    """A U-Net with additive skip connections. Each level's blocks are split between encoder and decoder."""

    def __init__(self, widths: Sequence[int], block_counts: Sequence[int]) -> None:
        super().__init__()

        def create_level(width: int, block_count: int) -> nn.Sequential:
            return nn.Sequential(*(ResidualBlock(width) for _ in range(block_count)))

        levels, transitions = list(zip(widths, block_counts, strict=True)), list(pairwise(widths))
        self.before = nn.ModuleList(create_level(width, count // 2) for width, count in levels)
        self.after = nn.ModuleList(create_level(width, count - count // 2) for width, count in levels)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in transitions)
        self.up = nn.ModuleList(create_convolution(coarse, fine, 1, gain=0.5) for fine, coarse in transitions)

    def forward(self, features: Tensor, side_input: Tensor | None = None, depth: int = 0) -> Tensor:
        """Return features of the input's shape. `side_input` is added at half resolution."""
        features = self.before[depth](features)
        if depth < len(self.down):
            coarse = self.down[depth](features)
            coarse = self(coarse if side_input is None else coarse + side_input, None, depth + 1)
            features = features + functional.interpolate(self.up[depth](coarse), scale_factor=2.0)
        return self.after[depth](features)


def fold_blocks(network: nn.Module) -> None:
    """Fold every residual block of `network` in place, for inference."""
    for block in list(network.modules()):
        if isinstance(block, ResidualBlock):
            block.fold()


@torch.no_grad()
def unfold_blocks(network: nn.Module, *sample_inputs: Tensor) -> None:
    """Restore the batch norms of a folded `network` from the activations of `sample_inputs`."""
    with ExitStack() as hooks:
        for block in network.modules():
            if isinstance(block, ResidualBlock):
                hooks.enter_context(
                    block.register_forward_pre_hook(lambda module, inputs: module.unfold(*inputs))
                )
        network.eval()(*sample_inputs)


def add_missing_blocks(network: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `weights` plus near-identity weights for each block of `network` that they lack."""
    missing_weights = {
        f"{block_name}.{name}": tensor / 1000 if name.startswith("second.") else tensor
        for block_name, block in network.named_modules()
        if isinstance(block, ResidualBlock) and f"{block_name}.first.weight" not in weights
        for name, tensor in block.state_dict().items()
    }
    return {**missing_weights, **weights}


def freeze_batch_norm(network: nn.Module, progress: float) -> None:
    """Use running statistics from BATCH_NORM_FREEZE_PROGRESS on, so that training ends as exported."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train(progress < BATCH_NORM_FREEZE_PROGRESS)
