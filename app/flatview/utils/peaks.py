"""Sub-sample peak location."""

import numpy as np


def find_peak_position(positions: np.ndarray, scores: np.ndarray) -> float:
    """Return the vertex of the parabola through the highest score and its two evenly spaced neighbours."""
    index = int(np.clip(np.argmax(scores), 1, len(scores) - 2))
    before, centre, after = (float(score) for score in scores[index - 1 : index + 2])
    offset = np.clip((after - before) / max(2 * (2 * centre - before - after), 1e-30), -1, 1)
    return float(positions[index] + offset * (positions[1] - positions[0]))
