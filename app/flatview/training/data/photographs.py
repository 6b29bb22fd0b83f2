"""Listing, loading and cropping of training photographs."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from flatview.io.images import IMAGE_SUFFIXES, read_image
from flatview.utils.errors import ParameterError
from flatview.utils.files import list_files
from flatview.utils.images import resize_image, to_uint8

SCENE_SIZE = 256
PHOTOGRAPH_SIZE = 320  # of the shorter side, in memory
_MAX_PHOTOGRAPH_COUNT = 10_000  # 3 GB


def list_photographs(paths: Sequence[Path]) -> list[Path]:
    """Return the files in `paths`, with directories expanded. Duplicates stay, to be sampled more often."""
    files = [
        file for path in paths for file in (list_files(path, IMAGE_SUFFIXES) if path.is_dir() else [path])
    ]
    if not 2 <= (count := len(set(files))) <= _MAX_PHOTOGRAPH_COUNT:
        raise ParameterError(f"training requires 2 to {_MAX_PHOTOGRAPH_COUNT:,} photographs; got {count:,}")
    return files


def load_photographs(files: Sequence[Path]) -> list[np.ndarray]:
    """Return uint8 RGB images whose shorter side is PHOTOGRAPH_SIZE. Duplicate files share one array."""

    def load_photograph(file: Path) -> np.ndarray:
        image = to_uint8(read_image(file))
        height, width = (round(size * PHOTOGRAPH_SIZE / min(image.shape[:2])) for size in image.shape[:2])
        return resize_image(image, (height, width))

    photographs = {file: load_photograph(file) for file in set(files)}
    return [photographs[file] for file in files]


def crop_randomly(photograph: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random square crop, randomly flipped or transposed, shape (SCENE_SIZE, SCENE_SIZE, 3)."""
    size = int(min(photograph.shape[:2]) * (1 - 0.3 * rng.random() ** 2))
    top, left = (rng.integers(length - size + 1) for length in photograph.shape[:2])
    crop = cv2.resize(photograph[top : top + size, left : left + size], (SCENE_SIZE, SCENE_SIZE))
    if rng.random() < 0.15:
        crop = cv2.transpose(crop)
    return cv2.flip(crop, 1) if rng.random() < 0.5 else crop
