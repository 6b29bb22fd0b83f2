"""Make a labelled figure that compares the methods on simulated captures of your images.

python examples/paper_figure.py first.jpg second.jpg --noise 0.01 --out figure.pdf
"""

import argparse
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import flatview

METHOD_TITLES = {"tikhonov": "Tikhonov", "tv": "Total variation", "network": "Network"}
TILE_SIZE, MARGIN, TITLE_HEIGHT = 512, 8, 48

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("images", nargs="*", default=[files("skimage") / "data" / "astronaut.png"])
parser.add_argument("--calibration", help="default: the bundled one")
parser.add_argument("--noise", type=float, help="as a fraction of full scale; default: the sensor's")
parser.add_argument("--out", type=Path, default="figure.png", help="a PNG, TIFF or PDF file")
arguments = parser.parse_args()

calibration = flatview.load_calibration(arguments.calibration)
frames = [flatview.simulate_frame(path, calibration, noise=arguments.noise) for path in arguments.images]
columns = {"Scene (simulated capture)": [Image.open(path).convert("RGB") for path in arguments.images]}
for method, title in METHOD_TITLES.items():
    images = flatview.reconstructor(method, calibration, output="display")(frames)
    columns[title] = [Image.fromarray(np.uint8(255 * image + 0.5)) for image in images]

scene_height, scene_width = calibration.scene_shape
width, height = TILE_SIZE, TILE_SIZE * scene_height // scene_width
size = len(columns) * (width + MARGIN) - MARGIN, TITLE_HEIGHT + len(frames) * (height + MARGIN) - MARGIN
figure = Image.new("RGB", size, "white")
for column, (title, tiles) in enumerate(columns.items()):
    left = column * (width + MARGIN)
    centre = left + width / 2, TITLE_HEIGHT / 2
    ImageDraw.Draw(figure).text(centre, title, "black", ImageFont.load_default(32), anchor="mm")
    for row, tile in enumerate(tiles):
        figure.paste(ImageOps.fit(tile, (width, height)), (left, TITLE_HEIGHT + row * (height + MARGIN)))
with arguments.out.open("xb") as file:
    figure.save(file, dpi=(300, 300))
