"""Dark colour palette and style sheet."""

from PyQt5.QtCore import QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QPainter, QPalette, QPen, QPolygonF
from PyQt5.QtWidgets import QApplication, QProxyStyle, QStyle, QStyleOption, QWidget

BACKGROUND, PANEL, BASE, BORDER = "#1b1d21", "#25282e", "#0e0f11", "#3a3f48"
TEXT, MUTED, DISABLED = "#e4e6ea", "#9aa1ad", "#6e737c"
ACCENT, GOOD, WARNING, ERROR = "#4aa3ff", "#4cc38a", "#ffb020", "#e5484d"
_HOVERED, _SELECTED = "#4b515c", "#27517f"

_STYLE_SHEET = f"""
QToolBar {{ border: none; spacing: 1px; padding: 1px 6px; }}
QToolBar::separator {{ background: {BORDER}; width: 1px; margin: 5px; }}
QToolButton, QPushButton {{ background: {BORDER}; border: 1px solid transparent; border-radius: 4px; }}
QToolButton {{ padding: 2px; }}
QPushButton {{ padding: 4px 14px; }}
QPushButton:default:enabled {{ background: {_SELECTED}; border-color: {ACCENT}; }}
QToolBar QToolButton {{ background: transparent; padding: 2px; }}
QToolButton:hover, QPushButton:hover {{ background: {_HOVERED}; }}
QToolButton:checked, QPushButton:checked {{ background: {_SELECTED}; border-color: {ACCENT}; }}
QPushButton:focus {{ border-color: {ACCENT}; }}
QMenu::separator {{ background: {BORDER}; height: 1px; margin: 3px 6px; }}
QDialogButtonBox {{ dialogbuttonbox-buttons-have-icons: 0; }}
QTabWidget::pane {{ border: none; }}
QTabBar::tab {{ color: {MUTED}; padding: 5px 4px; border-bottom: 2px solid {BORDER}; margin-bottom: 4px; }}
QTabBar::tab:hover {{ color: {TEXT}; }}
QTabBar::tab:selected {{ color: {TEXT}; border-color: {ACCENT}; }}
QProgressBar {{ background: {BASE}; border: 1px solid {BORDER}; border-radius: 4px; text-align: center; }}
QProgressBar::chunk {{ background: {_SELECTED}; border-radius: 3px; }}
QGroupBox {{ background: {PANEL}; border-radius: 6px; padding-top: 20px; font-weight: bold; }}
QGroupBox::title {{ subcontrol-position: top left; left: 8px; top: 5px; color: {MUTED}; }}
QStatusBar {{ background: {PANEL}; }}
QStatusBar::item {{ border: none; }}
QStatusBar QLabel {{ color: {MUTED}; padding: 0 5px; }}
QToolTip {{ color: {TEXT}; background: {PANEL}; border: 1px solid {BORDER}; }}
"""


class _IndicatorStyle(QProxyStyle):
    """Draws check boxes and radio buttons, whose outlines Fusion makes invisible on a dark palette."""

    def drawPrimitive(  # type: ignore[override]
        self,
        element: QStyle.PrimitiveElement,
        option: QStyleOption,
        painter: QPainter,
        widget: QWidget | None = None,
    ) -> None:
        if element not in (QStyle.PE_IndicatorCheckBox, QStyle.PE_IndicatorRadioButton):
            super().drawPrimitive(element, option, painter, widget)
            return
        is_on, is_radio = bool(option.state & QStyle.State_On), element == QStyle.PE_IndicatorRadioButton
        colour = QColor((ACCENT if is_on else MUTED) if option.state & QStyle.State_Enabled else DISABLED)
        rect = QRectF(option.rect).adjusted(0.5, 0.5, -0.5, -0.5)
        size, centre = rect.width(), rect.center()
        painter.save()
        painter.setRenderHint(QPainter.Antialiasing)
        painter.setPen(colour)
        painter.setBrush(colour if is_on else QColor(BASE))
        painter.drawRoundedRect(rect, *[size / 2 if is_radio else 2] * 2)
        painter.setPen(QPen(QColor(BASE), size / (2.5 if is_radio else 6), cap=Qt.PenCapStyle.RoundCap))
        if is_on and is_radio:
            painter.drawPoint(centre)
        elif is_on:
            offsets = (-0.27, 0.02), (-0.08, 0.22), (0.27, -0.22)
            painter.drawPolyline(QPolygonF([centre + QPointF(*offset) * size for offset in offsets]))
        painter.restore()


def apply_theme(app: QApplication) -> None:
    """Set the style, font, palette and style sheet of `app`."""
    palette = QPalette(QColor(BORDER), QColor(BACKGROUND))
    role_colours = {
        QPalette.Base: BASE,
        QPalette.AlternateBase: PANEL,
        QPalette.Highlight: ACCENT,
        QPalette.Link: ACCENT,
        QPalette.HighlightedText: BASE,
        QPalette.PlaceholderText: MUTED,
    }
    for role, colour in role_colours.items():
        palette.setColor(role, QColor(colour))
    for role in (QPalette.WindowText, QPalette.Text, QPalette.ButtonText):
        palette.setColor(role, QColor(TEXT))
        palette.setColor(QPalette.Disabled, role, QColor(DISABLED))
    font = app.font()
    font.setPointSize(min(font.pointSize(), 9))
    app.setStyle(_IndicatorStyle("Fusion"))
    app.setFont(font)
    app.setPalette(palette)
    app.setStyleSheet(_STYLE_SHEET)
