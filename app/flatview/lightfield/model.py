"""Reconstruction of 49 views and a disparity map from one coded image, with an ONNX network."""

import itertools
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from pydantic import BaseModel, ValidationError

from flatview.inference.session import Device, OnnxModel, get_bundled_model_path
from flatview.io.versions import check_format_version
from flatview.lightfield.aperture import parse_code
from flatview.lightfield.confidence import compute_confidence
from flatview.lightfield.views import LightField, check_view_shape
from flatview.lightfield.warp import Layer, ViewSynthesizer, apply_display_gamma, compute_visible_disparity
from flatview.utils.errors import FileFormatError, ParameterError, prefix_errors
from flatview.utils.images import to_float32

FORMAT_VERSION = 2
DEFAULT_MODEL = "lightfield.onnx"
# The networks downsample by 2 four times.
SIZE_MULTIPLE = 16
TILE_SIZE, _TILE_OVERLAP = 640, 96
# Below one half, because the rotated image of the second pass has a reversed occlusion order.
_SECOND_PASS_WEIGHT = 0.3


class _MetadataHeader(BaseModel):
    kind: Literal["lightfield"]
    version: int


class LightFieldMetadata(_MetadataHeader):
    """Schema of the JSON in a model file. The field names are the stored keys."""

    network: str
    code: str


class LightFieldModel:
    """A trained network and the aperture code that it was trained for. `path` defaults to the bundled one."""

    def __init__(self, path: Path | None = None, thread_count: int | None = None, device: Device = "auto"):
        self._network = OnnxModel(path or get_bundled_model_path(DEFAULT_MODEL), thread_count, device)
        self.path = self._network.path
        with prefix_errors(self.path):
            self.metadata = _parse_metadata(self._network.metadata)
            self.code = parse_code(self.metadata.code)

    def reconstruct_light_field(
        self, coded_image: np.ndarray, true_centre: np.ndarray | None = None, linear: bool = False
    ) -> LightField:
        """Reconstruct the light field of the RGB `coded_image`.

        `true_centre` is the ground-truth centre view, which only models trained with it read.
        If `coded_image` is `linear`, the views are encoded with the display gamma.
        """
        check_view_shape(coded_image.shape)
        images = [to_float32(coded_image)]
        if "true_centre" in self._network.input_shapes:
            if true_centre is None:
                raise ParameterError(f"{self.path}: needs the true centre view, so it can only be evaluated")
            images.append(to_float32(true_centre))
        layers = self.estimate_layers(*images)
        if self.metadata.network != "paper":
            return self._refine_light_field(layers, images[0], linear)
        synthesizer = ViewSynthesizer(layers)
        return LightField(synthesizer.synthesize_views(linear), synthesizer.disparity)

    def estimate_layers(self, *images: np.ndarray) -> list[Layer]:
        """Run the network once on its float32 RGB inputs, and return the layers from back to front.

        Overlapping tiles bound the memory use.
        """
        shape = images[0].shape
        outputs: list[np.ndarray] = []
        for top, left in itertools.product(range(0, shape[0], TILE_SIZE), range(0, shape[1], TILE_SIZE)):
            bottom, right = top + TILE_SIZE, left + TILE_SIZE
            y, x = min(top, _TILE_OVERLAP), min(left, _TILE_OVERLAP)
            region = np.s_[top - y : bottom + _TILE_OVERLAP, left - x : right + _TILE_OVERLAP]
            tiles = self._run_network([image[region] for image in images])
            outputs = outputs or [np.empty(shape[:2] + tile.shape[2:], np.float32) for tile in tiles]
            for output, tile in zip(outputs, tiles, strict=True):
                output[top:bottom, left:right] = tile[y : y + TILE_SIZE, x : x + TILE_SIZE]
        return [Layer(*outputs[index : index + 3]) for index in range(0, len(outputs), 3)]

    def _refine_light_field(self, layers: list[Layer], image: np.ndarray, linear: bool) -> LightField:
        """Blend a second disparity estimate into `layers`, and shrink the parallax where it is uncertain."""
        disparity, second_disparity = (
            compute_visible_disparity(layers),
            self._estimate_reversed_disparity(image),
        )
        confidence = compute_confidence(apply_display_gamma(image, linear), disparity, second_disparity)
        shift = _SECOND_PASS_WEIGHT * (second_disparity - disparity)
        synthesizer = ViewSynthesizer([layer._replace(disparity=layer.disparity + shift) for layer in layers])
        # Where the confidence is low, the disparity is small and the coded views approximate the mean view.
        mean_view = synthesizer.enforce_data_consistency(image, self.code)
        synthesizer.subtract_noise(mean_view, 1 - confidence, linear)
        return LightField(synthesizer.synthesize_views(linear, confidence), synthesizer.disparity)

    def _estimate_reversed_disparity(self, image: np.ndarray) -> np.ndarray:
        """Estimate the disparity from `image` rotated by 180°, a coded image of the opposite disparities.

        An estimate that follows the PSF changes sign with the rotation. One that follows the scene's
        appearance, such as soft edges, does not, and so contradicts the first pass.
        """
        # A code that equals its transpose also fits the transposed image, whose errors are less correlated.
        axes = (1, 0) if np.array_equal(self.code, self.code.T) else (0, 1)
        layers = self.estimate_layers(image[::-1, ::-1].transpose(*axes, 2))
        return np.ascontiguousarray(-compute_visible_disparity(layers).transpose(axes)[::-1, ::-1])

    def _run_network(self, images: list[np.ndarray]) -> list[np.ndarray]:
        height, width = images[0].shape[:2]
        padding = ((0, 0), (0, -height % SIZE_MULTIPLE), (0, -width % SIZE_MULTIPLE))
        # Reflection padding would mirror the PSF, which indicates the opposite disparity.
        batches = [np.pad(image.transpose(2, 0, 1), padding, "edge")[None] for image in images]
        inputs = dict(zip(self._network.input_shapes, map(np.ascontiguousarray, batches), strict=True))
        return [cv2.merge(list(output[0, :, :height, :width])) for output in self._network.run(inputs)]


def _parse_metadata(text: str) -> LightFieldMetadata:
    try:
        version = _MetadataHeader.model_validate_json(text).version
        check_format_version(version, FORMAT_VERSION, "light-field model")
        return LightFieldMetadata.model_validate_json(text)
    except ValidationError:
        raise FileFormatError("not a light-field model; `flatview lightfield train` writes one") from None
