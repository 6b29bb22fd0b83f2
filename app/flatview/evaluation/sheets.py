"""Contact sheets: grids of images with optional column titles."""

import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from flatview.utils.images import resize_image, to_uint8

_CELL_HEIGHT = 256
_GAP = 4  # pixels, like the three sizes below
_FONT_SIZE, _LINE_HEIGHT, _CHARACTER_WIDTH = 16, 20, 8


def create_contact_sheet(
    rows: Sequence[Sequence[np.ndarray]],
    column_titles: Sequence[str] = (),
    cell_shape: tuple[int, int] | None = None,
) -> np.ndarray:
    """Return a uint8 RGB grid of the grey or RGB images in `rows`, each resized to `cell_shape`.

    By default, cells have the aspect ratio of the first image.
    """
    aspect_ratio = float(np.clip(rows[0][0].shape[1] / rows[0][0].shape[0], 0.5, 4))
    cell_shape = cell_shape or (_CELL_HEIGHT, round(_CELL_HEIGHT * aspect_ratio))
    height, width = cell_shape
    titles = [textwrap.wrap(title, max(width // _CHARACTER_WIDTH - 2, 1)) for title in column_titles]
    header_height = max((len(lines) * _LINE_HEIGHT + 6 for lines in titles), default=0)
    row_pitch, column_pitch = height + _GAP, width + _GAP
    size = column_pitch * max(map(len, rows)) - _GAP, header_height + row_pitch * len(rows) - _GAP
    sheet = Image.new("RGB", size, "white")
    font = ImageFont.load_default(size=_FONT_SIZE)
    for column, lines in enumerate(titles):
        label = Image.new("RGB", (width, header_height), "white")
        ImageDraw.Draw(label).text((4, 4), "\n".join(lines), "black", font)
        sheet.paste(label, (column * column_pitch, 0))
    for row, images in enumerate(rows):
        for column, image in enumerate(images):
            cell = Image.fromarray(resize_image(to_uint8(image), cell_shape))
            sheet.paste(cell, (column * column_pitch, header_height + row * row_pitch))
    return np.asarray(sheet)
