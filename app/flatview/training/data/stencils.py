"""Random uint8 alpha masks for training scenes: text, bar patterns, outlines and LEDs."""

import string
from functools import cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from flatview.training.data.photographs import SCENE_SIZE

_FONT_NAMES = (
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSans-BoldOblique",
    "DejaVuSansMono-Bold",
    "DejaVuSerif",
    "DejaVuSerif-Bold",
    "STIXGeneralBol",
)
_ALPHABETS = (
    string.ascii_uppercase + "  ",
    string.ascii_lowercase + "    ",
    string.ascii_letters + string.digits,
)


@cache
def _load_font(name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), size)


def draw_text(rng: np.random.Generator) -> np.ndarray:
    """Return lines of random characters, which favour no word, and some bar patterns."""
    canvas = Image.new("L", (SCENE_SIZE, SCENE_SIZE))
    pen, top = ImageDraw.Draw(canvas), int(rng.integers(0, 110))
    while top < SCENE_SIZE - 30:
        height, left = int(np.exp(rng.uniform(np.log(16), np.log(80)))), int(rng.integers(0, 90))
        if rng.random() < 0.85:
            text = "".join(rng.choice(list(rng.choice(_ALPHABETS)), rng.integers(3, 14)))
            pen.text((left, top), text, 255, _load_font(rng.choice(_FONT_NAMES), height))
        else:
            width = int(rng.integers(2, 11))
            for start in range(0, 2 * width * int(rng.integers(3, 6)), 2 * width):
                pen.rectangle((left + start, top, left + start + width - 1, top + height), 255)
                if start < height:
                    pen.rectangle((left + 110, top + start, left + 150, top + start + width - 1), 255)
        top += height + int(rng.exponential(22))
    return np.asarray(canvas)


def draw_outlines(
    rng: np.random.Generator, radius_range: tuple[float, float], centre_range: float, maximum_count: int
) -> np.ndarray:
    """Return filled polygons and ellipses, centred within `centre_range` pixels of the scene's centre."""
    canvas = np.zeros((SCENE_SIZE, SCENE_SIZE), np.uint8)
    for _ in range(rng.integers(maximum_count) + 1):
        count, irregularity = ((4, 0.02), (4, 0.15), (7, 0.2), (14, 0.2), (48, 0.0))[rng.integers(5)]
        angles = 2 * np.pi * (np.arange(count) + 0.5 + irregularity * rng.uniform(-0.7, 0.7, count)) / count
        radii = rng.uniform(*radius_range) * (1 + irregularity * rng.uniform(-1, 1, (count, 1)))
        offsets = radii * np.stack([np.cos(angles), np.sin(angles)], axis=1) * rng.lognormal(0, 0.2, 2)
        corners = SCENE_SIZE / 2 + rng.uniform(-centre_range, centre_range, 2) + offsets
        cv2.fillPoly(canvas, [(16 * corners).astype(np.int32)], (255,), cv2.LINE_AA, shift=4)
    return canvas


def draw_led_array(rng: np.random.Generator) -> np.ndarray:
    """Return a regular grid of discs, of which some may be off."""
    canvas = np.zeros((SCENE_SIZE, SCENE_SIZE), np.uint8)
    pitch, lit_fraction = rng.uniform(8, 45), rng.choice([1, 1, 0.6])
    radius = max(pitch * rng.uniform(0.06, 0.3), 1)
    counts = rng.integers(2, min(12, int(220 / pitch)) + 1, 2)
    origin = rng.uniform(12, SCENE_SIZE - 12 - pitch * (counts - 1))
    for index in np.ndindex(*counts):
        if rng.random() < lit_fraction:
            centre = (16 * (origin + pitch * np.array(index))).astype(int).tolist()
            cv2.circle(canvas, centre, int(16 * radius), (255,), -1, cv2.LINE_AA, shift=4)
    return canvas
