"""Simulated frames with bright sources, and generated scenes of bright content on a dark background."""

import string
from dataclasses import replace
from functools import cached_property, lru_cache

import cv2
import numpy as np

from flatview.diagnose.streaks import compare_images, convert_to_display
from flatview.optics.bayer import convert_rgb_to_planes
from flatview.optics.frame import create_frame
from flatview.optics.radiometry import NOISE_STD
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.simulation.optics import OpticsSimulator
from flatview.simulation.scenes import Led, load_sample_scene
from flatview.simulation.sensor import SensorSimulator

DARK_SCENE_KINDS = ("text", "shapes", "object", "strips", "led_array", "mixed")
_LEVEL_FACTOR = 1.45 / 0.77**2  # mean level relative to the separable gain, measured on the Rice prototype


class CaptureSimulator:
    """Raw frames of a camera with the true `calibration`."""

    def __init__(self, calibration):
        self._optics, self._sensor = OpticsSimulator(calibration), SensorSimulator(calibration.frame_shape)

    def capture(self, scene, leds=(), level=0.4):
        """Return a mosaic whose brightest plane has the mean `level`. `led.light` is a light fraction."""
        planes = self._optics.render_planes(scene)
        planes *= (1 - sum(led.light for led in leds)) / planes.mean()
        for led in leds:
            # Far above the white level, so that the LED adds no stray light.
            psf = self._optics.render_planes(1e4 * led.render(scene.shape[:2]))
            planes += psf * (led.light / psf.mean())
        exposure = level / planes.mean(axis=(1, 2)).max()
        return self._sensor.capture(self._optics.convert_to_mosaic(planes), exposure)


class RemovalTrial:
    """The network for one calibration, with and without source removal."""

    def __init__(self, calibration):
        self.pipeline = Pipeline(PipelineConfig(calibration, device="cpu", thread_count=1))

    @cached_property
    def _reconstructors(self):
        return {choice: self.pipeline.create_reconstructor(remove_sources=choice) for choice in (None, False)}

    def prepare(self, raw, previous=None):
        return self.pipeline.prepare_frame(create_frame(raw), fit_sources=True, previous=previous)

    def reconstruct(self, frame, remove_sources=None):
        return self._reconstructors[remove_sources].reconstruct_frame(frame)

    def render(self, frame, remove_sources=None):
        """Return the image in the encoding of a ground truth."""
        image = self.pipeline.tone_mapper.map_image(self.reconstruct(frame, remove_sources))
        return convert_to_display(image.rgb, image.gamma)

    def compute_loss(self, frame, ground_truth):
        """Return the PSNR of plain reconstruction minus that of the default, over the whole image."""
        plain, default = (
            compare_images(self.render(frame, choice), ground_truth, ()) for choice in (False, None)
        )
        return plain.psnr - default.psnr


get_simulator = lru_cache(maxsize=4)(CaptureSimulator)
get_trial = lru_cache(maxsize=4)(RemovalTrial)


def load_moving_scene(name, size, offset):
    """Return a linear `size` × `size` crop of a sample photograph, shifted right by `offset` pixels."""
    margin = size // 4
    return load_sample_scene(name, size + margin)[margin // 2 :, offset:][:size, :size].copy()


def simulate_planes(scene, calibration, rng, peak_level=0.85):
    """Return noisy planes of a linear `scene`, exposed to `peak_level`, without rotation or sensor model."""
    left, right, planes = calibration.left, calibration.right, convert_rgb_to_planes(scene)
    row_rms, column_rms = (np.sqrt(np.mean(phi**2, axis=1, keepdims=True)) for phi in (left, right))
    levels = _LEVEL_FACTOR * row_rms @ planes @ column_rms.swapaxes(1, 2)
    planes = left @ planes @ right.swapaxes(1, 2) + levels
    planes *= peak_level / planes.max()
    return np.minimum(planes + NOISE_STD * rng.standard_normal(planes.shape, np.float32), 1)


def perturb_calibration(calibration, rng, error=0.05):
    """Return `calibration` with random errors of relative size `error` in Φ, and an angle error of 0.02°."""
    left, right = (
        phi + error * phi.std(axis=1, keepdims=True) * rng.standard_normal(phi.shape, np.float32)
        for phi in (calibration.left, calibration.right)
    )
    return replace(calibration, left=left, right=right, angle=calibration.angle + 0.02)


def create_random_led(rng, shape):
    """Return an LED with 3% to 70% of the light and a σ of 0.4 to 3 pixels. Half of them are coloured."""
    row, column = rng.uniform(1, np.subtract(shape, 2))
    red, green, blue = rng.uniform(0.02, 1, 3) ** 2 if rng.random() < 0.5 else (1, 1, 1)
    light_fraction = 0.03 * (0.7 / 0.03) ** rng.random()
    return Led(row, column, light_fraction, rng.uniform(0.4, 3), (red, green, blue))


def create_dark_scene(kind, rng, photograph, is_textured=False):
    """Return a 256×256 display-RGB image of `kind`, on a background of 0 to 3% of the white level.

    `photograph` is linear RGB. It supplies the objects, and the background if `is_textured`.
    """
    photograph = np.clip(photograph / np.quantile(photograph, 0.995), 0, 1)
    canvas = np.zeros((256, 256, 3), np.uint8)
    for item_kind in rng.choice(DARK_SCENE_KINDS[:-1], 2) if kind == "mixed" else [kind]:
        _DRAWING_FUNCTIONS[item_kind](canvas, rng, photograph)
    ramp = np.linspace(*rng.permutation([0.2, 1]), 256)[:, None, None]
    texture = photograph if is_textured else [1, 1, 1, ramp][rng.integers(4)]
    background = rng.choice([0, 0.001, 0.003, 0.01, 0.03 * rng.random(), 0.03]) * texture
    return np.maximum(canvas / 255, background ** (1 / 2.2)).astype(np.float32)


def _choose_colour(rng):
    colour = rng.uniform(0.1, 1, 3) if rng.random() < 0.4 else np.ones(3)
    return (colour / colour.max() * rng.choice([255, 255, 255, 180, 120])).tolist()


def _choose_point(rng, margin=30):
    return rng.integers(margin, 256 - margin, 2)


def _draw_text(canvas, rng, _):
    scale, colour, (x, y) = 0.35 * 5 ** rng.random(), _choose_colour(rng), _choose_point(rng, 50).tolist()
    for line_index in range(rng.choice([1, 1, 1, 2, 3])):
        text = "".join(rng.choice(list(string.ascii_letters + string.digits), rng.integers(1, 9)))
        origin = max(x - int(9 * scale * len(text)), 2), y + int(35 * scale * line_index)
        cv2.putText(
            canvas, text, origin, int(rng.integers(4)), scale, colour, int(rng.integers(1, 2 + 2 * scale))
        )


def _draw_shapes(canvas, rng, _):
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        centre, radius, colour = _choose_point(rng), int(2 * 12 ** rng.random()), _choose_colour(rng)
        corner_count, thickness = rng.choice([3, 4, 4, 32, 32]), int(rng.choice([-1, -1, -1, 1, 2]))
        angles = 2 * np.pi * (np.arange(corner_count) + rng.choice([0.5, rng.random()])) / corner_count
        corners = (centre + radius * np.c_[np.cos(angles), np.sin(angles)]).round().astype(np.int32)
        cv2.drawContours(canvas, [corners], 0, colour, thickness)


def _draw_object(canvas, rng, photograph):
    size = int(12 * 8 ** rng.random())
    top, left = rng.integers(8, 248 - size, 2)
    thumbnail = cv2.resize(photograph, (size, size), interpolation=cv2.INTER_AREA)
    canvas[top : top + size, left : left + size] = 255 * thumbnail ** (1 / 2.2)


def _draw_strips(canvas, rng, _):
    for _ in range(rng.integers(1, 4)):
        start, angle = _choose_point(rng), rng.choice([0, np.pi / 2, np.pi * rng.random()])
        end = start + (12 * 14 ** rng.random() * np.array([np.cos(angle), np.sin(angle)])).astype(int)
        cv2.line(canvas, start.tolist(), end.tolist(), _choose_colour(rng), int(rng.integers(1, 7)))


def _draw_led_array(canvas, rng, _):
    pitch, radius, colour = int(8 * 7 ** rng.random()), int(rng.integers(1, 4)), _choose_colour(rng)
    shape, centre = rng.integers(1, 6, 2), _choose_point(rng, 90)
    for index in np.ndindex(*shape):
        cv2.circle(canvas, (centre + pitch * (index - shape // 2)).tolist(), radius, colour, -1)


_DRAWING_FUNCTIONS = {
    "text": _draw_text,
    "shapes": _draw_shapes,
    "object": _draw_object,
    "strips": _draw_strips,
    "led_array": _draw_led_array,
}
