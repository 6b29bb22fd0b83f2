"""The paper's network in eager PyTorch, as its authors run it: the baseline of the speed benchmark."""

import math
from collections.abc import Callable

import numpy as np
import torch
from skimage import transform

from flatview.optics.bayer import get_plane_views
from flatview.optics.calibration import Calibration
from flatview.optics.frame import FULL_SCALE
from flatview.optics.preprocessing import subtract_means
from flatview.training.export.published import PUBLISHED_GEOMETRY
from flatview.training.networks.paper import Generator


def create_eager_flatnet(calibration: Calibration) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from a 1024×1280 raw frame to RGB: scikit-image's rotation, then 59 M parameters.

    The U-Net's weights are random, which does not affect its run time.
    """
    generator = Generator().eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    generator.inversion.initialize_matrices(calibration.left[1], calibration.right[1])
    rotation = transform.SimilarityTransform(rotation=math.radians(PUBLISHED_GEOMETRY.angle))

    @torch.no_grad()
    def reconstruct_image(raw: np.ndarray) -> np.ndarray:
        views = get_plane_views(raw, PUBLISHED_GEOMETRY.bayer)
        planes = np.stack([transform.warp(view / FULL_SCALE, rotation) for view in views])
        centred_planes = torch.from_numpy(subtract_means(planes[:, 6:506, 10:630])).float()
        image = generator(centred_planes[None])[0].permute(1, 2, 0).numpy()
        return (image - image.min()) / np.ptp(image)

    return reconstruct_image
