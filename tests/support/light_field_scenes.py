"""Rendered light fields that violate the network's assumptions, with the defects of a plenoptic camera."""

from typing import NamedTuple

import cv2
import numpy as np

from flatview.lightfield import scenes
from flatview.lightfield.aperture import encode_views
from flatview.lightfield.views import GRID_SIZE, RIM_WEIGHTS, VIEW_COUNT, VIEW_OFFSETS
from flatview.lightfield.warp import ViewSynthesizer, compute_sampling_maps
from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.utils.images import to_float32, to_uint8

_MARGIN = 12


class SceneConfig(NamedTuple):
    """Disparities are in pixels per view. Pairs are the bounds of uniform distributions."""

    mean_disparity: tuple[float, float] = (0, 0.7)  # magnitude
    disparity_std: float = 0.25
    material: str = "opaque"  # or "translucent", "glossy" or "reflective"
    contrast: tuple[float, float] = (0.6, 1)
    view_noise: tuple[float, float] = (0.003, 0.012)


class Gains(NamedTuple):
    """Mean PSNR of the 49 views minus that of the open-aperture image, in dB."""

    one_pass: float
    with_shrinkage: float
    coded_image: float  # used for every view


SCENE_CONFIGS = {
    "opaque": SceneConfig(),
    "large disparity": SceneConfig((0.8, 2), 0.3),
    "near focus": SceneConfig((0, 0.15), 0.08),
    "zero disparity": SceneConfig((0, 0), 0, view_noise=(0.008, 0.02)),
    "translucent": SceneConfig(material="translucent"),
    "translucent, near focus": SceneConfig((0, 0.15), 0.1, "translucent"),
    "glossy": SceneConfig((0, 0.4), 0.15, "glossy"),
    "reflective": SceneConfig((0, 0.5), 0.2, "reflective"),
    "textureless": SceneConfig(contrast=(0.05, 0.25)),
    "noisy": SceneConfig(view_noise=(0.015, 0.035)),
}


def render_scene(config, photos, size, rng):
    """Return uint8 views (7, 7, size, size, 3) of layers that are textured with `photos`."""
    layer_size = 2 * (size + 2 * _MARGIN)
    mean_disparity = rng.uniform(*config.mean_disparity) * rng.choice([-1, 1])
    disparities = np.sort(mean_disparity + rng.normal(0, config.disparity_std, rng.integers(2, 4)))
    lens_blur, magnification = rng.uniform(0.3, 1.1), rng.choice([1, 1, 1.5, 2.5])
    gamma = float(rng.choice([1, DISPLAY_GAMMA]))  # blur and compositing act on values to this power
    views = np.zeros((VIEW_COUNT, size, size, 3), np.float32)

    def create_texture():
        texture = scenes._create_texture(
            photos[rng.choice(len(photos))], int(layer_size / magnification), rng
        )
        texture = cv2.resize(texture, (layer_size, layer_size), interpolation=cv2.INTER_CUBIC)
        return cv2.pow(to_float32(texture), gamma)

    def draw_layer(colour, alpha, disparity):
        """Composite `colour`, which is premultiplied by `alpha`. An alpha of zero adds light."""
        layer = cv2.GaussianBlur(np.dstack([colour, 1 - alpha]), (0, 0), 2 * lens_blur)
        surface = scenes._create_surface(size, config.disparity_std, rng) * min(4 * config.disparity_std, 1)
        surface += np.float32(disparity)
        grid = 2 * (np.indices((size, size), np.float32) + _MARGIN)
        for view, offset in zip(views, 2 * VIEW_OFFSETS, strict=True):
            maps = compute_sampling_maps(grid, surface, offset)
            *channels, transmittance = cv2.split(
                cv2.remap(layer, *maps, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
            )
            cv2.add(cv2.multiply(view, cv2.merge([transmittance] * 3)), cv2.merge(channels), view)

    opaque = np.ones((layer_size, layer_size), np.float32)
    has_objects = config.material in ("translucent", "glossy")
    background = create_texture()
    if has_objects and rng.random() < 0.5:
        background = 0.15 * background + np.float32(rng.uniform(0.1, 0.8))
    draw_layer(background, opaque, disparities[0])
    for disparity in disparities[1:]:
        texture = create_texture()
        if has_objects and rng.random() < 0.75:
            colour, alpha, highlights = _create_ellipsoids(texture, rng)
        else:
            colour, highlights = texture, None
            alpha = to_float32(scenes._create_alpha_mask(to_uint8(texture), rng))
        if config.material == "translucent":
            alpha = cv2.GaussianBlur(alpha, (0, 0), rng.uniform(0.5, 4)) * np.float32(rng.uniform(0.4, 0.95))
        draw_layer(colour * alpha[..., None], alpha, disparity)
        if highlights is not None:
            draw_layer(highlights, 0 * opaque, disparity + rng.normal(0, config.disparity_std))
    if config.material == "reflective":
        weight = np.float32(rng.uniform(0.15, 0.5))
        draw_layer(weight * create_texture(), weight * opaque, mean_disparity - abs(rng.normal(0, 0.7)))
    views = views.clip(0) ** np.float32(1 / gamma) * np.float32(rng.uniform(0.6, 1.1))
    mean_colour = views[0].mean((0, 1))
    views = mean_colour + (views - mean_colour) * np.float32(rng.uniform(*config.contrast))
    _add_plenoptic_defects(views, rng.uniform(*config.view_noise), rng)
    return to_uint8(views).reshape(GRID_SIZE, GRID_SIZE, size, size, 3)


def compute_gains(model, views):
    """Return the `Gains` of `model` on uint8 `views`."""
    coded_image = to_float32(encode_views(views, model.code))
    synthesizer = ViewSynthesizer(model.estimate_layers(coded_image))
    synthesizer.enforce_data_consistency(coded_image, model.code)
    true_views = to_float32(views)

    def compute_psnr(estimate):
        return -10 * np.log10(np.square(to_float32(estimate) - true_views).mean((2, 3, 4))).mean()

    estimates = synthesizer.synthesize_views(), model.reconstruct_light_field(coded_image).views, coded_image
    baseline_psnr = compute_psnr(true_views.mean((0, 1)))
    return Gains(*(compute_psnr(estimate) - baseline_psnr for estimate in estimates))


def _create_ellipsoids(texture, rng):
    """Return the colour, alpha and specular highlights of shaded ellipsoids under one light source."""
    size = len(texture)
    colour, highlights, alpha = np.zeros_like(texture), np.zeros_like(texture), np.zeros_like(texture[..., 0])
    light, shininess, texture_weight = rng.normal(0, 0.35, 2), rng.uniform(20, 200), rng.uniform(0, 0.5)
    positions = np.indices((size, size), np.float32).transpose(1, 2, 0)
    for _ in range(rng.integers(3, 10)):
        matrix = (np.eye(2) + rng.normal(0, 0.25, (2, 2))) / rng.uniform(18, 70)
        normals = cv2.transform(positions, np.c_[matrix, -matrix @ rng.uniform(0, size, 2)])
        is_inside = cv2.magnitude(*cv2.split(normals)) < 1
        normals = normals[is_inside]
        shading = 0.45 + 0.45 * np.sqrt((1 - (normals**2).sum(1)).clip(0)) + 0.5 * normals @ light
        albedo = (1 - texture_weight) * rng.uniform(0.05, 1, 3) + texture_weight * texture[is_inside]
        colour[is_inside], alpha[is_inside] = shading.clip(0)[:, None] * albedo, 1
        highlights[is_inside] = (
            rng.uniform(0, 0.8) * np.exp(-shininess * ((normals - light) ** 2).sum(1))[:, None]
        )
    return colour, alpha, highlights


def _add_plenoptic_defects(views, noise_std, rng):
    """Add vignetting, gain errors, blur of the outer views, and spatially correlated noise, in place."""
    size = views.shape[1]
    gains = 1 - rng.exponential(0.015) * RIM_WEIGHTS[:, None] ** 2
    gains = gains + rng.normal(0, rng.exponential(0.004), (VIEW_COUNT, 3))
    noise_size, rim_blur = int(size / rng.uniform(1, 2)), rng.uniform(0, 0.5)
    colour_matrix = np.eye(3) + rng.random()
    colour_matrix *= noise_std / np.linalg.norm(colour_matrix[0])
    for view, gain, rim_weight in zip(views, gains, RIM_WEIGHTS, strict=True):
        noise = cv2.transform(rng.standard_normal((noise_size, noise_size, 3), np.float32), colour_matrix)
        noise = cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC)
        weight = float(rim_blur * rim_weight)
        blurred = cv2.addWeighted(view, 1 - weight, cv2.GaussianBlur(view, (0, 0), 1), weight, 0)
        view[:] = cv2.transform(blurred, np.diag(gain)) + noise
