"""Images for the visual inspection of a new calibration."""

from collections.abc import Sequence

import cv2
import numpy as np

from flatview.calibrate.validation import ValidationResult
from flatview.inference.session import Device
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.utils.images import resize_image, to_uint8

_PANEL_SIZE = 256
_TEXT_COLOUR, _BACKGROUND_COLOUR, _GRID_COLOUR = (225, 225, 225), (30, 30, 30), (65, 65, 65)
_CURVE_COLOURS = {"left": (90, 170, 255), "right": (255, 170, 70)}
_DECADE_COUNT = 3
_PLOT_LEFT, _PLOT_TOP, _PLOT_WIDTH, _PLOT_HEIGHT = 42, 10, 206, 226
_GREEN_PLANE = 1


def render_panels(validation: ValidationResult, device: Device = "auto") -> dict[str, np.ndarray]:
    """Return uint8 RGB images of shape (256, 256, 3), by title."""
    calibration, panels = validation.new.calibration, {}
    pipeline = Pipeline(PipelineConfig(calibration, device=device, thread_count=1))
    for label, result in (("old", validation.previous), ("new", validation.new)):
        if result:
            pipeline = pipeline.replace(calibration=result.calibration)
            network = pipeline.create_reconstructor(remove_sources=False)
            chart = pipeline.reconstruct_frame(result.chart, network)
            image = resize_image(pipeline.tone_mapper.render_image(chart), (_PANEL_SIZE, _PANEL_SIZE))
            panels[f"Chart, {label} calibration"] = to_uint8(image)
    matrices = calibration.left[_GREEN_PLANE], calibration.right[_GREEN_PLANE]
    panels["Left and right matrices"] = _render_matrices(matrices)
    panels["Singular values"] = _plot_spectra([np.linalg.svd(phi, compute_uv=False) for phi in matrices])
    return panels


def _render_matrices(matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Draw the central rows of Φ_L and Φ_R side by side. A good calibration has clean diagonal stripes."""
    halves = []
    for phi in matrices:
        rows = phi[max((len(phi) - _PANEL_SIZE) // 2, 0) :][:_PANEL_SIZE]
        image = resize_image(0.5 + rows / (2 * np.abs(phi).max()), (_PANEL_SIZE, _PANEL_SIZE // 2 - 2))
        halves.append(np.pad(image, ((0, 0), (1, 1))))
    return cv2.cvtColor(to_uint8(np.hstack(halves)), cv2.COLOR_GRAY2RGB)


def _plot_spectra(spectra: Sequence[np.ndarray]) -> np.ndarray:
    """Plot the singular values of both axes, relative to the largest, on a logarithmic scale."""
    plot, count = np.full((_PANEL_SIZE, _PANEL_SIZE, 3), _BACKGROUND_COLOUR, np.uint8), max(map(len, spectra))

    def draw_text(text: str, x: int, y: int, colour: tuple[int, ...] = _TEXT_COLOUR) -> None:
        cv2.putText(plot, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.4, colour, 1, cv2.LINE_AA)

    for decade in range(_DECADE_COUNT + 1):
        y = _PLOT_TOP + _PLOT_HEIGHT * decade // _DECADE_COUNT
        cv2.line(plot, (_PLOT_LEFT, y), (_PLOT_LEFT + _PLOT_WIDTH, y), _GRID_COLOUR)
        draw_text(f"{10.0**-decade:g}", 2, y + 4)
    for tick in (0, count // 2, count):
        draw_text(str(tick), _PLOT_LEFT + (_PLOT_WIDTH - 22) * tick // count, _PANEL_SIZE - 4)
    for index, (values, (label, colour)) in enumerate(zip(spectra, _CURVE_COLOURS.items(), strict=True)):
        decades = -np.log10(np.maximum(values / values[0], 10.0**-_DECADE_COUNT))
        xs = _PLOT_LEFT + _PLOT_WIDTH * np.arange(len(values)) / count
        points = np.stack([xs, _PLOT_TOP + _PLOT_HEIGHT * decades / _DECADE_COUNT], axis=1)
        cv2.polylines(plot, [(16 * points).astype(np.int32)], False, colour, 1, cv2.LINE_AA, shift=4)
        draw_text(label, _PANEL_SIZE - 50, 28 + 16 * index, colour)
    return plot
