"""Synthetic light fields with known disparity: layered photographs, and crops of real light fields."""

from collections.abc import Sequence

import cv2
import numpy as np

from flatview.lightfield.views import (
    CENTRE_VIEW_INDEX,
    GRID_SIZE,
    MAX_DISPARITY,
    VIEW_COUNT,
    VIEW_OFFSETS,
    LightField,
    shear_views,
)
from flatview.lightfield.warp import composite_over, compute_sampling_maps
from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.utils.images import resize_image, to_uint8

# Layers are supersampled so that interpolation artefacts do not reveal the disparity to the network.
OVERSAMPLING = 2
_MARGIN = 8
_INTERIOR = np.s_[_MARGIN:-_MARGIN]
_UINT8_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)
# From back to front: disparity, then top, left and size as fractions of the view.
_DEMO_LAYERS = ((-0.8, 0, 0, 1), (0.4, 0.14, 0.52, 0.36), (1.1, 0.56, 0.5, 0.32))


def render_random_scene(photos: Sequence[np.ndarray], size: int, rng: np.random.Generator) -> LightField:
    """Render slanted and curved surfaces with random alpha masks and occlusion, textured with `photos`."""
    padded_size = size + 2 * _MARGIN
    layer_size = OVERSAMPLING * padded_size
    lens_blur, cell_blur = 0.2 + rng.exponential(0.25), rng.uniform(0, 0.4)
    gamma = rng.choice([1, DISPLAY_GAMMA])
    offsets = _perturb_view_offsets(rng)
    mean_disparity = rng.normal(0, rng.choice([0.2, 0.55, 1.2], p=[0.45, 0.42, 0.13]))
    disparity_std = rng.uniform(0.04, 0.5)
    layer_disparities = np.sort(mean_disparity + rng.normal(0, disparity_std, 1 + rng.poisson(size / 80)))
    views = np.zeros((VIEW_COUNT, size, size, 3), np.uint8)
    disparity = np.full((padded_size, padded_size), -np.inf, np.float32)
    photo = photos[rng.choice(len(photos))]
    for index, layer_disparity in enumerate(layer_disparities.clip(-MAX_DISPARITY, MAX_DISPARITY)):
        if rng.random() < 0.6:
            photo = photos[rng.choice(len(photos))]
        # Each view has a finite sub-aperture, up to one cell wide, which adds defocus blur.
        blur = OVERSAMPLING * float(np.hypot(lens_blur, cell_blur * layer_disparity))
        texture = _create_texture(photo, layer_size, rng)
        surface = _create_surface(padded_size, disparity_std, rng) + float(layer_disparity)
        alpha = cv2.resize(cv2.compare(surface, disparity, cv2.CMP_GT), (layer_size, layer_size))
        if index:
            alpha = cv2.GaussianBlur(_create_alpha_mask(texture, rng) & alpha, (0, 0), blur)
        layer = np.dstack([_apply_camera_response(texture, blur, gamma, rng), alpha])
        _draw_layer(views, layer, surface[_INTERIOR, _INTERIOR].copy(), offsets)
        np.copyto(disparity, surface, where=resize_image(alpha, (padded_size, padded_size)) > 127)
    views = views.reshape(GRID_SIZE, GRID_SIZE, size, size, 3)
    return LightField(views, disparity[_INTERIOR, _INTERIOR].copy())


def render_demo_scene(photos: Sequence[np.ndarray], size: int) -> np.ndarray:
    """Return the views (49, size, size, 3) of three square `photos` at fixed depths, from back to front."""
    layer_size = OVERSAMPLING * (size + 2 * _MARGIN)
    views = np.zeros((VIEW_COUNT, size, size, 3), np.uint8)
    for photo, (disparity, *box) in zip(photos, _DEMO_LAYERS, strict=True):
        top, left, extent = (round(layer_size * fraction) for fraction in box)
        layer = np.zeros((layer_size, layer_size, 4), np.uint8)
        padding = (top, layer_size - top - extent), (left, layer_size - left - extent), (0, 0)
        layer[..., :3] = np.pad(resize_image(photo, (extent, extent)), padding, "edge")
        layer[top : top + extent, left : left + extent, 3] = 255
        _draw_layer(views, layer, np.full((size, size), disparity, np.float32), VIEW_OFFSETS)
    return views


def crop_random_scene(source: LightField, size: int, rng: np.random.Generator) -> LightField:
    """Augment a real light field by a random crop, downscale, reflection and change of focus."""
    padded_size = size + 2 * _MARGIN
    shape = padded_size, padded_size
    crop_size = min(int(padded_size * rng.uniform(1, 1.5)), *source.disparity.shape)
    top, left = (rng.integers(length - crop_size + 1) for length in source.disparity.shape)
    crop = np.s_[top : top + crop_size, left : left + crop_size]
    views = np.array([[resize_image(view[crop], shape) for view in row] for row in source.views])
    disparity = resize_image(source.disparity[crop], shape) * (padded_size / crop_size)
    if rng.random() < 0.5:
        views, disparity = views[::-1, ::-1], -disparity
    if rng.random() < 0.5:
        views, disparity = views.transpose(1, 0, 3, 2, 4), disparity.T
    focus = float(np.median(disparity) + rng.normal(0, 0.6))
    views = shear_views(np.ascontiguousarray(views), focus)
    return LightField(views[:, :, _INTERIOR, _INTERIOR].copy(), disparity[_INTERIOR, _INTERIOR] - focus)


def _create_surface(size: int, disparity_std: float, rng: np.random.Generator) -> np.ndarray:
    """Return a zero-mean disparity map: a slanted plane, often with smooth random relief."""
    slope = rng.normal(0, rng.choice([0.0005, 0.002, 0.004]), 2)
    plane = np.tensordot(slope, np.indices((size, size)) - (size - 1) / 2, 1).astype(np.float32)
    relief = rng.standard_normal(2 + rng.integers(size // 32 + 1, size=2), np.float32)
    amplitude = disparity_std * rng.choice([0, 0.15, 0.4], p=[0.4, 0.35, 0.25])
    return plane + cv2.resize(relief * float(amplitude), (size, size), interpolation=cv2.INTER_CUBIC)


def _perturb_view_offsets(rng: np.random.Generator) -> np.ndarray:
    """Add a random linear distortion and jitter to the view grid, keeping the centre view fixed."""
    errors = VIEW_OFFSETS @ rng.normal(0, 0.06, (2, 2)) + rng.normal(0, 0.08, VIEW_OFFSETS.shape)
    return VIEW_OFFSETS + rng.random() * (errors - errors[CENTRE_VIEW_INDEX])


def _apply_camera_response(
    texture: np.ndarray, blur: float, gamma: float, rng: np.random.Generator
) -> np.ndarray:
    """Blur in linear light, which makes edges asymmetric as the code does; then sharpen and scale."""
    linear_image = cv2.GaussianBlur(cv2.LUT(texture, _UINT8_LEVELS ** np.float32(gamma)), (0, 0), blur)
    image = cv2.pow(linear_image, 1 / gamma)
    if rng.random() < 0.3:
        amount = rng.uniform(0.3, 1.5)  # of an unsharp mask, as cameras apply
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), 2), -amount, 0)
    return to_uint8(image * np.float32(rng.lognormal(-0.1, 0.35)))


def _draw_layer(views: np.ndarray, layer: np.ndarray, disparity: np.ndarray, offsets: np.ndarray) -> None:
    """Warp the supersampled RGBA `layer` to each of `views` and composite it in place."""
    grid = (np.indices(disparity.shape, np.float32) + _MARGIN + 0.5) * OVERSAMPLING - 0.5
    for view, offset in zip(views, OVERSAMPLING * offsets, strict=True):
        maps = compute_sampling_maps(grid, disparity, offset)
        composite_over(cv2.remap(layer, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT), view)


def _create_texture(photo: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Resample a random crop of `photo`, which is reflected where it is too small, to (size, size)."""
    crop_size = int(size / OVERSAMPLING * np.exp(rng.uniform(0, 1.15)))
    padding = [(0, max(crop_size - length, 0)) for length in photo.shape[:2]]
    photo = np.pad(photo, [*padding, (0, 0)], "symmetric")
    top, left = (rng.integers(length - crop_size + 1) for length in photo.shape[:2])
    texture = resize_image(photo[top : top + crop_size, left : left + crop_size], (size, size))
    texture = np.ascontiguousarray(np.rot90(texture, rng.choice(4)))
    if rng.random() < 0.15:
        texture = cv2.addWeighted(texture, 0.1, np.full_like(texture, rng.integers(256, size=3)), 0.9, 0)
    if rng.random() < 0.3:
        # The photographs lack the high-frequency texture of materials such as cloth, sand and wood.
        shape = (size / rng.uniform(1, 3, 2) / rng.choice([1, 1, 1, 8], 2)).astype(int)
        noise = rng.normal(0, rng.uniform(3, 35), (*shape, 3)) @ (np.eye(3) * rng.random() + rng.random() / 2)
        texture = cv2.add(texture, cv2.resize(noise.astype(np.float32), (size, size)), dtype=cv2.CV_8U)
    return texture


def _create_alpha_mask(texture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a uint8 mask of polygons and lines, stripes, blobs, or the bright regions of `texture`."""
    size, variant = len(texture), rng.random()
    if variant < 0.38:
        mask = np.zeros((size, size), np.uint8)
        for _ in range(rng.integers(1, 4)):
            centre, radius = rng.uniform(0, size, 2), size * rng.uniform(0.1, 0.5)
            vertices = (centre + rng.normal(0, radius, (rng.integers(2, 6), 2))).astype(np.int32)
            cv2.fillConvexPoly(mask, cv2.convexHull(vertices), 255)
            cv2.polylines(mask, [vertices[:2]], False, 255, int(rng.integers(2, 16)))
        return mask
    if variant < 0.47:
        rows, columns = np.indices((size, size), np.float32)
        phase = rng.normal(0, 0.15) * rows + rng.normal(0, 0.15) * columns
        field = np.sin(phase) + rng.normal(0, 1 / size) * rows + rng.normal(0, 1 / size) * columns
    elif variant < 0.72:
        noise = rng.standard_normal(2 + rng.integers(size // 28 + 1, size=2), np.float32)
        field = cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC)
    else:
        field = cv2.GaussianBlur(texture[..., rng.integers(3)].astype(np.float32), (0, 0), rng.uniform(2, 6))
    return (field > np.quantile(field[::8, ::8], rng.uniform(0.4, 0.9))).astype(np.uint8) * 255
