"""Aperture codes and the coded-aperture forward model."""

import re
from typing import Any

import numpy as np

from flatview.lightfield.views import GRID_SIZE, VIEW_COUNT
from flatview.utils.errors import ParameterError
from flatview.utils.images import to_float32, to_uint8

# Noise standard deviation at full aperture, as a fraction of full scale.
DEFAULT_NOISE = 0.002
_CHUNK_ROW_COUNT = 16
_MASK_BORDER_CELLS = 3


def parse_code(text: str) -> np.ndarray:
    """Parse 49 binary digits in row-major order (1 is an open cell), ignoring whitespace and commas."""
    digits = re.sub(r"[\s,]", "", text)
    if not re.fullmatch(f"[01]{{{VIEW_COUNT}}}", digits) or "1" not in digits:
        raise ParameterError(
            f"code must be {VIEW_COUNT} digits, each 0 or 1, with at least one 1; got {text[:70]!r}"
        )
    return np.array(list(digits), np.float32).reshape(GRID_SIZE, GRID_SIZE)


def format_code(code: np.ndarray) -> str:
    return " ".join("".join(str(int(cell)) for cell in row) for row in code)


# Asymmetric, so that the PSF encodes the sign of the disparity, with its centroid near the centre.
COMET_CODE = parse_code("0000000 0110000 0111000 0011000 0000000 0000001 0000011")


def create_code(name: str, seed: int = 0) -> np.ndarray:
    """Return the code for `name`: "comet", "random" (25 open cells) or 49 binary digits."""
    if name == "random":
        permutation = np.random.default_rng(seed).permutation(VIEW_COUNT)
        return (permutation <= VIEW_COUNT // 2).astype(np.float32).reshape(GRID_SIZE, GRID_SIZE)
    return COMET_CODE if name == "comet" else parse_code(name)


def apply_code(views: Any, code: Any, noise: Any) -> Any:
    """Compute y = Σ cᵥ Lᵥ / Σ cᵥ + n·√(49 / Σ cᵥ) in NumPy or torch, for `views` (..., cells, samples).

    `noise` is n, the noise at full aperture. The square root models the shot noise of the blocked light.
    """
    open_area = code.sum(-1)[..., None]
    return (code / open_area) @ views + noise * (VIEW_COUNT / open_area) ** 0.5


def encode_views(
    views: np.ndarray, code: np.ndarray, noise: float = DEFAULT_NOISE, seed: int = 0
) -> np.ndarray:
    """Simulate the uint8 RGB image of `views` through `code`, with Gaussian noise."""
    if not 0 <= noise <= 1:
        raise ParameterError(f"noise must be from 0 to 1 of full scale; got {noise:g}")
    rng, chunks = np.random.default_rng(seed), []
    for top in range(0, views.shape[2], _CHUNK_ROW_COUNT):
        chunk = to_float32(views[:, :, top : top + _CHUNK_ROW_COUNT]).reshape(VIEW_COUNT, -1)
        noise_samples = noise * rng.standard_normal(chunk.shape[1], np.float32)
        chunks.append(to_uint8(apply_code(chunk, code.ravel(), noise_samples)))
    return np.concatenate(chunks).reshape(views.shape[2:])


def create_mask_svg(code: np.ndarray, aperture_mm: float) -> str:
    """Draw `code` at physical size, `aperture_mm` across its 7 cells, in an opaque plate.

    The top left corner of the plate is chamfered to mark its orientation.
    """
    if not 0 < aperture_mm <= 1000:
        raise ParameterError(f"aperture_mm must be between 0 and 1000 mm; got {aperture_mm:g}")
    plate_size = GRID_SIZE + 2 * _MASK_BORDER_CELLS
    size = f"{aperture_mm * plate_size / GRID_SIZE:.6g}mm"
    cells = np.argwhere(code) + _MASK_BORDER_CELLS
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{size}" height="{size}"',
        f'     viewBox="0 0 {plate_size} {plate_size}" shape-rendering="crispEdges">',
        f"  <title>Aperture code {format_code(code)}, {aperture_mm:g} mm across</title>",
        f'  <polygon points="1,0 {plate_size},0 {plate_size},{plate_size} 0,{plate_size} 0,1" fill="black"/>',
        *(f'  <rect x="{column}" y="{row}" width="1" height="1" fill="white"/>' for row, column in cells),
        "</svg>\n",
    ]
    return "\n".join(lines)
