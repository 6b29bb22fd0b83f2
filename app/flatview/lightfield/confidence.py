"""Confidence in an estimated disparity, from a second estimate and the sharpness of the image."""

import cv2
import numpy as np

from flatview.utils.images import resize_image

# Statistics are pooled over square cells, then over a Gaussian window. Both sizes are in pixels.
_CELL_SIZE, _WINDOW_STD = 8, 48
_GRADIENT_FLOOR = 1e-6
# Floors of the mean squares, in (pixels per view)². Estimates that agree at zero are not confident.
_DISPARITY_FLOOR, _DISAGREEMENT_FLOOR = 1e-3, 1e-4
# Logistic model on the logarithms of the four statistics, fitted to the PSNR of rendered scenes.
_ODDS_FACTOR, _EXPONENTS = 77, (1.45, -0.7, 1.45, 0.54)


def compute_confidence(image: np.ndarray, disparity: np.ndarray, second_disparity: np.ndarray) -> np.ndarray:
    """Return the fraction of the parallax to keep, float32 (height, width) in [0, 1].

    Its odds are a product of powers of four local mean squares: the mean of the two estimates, half their
    difference, the Laplacian of the RGB `image` relative to its gradient, and the gradient. The first two
    are weighted by the squared gradient, because parallax changes only textured pixels.
    """
    height, width = disparity.shape
    coarse_shape = -(-height // _CELL_SIZE), -(-width // _CELL_SIZE)

    def pool_locally(values: np.ndarray) -> np.ndarray:
        cells = resize_image(values, coarse_shape)
        return cv2.GaussianBlur(cells, (0, 0), _WINDOW_STD / _CELL_SIZE, borderType=cv2.BORDER_REFLECT)

    vertical, horizontal = (cv2.Sobel(image, -1, *order, scale=1 / 8) for order in ((0, 1), (1, 0)))
    weights = _compute_mean_square(vertical) + _compute_mean_square(horizontal) + _GRADIENT_FLOOR
    contrast = pool_locally(weights)
    signal = pool_locally(weights * (disparity + second_disparity) ** 2 / 4) / contrast
    disagreement = pool_locally(weights * (disparity - second_disparity) ** 2 / 4) / contrast
    sharpness = pool_locally(_compute_mean_square(cv2.Laplacian(image, -1))) / contrast
    statistics = signal + _DISPARITY_FLOOR, disagreement + _DISAGREEMENT_FLOOR, sharpness, contrast
    odds = _ODDS_FACTOR * np.prod([x**power for x, power in zip(statistics, _EXPONENTS, strict=True)], 0)
    return cv2.resize(odds / (1 + odds), (width, height))


def _compute_mean_square(image: np.ndarray) -> np.ndarray:
    """Average the squares of the three channels of `image`."""
    return cv2.transform(image * image, np.full((1, 3), 1 / 3))
