"""The convolutional layers of VGG-16 (Simonyan and Zisserman 2015), with torchvision's ImageNet weights."""

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import Tensor, nn

from flatview.utils.errors import FlatviewError, format_error

REPOSITORY = "timm/vgg16.tv_in1k"
STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # (width, convolution count) between poolings
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_pretrained_weights() -> dict[str, Tensor]:
    """Return the weights of the convolutional layers. The first call downloads 550 MB."""
    try:
        path = hf_hub_download(REPOSITORY, "model.safetensors")
    except Exception as error:
        cause = format_error(error)[:200]
        raise FlatviewError(f"cannot download {REPOSITORY} from Hugging Face: {cause}") from error
    with safe_open(path, "pt") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names if name.startswith("features.")}


class Vgg16Features(nn.Module):
    """Maps RGB in [0, 1] to the last activation of each of the first `stage_count` stages. Frozen."""

    def __init__(self, stage_count: int, standardise: bool = True) -> None:
        super().__init__()
        statistics = torch.tensor([_IMAGENET_MEAN, _IMAGENET_STD] if standardise else [[0.0] * 3, [1.0] * 3])
        self.mean, self.std = (nn.Buffer(values.view(3, 1, 1), persistent=False) for values in statistics)
        self.features = nn.Sequential()
        self._output_layers = []
        channels = 3
        for width, convolution_count in STAGES[:stage_count]:
            if self.features:
                self.features.append(nn.MaxPool2d(2))
            for _ in range(convolution_count):
                self.features.extend([nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)])
                channels = width
            self._output_layers.append(self.features[-1])
        weights = load_pretrained_weights()
        self.load_state_dict({name: weights[name] for name in self.state_dict()})
        self.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.mean.device != images.device:
            self.to(images.device)  # the trainer moves only the modules of the checkpoint
        features = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        outputs = []
        for layer in self.features:
            features = layer(features)
            if layer in self._output_layers:
                outputs.append(features)
        return outputs
