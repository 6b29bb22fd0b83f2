"""View synthesis by backward warping and alpha compositing of depth layers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from flatview.lightfield.views import CENTRE_VIEW_INDEX, GRID_SIZE, RIM_WEIGHTS, VIEW_COUNT, VIEW_OFFSETS
from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.utils.images import to_float32

# Gaussian σ in pixels. At higher frequencies the residual is mostly sensor noise.
_RESIDUAL_BLUR = 0.7
# Of the bilateral filter: diameter in pixels, σ of the colour as a fraction of white, and σ in pixels.
_DENOISING_PARAMETERS = 5, 0.013, 2.0


class Layer(NamedTuple):
    """A depth layer: Lᵥ(p) = Sᵥ(p + d(p)·v), where Sᵥ interpolates from `centre` to `rim` with |v|².

    The fields are arrays in inference and batched tensors in training. Foreground layers are RGBA.
    """

    centre: Any
    rim: Any
    disparity: Any


def compute_sampling_maps(grid: np.ndarray, disparity: np.ndarray, offset: np.ndarray) -> tuple[Any, Any]:
    """Return the (x, y) maps of p + d(p)·offset for `cv2.remap`. `grid` is p as (y, x), shape (2, h, w)."""
    vertical, horizontal = offset.tolist()
    return cv2.scaleAdd(disparity, horizontal, grid[1]), cv2.scaleAdd(disparity, vertical, grid[0])


def composite_over(foreground: np.ndarray, background: np.ndarray) -> None:
    """Blend RGBA `foreground` over RGB `background` in place. Both are uint8, or both float32."""
    alpha = to_float32(cv2.extractChannel(foreground, 3))
    cv2.blendLinear(cv2.cvtColor(foreground, cv2.COLOR_RGBA2RGB), background, alpha, 1 - alpha, background)


def composite_disparity(layers: Sequence[Layer], get_alpha: Callable[[Any], Any]) -> Any:
    """Return the disparity that is visible in the centre view. `get_alpha` selects an image's alpha."""
    disparity = layers[0].disparity
    for layer in layers[1:]:
        disparity = disparity + get_alpha(layer.centre) * (layer.disparity - disparity)
    return disparity


def compute_visible_disparity(layers: Sequence[Layer]) -> np.ndarray:
    """Return `composite_disparity` of NumPy `layers`, whose images have shape (height, width, channels)."""
    return composite_disparity(layers, lambda image: image[..., 3])


def apply_display_gamma(image: np.ndarray, linear: bool) -> np.ndarray:
    """Clip float32 `image` at zero, and encode it with the display gamma if it is `linear`."""
    clipped = cv2.threshold(image, 0, 0, cv2.THRESH_TOZERO)[1]
    return cv2.pow(clipped, 1 / DISPLAY_GAMMA) if linear else clipped


class ViewSynthesizer:
    """Synthesises views from `layers`, which are ordered from back to front."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self.disparity: np.ndarray = compute_visible_disparity(layers)
        self._grid: np.ndarray = np.indices(self.disparity.shape, np.float32)
        self._correction = np.zeros_like(layers[0].centre)

    def synthesize_view(self, index: int) -> np.ndarray:
        """Return the float32 RGB view with the row-major `index`."""
        view, *foregrounds = (self._warp_layer(layer, index) for layer in self._layers)
        for foreground in foregrounds:
            composite_over(foreground, view)
        return cv2.add(view, self._correction, view)

    def synthesize_views(self, linear: bool = False, confidence: np.ndarray | None = None) -> np.ndarray:
        """Return all views as uint8. If the layers are `linear`, encode them with the display gamma.

        `confidence` (height, width) shrinks each pair of opposite views toward its mean, fully where it is 0.
        That removes the parallax, and keeps the blur, which does not depend on the sign of the disparity.
        """
        views = np.empty((VIEW_COUNT, *self._correction.shape), np.uint8)
        weight = None if confidence is None else cv2.cvtColor((1 - confidence) / 2, cv2.COLOR_GRAY2RGB)
        for index in range(CENTRE_VIEW_INDEX):
            view, opposite = self.synthesize_view(index), self.synthesize_view(VIEW_COUNT - 1 - index)
            if weight is not None:
                step = cv2.multiply(opposite - view, weight)
                view += step
                opposite -= step
            _quantize_view(view, linear, views[index])
            _quantize_view(opposite, linear, views[-1 - index])
        _quantize_view(self.synthesize_view(CENTRE_VIEW_INDEX), linear, views[CENTRE_VIEW_INDEX])
        return views.reshape(GRID_SIZE, GRID_SIZE, *self._correction.shape)

    def enforce_data_consistency(self, coded_image: np.ndarray, code: np.ndarray) -> np.ndarray:
        """Add the low-pass filtered residual y − Σ cᵥ Lᵥ / Σ cᵥ to every view, where y is `coded_image`.

        Return Σ cᵥ Lᵥ / Σ cᵥ of the corrected views.
        """
        open_indices = np.flatnonzero(code).tolist()
        encoded_views = sum(map(self.synthesize_view, open_indices)) / len(open_indices)
        correction = cv2.GaussianBlur(coded_image - encoded_views, (0, 0), _RESIDUAL_BLUR)
        self._correction += correction
        return encoded_views + correction

    def subtract_noise(self, mean_view: np.ndarray, weight: np.ndarray, linear: bool = False) -> None:
        """Subtract `weight` (height, width) times the noise of `mean_view` from every view.

        If the layers are `linear`, the filter runs with the display gamma, which preserves shadow detail.
        """
        denoised = cv2.bilateralFilter(apply_display_gamma(mean_view, linear), *_DENOISING_PARAMETERS)
        self._correction += weight[..., None] * (
            cv2.pow(denoised, DISPLAY_GAMMA if linear else 1) - mean_view
        )

    def _warp_layer(self, layer: Layer, index: int) -> np.ndarray:
        rim_weight = float(RIM_WEIGHTS[index])
        source = cv2.addWeighted(layer.centre, 1 - rim_weight, layer.rim, rim_weight, 0)
        maps = compute_sampling_maps(self._grid, layer.disparity, VIEW_OFFSETS[index])
        return cv2.remap(source, *maps, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _quantize_view(view: np.ndarray, linear: bool, output: np.ndarray) -> None:
    cv2.convertScaleAbs(apply_display_gamma(view, linear), output, 255)
