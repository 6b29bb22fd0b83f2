"""Light fields with known disparity, and a network size that keeps training tests fast."""

from functools import cache

import cv2
import numpy as np
from skimage import data

from flatview.lightfield.model import LightFieldModel
from flatview.lightfield.views import shear_views

TINY_UNET_WIDTHS = (8, 4, 4, 4)


@cache
def _load_photo():
    return cv2.resize(data.astronaut(), (192, 192), interpolation=cv2.INTER_AREA)


@cache
def load_bundled_model():
    return LightFieldModel(thread_count=1, device="cpu")


def create_planar_views(disparity, height=64, width=80):
    """Return the 7×7 views of a fronto-parallel photograph at `disparity`."""
    photo = _load_photo()[: height + 40, : width + 60]
    views = shear_views(np.broadcast_to(photo, (7, 7, *photo.shape)), -disparity)
    return views[:, :, 20 : 20 + height, 40 : 40 + width].copy()
