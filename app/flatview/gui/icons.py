"""Icons: Material Design glyphs from QtAwesome, and the application's own."""

from functools import cache
from itertools import product

import qtawesome
from PyQt5.QtCore import QRectF, Qt
from PyQt5.QtGui import QColor, QIcon, QPainter, QPixmap

from flatview.gui import theme

_MASK_SIGNS = (1, 1, 0, 1, 0, 0, 1)  # a maximum-length sequence
_APPLICATION_ICON_SIZES = (16, 32, 48, 256)


@cache
def get_icon(name: str, colour: str = theme.TEXT) -> QIcon:
    """Return the Material Design icon `name` in the theme's colours."""
    return qtawesome.icon(f"mdi6.{name}", color=colour, color_disabled=theme.DISABLED)


def create_application_icon() -> QIcon:
    """Return a separable mask on a rounded square."""
    icon, count = QIcon(), len(_MASK_SIGNS)
    for size in _APPLICATION_ICON_SIZES:
        pixmap, cell_size = QPixmap(size, size), max(size // (count + 2), 2)
        pixmap.fill(Qt.GlobalColor.transparent)
        margin = (size - count * cell_size) // 2
        with QPainter(pixmap) as painter:
            painter.setRenderHint(QPainter.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(theme.BASE))
            painter.drawRoundedRect(QRectF(pixmap.rect()), size / 8, size / 8)
            for row, column in product(range(count), repeat=2):
                if _MASK_SIGNS[row] == _MASK_SIGNS[column]:
                    left, top = margin + column * cell_size, margin + row * cell_size
                    painter.fillRect(left, top, cell_size, cell_size, QColor(theme.ACCENT))
        icon.addPixmap(pixmap)
    return icon
