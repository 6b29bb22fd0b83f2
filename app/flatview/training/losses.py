"""The perceptual and adversarial losses of Khan et al. 2019. Each squared norm is computed as a mean."""

import torch
from torch import Tensor
from torch.nn import functional

from flatview.training.networks.vgg import Vgg16Features


def select_random_crop(shape: torch.Size, size: int | None) -> tuple[slice, slice]:
    """Return slices for a square of the last two axes, or for all of them if `size` is None.

    The centre is uniform and the square is then clamped to the image, so that borders are not undersampled.
    """
    if size is None:
        return slice(None), slice(None)
    starts = (min(max(int(torch.randint(n + 1, ())) - size // 2, 0), max(n - size, 0)) for n in shape[-2:])
    rows, columns = (slice(start, start + size) for start in starts)
    return rows, columns


class PerceptualLoss:
    """weight · (‖φ₂₂(x) − φ₂₂(x̂)‖² + ‖φ₄₃(x) − φ₄₃(x̂)‖²) for VGG-16 features φ (equation 4).

    With `crop_size`, only a random square of that size is compared, which is affordable on a CPU.
    """

    def __init__(self, weight: float = 1.0, crop_size: int | None = None, standardise: bool = True) -> None:
        self._vgg, self._weight, self._crop_size = Vgg16Features(4, standardise), weight, crop_size

    def __call__(self, image: Tensor, ground_truth: Tensor) -> Tensor:
        rows, columns = select_random_crop(image.shape, self._crop_size)
        actual, expected = (self._vgg(batch[..., rows, columns]) for batch in (image, ground_truth))
        fine, coarse = (functional.mse_loss(actual[i].float(), expected[i].float()) for i in (1, 3))
        return self._weight * (fine + coarse)


def compute_adversarial_loss(fake_logits: Tensor) -> Tensor:
    """Return −log D(x̂) (equation 5)."""
    return functional.softplus(-fake_logits.float()).mean()


def compute_discriminator_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """Return −log D(x) − log(1 − D(x̂)) (equation 7)."""
    return compute_adversarial_loss(real_logits) + compute_adversarial_loss(-fake_logits)
