"""The plane-sweep network: deconvolution by the known code at 16 disparities, and a learned selection.

Attribute names are the keys of stored checkpoints and ONNX initializers.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flatview.lightfield.training.layers import Prediction, create_conv3x3, create_head, to_channels_last
from flatview.lightfield.views import VIEW_OFFSETS
from flatview.lightfield.warp import Layer
from flatview.training.networks.residual import ResidualBlock, ResidualUNet, upsample_bilinear

_PLANE_MAGNITUDES = (0.15, 0.35, 0.57, 0.82, 1.12, 1.48, 1.9, 2.4)
PLANE_DISPARITIES = (*(-magnitude for magnitude in _PLANE_MAGNITUDES[::-1]), *_PLANE_MAGNITUDES)
_PLANE_COUNT = len(PLANE_DISPARITIES)
UNET_WIDTHS = (48, 64, 96, 128)
# Residual blocks per U-Net scale. Those of the coarse scales are cheap and widen the receptive field.
BLOCK_COUNTS = {"sweep": (2, 3, 2, 1), "deep": (2, 5, 4, 2)}
_FILTER_RADIUS = 10
_REGULARIZATION_WEIGHT = 0.008


def compute_wiener_filters(code: Tensor, fft_size: int = 64) -> Tensor:
    """Return H* / (|H|² + λ|ω|²) − 1 for the PSF H of `code` at each plane, shape (16, 1, 21, 21)."""
    axis = 2 * torch.pi * torch.fft.fftfreq(fft_size, device=code.device)
    frequencies = torch.stack(torch.meshgrid(axis, axis, indexing="ij"), -1)
    phases = (frequencies[:, :, None] * code.new_tensor(VIEW_OFFSETS)).sum(-1)
    weights = (code.flatten() / code.sum()).expand_as(phases)
    transfer = torch.stack([torch.polar(weights, phases * d).sum(-1) for d in PLANE_DISPARITIES])
    # H, not H*, because conv2d computes a correlation.
    spectra = transfer / (transfer.abs() ** 2 + _REGULARIZATION_WEIGHT * (frequencies**2).sum(-1))
    size = 2 * _FILTER_RADIUS + 1
    filters = torch.fft.ifft2(spectra - 1).real.roll((_FILTER_RADIUS,) * 2, (1, 2))[:, :size, :size]
    taper = torch.signal.windows.kaiser(size, beta=2.0, device=code.device)
    window = taper[:, None] * taper
    filters = filters * window
    return (filters - filters.sum((1, 2), keepdim=True) * window / window.sum())[:, None]


def compute_plane_weights(disparity: Tensor) -> Tensor:
    """Encode `disparity` (batch, 1, h, w) as linear interpolation weights (batch, 16, h, w) of the planes."""
    planes = disparity.new_tensor(PLANE_DISPARITIES)[:, None, None]
    fractions = ((disparity - planes[:-1]) / planes.diff(dim=0)).clamp(0, 1)
    return -F.pad(F.pad(fractions, (0, 0, 0, 0, 1, 0), value=1), (0, 0, 0, 0, 0, 1)).diff(dim=1)


def _compute_squared_gradient(images: Tensor) -> Tensor:
    """Use convolutions, which ONNX Runtime runs faster than slicing."""
    kernel = images.new_tensor([[-1, 0], [1, 0]]).expand(_PLANE_COUNT, 1, 2, 2)
    dy, dx = (F.conv2d(images, weight.contiguous(), groups=_PLANE_COUNT) for weight in (kernel, kernel.mT))
    return dy * dy + dx * dx


def _compute_plane_softmax(logits: Tensor) -> Tensor:
    """Avoid ONNX Runtime's Softmax, which is slow on any axis but the last."""
    exponentials = (logits - logits.detach().amax(1, keepdim=True)).exp()
    return exponentials / exponentials.sum(1, keepdim=True)


def _concatenate_like(template: Tensor, *tensors: Tensor) -> Tensor:
    return to_channels_last(torch.cat([tensor.to(template) for tensor in tensors], 1))


class SweepNetwork(nn.Module):
    """Predicts two layers: the farthest and the nearest surface in each pixel's neighbourhood."""

    filters: Tensor

    def __init__(self, code: Tensor, block_counts: Sequence[int]) -> None:
        super().__init__()
        width = UNET_WIDTHS[0]
        self.register_buffer("filters", compute_wiener_filters(code))
        self.first = create_conv3x3(_PLANE_COUNT + 16, width)
        self.body = ResidualUNet(UNET_WIDTHS, block_counts)
        self.choose = nn.Conv2d(width, _PLANE_COUNT, 1)  # logits of the visible surface
        self.split = nn.Conv2d(width, 2 * _PLANE_COUNT, 1)  # logit offsets of the two layers
        self.join = nn.Conv2d(width + _PLANE_COUNT + 44, width, 1)
        self.refine = nn.Sequential(ResidualBlock(width), ResidualBlock(width), create_head(width, 4 * 13))

    def forward(self, coded: Tensor) -> Prediction:
        with torch.autocast(coded.device.type, enabled=False):
            grey = 4 * coded.mean(1, keepdim=True) - 2
            high_pass = coded - upsample_bilinear(F.avg_pool2d(coded, 2))
            amplitude = F.avg_pool2d(high_pass.abs().mean(1, True), 2)
            contrast = upsample_bilinear(F.avg_pool2d(amplitude, 3, 1, 1)) + 0.004
            details, costs = self._sweep_planes(coded.detach(), contrast.detach())
            image_features = F.pixel_unshuffle(torch.cat([high_pass / contrast, grey], 1), 2)
        features = self.body(self.first(_concatenate_like(coded, costs, image_features)))
        visible_logits = self.choose(features).float()
        logits = [visible_logits, *(visible_logits + x for x in self.split(features).float().chunk(2, 1))]
        probabilities = [_compute_plane_softmax(x) for x in logits]
        planes = coded.new_tensor(PLANE_DISPARITIES)[:, None, None]
        visible, far, near = (upsample_bilinear((p * planes).sum(1, keepdim=True)) for p in probabilities)
        # The view loss reaches the probabilities only through the disparities, which is much cheaper.
        probabilities = [p.detach() for p in probabilities]
        back_detail, front_detail = (
            (details * upsample_bilinear(p.contiguous())[:, None]).sum(2) for p in probabilities[1:]
        )

        images = torch.cat([16 * back_detail, 16 * front_detail, 16 * high_pass, grey, visible], 1)
        inputs = _concatenate_like(features, features, 4 * probabilities[0], F.pixel_unshuffle(images, 2))
        outputs = F.pixel_shuffle(self.refine(self.join(inputs)).float().contiguous(), 2)
        residual, back_residual, rim_offset, detail_gain, alpha, shifts = outputs.split([3, 3, 3, 1, 1, 2], 1)
        shifts = upsample_bilinear(F.avg_pool2d(shifts, 2)) / 4
        base, rim_offset, alpha = coded + residual / 16, rim_offset / 16, (2 * alpha).sigmoid()
        back = base + back_detail * (1 + detail_gain) + back_residual / 8
        front = base + front_detail * (1 + detail_gain)
        front, front_rim = torch.cat([front, alpha], 1), torch.cat([front + rim_offset, alpha], 1)
        back_layer = Layer(back, back + rim_offset, far + shifts[:, :1])
        return Prediction([back_layer, Layer(front, front_rim, near + shifts[:, 1:])], logits)

    def _sweep_planes(self, coded: Tensor, contrast: Tensor) -> tuple[Tensor, Tensor]:
        """Return the detail that each plane's deconvolution adds, and a gradient-sparsity cost volume.

        The PSFs of opposite disparities differ only in phase, so their costs become a sum and a difference.
        """
        padded_channels = F.pad(coded, (_FILTER_RADIUS,) * 4, "replicate").split(1, 1)
        details = [F.conv2d(channel, self.filters) for channel in padded_channels]
        pairs = zip(details, coded.split(1, 1), strict=True)
        red, green, blue = (_compute_squared_gradient(detail + channel) for detail, channel in pairs)
        gradient = F.pad(red + green + blue, (0, 1, 0, 1), "replicate")
        costs = F.avg_pool2d((gradient + 3 * (1e-4 + contrast**2)).log(), 2)
        far, near = costs[:, : _PLANE_COUNT // 2].flip(1), costs[:, _PLANE_COUNT // 2 :]
        total = far + near
        return torch.stack(details, 1), torch.cat([total - total.mean(1, keepdim=True), 4 * (near - far)], 1)
