"""The networks of Naveen (2018): REDNet for the centre view, then an encoder-decoder for disparity.

Attribute names are the keys of stored checkpoints and ONNX initializers.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flatview.lightfield.training.layers import Prediction, create_conv3x3, create_head, to_channels_last
from flatview.lightfield.warp import Layer
from flatview.training.networks.residual import ResidualBlock, fold_blocks, upsample_bilinear


class RedNet(nn.Module):
    """Symmetric convolutions and deconvolutions with a skip connection every two layers (Mao et al. 2016).

    The outermost pair has stride 2, which divides the computation by 4.
    """

    def __init__(self, width: int = 32, pair_count: int = 4) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, width, 4, 2, 1)
        self.encoder = nn.ModuleList(create_conv3x3(width, width) for _ in range(pair_count))
        self.decoder = nn.ModuleList(nn.ConvTranspose2d(width, width, 3, 1, 1) for _ in range(pair_count))
        self.last = nn.ConvTranspose2d(width, 3, 4, 2, 1, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, coded: Tensor) -> Tensor:
        features, skips = F.relu(self.first(to_channels_last(4 * coded - 2))), []
        for index, layer in enumerate(self.encoder):
            if index % 2 == 0:
                skips.append(features)
            features = F.relu(layer(features))
        for index, layer in enumerate(self.decoder):
            features = layer(features)
            features = F.relu(features + skips.pop() if index % 2 else features)
        return coded + self.last(features).float() / 8


class EncoderDecoder(nn.Module):
    """Strided convolutions and deconvolutions, with a skip connection at each scale."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        levels = list(pairwise(widths))
        self.down = nn.ModuleList(
            nn.Sequential(create_conv3x3(fine, coarse, 2), nn.ReLU(inplace=True), ResidualBlock(coarse))
            for fine, coarse in levels
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in levels[::-1])
        self.merge = nn.ModuleList(create_conv3x3(fine, fine) for fine, _ in levels[::-1])
        fold_blocks(self)  # the paper uses no batch normalisation

    def forward(self, features: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for up, merge in zip(self.up, self.merge, strict=True):
            features = up(features) + skips.pop()
            features = features + merge(F.relu(features))
        return features


class DisparityNet(nn.Module):
    """Predicts disparity by four convolutions on the concatenated decoder and first-layer features."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.first = nn.Conv2d(6, width, 4, 2, 1)
        self.body = EncoderDecoder([width, 48, 64])
        self.last = nn.Sequential(
            *(nn.Conv2d(2 * width, 16, 1), nn.ReLU()),
            *(create_conv3x3(16, 16), nn.ReLU()),
            *(create_conv3x3(16, 16), nn.ReLU()),
            create_head(16, 1),
        )

    def forward(self, coded: Tensor, centre: Tensor) -> Tensor:
        # The depth cue is the small difference between the two images, so it is amplified.
        inputs = to_channels_last(torch.cat([4 * centre - 2, 16 * (coded - centre)], 1))
        features = F.relu(self.first(inputs))
        return upsample_bilinear(self.last(torch.cat([self.body(features), features], 1)).float())


class PaperNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rednet, self.disparity = RedNet(), DisparityNet()

    def forward(self, coded: Tensor, true_centre: Tensor | None = None) -> Prediction:
        centre = self.rednet(coded) if true_centre is None else true_centre
        return Prediction([Layer(centre, centre, self.disparity(coded, centre))])
