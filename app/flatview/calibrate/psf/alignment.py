"""Registration of ground-truth images to reconstructions. Matrices map (x, y) in the former to the latter."""

from collections.abc import Sequence

import cv2
import numpy as np

from flatview.utils.errors import CalibrationError
from flatview.utils.images import resize_image

FLIPS = {"none": (1, 1), "horizontal": (-1, 1), "vertical": (1, -1), "both": (-1, -1)}  # signs of x and y
_SEARCH_SIZE = 160  # of the longer axis of the frame
_SEARCH_SCALES = np.geomspace(0.12, 1, 48)  # of the largest rectangle that fits the frame
_MIN_CORRELATION = 0.3
_MAX_CORNER_SHIFT = 0.1  # of the image's size
_MIN_CORRELATION_GAIN = 0.003
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 60, 1e-5)


def create_scaling_matrix(shape: tuple[int, ...], new_shape: tuple[int, ...]) -> np.ndarray:
    """Return the 3×3 map of pixel centres under resizing."""
    y_scale, x_scale = np.divide(new_shape[:2], shape[:2])
    return np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])


def create_flip_matrix(flip: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return the 3×3 map that mirrors an image of `shape` in place."""
    matrix = np.diag([*FLIPS[flip], 1.0])
    matrix[:2, 2] = (np.array(FLIPS[flip]) < 0) * (np.array(shape[1::-1]) - 1)
    return matrix


def _extract_detail(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return band-passed luminance, which fall-off and haze hardly affect."""
    grey = image.mean(axis=2)
    return cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), sigma)


def _check_correlation(correlation: float) -> None:
    if not correlation >= _MIN_CORRELATION:
        raise CalibrationError(
            f"the pictures do not appear in the reconstructions (correlation {correlation:.2f}); "
            "check that the PSF and the pairs are from the same camera, and that they are paired correctly"
        )


def locate_images(scenes: Sequence[np.ndarray], images: Sequence[np.ndarray]) -> tuple[tuple[int, ...], str]:
    """Return the rectangle (top, left, height, width) and the flip at which `scenes` show `images`."""
    scale = min(_SEARCH_SIZE / max(scenes[0].shape), 1)
    shape = round(scale * len(scenes[0])), round(scale * scenes[0].shape[1])
    details = [_extract_detail(resize_image(scene, shape), 4) for scene in scenes]
    largest = np.array(images[0].shape[:2]) * np.min(np.divide(shape, images[0].shape[:2]))
    candidates = []
    for height, width in np.unique(np.rint(_SEARCH_SCALES[:, None] * largest).astype(int), axis=0).tolist():
        templates = [_extract_detail(resize_image(image, (height, width)), 4) for image in images]
        for flip, (x_sign, y_sign) in FLIPS.items():
            scores = np.mean(
                [
                    cv2.matchTemplate(detail, template[::y_sign, ::x_sign].copy(), cv2.TM_CCOEFF_NORMED)
                    for detail, template in zip(details, templates, strict=True)
                ],
                axis=0,
            )
            _, score, _, (left, top) = cv2.minMaxLoc(scores)
            # A small template matches by chance more easily.
            candidates.append((score * (height * width) ** 0.25, score, (top, left, height, width), flip))
    _, score, rectangle, flip = max(candidates)
    _check_correlation(score)
    return tuple(int(value / scale) for value in rectangle), flip


def refine_alignment(scenes: Sequence[np.ndarray], images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the 3×3 affine map for nearly aligned pairs, or the identity if that matches as well."""
    height, width = shape = images[0].shape[:2]
    pairs = [
        [_extract_detail(item, min(shape) / 12) for item in pair] for pair in zip(images, scenes, strict=True)
    ]
    corners = np.array([[0, 0, width, width], [0, height, 0, height], [1, 1, 1, 1]])

    def compute_correlation(matrix: np.ndarray) -> float:
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC
        warped = (
            cv2.warpAffine(scene, matrix, (width, height), None, flags, cv2.BORDER_REPLICATE)
            for _, scene in pairs
        )
        return float(
            np.mean([cv2.computeECC(image, scene) for (image, _), scene in zip(pairs, warped, strict=True)])
        )

    matrices = []
    for image, scene in pairs:
        matrix = np.eye(2, 3, dtype=np.float32)
        try:
            for motion, blur_size in (
                (cv2.MOTION_TRANSLATION, 31),
                (cv2.MOTION_AFFINE, 15),
                (cv2.MOTION_AFFINE, 3),
            ):
                cv2.findTransformECC(
                    image, scene, matrix, motion, _ECC_CRITERIA, np.ones(shape, np.uint8), blur_size
                )
        except cv2.error:  # no convergence
            continue
        if np.abs(matrix @ corners - corners[:2]).max() < _MAX_CORNER_SHIFT * max(shape):
            matrices.append(matrix)
    identity = np.eye(2, 3, dtype=np.float32)
    median = np.median([matrix @ corners for matrix in matrices or [identity]], axis=0) @ np.linalg.pinv(
        corners
    )
    before, after = compute_correlation(identity), compute_correlation(median)
    _check_correlation(max(before, after))
    return np.vstack([median if after > before + _MIN_CORRELATION_GAIN else identity, [0, 0, 1]])
